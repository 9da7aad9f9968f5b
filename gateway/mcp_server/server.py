"""The gateway as an MCP server, as the HTTP transports see it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import trio

from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.calls.buffers import BufferBudgets, Buffers, no_room_for_request
from gateway.calls.client_sessions import ClientSessions, session_not_found
from gateway.calls.request import Request
from gateway.cluster.bus import Rpc
from gateway.concurrency import CancelEvent
from gateway.config.model import Limits
from gateway.errors import RpcError
from gateway.fleet.fleet import Fleet
from gateway.mcp_server import batches
from gateway.mcp_server.forwarding import adopt_sender, describe_sender
from gateway.mcp_server.replay import Replays
from gateway.mcp_server.shared_sessions import SharedSessions
from gateway.mcp_server.subscriptions import Subscriptions
from gateway.protocol.jsonrpc import Json


@dataclass(frozen=True)
class McpServer:
    """Answers requests, and holds the sessions and subscriptions of clients."""

    # Gives the HTTP status and the encoded response, from whichever process can answer the request.
    answer: Callable[[Request], Awaitable[tuple[int, bytes]]]
    sessions: ClientSessions
    shared_sessions: SharedSessions
    subscriptions: Subscriptions
    replays: Replays
    limits: Callable[[], Limits]
    budgets: BufferBudgets
    _fleet: Fleet
    _authenticator: Authenticator
    _draining: trio.Event

    def offers_server(self, principal: Principal, server: str) -> bool:
        return self._fleet.catalog.offers_server(principal.group, server)

    async def prepare_lists(self, principal: Principal) -> None:
        await self._fleet.prepare_fingerprints(principal)

    def list_fingerprints(self, principal: Principal) -> dict[str, bytes]:
        """By kind of list. Call `prepare_lists` first, which does the work in slices."""
        return self._fleet.fingerprints(self._authenticator.refreshed(principal))

    async def wait_until_closing(self, principal: Principal, *events: CancelEvent) -> None:
        """Wait until an idle stream must end: at shutdown, when its caller loses access, or on an event."""
        async with trio.open_nursery() as nursery:

            async def end_on(event: trio.Event | CancelEvent) -> None:
                await event.wait()
                nursery.cancel_scope.cancel()

            nursery.start_soon(end_on, self._draining)
            for event in events:
                nursery.start_soon(end_on, event)
            await self._authenticator.wait_until_invalid(principal)
            nursery.cancel_scope.cancel()

    async def post_to_stream(
        self, session_id: str, body: Any, principal: Principal, headers: Mapping[str, str], buffers: Buffers
    ) -> None:
        """Hand a message to its HTTP+SSE session, in whichever process holds the stream. Raises RpcError."""
        if process := await self.shared_sessions.other_holder_of(session_id):
            posted = {"session": session_id, "body": body, **describe_sender(principal, headers, self._fleet)}
            await self.shared_sessions.forward_post(process, posted | {"size": buffers.request.size})
        else:
            self._deliver(session_id, body, principal, headers, buffers)

    async def on_forwarded_post(self, posted: Json, _: Rpc) -> Json:
        """The bus handler for `post_to_stream`. Its reply is empty, or else an error."""
        try:
            principal = await adopt_sender(posted, self._authenticator)
            with Buffers(self.budgets, principal.id) as buffers:
                if not buffers.request.try_set(posted.get("size", 0)):
                    raise no_room_for_request()
                self._deliver(posted["session"], posted["body"], principal, posted["headers"], buffers)
        except RpcError as error:
            return {"code": error.code, "message": error.message, "status": error.status}
        return {}

    def _deliver(
        self, session_id: str, body: Any, principal: Principal, headers: Mapping[str, str], buffers: Buffers
    ) -> None:
        session = self.sessions.find(session_id, principal.id)
        batches.check_legacy(body, session.revision)
        if session.inbox is None:
            raise session_not_found()
        session.inbox(body, principal, headers, buffers.detach())
