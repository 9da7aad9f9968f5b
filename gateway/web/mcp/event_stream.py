"""An event stream to one client. Writers never wait for it, so a slow reader holds up no one else."""

from collections import deque
from collections.abc import Callable

import trio

from gateway.calls.byte_budget import SMALL_BYTES, ByteBudget, Lease
from gateway.concurrency import CancelEvent
from gateway.protocol import jsonrpc, sse
from gateway.protocol.jsonrpc import Json
from gateway.web.http.exchange import Exchange

KEEP_ALIVE_SECS = 15
# With a backlog past this, notifications are dropped.
MAX_NOTIFICATION_BACKLOG = 1024 * 1024

_JOINED_BYTES = 16 * 1024
_EVENT_OVERHEAD_BYTES = 200
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),  # some clients take bare text/* for Latin-1
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class EventStream:
    """An SSE response. It begins with the first event, so until then it can still be plain JSON of any status."""

    def __init__(
        self,
        exchange: Exchange,
        nursery: trio.Nursery,
        budget: ByteBudget,
        caller: str,
        *,
        streams: bool = True,
    ) -> None:
        self.begun = False
        self.gone = CancelEvent()
        self.streams = streams
        self._exchange = exchange
        self._nursery = nursery
        self._budget = budget
        self._caller = caller
        self._backlog: deque[tuple[bytes, Lease]] = deque()
        self._backlog_bytes = 0
        self._pumping = False
        self._comment_at = trio.current_time() + KEEP_ALIVE_SECS

    async def watch(self, keep_alive: Callable[[], None] | None = None) -> None:
        """Returns when the client has gone. Meanwhile, comments keep proxies from closing the stream."""
        while not self.gone.is_set():
            with trio.move_on_at(self._comment_at):
                await self._exchange.wait_until_gone()
                self.gone.set()
            self._comment_at = trio.current_time() + KEEP_ALIVE_SECS
            if self._backlog:
                continue
            if keep_alive:
                keep_alive()
            else:
                self.put(sse.COMMENT)

    async def was_cut(self) -> bool:
        """Whether the client is known by now to have gone. Call it after `watch` has stopped."""
        with trio.move_on_after(0):
            await self._exchange.wait_until_gone()
            self.gone.set()
        return self.gone.is_set()

    def has_room(self, size: int) -> bool:
        """Whether it can take a notification of this size."""
        keeping_up = not self._backlog_bytes and size <= SMALL_BYTES
        return keeping_up or (
            self._backlog_bytes < MAX_NOTIFICATION_BACKLOG and Lease(self._budget, self._caller).fits(size)
        )

    def notify(self, message: Json) -> None:
        if self._backlog_bytes < MAX_NOTIFICATION_BACKLOG:
            data = jsonrpc.encode(message)
            if self.has_room(len(data)):
                self.send(data)

    def send(self, message: bytes) -> None:
        self.put(sse.encode_event(message))

    def put(self, data: bytes) -> None:
        # Replies and questions cannot be dropped, so a client that lets them pile up loses its stream.
        if self._backlog_bytes > SMALL_BYTES and self._budget.is_overdrawn(self._caller):
            self.gone.set()
        if self.gone.is_set() or not self.streams:
            return
        self._backlog_bytes += len(data)
        # A write costs more than a small event, so those that wait are joined. The first may be being written.
        if len(self._backlog) > 1 and len(self._backlog[-1][0]) + len(data) <= _JOINED_BYTES:
            waiting, lease = self._backlog.pop()
            data = waiting + data
        else:
            lease = Lease(self._budget, self._caller)
        lease.set(len(data) + _EVENT_OVERHEAD_BYTES)
        self._backlog.append((data, lease))
        if not self._pumping:
            self._nursery.start_soon(self._pump, not self.begun)
            self._pumping = self.begun = True

    async def _pump(self, first: bool) -> None:
        # Hypercorn's protocol state does not survive a cancelled write; a dead socket ends one anyway.
        with trio.CancelScope(shield=True):
            try:
                if first:
                    await self._exchange.begin(200, _HEADERS)
                while self._backlog and not self.gone.is_set():
                    await self._exchange.write(self._backlog[0][0])
                    self._drop_first()
            finally:
                while self._backlog:
                    self._drop_first()
        self._pumping = False

    def _drop_first(self) -> None:
        data, lease = self._backlog.popleft()
        self._backlog_bytes -= len(data)
        lease.set(0)

    async def finish(self) -> None:
        """End the response. Call it after the nursery has closed, by when every event is written."""
        await self._exchange.write(b"", last=True)
