"""Records in the state which labelled content each caller was given, and reads and clears that record.

A row covers the deliveries of the next few seconds too, and its label lasts `label_secs` from the end of that time.
So a busy caller causes one write for each such lease, and no label ends early.
"""

import logging
import math
import secrets
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import NamedTuple, NoReturn

import trio

from gateway.auth.credentials import digest_of
from gateway.auth.principal import Principal
from gateway.cluster.membership import Membership
from gateway.config.model import Limits
from gateway.errors import StateError
from gateway.policy.labels import Deliveries, Labels
from gateway.store import labels
from gateway.store.db import Connection, Database
from gateway.store.labels import LabelRow

log = logging.getLogger("gateway")

MAX_LEASE_SECS = 3.0
_MIN_LEASE_SECS = 0.2
_LEASE_SHARE = 20  # of `label_secs`
_MAX_WRITES = 3  # for one delivery, if each lease has ended before it could be used
_PRUNE_SECS = 60
_MAX_HELD_BYTES = 1024 * 1024  # of the notifications that wait for one write
_MAX_CACHED_HOLDERS = 20_000


class Mark(NamedTuple):
    """What must be on record before one piece of content is delivered."""

    holder: str
    source: str
    labels: Labels


def holder_of(principal: Principal) -> str:
    """A person's tokens and personal keys share one holder, as does a company token with their issuer and subject."""
    if principal.kind == "key":
        return holder_of_key(principal.id)
    return principal.used_by or principal.id


@lru_cache(maxsize=4096)
def holder_of_key(key_id: str) -> str:
    """The console shows holders, and must not show the digest of a secret."""
    return f"key_{digest_of(f'labels/{key_id}')[:32]}"


@dataclass
class _Batch:
    """One transaction for all who ask before it begins. So it begins after each of them asked."""

    wanted: trio.Event = field(default_factory=trio.Event)
    ended: trio.Event = field(default_factory=trio.Event)
    error: StateError | None = None


@dataclass
class _Write(_Batch):
    names: dict[Mark, str] = field(default_factory=dict)  # each mark, with its holder's name
    is_retry: bool = False


class _Rows:
    """One holder's rows. Every call asks for their deliveries, and rarely has one of them ended."""

    __slots__ = ("_deliveries", "_ends", "_first_end")

    def __init__(self, rows: list[LabelRow]) -> None:
        self._deliveries = tuple(row.delivery for row in rows)
        self._ends = [row.covers_until for row in rows]
        self._first_end = min(self._ends, default=math.inf)

    def deliveries(self, since: float) -> Deliveries:
        if self._first_end > since:
            return self._deliveries
        return tuple(compress(self._deliveries, (end > since for end in self._ends)))


@dataclass
class _Read(_Batch):
    holders: set[str] = field(default_factory=set)
    rows: dict[str, _Rows] = field(default_factory=dict)


@dataclass
class _Backlog:
    """Notifications that wait for their mark to be written."""

    name: str
    sends: deque[Callable[[], None]] = field(default_factory=deque)
    size: int = 0


class LabelRegistry:
    """The labels that callers hold. Its methods raise StateError if the state fails."""

    def __init__(self, database: Database, members: Membership, limits: Callable[[], Limits]) -> None:
        self.is_failing = False  # whether the latest write failed
        self._database = database
        self._members = members
        self._limits = limits
        self._leases: dict[Mark, float] = {}  # when each ends, on the monotonic clock
        self._next_write, self._next_read = _Write(), _Read()
        self._backlogs: dict[Mark, _Backlog] = {}
        self._rows: dict[str, _Rows] = {}  # by holder; used only while no other process can write
        self._changes = 0
        self._writing = trio.Lock()
        self._pruned_at = -math.inf
        members.on_change.append(self._forget_unless_alone)

    @property
    def _is_alone(self) -> bool:
        return not self._members.shared and len(self._members.living) <= 1

    def _forget_unless_alone(self) -> None:
        if not self._is_alone:
            self._forget(list(self._rows))

    def _forget(self, holders: Iterable[str]) -> None:
        self._changes += 1
        for holder in holders:
            self._rows.pop(holder, None)

    def _remember(self, rows: dict[str, _Rows]) -> None:
        if self._is_alone:
            if len(self._rows) >= _MAX_CACHED_HOLDERS:
                self._rows.clear()
            self._rows |= rows

    def covers(self, mark: Mark) -> bool:
        """Whether its content may be delivered right now, with no write."""
        return self._leases.get(mark, 0) > time.monotonic()

    async def record(self, marks: Collection[Mark], name: str) -> None:
        """Returns once all of these are covered."""
        for attempt in range(_MAX_WRITES):
            batch = self._enqueue(marks, name, is_retry=attempt > 0)
            await batch.ended.wait()
            if all(map(self.covers, marks)):
                return
            if batch.error:
                raise StateError(str(batch.error))
        raise StateError(f"writing a label took over {MAX_LEASE_SECS:g} s, {_MAX_WRITES} times")

    def send_once_recorded(self, mark: Mark, name: str, send: Callable[[], None], size: int) -> None:
        """For a notification, which cannot wait. It is dropped if the write fails, or too many wait for it."""
        backlog = self._backlogs.setdefault(mark, _Backlog(name))
        if backlog.size < _MAX_HELD_BYTES:
            backlog.sends.append(send)
            backlog.size += size
        self._enqueue([mark], name, is_retry=False)

    def _enqueue(self, marks: Iterable[Mark], name: str, *, is_retry: bool) -> _Write:
        batch = self._next_write
        batch.names |= dict.fromkeys(marks, name)
        batch.is_retry |= is_retry
        batch.wanted.set()
        return batch

    async def run(self) -> None:
        """Makes the reads and writes that callers wait for. A failure fails only those who waited for it."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_forever)
            await self._write_forever()

    async def _write_forever(self) -> NoReturn:
        while True:
            await self._next_write.wanted.wait()
            async with self._writing:
                batch, self._next_write = self._next_write, _Write()
                try:
                    await self._write(batch)
                except StateError as error:
                    if not self.is_failing:
                        log.error("labels cannot be recorded, so labelled content is withheld: %s", error)
                    batch.error = error
                self.is_failing = batch.error is not None
                self._release_backlogs(batch)
                batch.ended.set()

    async def _write(self, batch: _Write) -> None:
        label_secs, began, now = self._limits().label_secs, time.monotonic(), time.time()
        lease = min(max(label_secs / _LEASE_SHARE, _MIN_LEASE_SECS), MAX_LEASE_SECS)
        if batch.is_retry:
            lease = MAX_LEASE_SECS
        # Those who came during the previous write are often covered by it.
        marks = [mark for mark in batch.names if self._leases.get(mark, 0) < began + lease / 2]
        if not marks:
            return
        write_id = secrets.token_hex(8)
        rows = [
            LabelRow(mark.holder, label, mark.source, batch.names[mark], now, now + lease, write_id)
            for mark in marks
            for label in mark.labels
        ]
        prunes = began - self._pruned_at > _PRUNE_SECS
        holders, changes, is_alone = {mark.holder for mark in marks}, self._changes, self._is_alone

        def save(db: Connection) -> dict[str, list[LabelRow]]:
            labels.save(db, rows, now - label_secs if prunes else None)
            # Read back for the cache, so that these holders' next calls need not wait for a read.
            return labels.by_holder(db, holders if is_alone else ())

        try:
            found = await self._database.write(save)
        finally:
            is_current = changes == self._changes
            self._forget(holders)
        if is_current:
            self._remember({holder: _Rows(rows) for holder, rows in found.items()})
        if prunes:
            self._pruned_at = began
            self._leases = {mark: end for mark, end in self._leases.items() if end > began}
        self._leases |= dict.fromkeys(marks, began + lease)

    def _release_backlogs(self, batch: _Write) -> None:
        """With no await after the write, so that no later notification or result overtakes them."""
        for mark in batch.names.keys() & self._backlogs.keys():
            if self.covers(mark):
                for send in self._backlogs.pop(mark).sends:
                    send()
            elif batch.error or batch.is_retry:
                del self._backlogs[mark]
            else:
                self._enqueue([mark], self._backlogs[mark].name, is_retry=True)

    def cached_for(self, holder: str) -> Deliveries | None:
        """What `held_by` gives, if that takes no wait."""
        return rows.deliveries(self._since()) if (rows := self._rows.get(holder)) else None

    async def held_by(self, holder: str) -> Deliveries:
        """Everything that has reached this holder within `label_secs`, through any process."""
        if (cached := self.cached_for(holder)) is not None:
            return cached
        batch = self._next_read
        batch.holders.add(holder)
        batch.wanted.set()
        await batch.ended.wait()
        if batch.error:
            raise StateError(str(batch.error))
        return batch.rows[holder].deliveries(self._since())

    async def _read_forever(self) -> NoReturn:
        while True:
            await self._next_read.wanted.wait()
            batch, self._next_read, changes = self._next_read, _Read(), self._changes
            try:
                found = await self._database.read(labels.by_holder, batch.holders)
            except StateError as error:
                log.error("labels cannot be read: %s", error)
                batch.error = error
            else:
                batch.rows = {holder: _Rows(rows) for holder, rows in found.items()}
                if changes == self._changes:
                    self._remember(batch.rows)
            batch.ended.set()

    async def rows_of(self, holder: str) -> list[LabelRow]:
        return await self._database.read(labels.of_holder, holder, self._since())

    async def newest(self, holders: int, name_contains: str) -> list[LabelRow]:
        return await self._database.read(labels.of_newest_holders, self._since(), holders, name_contains)

    def _since(self) -> float:
        return time.time() - self._limits().label_secs

    async def clear(self, holder: str, label: str | None) -> list[LabelRow]:
        """Remove one label, or all. Returns the rows that there were.

        A process that holds a lease on a row would not write it again. So the rows go only once every lease on
        them has ended, which needs no message that a process could miss.
        """
        rows = [row for row in await self.rows_of(holder) if label in (None, row.label)]
        if not rows:
            return rows
        if not self._is_alone:
            await trio.sleep(MAX_LEASE_SECS)
        async with self._writing:
            self._leases = {mark: end for mark, end in self._leases.items() if mark.holder != holder}
            try:
                await self._database.write(labels.remove_unchanged, rows)
            finally:
                self._forget([holder])
        return rows
