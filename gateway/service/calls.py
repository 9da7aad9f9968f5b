"""The one path of every tool call, whatever its transport, revision or kind of upstream."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable

from gateway.config.model import Limits
from gateway.errors import CallFailure, RpcError
from gateway.protocol import jsonrpc, mirrored, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.approvals.desk import STATE_PREFIX, ApprovalDesk
from gateway.service.audit import AuditLog, Trail
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.library import LIST_FIELDS
from gateway.service.request import Request
from gateway.service.search import Search
from gateway.service.vetting import UnknownTool, Vetting
from gateway.tools import builtin


class Calls:
    def __init__(
        self,
        fleet: Fleet,
        vetting: Vetting,
        desk: ApprovalDesk,
        dispatcher: Dispatcher,
        search: Search,
        audit: AuditLog,
        limits: Callable[[], Limits],
    ) -> None:
        self._fleet = fleet
        self._vetting = vetting
        self._desk = desk
        self._dispatcher = dispatcher
        self._search = search
        self._audit = audit
        self._limits = limits
        self._in_flight: Counter[str] = Counter()
        self.call_tool = self.recorded(self._answer_tool_call)

    async def _call(self, request: Request, name: str, arguments: Json) -> Json:
        trail = request.trail
        trail.tool, trail.arguments = name, arguments
        if name in builtin.NAMES and name in self._fleet.view(request.caller).builtins:
            return await self._call_builtin(request, name, arguments)

        offer = await self._vetting.find(request.caller, name)
        trail.server, trail.tool = offer.tool.server, offer.tool.dotted
        arguments = offer.upstream_arguments(arguments)
        if request.is_modern and name == request.params["name"]:
            mirrored.check_mirrors(offer.tool.mirrors, arguments, request.headers)
        intent = self._vetting.vet(request, offer, arguments)
        if intent.approver or str(request.params.get("requestState")).startswith(STATE_PREFIX):
            return await self._desk.run(request, intent)
        return await self._dispatcher.send(request, intent)

    async def _call_builtin(self, request: Request, name: str, arguments: Json) -> Json:
        if name == builtin.CALL:
            return await self._call(request, *builtin.read_call(arguments))
        if name == builtin.CONFIRM:
            return await self._desk.confirm(request, *builtin.read_confirmation(arguments))
        found = await self._search.search(request.caller, arguments, request.revision)
        return {"content": [translate.json_block(found)], "structuredContent": found}

    async def _answer_tool_call(self, request: Request) -> Json:
        name, arguments = _read_params(request.params)
        result = await self._call(request, name, arguments)
        if modern.asks_for_input(result):
            return result
        if not request.caller.server and any(map(_has_uri, result["content"])):
            library = self._fleet.library(request.caller)
            result = {
                **result,
                "content": [library.exposed_block(request.trail.server, b) for b in result["content"]],
            }
        return translate.tool_result_for(request.revision, result)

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


def _has_uri(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in ("resource", "resource_link")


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


def _read_params(params: Json) -> tuple[str, Json]:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.name must be the name of a tool")
    if not isinstance(arguments, dict | None):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.arguments must be an object")
    return name, arguments or {}
