"""Rate and concurrency limits that hold across processes. Only upstreams that have limits pay for them.

While the state is out of reach or cannot be written, each process applies the limits by itself.
`secs` is how long a call may wait for the state at each step.
"""

import itertools
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from gateway.cluster.bus import KEEP_SECS
from gateway.cluster.membership import Membership
from gateway.concurrency import next_tick
from gateway.config.model import Limits, RateLimit
from gateway.errors import StateError
from gateway.policy.rate_limit import RateLimiter
from gateway.store import cluster
from gateway.store.db import Connection, Database

_POLL_SECS = 0.02


class SharedLimits:
    """Token buckets and queues that are kept in the state."""

    def __init__(self, database: Database, members: Membership) -> None:
        self._database = database
        self._members = members
        self._used_tickets: set[str] = set()

    @property
    def usable(self) -> bool:
        return not (self._members.db_unreachable_secs or self._database.writes_fail)

    async def admit(self, name: str, rate: RateLimit, tokens: int, secs: float) -> float:
        """As `RateLimiter.admit`. Raises StateError."""

        def admit(db: Connection, keep: bool) -> float:
            limiter, now = _load(db, name, rate), time.time()
            wait = limiter.admit(tokens, now)
            if keep and not wait:
                cluster.save_rate_limiter(db, name, limiter, now)
            return wait

        # A flood of refusals only reads, so it does not hold up the writers.
        run = partial(self._database.run_within, secs)
        wait = await run(partial(admit, keep=False), writes=False)
        return wait or await run(partial(admit, keep=True), writes=True)

    async def charge(self, name: str, rate: RateLimit, tokens: int, secs: float) -> None:
        def charge(db: Connection) -> None:
            limiter, now = _load(db, name, rate), time.time()
            limiter.charge(tokens, now)
            cluster.save_rate_limiter(db, name, limiter, now)

        with trio.CancelScope(shield=True), suppress(StateError):
            await self._database.run_within(secs, charge, writes=True)

    async def wait_for_slot(self, ticket: str, queue: str, slots: int, secs: float) -> None:
        """Release the ticket afterwards, however this ends."""
        run, process = partial(self._database.run_within, secs), self._members.process
        with suppress(StateError):
            ahead = await run(lambda db: cluster.join_queue(db, ticket, queue, process), writes=True)
            while ahead >= slots and self.usable:
                await trio.sleep(_POLL_SECS)
                ahead = await run(lambda db: cluster.ahead_of(db, ticket, queue), writes=False)

    async def release(self, ticket: str, secs: float) -> None:
        self._used_tickets.add(ticket)
        if self.usable:
            with trio.CancelScope(shield=True):
                await self._leave_queues(secs)

    async def _leave_queues(self, secs: float) -> None:
        used = set(self._used_tickets)
        with suppress(StateError):
            await self._database.run_within(secs, lambda db: cluster.leave_queues(db, used), writes=True)
            self._used_tickets -= used

    async def run(self, limits: Callable[[], Limits]) -> None:
        """Retries releasing tickets, and prunes the old rows of all the tables that only a cluster uses."""
        if not self._members.shared:
            return
        for round_number in itertools.count():
            await trio.sleep_until(next_tick(1))
            # With no tickets to release, the write finds out whether the limits can be shared again.
            if (self._used_tickets or self._database.writes_fail) and not self._members.db_unreachable_secs:
                await self._leave_queues(math.inf)
            if round_number % 30 == 0:
                with suppress(StateError):
                    await self._database.write(
                        cluster.prune, time.time(), KEEP_SECS, 2 * limits().session_idle_secs
                    )


def _load(db: Connection, name: str, rate: RateLimit) -> RateLimiter:
    return cluster.load_rate_limiter(
        db, name, RateLimiter(rate.requests_per_second, rate.tokens_per_minute, time.time())
    )
