"""The one path of every tool call, whatever its transport, revision or kind of upstream."""

from gateway.errors import CallFailure, RpcError
from gateway.protocol import jsonrpc, mirrored, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.approvals.desk import ApprovalDesk
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.request import Request
from gateway.service.vetting import Vetting
from gateway.tools import builtin


class Calls:
    def __init__(self, fleet: Fleet, vetting: Vetting, desk: ApprovalDesk, dispatcher: Dispatcher) -> None:
        self._fleet = fleet
        self._vetting = vetting
        self._desk = desk
        self._dispatcher = dispatcher

    async def call_tool(self, request: Request) -> Json:
        try:
            result = await self._call(request, *_read_params(request.params))
        except CallFailure as failure:
            result = translate.failure_result(failure)
        return translate.tool_result_for(request.revision, result)

    async def _call(self, request: Request, name: str, arguments: Json) -> Json:
        if name == builtin.CONFIRM and self._fleet.view(request.caller).has_builtin(name):
            return await self._desk.confirm(request, *builtin.read_confirmation(arguments))

        offer = await self._vetting.find(request.caller, name)
        arguments = offer.upstream_arguments(arguments)
        if request.is_modern:
            mirrored.check_mirrors(offer.tool.mirrors, arguments, request.headers)
        intent = self._vetting.vet(offer.tool, arguments)
        if intent.approver or "requestState" in request.params:
            return await self._desk.run(request, intent)
        return await self._dispatcher.send(request, intent)


def _read_params(params: Json) -> tuple[str, Json]:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.name must be the name of a tool")
    if not isinstance(arguments, dict | None):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.arguments must be an object")
    return name, arguments or {}
