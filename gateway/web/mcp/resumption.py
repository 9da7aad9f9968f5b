"""Streams that a legacy client can resume, by GET with `Last-Event-ID`."""

import trio

from gateway.auth.principal import Principal
from gateway.calls.buffers import LIMIT_NAMES
from gateway.calls.client_sessions import ClientSession
from gateway.cluster.bus import Undelivered
from gateway.concurrency import CancelEvent
from gateway.errors import RpcError, StateError
from gateway.mcp_server.replay import LAST, EventId, ReplayLog
from gateway.mcp_server.server import McpServer
from gateway.protocol import jsonrpc, sse
from gateway.protocol.jsonrpc import Json, RequestId
from gateway.web.http.exchange import Exchange
from gateway.web.mcp.event_stream import EventStream

_LOST = "The stream was cut, and what it carried is no longer kept. The request may have run all the same."


class ResumableCall:
    """A request's client, on whichever connection it is now. Nothing is kept until its reply becomes a stream."""

    __slots__ = ("_principal", "_request_id", "_server", "_session", "log", "stream")

    stream: EventStream  # the POST's own

    def __init__(
        self, server: McpServer, principal: Principal, session: ClientSession, request_id: RequestId | None
    ) -> None:
        self._server = server
        self._principal = principal
        self._session = session
        self._request_id = request_id
        self.log: ReplayLog | None = None

    @property
    def gone(self) -> CancelEvent:
        """That of the latest connection. So a cut ends whatever waits on the client, as it must for an approval."""
        return (self.log.reader if self.log else self.stream).gone

    @property
    def streams(self) -> bool:
        return self.stream.streams

    def send(self, message: bytes) -> None:
        if log := self._begin():
            log.add(message, may_drop=False)

    def notify(self, message: Json) -> None:
        if (log := self._begin()) and (log.reader.gone.is_set() or log.reader.has_room(0)):
            log.add(jsonrpc.encode(message), may_drop=True)

    def keep_alive(self) -> None:
        self._begin()
        self.stream.put(sse.BARE_COMMENT)

    def _begin(self) -> ReplayLog | None:
        if not self.stream.streams:
            return None
        if self.log is None and not self.stream.gone.is_set():
            self.log = self._server.replays.open(
                self._principal, self._session, self._request_id, self.stream
            )
        return self.log

    async def keep(self, log: ReplayLog) -> None:
        """Call it however the request ended, once the POST's connection has taken all that it will."""
        log.ended.set()
        was_cut = True
        try:
            was_cut = await self.stream.was_cut()
        finally:
            self._server.replays.keep(log, was_cut=was_cut)


async def resume(
    server: McpServer, exchange: Exchange, principal: Principal, session: ClientSession, last: EventId
) -> None:
    """Answer a GET with the rest of a call's stream."""
    if server.budgets.replies.is_overdrawn(principal.id):
        raise RpcError(jsonrpc.INTERNAL_ERROR, f"Too many replies are unread ({LIMIT_NAMES})", status=429)
    refusal = None
    async with trio.open_nursery() as nursery:
        stream = EventStream(exchange, nursery, server.budgets.replies, principal.id)
        nursery.start_soon(stream.watch, lambda: stream.put(sse.BARE_COMMENT))
        try:
            if not await server.replays.follow(last, principal, session, stream):
                refusal = RpcError(jsonrpc.INTERNAL_ERROR, _LOST, status=400)
                # Clients go on waiting after an HTTP error, but not after a response.
                if (request_id := last.request_id) is not None:
                    response = jsonrpc.encode(jsonrpc.error_response(request_id, refusal))
                    stream.put(sse.encode_event(response, event_id=last.at(LAST)))
        except (Undelivered, StateError):
            text = "The process that holds this stream cannot be reached"
            refusal = RpcError(jsonrpc.INTERNAL_ERROR, text, status=503)
        stream.streams = False
        nursery.cancel_scope.cancel()
    if stream.begun:
        await stream.finish()
    elif refusal:
        raise refusal
    else:
        await exchange.respond(204)  # which tells a client of server-sent events not to ask again
