"""Restarts a server in this process when the state holds a new request for that, and reports how it went."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import trio

from gateway.errors import StateError
from gateway.fleet.fleet import Fleet, describe
from gateway.fleet.pins import Pins
from gateway.fleet.timeline import Timeline
from gateway.store import timeline
from gateway.store.db import Connection, Database
from gateway.store.leases import Lease
from gateway.upstream.upstream import Upstream

_RETRY_SECS = 0.5
_OUTCOME_POLL_SECS = 0.05


class Restarts:
    """Follows the requests in the state. Those from before this process started are already met."""

    def __init__(self, database: Database, fleet: Fleet, pins: Pins, events: Timeline) -> None:
        self._database = database
        self._fleet = fleet
        self._pins = pins
        self._events = events
        self._seen = database.query(timeline.restart_requests)
        self._wake = trio.Event()

    def look_now(self) -> None:
        """The state has changed."""
        self._wake.set()

    async def run(self) -> NoReturn:
        async with trio.open_nursery() as nursery:
            while True:
                await self._wake.wait()
                self._wake = trio.Event()
                try:
                    requests = await self._database.read(timeline.restart_requests)
                except StateError:
                    await trio.sleep(_RETRY_SECS)
                    self.look_now()
                    continue
                for name, _ in requests.items() - self._seen.items():
                    nursery.start_soon(self._restart, name)
                self._seen = requests

    async def _restart(self, name: str) -> None:
        upstream = self._fleet.restart(name)
        while upstream:
            await upstream.tried.wait()
            if self._fleet.upstreams.get(name) is upstream:
                break
            upstream = self._fleet.upstreams.get(name)  # replaced again meanwhile
        with suppress(StateError):
            await self._pins.sync()  # so that whoever waits for the outcome then finds the held tools
        self._events.record(name, "restart", *self._outcome(upstream))
        await self._events.flush()

    def _outcome(self, upstream: Upstream | None) -> tuple[str, str]:
        if upstream is None:
            return "failed", "it is disabled, or not in the running config"
        if upstream.problem:
            return "failed", f"it {upstream.problem}"
        held = self._pins.held_count(upstream.name)
        return "restarted", describe(upstream).removeprefix("healthy, ") + f"; {held} held back" * bool(held)


@dataclass(frozen=True)
class RestartProgress:
    """How far the running processes have got with one request."""

    outcomes: list[timeline.Event]
    waiting_for: int


def living_processes(database: Database) -> frozenset[str]:
    return database.query(_living, Lease("", database.file))


def _living(db: Connection, observer: Lease) -> frozenset[str]:
    return observer.liveness(db)[0] - {observer.process}


async def wait_for_restart(
    database: Database, server: str, request: int, processes: frozenset[str], timeout_secs: float
) -> RestartProgress:
    """Wait until each of `processes` has reported or stopped."""
    deadline, observer = trio.current_time() + timeout_secs, Lease("", database.file)
    while True:
        outcomes = await database.read(timeline.restart_outcomes, server, request)
        silent = (processes & await database.read(_living, observer)) - {each.process for each in outcomes}
        if not silent or trio.current_time() >= deadline:
            return RestartProgress(outcomes, len(silent))
        await trio.sleep(_OUTCOME_POLL_SECS)
