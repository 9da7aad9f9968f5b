"""The ASGI application. The MCP endpoint, where speed counts, is answered ahead of Quart's routing."""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import trio

from gateway import logs
from gateway.config.model import Address
from gateway.errors import RpcError
from gateway.protocol import jsonrpc
from gateway.service.core import Core
from gateway.service.keyring import Caller
from gateway.web import bearer, guard, probes, sse, streamable
from gateway.web.exchange import ClientGone, Exchange, Receive, Scope, Send

Route = Callable[[Core, Exchange, Caller], Awaitable[None]]
Site = Callable[[Any, Receive, Send], Awaitable[None]]

_ONE_SERVER = "/mcp/servers/"


class App:
    def __init__(self, core: Core, listen: Address) -> None:
        self._listen = listen
        self._request_ids = (f"{core.ledger.process[:8]}-{number:x}" for number in itertools.count(1))
        self._core = core
        self._site: Site | None = None
        self._site_loading = trio.Lock()
        core.mail.services["stream"] = partial(sse.take_passed_on, core)
        self._routes: dict[str, dict[str, Route]] = {
            "/mcp": {"POST": streamable.post, "GET": streamable.get, "DELETE": streamable.delete},
            "/mcp/sse": {"GET": sse.connect},
            sse.MESSAGES_PATH: {"POST": sse.post},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        exchange = Exchange(scope, receive, send)
        logs.request_id.set(request_id := next(self._request_ids))
        exchange.response_headers.append((b"x-request-id", request_id.encode()))
        path = scope["path"].removesuffix("/")
        server = path.removeprefix(_ONE_SERVER) if path.startswith(_ONE_SERVER) else None
        routes = self._routes.get("/mcp" if server else path)
        with suppress(ClientGone):
            try:
                if reason := guard.refusal(self._core.config, self._listen, exchange.headers):
                    raise RpcError(jsonrpc.INVALID_REQUEST, reason, status=403)
                if path in bearer.METADATA_PATHS and self._core.config.jwt:
                    await bearer.serve_metadata(self._core, self._core.config.jwt, exchange)
                elif probe := probes.BY_PATH.get(path):
                    await probes.answer(probe, self._core, exchange)
                elif routes is None:
                    await self._serve_site(scope, receive, send)
                else:
                    await self._serve_mcp(routes, exchange, server)
            except RpcError as error:
                self._core.metrics.http_refusals[error.status] += 1
                await exchange.refuse(error)

    async def _serve_mcp(self, routes: dict[str, Route], exchange: Exchange, server: str | None) -> None:
        exchange.response_headers += guard.cors_headers(self._core.config, exchange.headers)
        if exchange.method == "OPTIONS":
            await exchange.respond(204)
            return
        caller = await bearer.admit(self._core, exchange)
        if self._core.out_of_touch:
            raise RpcError(
                jsonrpc.INTERNAL_ERROR, "This host has lost its state database for too long", status=503
            )
        if server:
            if not self._core.fleet.catalog.offers_server(caller.group, server):
                raise RpcError(jsonrpc.INVALID_PARAMS, "Unknown server", status=404)
            caller = replace(caller, server=server)
        if exchange.method not in routes:
            raise exchange.wrong_method(routes)
        await routes[exchange.method](self._core, exchange, caller)

    async def _serve_site(self, scope: Any, receive: Receive, send: Send) -> None:
        async def send_whole(event: Any) -> None:
            # Quart cancels on the disconnect that the last send itself reports, in the middle of that send.
            with trio.CancelScope(shield=True):
                await send(event)

        async with self._site_loading:
            self._site = self._site or await trio.to_thread.run_sync(_load_site, self._core)
        await self._site(scope, receive, send_whole)


def _load_site(core: Core) -> Site:
    """On first use, since Quart and the admin API are a tenth of an idle gateway's memory."""
    from gateway.web.site import build_site

    return build_site(core)
