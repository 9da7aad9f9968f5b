"""What surrounds every call: its key's limit on calls in flight, and its audit record."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable

from gateway.config.model import Limits
from gateway.errors import CallFailure, RpcError
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.audit import AuditLog, Trail
from gateway.service.fleet import Fleet
from gateway.service.library import LIST_FIELDS
from gateway.service.request import Request
from gateway.service.vetting import UnknownTool


class Recorder:
    def __init__(self, fleet: Fleet, audit: AuditLog, limits: Callable[[], Limits]) -> None:
        self._fleet = fleet
        self._audit = audit
        self._limits = limits
        self._in_flight: Counter[str] = Counter()

    def recorded(self, work: Callable[[Request], Awaitable[Json]]) -> Callable[[Request], Awaitable[bytes]]:
        """`work` under the key's limit, giving its result encoded. However it ends, it leaves one record."""

        async def answer(request: Request) -> bytes:
            began, trail, key_id = time.perf_counter(), request.trail, request.caller.id
            self._in_flight[key_id] += 1
            try:
                result = await self._within_limit(work, request)
                _note_result(trail, result)
                trail.result = jsonrpc.encode(modern.stamp(result) if request.is_modern else result)
                return trail.result
            except Exception as error:
                self._note_error(request, error)
                raise
            finally:
                self._in_flight[key_id] -= 1
                if not self._in_flight[key_id]:
                    del self._in_flight[key_id]
                if trail.tool or request.method not in LIST_FIELDS:  # a list from memory is no call
                    trail.tool = trail.tool or str(request.params.get("name", request.method))
                    self._audit.record_call(request.caller.name, trail, time.perf_counter() - began)

        return answer

    async def _within_limit(self, work: Callable[[Request], Awaitable[Json]], request: Request) -> Json:
        try:
            if self._in_flight[request.caller.id] > (most := self._limits().max_calls_per_key):
                text = f"This key already has {most} calls in flight (limits.max_calls_per_key). The call did not run."
                raise CallFailure("rate_limited", text, retry_after_secs=1)
            return await work(request)
        except CallFailure as failure:
            result = translate.failure_result(failure)
            if request.method == "tools/call":
                return result
            request.trail.outcome = failure.code  # only a tool's result can carry a failure
            raise RpcError(jsonrpc.INTERNAL_ERROR, str(failure), result["_meta"]) from None

    def _note_error(self, request: Request, error: Exception) -> None:
        trail = request.trail
        if isinstance(error, UnknownTool):
            trail.server = self._fleet.catalog.server_with(trail.tool, request.caller.server) or ""
            trail.outcome = "denied" if trail.server else "unknown_tool"
        elif trail.outcome == "cancelled":
            trail.outcome = "rpc_error" if isinstance(error, RpcError) else "internal_error"


def _note_result(trail: Trail, result: Json) -> None:
    meta = jsonrpc.meta_of(result)
    if "gateway/approval" in meta:
        trail.approval_id = meta["gateway/approval"]["id"]
    if "gateway/error" in meta:
        trail.outcome = meta["gateway/error"]["code"]
    elif result.get("resultType") == "input_required":
        trail.outcome = "input_required"
    else:
        trail.outcome = "tool_error" if result.get("isError") else "ok"
