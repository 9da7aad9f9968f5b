"""The ASGI application. The MCP endpoint, where speed counts, is answered ahead of Quart's routing."""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any

import trio

from gateway import logs
from gateway.auth.address_limit import AddressLimit
from gateway.auth.credentials import bearer_token, digest_of
from gateway.auth.principal import Principal
from gateway.config.model import Address, Config
from gateway.errors import RpcError
from gateway.mcp_server.server import McpServer
from gateway.observability.audit_stream import REFUSAL_STATUSES
from gateway.protocol import jsonrpc
from gateway.services import Services
from gateway.web import auth, health, origin, path_prefix
from gateway.web.client_address import client_address
from gateway.web.http.exchange import ON_AUTHENTICATED, ClientGone, Exchange, Receive, Scope, Send
from gateway.web.mcp import sse, streamable_http

Route = Callable[[McpServer, Exchange, Principal], Awaitable[None]]
Site = Callable[[Any, Receive, Send], Awaitable[None]]

_ONE_SERVER = "/mcp/servers/"


class App:
    """Routes each HTTP request, and gives its handler the one part that it needs."""

    def __init__(self, services: Services, listen: Address) -> None:
        self._listen = listen
        self._request_ids = (f"{services.members.process[:8]}-{number:x}" for number in itertools.count(1))
        self._probes = health.Probes(services.status, services.fleet, services.config_manager)
        self._services = services
        self._oauth_limit = AddressLimit()
        self._site: Site | None = None
        self._site_loading = trio.Lock()
        self._routes: dict[str, dict[str, Route]] = {
            "/mcp": {
                "POST": streamable_http.post,
                "GET": streamable_http.get,
                "DELETE": streamable_http.delete,
            },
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
        config = self._services.config_manager.config
        path = _see_through_proxies(config, exchange).removesuffix("/")
        server = path.removeprefix(_ONE_SERVER) if path.startswith(_ONE_SERVER) else None
        routes = self._routes.get("/mcp" if server else path)
        with suppress(ClientGone):
            try:
                if reason := origin.refusal(config, self._listen, exchange.headers):
                    raise RpcError(jsonrpc.INVALID_REQUEST, reason, status=403)
                if path.startswith(auth.WELL_KNOWN) and (
                    document := auth.metadata_at(config, self._services.public_url(), path)
                ):
                    await auth.serve_metadata(config, document, exchange)
                elif path in health.PATHS:
                    await self._probes.answer(path, exchange)
                elif path.startswith("/oauth/") and (
                    wait := self._oauth_limit.admit(
                        scope["client"][0], config.limits.oauth_requests_per_minute
                    )
                ):
                    self._count_refusal(exchange, 429, "Too many requests have come from this address")
                    await auth.refuse_flood(config, exchange, wait)
                elif routes is None:
                    await self._serve_site(scope, receive, send)
                else:
                    await self._serve_mcp(routes, path, exchange, server)
            except RpcError as error:
                self._count_refusal(exchange, error.status, error.message)
                await exchange.refuse(error)

    def _count_refusal(self, exchange: Exchange, status: int, reason: str) -> None:
        services, scope = self._services, exchange.scope
        services.metrics.http_refusals[status] += 1
        if status in REFUSAL_STATUSES and services.audit.stream.queues:
            # A revoked key that is still in use is worth knowing by name.
            token = bearer_token(exchange.headers.get("authorization", ""))
            who = {"by": services.authenticator.keys.names.get(digest_of(token))}
            services.audit.stream.record_refusal(status, reason, scope["path"], scope["client"][0], who)

    async def _serve_mcp(
        self, routes: dict[str, Route], path: str, exchange: Exchange, server: str | None
    ) -> None:
        services, config = self._services, self._services.config_manager.config
        exchange.response_headers += origin.cors_headers(config, exchange.headers)
        if exchange.method == "OPTIONS":
            await exchange.respond(204)
            return
        principal = await auth.admit(services.authenticator, config, services.public_url(), path, exchange)
        exchange.scope["extensions"][ON_AUTHENTICATED]()
        if services.status.state_lost:
            raise RpcError(
                jsonrpc.INTERNAL_ERROR, "This host has lost its state database for too long", status=503
            )
        if server and not services.mcp.offers_server(principal, server):
            raise RpcError(jsonrpc.INVALID_PARAMS, "Unknown server", status=404)
        principal = _arriving(principal, server or None, exchange.scope["client"][0])
        if exchange.method not in routes:
            raise exchange.wrong_method(routes)
        await routes[exchange.method](services.mcp, exchange, principal)

    async def _serve_site(self, scope: Any, receive: Receive, send: Send) -> None:
        answered = False

        async def receive_until_answered() -> Any:
            # Quart keeps the body even of a request that it has refused, for as long as the refusal is unread.
            event = await receive()
            while answered and event["type"] == "http.request":
                event = await receive()
            return event

        async def send_whole(event: Any) -> None:
            nonlocal answered
            answered = True
            # Quart cancels on the disconnect that the last send itself reports, in the middle of that send.
            with trio.CancelScope(shield=True):
                await send(event)

        async with self._site_loading:
            self._site = self._site or await _load_site(self._services)
        await self._site(scope, receive_until_answered, send_whole)


def _see_through_proxies(config: Config, exchange: Exchange) -> str:
    """Give the scope the client's own address and the public path. Returns that path without its prefix."""
    scope = exchange.scope
    if config.trusted_proxies:
        forwarded_for = exchange.headers.get("x-forwarded-for", "")
        scope["client"] = client_address(scope["client"][0], forwarded_for, config.trusted_proxies), 0
    path: str = scope["path"]
    if prefix := config.public_url and path_prefix.split(config.public_url)[1]:
        path = path_prefix.remove(prefix, path) or "/"
        scope["root_path"], scope["path"] = prefix, prefix + path
    return path


async def _load_site(services: Services) -> Site:
    """On first use, since Quart and the admin API are a tenth of an idle gateway's memory."""
    quart_app = await trio.to_thread.run_sync(import_module, "gateway.web.quart_app")
    site: Site = await trio.to_thread.run_sync(quart_app.build_site, services.admin, services.oauth)
    return site


@lru_cache(maxsize=1024)  # `replace` would be 1% of the cost of a call
def _arriving(principal: Principal, server: str | None, address: str) -> Principal:
    return replace(principal, server=server, address=address)
