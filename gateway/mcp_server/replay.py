"""The events of a call's stream, kept so that a client whose connection is cut can have the rest."""

import re
from collections import Counter, deque
from contextlib import suppress
from typing import NamedTuple, NoReturn, Protocol

import trio

from gateway.auth.principal import Principal
from gateway.calls.byte_budget import ByteBudget, Lease
from gateway.calls.client_sessions import ClientSession, ClientSessions
from gateway.cluster.bus import MessageBus, Rpc, Undelivered
from gateway.concurrency import CancelEvent, next_tick
from gateway.mcp_server.shared_sessions import SharedSessions
from gateway.protocol import jsonrpc, revisions, sse
from gateway.protocol.jsonrpc import Json, RequestId

KEEP_SECS = 60
LAST = "end"  # in place of a number, in the id of a stream's response

_SWEEP_SECS = 5
# How much of a running call's messages is kept. A client that seems connected can miss only those in transit.
_CONNECTED_BYTES, _CUT_BYTES = 16 * 1024, 256 * 1024
# How much is kept of one caller's fully written streams. Few are resumed, so they must not crowd out replies.
_WRITTEN_BYTES = 512 * 1024
_EVENT_OVERHEAD_BYTES, _STREAM_OVERHEAD_BYTES = 150, 1500
_MAX_REQUEST_ID_BYTES = 64
_EVENT_ID = re.compile(
    rf"([\w-]+\.[\w-]{{32}})\.((?:[0-9a-f]{{2}}){{0,64}})\.([0-9]{{1,15}}|{LAST})", re.ASCII
)


class EventId(NamedTuple):
    """A place in a stream. It names the request too, so that a stream that is lost can be answered with an error."""

    stream: str  # begins with the process that holds it
    request: str  # its id as JSON, in hex; empty for a batch or a long id
    position: str

    @classmethod
    def parse(cls, text: str) -> "EventId | None":
        return cls(*found.groups()) if (found := _EVENT_ID.fullmatch(text)) else None

    def at(self, position: int | str) -> bytes:
        return f"{self.stream}.{self.request}.{position}".encode()

    @property
    def request_id(self) -> RequestId | None:
        with suppress(ValueError):
            return jsonrpc.id_of({"id": jsonrpc.decode(bytes.fromhex(self.request))})
        return None


class Reader(Protocol):
    """The connection that carries a stream at present."""

    gone: CancelEvent

    def put(self, data: bytes) -> None: ...

    def has_room(self, size: int) -> bool:
        """Whether it can take a message that may be dropped."""


class _NoReader:
    """Stands in between connections."""

    def __init__(self) -> None:
        self.gone = CancelEvent()
        self.gone.set()

    def put(self, data: bytes) -> None:
        pass

    def has_room(self, size: int) -> bool:
        return False


class ReplayLog:
    """Numbers one stream's events, passes them to its reader, and keeps the latest for the next reader."""

    def __init__(
        self, start: EventId, principal: Principal, session: ClientSession, lease: Lease, reader: Reader
    ) -> None:
        self.start = start
        self.owner = (principal.id, principal.server, session.id)
        self.session = session
        self.lease = lease
        self.reader: Reader = reader
        self.ended = CancelEvent()
        self.size = _STREAM_OVERHEAD_BYTES
        self._events: deque[tuple[int, bytes]] = deque()
        self._count = 0
        self._prime(0)

    def add(self, message: bytes, *, may_drop: bool) -> None:
        event = self._append(message, self._count + 1)
        if not may_drop or self.reader.has_room(len(message)):
            self.reader.put(event)
        most = _CUT_BYTES if self.reader.gone.is_set() else _CONNECTED_BYTES
        while self._events and not (self.size <= most and self.lease.try_set(self.size)):
            self.size -= len(self._events.popleft()[1]) + _EVENT_OVERHEAD_BYTES
        self.lease.set(self.size)

    def end(self, response: bytes | None) -> None:
        """A cancelled request has no response. `Replays.keep` counts one, once its connection no longer does."""
        if response:
            self.reader.put(self._append(response, LAST))
        self.ended.set()

    def is_over_after(self, position: int) -> bool:
        return self.ended.is_set() and not (self._events and self._events[-1][0] > position)

    async def follow(self, reader: Reader, position: int) -> None:
        """Give `reader` the events after `position`, until the stream ends or the reader goes or is replaced."""
        self.reader.gone.set()
        self.reader = reader
        self._prime(position)
        reader.put(sse.BARE_COMMENT)  # so that the response begins under any revision
        for number, event in self._events:
            if number > position:
                reader.put(event)
        try:
            with reader.gone.cancels():
                await self.ended.wait()
        finally:
            if not self.ended.is_set():
                reader.gone.set()
            if self.reader is reader:
                self.reader = _NoReader()

    def _prime(self, position: int) -> None:
        """On a resumed stream too: the TypeScript client forgets the id with which it asked."""
        if self.session.revision >= revisions.FIRST_WITH_PRIMING:
            self.reader.put(sse.priming_event(self.start.at(position)))

    def _append(self, message: bytes, position: int | str) -> bytes:
        event = sse.encode_event(message, event_id=self.start.at(position))
        self._count += 1
        self._events.append((self._count, event))
        self.size += len(event) + _EVENT_OVERHEAD_BYTES
        return event


class _RemoteReader:
    """A connection to another process. Events are numbered, since the bus may repeat or drop a message."""

    def __init__(self, rpc: Rpc) -> None:
        self.gone = CancelEvent()
        self._rpc = rpc
        self._count = 0

    def put(self, data: bytes) -> None:
        if not self.gone.is_set():
            self._count += 1
            self._rpc.send({"number": self._count, "event": data.decode()})

    def has_room(self, size: int) -> bool:
        return not self._rpc.congested


class Replays:
    """This process's resumable streams, and the way to those of the others."""

    def __init__(
        self, sessions: ClientSessions, shared_sessions: SharedSessions, bus: MessageBus, budget: ByteBudget
    ) -> None:
        self._limits = sessions.limits
        self._shared_sessions = shared_sessions
        self._bus = bus
        self._budget = budget
        self._logs: dict[str, ReplayLog] = {}
        # Keyed by caller and by whether the stream was cut, so a fully written stream never displaces a cut one.
        self._ended: dict[tuple[str, bool], dict[ReplayLog, float]] = {}  # oldest first, with its expiry
        self._ended_bytes: Counter[tuple[str, bool]] = Counter()
        self._total_bytes: Counter[bool] = Counter()

    def open(
        self, principal: Principal, session: ClientSession, request_id: RequestId | None, reader: Reader
    ) -> ReplayLog:
        """Begin a stream. Its owner must end it, and then call `keep`."""
        request = b"" if request_id is None else jsonrpc.encode(request_id)
        named = request.hex() if len(request) <= _MAX_REQUEST_ID_BYTES else ""
        start = EventId(self._shared_sessions.new_stream_id(), named, "0")
        log = ReplayLog(start, principal, session, Lease(self._budget, principal.id), reader)
        self._logs[start.stream] = log
        return log

    def keep(self, log: ReplayLog, *, was_cut: bool) -> None:
        """Keep an ended stream for a while, if there is room. The caller's older ones give way to it."""
        limits, key = self._limits(), (log.lease.caller, was_cut)
        log.reader = _NoReader()  # or it would hold on to a whole HTTP request
        if was_cut:
            most, most_in_all = limits.max_buffered_bytes_per_key // 4, limits.max_buffered_bytes // 4
        else:
            most = min(_WRITTEN_BYTES, limits.max_buffered_bytes_per_key // 16)
            most_in_all = limits.max_buffered_bytes // 16
        if log.size <= min(most, most_in_all):
            while (
                self._ended_bytes[key] + log.size > most
                or self._total_bytes[was_cut] + log.size > most_in_all
            ) and (older := self._ended.get(key)):
                self._discard(key, next(iter(older)))
            if self._total_bytes[was_cut] + log.size <= most_in_all and log.lease.try_set(log.size):
                self._ended.setdefault(key, {})[log] = trio.current_time() + KEEP_SECS
                self._ended_bytes[key] += log.size
                self._total_bytes[was_cut] += log.size
                return
        self._forget(log)

    def _discard(self, key: tuple[str, bool], log: ReplayLog) -> None:
        del self._ended[key][log]
        self._ended_bytes[key] -= log.size
        self._total_bytes[key[1]] -= log.size
        if not self._ended[key]:
            del self._ended[key], self._ended_bytes[key]
        self._forget(log)

    def _forget(self, log: ReplayLog) -> None:
        del self._logs[log.start.stream]
        log.lease.set(0)

    async def run(self) -> NoReturn:
        while True:
            await trio.sleep_until(next_tick(_SWEEP_SECS))
            self.sweep(trio.current_time())

    def sweep(self, now: float) -> None:
        for key, logs in list(self._ended.items()):
            for log in [log for log, expiry in logs.items() if expiry <= now or log.session.ended.is_set()]:
                self._discard(key, log)

    async def follow(
        self, last: EventId, principal: Principal, session: ClientSession, reader: Reader
    ) -> bool:
        """As `ReplayLog.follow`, wherever the stream is. False if it is lost, or is not this session's.

        Raises Undelivered if the process that holds it cannot be reached.
        """
        if last.position == LAST:
            return True
        owner = (principal.id, principal.server, session.id)
        process = await self._shared_sessions.other_holder_of(last.stream)
        if process is None:
            return await self._follow_here(last, owner, reader)
        rpc, count = self._bus.new_rpc(process), 0

        def relay(message: Json) -> None:
            nonlocal count
            if message["number"] == count + 1:
                count += 1
                reader.put(message["event"].encode())
            elif message["number"] > count:
                reader.gone.set()  # its client will ask again from the last event that it has

        rpc.on_message = relay
        try:
            with reader.gone.cancels():
                return bool((await self._bus.ask(rpc, "resume", {"last": last, "owner": owner}))["found"])
        except Undelivered:
            if await self._shared_sessions.other_holder_of(last.stream):
                raise
            return False
        return True

    async def on_forwarded_follow(self, content: Json, rpc: Rpc) -> Json:
        """The bus handler for `follow`."""
        last = EventId(*content["last"])
        found = await self._follow_here(last, tuple(content["owner"]), _RemoteReader(rpc))
        return {"found": found}

    async def _follow_here(self, last: EventId, owner: tuple[object, ...], reader: Reader) -> bool:
        log = self._logs.get(last.stream)
        if log is None or log.owner != owner:
            return False
        if not log.is_over_after(int(last.position)):
            await log.follow(reader, int(last.position))
        return True
