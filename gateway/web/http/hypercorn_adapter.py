"""One client's connection: the socket and the tasks that Hypercorn's protocol code runs on.

Hypercorn's own trio adapter starts a timer task for each request, and takes a turn through the scheduler for
every lock, queue and write on the way. That costs more than all that the gateway does with a call.
"""

import logging
import math
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from gateway.net.stream import EagerStream
from gateway.pacing import wait_for_read_turn
from gateway.web.http.exchange import (
    BODY_HAS_ARRIVED,
    DISCONNECT_SIGNAL,
    ON_AUTHENTICATED,
    DisconnectSignal,
    Scope,
    Send,
)
from gateway.web.http.protocols import Protocols
from gateway.web.http.unauthenticated import UnauthenticatedConnections

log = logging.getLogger("gateway")

STALLED_SECS = 30
_HANDSHAKE_SECS = 10
_MAX_UNREAD_CHUNKS = 10
_MAX_UNREAD_BYTES = 32 * 1024
_LARGE_READ_BYTES = 16 * 1024
_MAX_READ_AHEAD_BYTES = 256 * 1024
# Estimates of memory, for a connection that has not authenticated.
_CONNECTION_BYTES = 20 * 1024
_TLS_BYTES = 64 * 1024
_REQUEST_BYTES = 32 * 1024
_MAX_INPUT_BYTES = 1024 * 1024  # of a longer body, the rest has been discarded or is a console user's
_DISCONNECTED = (trio.BrokenResourceError, trio.ClosedResourceError)


class _EventQueue:
    """A request's ASGI events. The reader waits while it is full, and the application while it is empty."""

    def __init__(self) -> None:
        self.signal = DisconnectSignal()
        self._events: deque[Any] = deque()
        self._changed = trio.lowlevel.ParkingLot()
        self._ended = False
        self._more_body = True
        self._bytes = 0

    def body_has_arrived(self) -> bool:
        return not self._more_body

    async def put(self, event: Any) -> None:
        self._events.append(event)
        self._bytes += len(event.get("body", b""))
        self._more_body = event.get("more_body", self._more_body)
        if event["type"].endswith(".disconnect"):
            self._ended = True
            self.signal.fire()
        if self._changed:
            self._changed.unpark_all()
        while (
            len(self._events) >= _MAX_UNREAD_CHUNKS or self._bytes >= _MAX_UNREAD_BYTES
        ) and not self._ended:
            await self._changed.park()

    async def get(self) -> Any:
        while not self._events:
            await self._changed.park()
        if self._changed:
            self._changed.unpark_all()
        event = self._events.popleft()
        self._bytes -= len(event.get("body", b""))
        return event

    def end(self) -> None:
        """The application has returned, so the reader must not wait for it."""
        self._ended = True
        if self._changed:
            self._changed.unpark_all()


class _ReadAheadEvent:
    """Replaces the event that Hypercorn waits on when more bytes follow an open request, to keep reading."""

    def __init__(self, read_ahead: Callable[[], Awaitable[None]]) -> None:
        self._read_ahead = read_ahead
        self._scope: trio.CancelScope | None = None

    async def clear(self) -> None:
        self._scope = trio.CancelScope()

    async def wait(self) -> None:
        assert self._scope  # Hypercorn always clears it first
        with self._scope:
            await self._read_ahead()
            await trio.sleep_forever()

    async def set(self) -> None:
        if self._scope:
            self._scope.cancel()


@dataclass(eq=False)
class _PipelinedInput:
    """Bytes that follow an open request. Only closing their connection frees them."""

    close: Callable[[], None]


class Connection:
    """One client connection, which feeds Hypercorn's protocol code and runs its requests."""

    def __init__(
        self,
        app: Any,
        settings: Config,
        context: WorkerContext,
        tcp: trio.SocketStream,
        tls: ssl.SSLContext | None,
        unauthenticated: UnauthenticatedConnections,
    ) -> None:
        self.idle_since = trio.current_time()  # infinite while a request is being served
        self._app = app
        self._settings = settings
        self._context = context
        self._tcp = EagerStream(tcp)
        self._stream: trio.abc.Stream = self._tcp
        if tls:
            self._stream = trio.SSLStream(self._tcp, tls, server_side=True, https_compatible=True)
        self._reading = trio.CancelScope()
        self._writing = trio.StrictFIFOLock()
        self._signals: set[DisconnectSignal] = set()
        self._buffering = False
        self._buffer = b""
        self._unauthenticated = unauthenticated
        self._reports_size = True
        self._input_bytes = 0

    async def run(self) -> None:
        """Returns once the client has gone, or `close` was called, and every request's task has ended."""
        try:
            self._report_size()
            if isinstance(self._stream, trio.SSLStream):
                with trio.fail_after(_HANDSHAKE_SECS):
                    await self._stream.do_handshake()
            async with trio.open_nursery() as self._nursery:
                self._protocol = Protocols(
                    self._app,
                    self._settings,
                    self._context,
                    self,  # of a task group it needs only the two spawn methods
                    ConnectionState({}),
                    self._stream is not self._tcp,
                    self._tcp.socket.getpeername()[:2],
                    self._tcp.socket.getsockname()[:2],
                    self._handle_event,
                )
                self._http1 = cast(Any, self._protocol.http1)
                self._http1.can_read = _ReadAheadEvent(self._read_ahead)
                try:
                    await self._read()
                finally:
                    await self._shut_down()
        finally:
            self.close()

    async def _read(self) -> None:
        with self._reading:
            while True:
                try:
                    data = await self._stream.receive_some()
                except _DISCONNECTED:
                    return
                self._report_size(len(data))
                if len(data) > _LARGE_READ_BYTES:
                    await wait_for_read_turn()
                await self._protocol.handle(RawData(bytes(data)))
                if not data:
                    return

    async def _read_ahead(self) -> None:
        """Only a read shows that the client has left, which must cancel its call or void its approval."""
        parser = self._http1.connection
        room = _MAX_READ_AHEAD_BYTES - len(parser.trailing_data[0])
        # Whoever sent these bytes has yet to be authenticated, whatever the open request showed.
        pipelined = _PipelinedInput(self.close)
        try:
            with suppress(*_DISCONNECTED):
                while True:
                    self._unauthenticated.update(pipelined, _MAX_READ_AHEAD_BYTES - room)
                    if room <= 0:
                        await trio.sleep_forever()
                    if not (data := await self._stream.receive_some()):
                        break
                    parser.receive_data(data)
                    room -= len(data)
            self.close()
        finally:
            self._unauthenticated.discard(pipelined)

    def _report_size(self, received: int = 0) -> None:
        if self._reports_size:
            self._input_bytes = min(self._input_bytes + received, _MAX_INPUT_BYTES)
            size = _CONNECTION_BYTES + self._input_bytes + len(self._signals) * _REQUEST_BYTES
            self._unauthenticated.update(self, size if self._stream is self._tcp else size + _TLS_BYTES)

    def _stop_reporting_size(self) -> None:
        if self._reports_size:
            self._unauthenticated.discard(self)
            self._reports_size = False

    async def _shut_down(self) -> None:
        self.close()
        with trio.CancelScope(shield=True):
            await self._protocol.handle(Closed())
            if self._protocol.http2:
                await self._protocol.http2.drop_unsent()

    def fire_disconnect_signals(self) -> None:
        for signal in self._signals:
            signal.fire()

    def close(self) -> None:
        self._stop_reporting_size()
        self._reading.cancel()
        self._tcp.close()

    async def _handle_event(self, event: Event) -> None:
        if type(event) is RawData:
            self._buffer += event.data
            if self._buffer and not self._buffering:
                await self._write()
        elif type(event) is Updated:
            self.idle_since = trio.current_time() if event.idle else math.inf
            if event.idle and self._reports_size and not self._protocol.http2:
                self._input_bytes = len(self._http1.connection.trailing_data[0])
                self._report_size()
            if event.idle and self._context.terminated.is_set():
                self.close()
        else:
            await self._shut_down()

    async def _write(self) -> None:
        data, self._buffer = self._buffer, b""
        try:
            plain_and_free = self._stream is self._tcp and not self._writing.locked()
            if (sent := self._tcp.send_nowait(data) if plain_and_free else 0) < len(data):
                # The protocol already counts these bytes as sent. A dead or closed socket ends the wait.
                with trio.CancelScope(shield=True):
                    async with self._writing:
                        await self._stream.send_all(memoryview(data)[sent:])
        except _DISCONNECTED:
            await self._shut_down()

    def spawn(self, work: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        self._nursery.start_soon(work, *arguments)

    async def spawn_app(self, app: Any, settings: Config, scope: Scope, send: Send) -> Send:
        queue = _EventQueue()
        self._nursery.start_soon(self._serve, scope, queue, send, name="request")
        return queue.put

    async def _serve(self, scope: Scope, queue: _EventQueue, send: Send) -> None:
        async def send_head_with_body(event: Any) -> None:
            if event["type"] == "http.response.start":
                self._buffering = True
                try:
                    await send(event)
                finally:
                    self._buffering = False
            else:
                await send(event)
                if self._buffer:
                    await self._write()

        async def send_http2(event: Any) -> None:
            # Under HTTP/2, other requests write to the connection too.
            if event["type"] != "http.response.body" or not event.get("body"):
                await send(event)
                return
            await send({**event, "more_body": True})
            assert self._protocol.http2
            if not await self._protocol.http2.drain(cast(Any, send).__self__.stream_id, STALLED_SECS):
                await self._shut_down()
            if not event.get("more_body"):
                await send({**event, "body": b""})

        scope["extensions"][ON_AUTHENTICATED] = self._stop_reporting_size
        scope["extensions"][DISCONNECT_SIGNAL] = queue.signal
        scope["extensions"][BODY_HAS_ARRIVED] = queue.body_has_arrived
        self._signals.add(queue.signal)
        self._report_size()
        try:
            await self._app(
                scope, queue.get, send_http2 if scope["http_version"] == "2" else send_head_with_body
            )
        except Exception:
            log.exception("a request failed inside the gateway")
        finally:
            self._signals.remove(queue.signal)
            queue.end()
            await send(None)
