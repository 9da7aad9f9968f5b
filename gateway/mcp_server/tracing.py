"""Gives a sampled request its span, in the process that received it and in the one that it is forwarded to."""

from collections.abc import Awaitable, Callable, Collection, Mapping

from gateway import logs
from gateway.calls.request import Request
from gateway.calls.tracing import describe_outcome, name_after_target
from gateway.observability import spans
from gateway.observability.exports import Exports
from gateway.observability.spans import Span
from gateway.protocol import jsonrpc
from gateway.protocol.tracing import trace_context

Answer = Callable[[Request], Awaitable[tuple[int, bytes]]]

_MAX_ID_LENGTH = 64


class TracedMethods:
    """Stands in front of `answer`. `methods` are those that may name a span."""

    def __init__(self, exports: Exports, answer: Answer, methods: Collection[str]) -> None:
        self._exports = exports
        self._answer = answer
        self._methods = methods

    def answer(self, request: Request) -> Awaitable[tuple[int, bytes]]:
        """Not a coroutine, so that a request that is not sampled pays only for the decision."""
        if sampler := self._exports.sampler:
            of_http = trace_context(request.headers)
            parent = trace_context(jsonrpc.meta_of(request.params)) or of_http
            if sampler.takes(parent.get("traceparent")):
                is_same = of_http.get("traceparent") == parent.get("traceparent")
                return self._answer_in_span(request, parent, {} if is_same else of_http)
        return self._answer(request)

    async def _answer_in_span(
        self, request: Request, parent: Mapping[str, str], link: Mapping[str, str]
    ) -> tuple[int, bytes]:
        assert self._exports.tracer is not None
        method = request.method if request.method in self._methods else "_OTHER"
        with self._exports.tracer.start(method, parent, link, server=True) as span:
            span.set(
                {
                    "mcp.method.name": method,
                    "mcp.protocol.version": request.revision,
                    "gen_ai.operation.name": "execute_tool" if method == "tools/call" else None,
                    "jsonrpc.request.id": str(request.id)[:_MAX_ID_LENGTH],
                    "network.transport": "tcp",
                    "client.address": request.principal.address,
                    "gateway.caller": request.principal.name,
                    "gateway.request_id": logs.request_id.get(),
                }
            )
            try:
                return await self._answer(request)
            finally:
                describe_outcome(span, request)
                name_after_target(span, method)


def forwarded_span(exports: Exports, parent: Mapping[str, str]) -> Span:
    """`parent` is empty unless the process that received the request has sampled it."""
    if parent and exports.tracer:
        return exports.tracer.start("forwarded request", parent, {}, server=False)
    return spans.UNSAMPLED
