"""The spans of a call's steps, by OpenTelemetry's conventions for MCP and HTTP."""

from collections.abc import Awaitable
from urllib.parse import urlsplit

import trio

from gateway.calls.authorize import AuthorizedCall, ResourceRequest
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.observability import spans
from gateway.observability.spans import Span
from gateway.upstream.connector import UpstreamCall, UpstreamResponse

_NO_ERRORS = ("ok", "input_required", "approval_pending", "task")


def describe_outcome(span: Span, request: Request) -> None:
    """Only a name that the catalog knows is recorded, so that a caller cannot make up values."""
    if not span.is_recording:
        return
    entry = request.audit
    span.set({"gateway.upstream": entry.server or None, "gateway.approval.id": entry.approval_id})
    if request.method in ("tools/call", "tasks/get") and (entry.server or entry.is_builtin):
        span.set({"gen_ai.tool.name": entry.tool})
    elif request.method == "prompts/get" and entry.outcome == "ok":
        span.set({"gen_ai.prompt.name": entry.tool.removeprefix("prompts/get ")})
    if entry.outcome != "cancelled":  # which it also is for a list, and while a call waits for input
        span.set({"gateway.outcome": entry.outcome})
        if entry.outcome not in _NO_ERRORS and "error.type" not in span.attributes:
            span.set({"error.type": entry.outcome})


def name_after_target(span: Span, operation: str) -> None:
    if target := span.attributes.get("gen_ai.tool.name") or span.attributes.get("gen_ai.prompt.name"):
        span.set({}, f"{operation} {target}")


async def trace_approval(asking: Awaitable[AuthorizedCall | Outcome]) -> AuthorizedCall | Outcome:
    """A call that ends here, pending or rejected, is no failure of the approval."""
    with spans.child("approval") as span:
        answer = await asking
        if approval := answer.approval:
            span.set({"gateway.approval.id": approval.id, "gateway.approval.state": approval.state})
        return answer


def call_upstream(
    call: AuthorizedCall | ResourceRequest, outgoing: UpstreamCall, scope: trio.CancelScope
) -> Awaitable[UpstreamResponse]:
    """The connector's `call`, in a span if the request is sampled. `scope` holds the call's deadline."""
    if spans.current.get().is_recording:
        return _traced_call(call, outgoing, scope)
    return call.upstream.connector.call(outgoing)


async def _traced_call(
    call: AuthorizedCall | ResourceRequest, outgoing: UpstreamCall, scope: trio.CancelScope
) -> UpstreamResponse:
    with _upstream_span(call, outgoing) as span:
        if context := span.context():
            outgoing.meta = {
                key: value for key, value in outgoing.meta.items() if key != "tracestate"
            } | context
        try:
            response = await call.upstream.connector.call(outgoing)
        except trio.Cancelled:
            span.set({"error.type": "timeout" if trio.current_time() >= scope.deadline else "cancelled"})
            raise
        status = response.http_status
        span.set({"http.response.status_code": status})
        if Outcome.of_result(response.result).status == "tool_error":
            span.set({"error.type": str(status) if status and status >= 400 else "tool_error"})
        return response


def _upstream_span(call: AuthorizedCall | ResourceRequest, outgoing: UpstreamCall) -> Span:
    """It names the upstream's host and a path's template. The rest of a URL may hold a secret or an argument."""
    upstream, tool = call.upstream, None if outgoing.task else outgoing.tool
    attributes: dict[str, str | int | None] = {"gateway.upstream": upstream.name, "network.transport": "pipe"}
    if upstream.connector.endpoint:
        url = urlsplit(upstream.origin)
        port = url.port or (443 if url.scheme == "https" else 80)
        attributes |= {"network.transport": "tcp", "server.address": url.hostname, "server.port": port}
    if tool and (operation := tool.operation):
        attributes |= {"http.request.method": operation.method, "url.template": operation.path}
        return spans.child(f"{operation.method} {operation.path}", attributes, client=True)
    attributes["mcp.method.name"] = outgoing.method
    if tool:
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool.name}
    return spans.child(f"{outgoing.method} {tool.name}" if tool else outgoing.method, attributes, client=True)
