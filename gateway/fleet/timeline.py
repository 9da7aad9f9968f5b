"""Writes what this process sees of its upstreams to their timelines."""

import socket
import time
from collections import deque
from collections.abc import Mapping
from typing import NoReturn

import trio

from gateway.cluster.bus import MessageBus, Rpc
from gateway.cluster.membership import Membership
from gateway.cluster.worker import this_worker
from gateway.errors import StateError
from gateway.logs import printable
from gateway.protocol.jsonrpc import Json
from gateway.store import timeline
from gateway.store.db import Connection, Database
from gateway.store.timeline import Event, Kind
from gateway.upstream.upstream import Upstream

_MAX_WAITING_EVENTS = 10_000
_WRITE_GAP_SECS = 0.5  # so an upstream that fails every other call costs two events a second at most


class Timeline:
    """Queues events and writes them in batches. Those that cannot be written wait for the next try."""

    def __init__(self, database: Database, members: Membership, bus: MessageBus) -> None:
        self.place = _place(members)
        self.upstreams: Mapping[str, Upstream] = {}  # set by the fleet
        self._database = database
        self._members = members
        self._bus = bus
        self._waiting: deque[Event] = deque(maxlen=_MAX_WAITING_EVENTS)
        self._changed_at: dict[str, float] = {}  # the upstreams whose health may have changed
        self._recorded_health: dict[str, str] = {}
        self._living = members.living
        self._departure_at: float | None = time.time()  # others may have stopped before this one started
        self._wake = trio.Event()
        self._flushing = trio.Lock()
        members.on_change.append(self._note_departures)

    def record(self, server: str, kind: Kind, state: str, reason: str, at: float | None = None) -> None:
        process = self._members.process
        self._waiting.append(
            Event(at or time.time(), server, kind, state, printable(reason), None, process, self.place)
        )
        self._wake.set()

    def health_may_have_changed(self, server: str) -> None:
        self._changed_at.setdefault(server, time.time())
        self._wake.set()

    async def on_evidence(self, content: Json, _: Rpc) -> Json:
        """Learn of another process's failure or recovery, so that whichever sees the next change records it."""
        if upstream := self.upstreams.get(content["server"]):
            upstream.evidence.merge(content["evidence"])
            if upstream.name not in self._changed_at and (health := _health_of(upstream)):
                self._recorded_health[upstream.name] = health[0]
        return {}

    async def run(self) -> NoReturn:
        try:
            while True:
                self._wake = trio.Event()
                written = await self.flush()
                await trio.sleep(_WRITE_GAP_SECS)
                if written:
                    await self._wake.wait()
        finally:
            with trio.CancelScope(shield=True):
                await self.flush()

    async def flush(self) -> bool:
        """Returns whether the state took it all."""
        async with self._flushing:
            self._record_health()
            events, departure_at = list(self._waiting), self._departure_at
            self._waiting.clear()
            self._departure_at = None
            try:
                if events or departure_at:
                    await self._database.write(_write, events, departure_at)
            except BaseException as error:
                self._waiting = deque([*events, *self._waiting], _MAX_WAITING_EVENTS)
                self._departure_at = self._departure_at or departure_at
                if not isinstance(error, StateError):
                    raise
                return False
            return True

    def _record_health(self) -> None:
        changed, self._changed_at = self._changed_at, {}
        for name, at in changed.items():
            if (upstream := self.upstreams.get(name)) is None:
                self._recorded_health.pop(name, None)
            elif (health := _health_of(upstream)) and health[0] != (
                before := self._recorded_health.get(name)
            ):
                if health[0] == "unchecked" and before in (None, "healthy"):
                    continue
                self._recorded_health[name] = health[0]
                self.record(name, "health", *health, at)
                if self._members.shared and upstream.evidence.failure:
                    self._bus.broadcast("evidence", {"server": name, "evidence": upstream.evidence.as_json()})

    def _note_departures(self) -> None:
        if self._living - self._members.living or self._members.departed:
            self._departure_at = time.time()
            self._wake.set()
        self._living = self._members.living


def _write(db: Connection, events: list[Event], departure_at: float | None) -> None:
    timeline.append(db, [*(timeline.endings_due(db, departure_at) if departure_at else ()), *events])


def _health_of(upstream: Upstream) -> tuple[str, str] | None:
    """A state and its reason. None while there is nothing to say."""
    evidence = upstream.evidence
    if upstream.health.problem or (upstream.tools is None and upstream.listing_problem):
        return "unhealthy", f"it {upstream.problem}"
    if evidence.failing and evidence.failure:
        return "failing", evidence.failure.reason
    if evidence.reached_at:
        return "healthy", "it answered"
    return ("unchecked", "nothing has been sent since its settings changed") if upstream.rest else None


def _place(members: Membership) -> str | None:
    host = socket.gethostname() if members.across_hosts else None
    worker = this_worker.get()
    return ", ".join(filter(None, (host, worker and f"worker {worker.number}"))) or None
