"""Prompts, resources and completion. They take the tools' own path.

They need a grant of the whole server, except for the view of a tool, which comes with that tool.
"""

import logging
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from gateway.auth.authenticator import Authenticator
from gateway.calls.authorize import ResourceRequest, forwarded_headers
from gateway.calls.encoding import encode_result
from gateway.calls.outcome import Outcome
from gateway.calls.pipeline import CallPipeline
from gateway.calls.request import Request
from gateway.catalog.prompts_resources import ResourceRouter, read_items
from gateway.errors import CallFailure, RpcError, UpstreamFailure
from gateway.fleet.fleet import Fleet
from gateway.pacing import run_in_slices
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.upstream.mcp.listing import read_pages

log = logging.getLogger("gateway")

LIST_FIELDS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_ITEM_KEYS = {"prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}
METHODS = ("prompts/get", "resources/read", "completion/complete")


class PromptsAndResources:
    """Routes these requests to their server, and rewrites the URIs in its answers."""

    def __init__(self, fleet: Fleet, authenticator: Authenticator, pipeline: CallPipeline) -> None:
        self._fleet = fleet
        self._authenticator = authenticator
        self._pipeline = pipeline
        self._lists: WeakKeyDictionary[ResourceRouter, dict[tuple[str, bool], bytes]] = WeakKeyDictionary()
        self._handlers = dict(
            zip(METHODS, (self._get_prompt, self._read_resource, self._complete), strict=True)
        )

    async def answer(self, request: Request) -> bytes:
        """The encoded result for one of `METHODS` or `LIST_FIELDS`."""
        handler = self._handlers.get(request.method, self._list)
        with self._pipeline.recorder.recording(request, only_if_sent=request.method in LIST_FIELDS):
            try:
                with self._pipeline.limits.in_flight(request.principal):
                    result = await handler(request)
            except CallFailure as failure:  # only a tool's result can carry a failure
                request.audit.outcome = failure.code
                detail = translate.failure_result(failure)["_meta"]
                await self._record_labels(request)
                raise RpcError(jsonrpc.INTERNAL_ERROR, str(failure), detail) from None
            except RpcError:
                await self._record_labels(request)
                raise
            await self._record_labels(request)
            if isinstance(result, bytes):
                return result
            return request.conclude(Outcome.of_result(result), encode_result(request, result)).encoded

    async def _record_labels(self, request: Request) -> None:
        await self._pipeline.labels.record_or_raise(request.principal, request.origins)

    async def _router(self, request: Request) -> ResourceRouter:
        await self._fleet.load_resources_for(request.principal)
        return self._fleet.resource_router(self._authenticator.refreshed(request.principal))

    async def _list(self, request: Request) -> Json | bytes:
        """A single server's route asks it, since its lists may depend on the session.

        /mcp answers from memory, and adds what the caller's own accounts list.
        """
        router, field = await self._router(request), LIST_FIELDS[request.method]
        server, cursor = request.principal.server, request.params.get("cursor")
        if (
            server
            and server in router.resource_lists
            and request.method.partition("/")[0] in router.resource_lists[server].features
        ):
            result = await self._send(request, server, "", {} if cursor is None else {"cursor": cursor})
            return result | modern.UNCACHED if request.is_modern else result
        if cursor not in (None, ""):
            raise RpcError(jsonrpc.INVALID_PARAMS, "Invalid cursor: the list comes in one page")
        encoded, key = self._lists.setdefault(router, {}), (field, request.is_modern)
        own = [
            _as_listed(router, name, field, item)
            for name in self._own_servers(request, router, request.method)
            for item in await self._own_items(request, name, request.method)
        ]
        if field == "resources":
            own += self._listed_views(request, router)
        if own or key not in encoded:
            if field == "prompts":
                items = [{**prompt, "name": name} for name, (_, prompt) in router.prompts.items()]
            else:
                items = router.resources if field == "resources" else router.templates
            result = {field: items + own} | (modern.UNCACHED if request.is_modern else {})
            if own:
                return await self._pipeline.guardrails.redact_list(request, result)
            encoded[key] = encode_result(request, result)
        return await self._pipeline.guardrails.redact_list(request, encoded[key])

    def _listed_views(self, request: Request, router: ResourceRouter) -> list[Json]:
        """The views of the caller's tools, at servers that it is not granted whole. Hosts read their `_meta` here."""
        views = self._fleet.view(self._authenticator.refreshed(request.principal)).views
        return [
            item if request.principal.server else {**item, "uri": router.public_uri(server, uri)}
            for server, uris in views.items()
            if server not in router.resource_lists and server not in self._fleet.catalog.hidden
            if (lists := self._fleet.upstreams[server].resource_lists)
            for uri in sorted(uris)
            if (item := lists.views.get(uri))
        ]

    def _own_servers(self, request: Request, router: ResourceRouter, method: str) -> list[str]:
        """The servers with this list at which the caller has an account of their own."""
        accounts = self._pipeline.accounts.accounts
        upstreams = map(self._fleet.upstreams.get, router.servers_listing(method.partition("/")[0]))
        return [
            upstream.name
            for upstream in upstreams
            if upstream and upstream.is_per_person and accounts.find(request.principal, upstream)
        ]

    async def _own_items(self, request: Request, server: str, method: str) -> list[Json]:
        """What a server lists for this person. If it fails, the other servers are still listed."""
        listing, field = replace(request, method=method, params={}), LIST_FIELDS[method]
        items: list[Json] = []
        try:
            listed = await read_pages(
                lambda page: self._send(listing, server, "", page.params), method, field, log.debug
            )
            await run_in_slices(read_items(listed, _ITEM_KEYS[field], items))
        except (CallFailure, UpstreamFailure) as failure:
            log.debug("server %s: %s failed for one person: %s", server, method, failure.code)
        return items

    async def _route_prompt(self, request: Request, router: ResourceRouter, name: Any) -> tuple[str, str]:
        if not isinstance(name, str):
            raise RpcError(jsonrpc.INVALID_PARAMS, "A prompt's name must be a string")
        server = request.principal.server
        found = (server, name) if server and server in router.resource_lists else router.route_prompt(name)
        if found:
            return found
        # A portable name cannot be read back, so it is looked for in the person's own lists.
        for server in self._own_servers(request, router, "prompts/list"):
            for prompt in await self._own_items(request, server, "prompts/list"):
                if router.prompt_name(server, prompt["name"]) == name:
                    return server, prompt["name"]
        raise RpcError(jsonrpc.INVALID_PARAMS, f"Unknown prompt: {name[:300]}")

    async def _get_prompt(self, request: Request) -> Json:
        router = await self._router(request)
        server, name = await self._route_prompt(request, router, request.params.get("name"))
        params = {"name": name, **_picked(request.params, "arguments")}
        result = await self._send(request, server, name, params)
        if isinstance(result.get("messages"), list):
            result["messages"] = [
                _message_for(request, router, server, message) for message in result["messages"]
            ]
        return result

    async def _read_resource(self, request: Request) -> Json:
        router, asked = await self._router(request), request.params.get("uri")
        view = self._fleet.view(self._authenticator.refreshed(request.principal), request.owner)
        views = view.views_at(asked) if isinstance(asked, str) else []
        if len(views) > 1:
            raise _not_found(str(asked))
        server, uri = views[0] if views else route_resource(request, router, asked)
        try:
            result = await self._send(request, server, "", {"uri": uri}, view=uri if views else None)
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
        if isinstance(result.get("contents"), list) and not request.principal.server:
            result["contents"] = [
                {**item, "uri": asked}
                if isinstance(item, dict) and item.get("uri") == uri
                else router.with_public_uri(server, item)
                for item in result["contents"]
            ]
        return result | modern.UNCACHED if request.is_modern else result

    async def _complete(self, request: Request) -> Json:
        router, reference = await self._router(request), request.params.get("ref")
        if not isinstance(reference, dict):
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.ref must name a prompt or a resource template")
        if reference.get("type") == "ref/prompt":
            key, (server, own) = "name", await self._route_prompt(request, router, reference.get("name"))
        else:
            key, (server, own) = "uri", route_resource(request, router, reference.get("uri"))
        if "completions" not in router.resource_lists[server].features and not request.principal.server:
            return {"completion": {"values": []}}
        return await self._send(
            request,
            server,
            "",
            {"ref": {**reference, key: own}, **_picked(request.params, "argument", "context")},
        )

    async def _send(
        self, request: Request, server: str, name: str, params: Json, view: str | None = None
    ) -> Json:
        if (upstream := self._fleet.upstreams.get(server)) is None:
            raise CallFailure("unavailable", f"The server {server} has been removed. The call did not run.")
        call = ResourceRequest(request.method, name, params, upstream, self._fleet.catalog, {}, view=view)
        request.audit.server, request.audit.tool, request.audit.arguments = server, call.label, params
        await self._pipeline.guardrails.check_resource_request(request, call)
        call.headers = forwarded_headers(request, upstream)
        await self._pipeline.accounts.attach(request, call)
        return (await self._pipeline.send(request, call)).result


def _picked(params: Json, *names: str) -> Json:
    return {name: params[name] for name in names if params.get(name) is not None}


def _as_listed(router: ResourceRouter, server: str, field: str, item: Json) -> Json:
    key, public = _ITEM_KEYS[field], router.prompt_name if field == "prompts" else router.unindexed_uri
    return {**item, key: public(server, item[key])}


def route_resource(request: Request, router: ResourceRouter, uri: Any) -> tuple[str, str]:
    if not isinstance(uri, str) or len(uri) > 8192:
        raise RpcError(jsonrpc.INVALID_PARAMS, "A resource's uri must be a string of at most 8192 characters")
    server = request.principal.server
    found = (server, uri) if server and server in router.resource_lists else router.route(uri)
    if found is None:
        raise _not_found(uri)
    return found


def _not_found(uri: str) -> RpcError:
    form = "ui://gateway/SERVER/..." if uri.startswith("ui://") else "gateway://SERVER/URI"
    text = f"Resource not found. If several servers could hold it, write {form}."
    return RpcError(translate.RESOURCE_NOT_FOUND, text, {"uri": uri})


def _message_for(request: Request, router: ResourceRouter, server: str, message: Any) -> Any:
    if not isinstance(message, dict) or "content" not in message:
        return message
    block = (
        message["content"] if request.principal.server else router.with_public_uri(server, message["content"])
    )
    return {**message, "content": translate.block_for(request.revision, block)}
