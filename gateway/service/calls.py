"""The one path of every tool call, whatever its transport, revision or kind of upstream."""

from collections.abc import Callable

from gateway.config.model import Limits
from gateway.errors import RpcError
from gateway.protocol import jsonrpc, mirrored, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.approvals.desk import STATE_PREFIX, ApprovalDesk
from gateway.service.audit import AuditLog
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.recording import Recorder
from gateway.service.request import Request
from gateway.service.search import Search
from gateway.service.vetting import Vetting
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
        self.recorded = Recorder(fleet, audit, limits).recorded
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


def _has_uri(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in ("resource", "resource_link")


def _read_params(params: Json) -> tuple[str, Json]:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.name must be the name of a tool")
    if not isinstance(arguments, dict | None):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.arguments must be an object")
    return name, arguments or {}
