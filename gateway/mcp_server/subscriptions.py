"""Notifications outside a call: a list has changed, or a subscribed resource has."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import trio

from gateway.accounts.registry import Accounts
from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.calls.guardrails import Guardrails
from gateway.calls.labels import LabelStep
from gateway.calls.prompts_resources import route_resource
from gateway.calls.request import Request
from gateway.concurrency import Backoff
from gateway.errors import CallFailure, RpcError, UpstreamFailure
from gateway.fleet.fleet import Fleet
from gateway.mcp_server.session_tools import SessionToolRelay
from gateway.policy.labels import NO_LABELS
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.upstream.mcp.connector import McpConnector

log = logging.getLogger("gateway")

MAX_SUBSCRIPTIONS = 100
_UPDATED = "notifications/resources/updated"
_OPEN_SECS = 10

Announce = Callable[[str, Json], None]


class Subscriptions:
    """Tells clients of changed lists, and follows resources at upstreams for them."""

    def __init__(
        self,
        fleet: Fleet,
        authenticator: Authenticator,
        accounts: Accounts,
        labels: LabelStep,
        guardrails: Guardrails,
        session_tools: SessionToolRelay,
    ) -> None:
        self._session_tools = session_tools
        self._labels = labels
        self._guardrails = guardrails
        self._accounts = accounts
        self._fleet = fleet
        self._authenticator = authenticator

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Owns the subscriptions of legacy sessions, which outlive the requests that make them."""
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def announce_list_changes(
        self, principal: Principal, kinds: Collection[str], announce: Announce
    ) -> NoReturn:
        """A change to something that this caller cannot see is not announced."""
        await self._fleet.prepare_fingerprints(principal)
        seen = self._fleet.fingerprints(principal)

        def check() -> None:
            nonlocal seen
            before, seen = seen, self._fleet.fingerprints(self._authenticator.refreshed(principal))
            for kind in kinds:
                if seen[kind] != before[kind]:
                    announce(f"notifications/{kind}/list_changed", {})

        # A callback, since waking a task for each of thousands of streams would starve the calls.
        self._fleet.watchers[check] = principal
        try:
            await trio.sleep_forever()
        finally:
            del self._fleet.watchers[check]

    async def subscribe(self, request: Request) -> Json:
        session, asked = request.session, request.params.get("uri")
        if session is None:
            raise RpcError(jsonrpc.INVALID_REQUEST, "Subscribing needs a session; send initialize first")
        await self._fleet.load_resources_for(request.principal)
        server, uri = route_resource(request, self._fleet.resource_router(request.principal), asked)
        if asked in session.subscriptions:
            return {}
        if len(session.subscriptions) >= MAX_SUBSCRIPTIONS:
            raise RpcError(
                jsonrpc.INVALID_PARAMS, f"A session can follow at most {MAX_SUBSCRIPTIONS} resources"
            )
        scope = session.subscriptions[str(asked)] = trio.CancelScope()
        # The subscription outlives the request, whose bytes are then no longer counted.
        request = replace(request, id=0, params={})

        async def follow(task_status: trio.TaskStatus[None]) -> None:
            try:
                with scope, session.ended.cancels():
                    await self._follow(request, server, {uri: str(asked)}, (), announce, task_status.started)
            finally:
                if session.subscriptions.get(str(asked)) is scope:
                    del session.subscriptions[str(asked)]

        def announce(method: str, params: Json) -> None:
            session.notify(jsonrpc.notification(method, params))

        with suppress(RuntimeError):  # it was ended before it began
            await self._nursery.start(follow)
        return {}

    async def unsubscribe(self, request: Request) -> Json:
        uri = request.params.get("uri")
        if request.session and isinstance(uri, str) and uri in request.session.subscriptions:
            request.session.subscriptions.pop(uri).cancel()
        return {}

    async def listen(self, request: Request, wanted: Json, nursery: trio.Nursery, announce: Announce) -> Json:
        """Start what a modern client asks for, in `nursery`. Returns the part of it that is honoured."""
        principal, asked = request.principal, wanted.get("resourceSubscriptions")
        offered = {"tools", *self._fleet.resource_router(principal).features}
        kinds = [
            kind for kind in modern.LISTS if wanted.get(f"{kind}ListChanged") is True and kind in offered
        ]
        nursery.start_soon(self.announce_list_changes, principal, kinds, announce)
        if "tools" in kinds:
            nursery.start_soon(self._session_tools.listen, principal, announce)
        # On a single server's route, that server's own list_changed notifications are passed on too.
        direct = kinds if principal.server in self._fleet.resource_router(principal).resource_lists else []
        by_server: dict[str, dict[str, str]] = {principal.server: {}} if principal.server and direct else {}
        if isinstance(asked, list) and asked:
            await self._fleet.load_resources_for(principal)
            for listed_uri in asked[:MAX_SUBSCRIPTIONS]:
                with suppress(RpcError):
                    server, uri = route_resource(request, self._fleet.resource_router(principal), listed_uri)
                    by_server.setdefault(server, {})[uri] = listed_uri

        async def follow(server: str, uris: dict[str, str], task_status: trio.TaskStatus[None]) -> None:
            await self._follow(request, server, uris, direct, announce, task_status.started)

        followed: list[str] = []
        for server, uris in by_server.items():
            with suppress(RpcError):
                await nursery.start(follow, server, uris)
                followed += uris.values()
        honoured: Json = {f"{kind}ListChanged": True for kind in kinds}
        return honoured | ({"resourceSubscriptions": followed} if followed else {})

    async def _follow(
        self,
        request: Request,
        server: str,
        uris: dict[str, str],
        kinds: Collection[str],
        announce: Announce,
        started: Callable[[], None],
    ) -> NoReturn:
        """`uris` gives the client's name for each of the server's. Only the first attempt's failure is raised."""
        opened, backoff, attempt = False, Backoff(0.5, 30), trio.CancelScope()

        def is_granted() -> bool:
            return (
                server
                in self._fleet.resource_router(
                    self._authenticator.refreshed(request.principal)
                ).resource_lists
            )

        def on_open() -> None:
            nonlocal opened
            attempt.deadline = float("inf")
            if not opened:
                opened = True
                started()

        def deliver(message: Json) -> None:
            method, params = message["method"], translate.neutral_result(jsonrpc.params_of(message))
            updated = str(params.get("uri")) if method == _UPDATED else None
            own = updated and next(
                (uri for uri in (updated, *uris) if uri in uris and _covers(uri, updated)), None
            )
            if own and updated and is_granted():
                update = self._guardrails.redact_update(request.principal, params)
                update = {**update, "uri": uris[own] + updated.removeprefix(own)}
                self._labels.notify(request.principal, server, partial(announce, method), update)
            elif method in [f"notifications/{kind}/list_changed" for kind in kinds] and is_granted():
                announce(method, {})

        while True:
            failure = RpcError(jsonrpc.INTERNAL_ERROR, f"The server {server} did not take the subscription")
            upstream = self._fleet.upstreams.get(server)
            try:
                if (
                    upstream
                    and isinstance(upstream.connector, McpConnector)
                    and is_granted()
                    and server not in self._fleet.paused
                ):
                    with trio.move_on_after(_OPEN_SECS) as attempt, upstream.until_retired():
                        account = await self._accounts.require(request.principal, upstream)
                        owner = upstream.owner_for(request.owner, account)
                        session = upstream.connector.client_for(owner, request.capabilities)
                        await session.subscribe(uris, deliver, on_open)
            except RpcError as error:
                said = {"message": error.message, "data": error.data}
                said = self._guardrails.redact_update(request.principal, said)
                failure = RpcError(error.code, said["message"], said.get("data"), status=error.status)
                if not opened and not request.is_modern:  # the client is given the server's own words
                    await self._labels.record_or_raise(request.principal, {server: NO_LABELS})
            except CallFailure as error:
                failure = RpcError(jsonrpc.INTERNAL_ERROR, str(error))
            except UpstreamFailure as error:
                failure = RpcError(jsonrpc.INTERNAL_ERROR, f"The server {server} {error}")
            except Exception:  # it would otherwise end every subscription, and the gateway with them
                log.exception("server %s: a subscription failed", server)
            if not opened:
                raise failure
            await trio.sleep(backoff.next_delay())


def _covers(followed: str, updated: str) -> bool:
    return updated == followed or updated.startswith(followed.removesuffix("/") + "/")
