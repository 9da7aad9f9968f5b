"""Gathers the audit events of this process, and those of the state's outbox, for the file and for OTLP."""

import itertools
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gateway import logs
from gateway.auth.principal import Principal
from gateway.errors import StateError
from gateway.observability import spans
from gateway.observability.event import Event
from gateway.observability.export_queue import ExportQueue
from gateway.protocol.jsonrpc import Json
from gateway.store import events
from gateway.store.audit import CallRecord
from gateway.store.db import Connection, Database

REFUSAL_STATUSES = (401, 403, 429)
# Anyone can cause a refusal, so past these numbers in a window they are only counted.
REFUSALS_PER_ADDRESS = 20
REFUSALS_IN_ALL = 200
REFUSAL_WINDOW_SECS = 10
_MAX_COUNTED_ADDRESSES = 50
_MAX_TEXT_LENGTH = 200
_OUTBOX_BATCH = 500


def acting(principal: Principal) -> Json:
    """The fields that name who did something. Names are not unique, so a person's id goes with theirs."""
    return {"by": principal.name} | ({"by_id": principal.id} if principal.kind == "person" else {})


class AuditStream:
    """Hands each event to the `queues`. While there are none, it does nothing."""

    def __init__(self, database: Database, process: str) -> None:
        self.queues: list[ExportQueue[Event]] = []
        self._database = database
        self._ids = (f"{process}-{number}" for number in itertools.count(1))
        self._window_ends = 0.0
        self._refusals: Counter[str] = Counter()  # in this window, by address
        self._omitted: Counter[str | None] = Counter()

    def record_call(self, record: CallRecord) -> None:
        if record.sealed:
            record = record._replace(sealed=None)
        event = Event(
            "call", record.at, next(self._ids), record, spans.current.get().context().get("traceparent")
        )
        for queue in self.queues:
            queue.put(event)

    def record_refusal(
        self, status: int, reason: str, path: str, address: str, who: Mapping[str, Any]
    ) -> None:
        """A request that was turned away before it became a call or a change."""
        if not self.queues:
            return
        self.end_refusal_window()
        if self._refusals[address] >= REFUSALS_PER_ADDRESS or self._refusals.total() >= REFUSALS_IN_ALL:
            is_counted_apart = address in self._omitted or len(self._omitted) < _MAX_COUNTED_ADDRESSES
            self._omitted[address if is_counted_apart else None] += 1
            return
        self._refusals[address] += 1
        fields = {
            "by": None,
            **who,
            "address": address,
            "request_id": logs.request_id.get(),
            "status": status,
        }
        fields |= {"path": path[:_MAX_TEXT_LENGTH], "reason": reason[:_MAX_TEXT_LENGTH]}
        self._put("refusal", time.time(), fields)

    def end_refusal_window(self, *, now: bool = False) -> None:
        """If its time is up, report how many refusals were left out."""
        if now or time.monotonic() >= self._window_ends:
            for address, count in self._omitted.items():
                self._put("refusals_omitted", time.time(), {"by": None, "address": address, "count": count})
            self._refusals.clear()
            self._omitted.clear()
            self._window_ends = time.monotonic() + REFUSAL_WINDOW_SECS

    async def collect(self, within_secs: float) -> None:
        """Take what waits in the outbox. While the state cannot be reached, it stays there."""

        def needs_write(db: Connection) -> bool:
            return events.are_waiting(db) or not events.are_wanted(db)

        def take(db: Connection) -> list[events.StoredEvent]:
            events.set_wanted(db, True)  # a node that streams nothing may have said otherwise
            return events.take(db, _OUTBOX_BATCH)

        if not self.queues:
            return
        with suppress(StateError):
            while await self._database.run_within(within_secs, needs_write, writes=False):
                taken = await self._database.write(take)
                for at, name, fields in taken:
                    self._put(name, at, fields, important=True)
                if len(taken) < _OUTBOX_BATCH:
                    return

    async def stop_collecting(self) -> bool:
        """Have changes leave nothing in the outbox. Returns whether the state took that."""
        with suppress(StateError):
            if await self._database.read(events.are_wanted):
                await self._database.write(events.set_wanted, False)
            return True
        return False

    def _put(self, name: str, at: float, fields: Mapping[str, Any], *, important: bool = False) -> None:
        event = Event(name, at, next(self._ids), fields)
        for queue in self.queues:
            queue.put(event, important=important)
