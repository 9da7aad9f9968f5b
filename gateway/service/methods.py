"""The MCP methods that the gateway answers."""

import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from gateway.errors import CallFailure, RpcError
from gateway.protocol import jsonrpc, modern, revisions, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.calls import Calls
from gateway.service.fleet import Fleet
from gateway.service.keyring import Caller, Keyring
from gateway.service.request import Request
from gateway.service.search import Search

log = logging.getLogger("gateway")

Handler = Callable[[Request], Awaitable[Json | bytes]]

_CAPABILITIES = {"tools": {"listChanged": True}}


class Methods:
    def __init__(self, fleet: Fleet, keyring: Keyring, calls: Calls, search: Search) -> None:
        self._fleet = fleet
        self._keyring = keyring
        self._search = search
        both: dict[str, Handler] = {
            "tools/list": self._list_tools,
            "tools/call": calls.call_tool,
            "tools/search": self._search_tools,
        }
        self._legacy = {**both, "initialize": self._initialize, "ping": self._ping}
        self._modern = {**both, "server/discover": self._discover}

    async def answer(self, request: Request) -> tuple[int, bytes]:
        """The encoded response, with the HTTP status that suits it."""
        try:
            handler = (self._modern if request.is_modern else self._legacy).get(request.method)
            if handler is None:
                text = f"Method not found: {request.method[:100]}"
                raise RpcError(jsonrpc.METHOD_NOT_FOUND, text, status=404 if request.is_modern else 200)
            result = await handler(request)
            if request.is_modern and isinstance(result, dict):
                result = modern.stamp(result)
            return 200, jsonrpc.encode_response(request.id, result)
        except RpcError as raised:
            error = translate.error_for(request.revision, raised)
        except Exception:
            log.exception("a request failed inside the gateway")
            error = RpcError(jsonrpc.INTERNAL_ERROR, "Internal error in the gateway; its log has the cause")
        return error.status, jsonrpc.encode(jsonrpc.error_response(request.id, error))

    async def _initialize(self, request: Request) -> Json:
        wanted, capabilities = request.params.get("protocolVersion"), request.params.get("capabilities")
        if not isinstance(wanted, str):
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.protocolVersion must be a string")
        revision = wanted if wanted in revisions.LEGACY else revisions.NEWEST_LEGACY
        if request.session:
            request.session.agree(revision, capabilities if isinstance(capabilities, dict) else {})
        return {
            "protocolVersion": revision,
            "capabilities": _CAPABILITIES,
            "serverInfo": revisions.IMPLEMENTATION,
        }

    async def _discover(self, request: Request) -> Json:
        return {"supportedVersions": revisions.SUPPORTED, "capabilities": _CAPABILITIES, **modern.UNCACHED}

    async def _ping(self, request: Request) -> Json:
        return {}

    async def _list_tools(self, request: Request) -> bytes:
        if request.params.get("cursor") not in (None, ""):
            raise RpcError(jsonrpc.INVALID_PARAMS, "Invalid cursor: the list comes in one page")
        await self._fleet.load_for(request.caller)
        return self._fleet.view(self._keyring.refreshed(request.caller)).listing(request.is_modern)

    async def _search_tools(self, request: Request) -> Json:
        try:
            return await self._search.search(request.caller, request.params, request.revision)
        except CallFailure as failure:
            raise RpcError(jsonrpc.INVALID_PARAMS, str(failure)) from None

    async def announce_changes(self, caller: Caller, announce: Callable[[str], None]) -> NoReturn:
        """Give `announce` the name of a notification whenever what this caller can see has changed."""
        await self._fleet.ready.wait()
        seen = self._fleet.view(caller).fingerprint
        while True:
            await self._fleet.catalog_replaced.wait()
            caller = self._keyring.refreshed(caller)
            if seen != (seen := self._fleet.view(caller).fingerprint):
                announce("notifications/tools/list_changed")
