"""Answers a modern server's `input_required` results for a caller that cannot handle them itself."""

import trio

from gateway.errors import RpcError, UpstreamFailure
from gateway.net import http_client
from gateway.protocol import jsonrpc, modern
from gateway.protocol.jsonrpc import Json
from gateway.upstream.callbacks import ClientCallbacks
from gateway.upstream.mcp.client import McpClient
from gateway.upstream.mcp.session import UpstreamRequest

MAX_ROUNDS = 20
_POLL_SECS = 0.25


async def resolve_input_required(
    client: McpClient, request: UpstreamRequest, callbacks: ClientCallbacks, result: Json
) -> Json:
    """Retry until the result is final. Each retry carries answers or state, so it is never a new call."""
    for _ in range(MAX_ROUNDS):
        if not modern.asks_for_input(result):
            return result
        request.continuation = {}
        if isinstance(state := result.get("requestState"), str):
            request.continuation["requestState"] = state
        if asked := result.get("inputRequests"):
            request.continuation["inputResponses"] = await collect_answers(callbacks, asked)
        elif request.continuation:
            await trio.sleep(_POLL_SECS)
        else:
            raise http_client.bad_response("asked for input without saying what")
        request.once = True  # a new handshake could reach a legacy server, which would see a new call
        result = await client.request(request)
    if modern.asks_for_input(result):
        raise UpstreamFailure(
            "upstream_error", f"asked for input more than {MAX_ROUNDS} times", may_have_run=True, fault=False
        )
    return result


async def collect_answers(callbacks: ClientCallbacks, asked: object) -> Json:
    if not isinstance(asked, dict) or not all(map(_is_input_request, asked.values())):
        raise http_client.bad_response("sent malformed input requests")
    answers = {}
    for key, input_request in asked.items():
        try:
            answers[key] = await callbacks.ask(input_request["method"], jsonrpc.params_of(input_request))
        except RpcError:
            text = f"needed an answer to {input_request['method'][:50]}, which this client did not give"
            raise UpstreamFailure("upstream_error", text, may_have_run=True, fault=False) from None
    return answers


def _is_input_request(value: object) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("method"), str)
        and isinstance(value.get("params"), dict | None)
    )
