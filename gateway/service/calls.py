"""The one path of every tool call, whatever its transport, revision or kind of upstream."""

from collections.abc import Callable

import trio

from gateway.errors import CallFailure, RpcError, UpstreamFailure
from gateway.protocol import jsonrpc, mirrored, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.fleet import Fleet
from gateway.service.request import Request
from gateway.tools.catalog import Offer
from gateway.upstream.connector import Owner, ToolCall
from gateway.upstream.supervisor import Supervisor


class Calls:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    async def call_tool(self, request: Request) -> Json:
        name, arguments = _read_params(request.params)
        try:
            offer = await self._find(request, name)
            arguments = offer.upstream_arguments(arguments)
            if request.is_modern:
                mirrored.check_mirrors(offer.tool.mirrors, arguments, request.headers)
            owner = Owner(request.caller.id, request.session.id if request.session else None)
            meta = translate.foreign_meta(request.params)
            call = ToolCall(offer.tool, arguments, meta, owner, _progress_relay(request))
            result = await _send(self._fleet.upstreams[offer.tool.server], call, request.revision)
        except CallFailure as failure:
            result = translate.failure_result(failure)
        return translate.tool_result_for(request.revision, result)

    async def _find(self, request: Request, name: str) -> Offer:
        """A denied tool answers exactly like one that does not exist."""
        while True:
            view = self._fleet.view(request.caller)
            if offer := view.find(name):
                return offer
            server = view.unlisted_server_for(name)
            if server is None:
                raise RpcError(jsonrpc.INVALID_PARAMS, f"Unknown tool: {name[:300]}")
            upstream = self._fleet.upstreams[server]
            if upstream.settled.is_set():
                text = f"The server {server} {upstream.problem}. The call was not sent; try again later."
                raise CallFailure("unavailable", text)
            await upstream.settled.wait()


async def _send(upstream: Supervisor, call: ToolCall, revision: str) -> Json:
    timeout = upstream.settings.timeout_secs
    try:
        with trio.move_on_after(timeout):
            return await upstream.connector.call(call)
        raise UpstreamFailure(
            "timeout", f"did not answer within {timeout:g} s", may_have_run=call.may_have_run
        )
    except RpcError as error:
        raise translate.error_for(revision, error) from None
    except UpstreamFailure as failure:
        fate = "The call did not run."
        if failure.may_have_run:
            fate = (
                "The outcome is unknown: the call may have run all the same, so check before you repeat it."
            )
        raise CallFailure(failure.code, f"The server {upstream.name} {failure}. {fate}") from None


def _read_params(params: Json) -> tuple[str, Json]:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.name must be the name of a tool")
    if not isinstance(arguments, dict | None):
        raise RpcError(jsonrpc.INVALID_PARAMS, "params.arguments must be an object")
    return name, arguments or {}


def _progress_relay(request: Request) -> Callable[[Json], None] | None:
    token = jsonrpc.meta_of(request.params).get("progressToken")
    if not jsonrpc.is_id(token):
        return None

    def relay(progress: Json) -> None:
        params = {**progress, "progressToken": token}
        request.client.notify(jsonrpc.notification("notifications/progress", params))

    return relay
