"""Prompts, resources and completion. They need a grant of the whole server, and take the tools' own path."""

from typing import Any

from gateway.errors import RpcError
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.keyring import Keyring
from gateway.service.request import Request
from gateway.service.vetting import Errand
from gateway.tools.library import Library

LIST_FIELDS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Librarian:
    def __init__(self, fleet: Fleet, keyring: Keyring, dispatcher: Dispatcher) -> None:
        self._fleet = fleet
        self._keyring = keyring
        self._dispatcher = dispatcher

    async def _library(self, request: Request) -> Library:
        await self._fleet.load_holdings_for(request.caller)
        return self._fleet.library(self._keyring.refreshed(request.caller))

    async def list(self, request: Request) -> Json:
        """One server is asked itself, since its lists may depend on the session. Many are never waited for."""
        library, field = await self._library(request), LIST_FIELDS[request.method]
        server, cursor = request.caller.server, request.params.get("cursor")
        if (
            server
            and server in library.holdings
            and request.method.partition("/")[0] in library.holdings[server].features
        ):
            result = await self._send(request, server, "", {} if cursor is None else {"cursor": cursor})
        elif cursor not in (None, ""):
            raise RpcError(jsonrpc.INVALID_PARAMS, "Invalid cursor: the list comes in one page")
        elif field == "prompts":
            result = {field: [{**prompt, "name": name} for name, (_, prompt) in library.prompts.items()]}
        else:
            result = {field: library.resources if field == "resources" else library.templates}
        return result | modern.UNCACHED if request.is_modern else result

    async def get_prompt(self, request: Request) -> Json:
        library = await self._library(request)
        server, name = _route_prompt(request, library, request.params.get("name"))
        params = {"name": name, **_picked(request.params, "arguments")}
        result = await self._send(request, server, name, params)
        if isinstance(result.get("messages"), list):
            result["messages"] = [
                _message_for(request, library, server, message) for message in result["messages"]
            ]
        return result

    async def read_resource(self, request: Request) -> Json:
        library, asked = await self._library(request), request.params.get("uri")
        server, uri = route_resource(request, library, asked)
        try:
            result = await self._send(request, server, "", {"uri": uri})
        except RpcError as error:
            if (
                error.code == jsonrpc.INVALID_PARAMS
                and not request.is_modern
                and self._fleet.upstreams[server].is_modern
            ):
                raise RpcError(translate.RESOURCE_NOT_FOUND, error.message, error.data) from None
            raise
        if modern.asks_for_input(result):
            return result
        if isinstance(result.get("contents"), list) and not request.caller.server:
            result["contents"] = [
                {**item, "uri": asked}
                if isinstance(item, dict) and item.get("uri") == uri
                else library.exposed_block(server, item)
                for item in result["contents"]
            ]
        return result | modern.UNCACHED if request.is_modern else result

    async def complete(self, request: Request) -> Json:
        library, reference = await self._library(request), request.params.get("ref")
        if not isinstance(reference, dict):
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.ref must name a prompt or a resource template")
        if reference.get("type") == "ref/prompt":
            key, (server, own) = "name", _route_prompt(request, library, reference.get("name"))
        else:
            key, (server, own) = "uri", route_resource(request, library, reference.get("uri"))
        if "completions" not in library.holdings[server].features and not request.caller.server:
            return {"completion": {"values": []}}
        return await self._send(
            request,
            server,
            "",
            {"ref": {**reference, key: own}, **_picked(request.params, "argument", "context")},
        )

    async def _send(self, request: Request, server: str, name: str, params: Json) -> Json:
        errand = Errand(self._fleet.upstreams[server], request.method, name, params)
        request.trail.server, request.trail.tool, request.trail.arguments = server, errand.label, params
        return await self._dispatcher.send(request, errand)


def _picked(params: Json, *names: str) -> Json:
    return {name: params[name] for name in names if params.get(name) is not None}


def _route_prompt(request: Request, library: Library, name: Any) -> tuple[str, str]:
    if not isinstance(name, str):
        raise RpcError(jsonrpc.INVALID_PARAMS, "A prompt's name must be a string")
    server = request.caller.server
    found = (server, name) if server and server in library.holdings else library.route_prompt(name)
    if found is None:
        raise RpcError(jsonrpc.INVALID_PARAMS, f"Unknown prompt: {name[:300]}")
    return found


def route_resource(request: Request, library: Library, uri: Any) -> tuple[str, str]:
    if not isinstance(uri, str) or len(uri) > 8192:
        raise RpcError(jsonrpc.INVALID_PARAMS, "A resource's uri must be a string of at most 8192 characters")
    server = request.caller.server
    found = (server, uri) if server and server in library.holdings else library.route(uri)
    if found is None:
        text = "Resource not found. If several servers could hold it, write gateway://SERVER/URI."
        raise RpcError(translate.RESOURCE_NOT_FOUND, text, {"uri": uri})
    return found


def _message_for(request: Request, library: Library, server: str, message: Any) -> Any:
    if not isinstance(message, dict) or "content" not in message:
        return message
    block = message["content"] if request.caller.server else library.exposed_block(server, message["content"])
    return {**message, "content": translate.block_for(request.revision, block)}
