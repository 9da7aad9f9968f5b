"""The last step of a call: its outcome, in the caller's protocol revision."""

import logging

from gateway.calls.buffers import LIMIT_NAMES, ReplyDiscarded
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.errors import CallFailure, RpcError
from gateway.fleet.fleet import Fleet
from gateway.protocol import jsonrpc, long_strings, modern, translate
from gateway.protocol.jsonrpc import Json

log = logging.getLogger("gateway")


def encode_tool_outcome(request: Request, outcome: Outcome, fleet: Fleet) -> bytes:
    result = outcome.tagged_result()
    if request.task:
        created = request.task.describe(message=result.get("statusMessage"))
        own = {"gateway/approval": outcome.approval._asdict()} if outcome.approval else {}
        return encode_result(request, {"resultType": "task", **created, "_meta": own})
    if outcome.status != "input_required":
        result = with_public_uris(request, outcome.server, result, fleet)
        result = long_strings.with_content_encoded(translate.tool_result_for(request.revision, result))
    return encode_result(request, result)


def with_public_uris(request: Request, server: str, result: Json, fleet: Fleet) -> Json:
    """Rewritten so that reading a URI through the gateway reaches the same server."""
    if request.principal.server or not any(map(_has_uri, result["content"])):
        return result
    router = fleet.resource_router(request.principal)
    return {**result, "content": [router.with_public_uri(server, block) for block in result["content"]]}


def encode_result(request: Request, result: Json) -> bytes:
    return jsonrpc.encode(modern.stamp(result) if request.is_modern else result)


def encode_failure(request: Request, failure: CallFailure) -> bytes:
    """A whole response: a result for a tool call, and an error for any other request."""
    if request.method != "tools/call":
        error = RpcError(jsonrpc.INTERNAL_ERROR, str(failure))
        return jsonrpc.encode(jsonrpc.error_response(request.id, error))
    return jsonrpc.encode_response(request.id, encode_result(request, translate.failure_result(failure)))


def kept_or_discarded(request: Request, response: bytes) -> bytes:
    """The response, counted against the caller's budget, or else one that says that there was no room."""
    if request.buffers.keep_reply(len(response)):
        return response
    return encode_discarded(request, ReplyDiscarded(len(response)))


def encode_discarded(request: Request, discarded: ReplyDiscarded) -> bytes:
    log.warning("a reply to %s was discarded for lack of room (%s)", request.principal.name, LIMIT_NAMES)
    return encode_failure(request, CallFailure("result_too_large", str(discarded)))


def _has_uri(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in ("resource", "resource_link")
