"""Knows which other processes are alive, and whether the state can be reached."""

import logging
import math
from collections.abc import Callable
from typing import NoReturn

import trio

from gateway.concurrency import next_tick
from gateway.errors import StateError
from gateway.store.db import Database
from gateway.store.leases import LEASE_SECS, Lease

log = logging.getLogger("gateway")

_HEARTBEAT_SECS = 1
_RECOUNT_SECS = 0.05


class Membership:
    """The living processes on this state, counted every second."""

    def __init__(self, database: Database, lease: Lease, *, shared: bool) -> None:
        """`shared` is false where this is meant to be the only process, so that nothing need be passed on."""
        self.shared = shared
        self.across_hosts = lease.needs_renewal
        self.process = lease.process
        self.living = database.query(lease.liveness)[0]
        self.departed: frozenset[str] = frozenset()  # as of the last count
        self.epoch = 0  # rises when any process, this one too, may have been taken for dead
        self.on_change: list[Callable[[], None]] = []
        self._database = database
        self._lease = lease
        self._reached_at = trio.current_time()
        self._reachable_since: float | None = -math.inf
        self._counted_at = -math.inf
        self._counting = trio.Lock()

    @property
    def db_unreachable_secs(self) -> float:
        """How long the state has been out of reach; 0 while it is not."""
        silence = trio.current_time() - self._reached_at
        # A network can hang. A file cannot, so there a late count means only that this process is busy.
        overdue = self.across_hosts and silence > 3 * _HEARTBEAT_SECS
        return silence if self._reachable_since is None or overdue else 0

    async def lives(self, process: str) -> bool:
        """A process that started a moment ago is not taken for a dead one."""
        if process not in self.living:
            await self.recount()
        return process in self.living

    async def recount(self) -> None:
        """Those who ask at about the same time share one count."""
        asked_at = trio.current_time()
        if not self.db_unreachable_secs:
            async with self._counting:
                if self._counted_at <= asked_at and not self.db_unreachable_secs:
                    await trio.sleep_until(self._counted_at + _RECOUNT_SECS)
                    await self._count()

    async def run(self) -> NoReturn:
        renew_at = -math.inf
        while True:
            async with self._counting:  # else an older count could finish last, and drop a newcomer
                await self._count()
            now = trio.current_time()
            if self._lease.needs_renewal and self._reachable_since is not None and now >= renew_at:
                try:
                    await self._database.write(self._lease.renew)
                    # At every other beat. After a failure, at the next.
                    renew_at = now + 1.5 * _HEARTBEAT_SECS
                except StateError as error:
                    log.debug("the lease was not renewed: %s", error)
            await trio.sleep_until(next_tick(_HEARTBEAT_SECS))

    async def _count(self) -> None:
        self._counted_at = trio.current_time()
        try:
            living, dead = await self._database.read(self._lease.liveness)
        except StateError:
            self._reachable_since = None
        else:
            was_unreachable = bool(self.db_unreachable_secs)
            now = self._reached_at = trio.current_time()
            if self._reachable_since is None:
                self._reachable_since = now
                log.warning("the state can be reached again")
            # After an outage every lease has run out, so the others get time to renew theirs.
            in_grace = self._lease.needs_renewal and now - self._reachable_since < LEASE_SECS
            living |= dead & self.living if in_grace else frozenset()
            self.departed, self.living = (self.living - living) | (frozenset() if in_grace else dead), living
            self.epoch += was_unreachable or bool(self.departed)
            if dead and not in_grace:
                await self._reap()
        for callback in self.on_change:
            callback()

    async def _reap(self) -> None:
        try:
            await self._database.write(self._lease.reap_dead)
        except StateError as error:
            log.debug("what a dead process left is not cleared yet: %s", error)
