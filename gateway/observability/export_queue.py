"""A bounded queue in front of something that may be slow or dead, so that no call waits for it."""

import logging
import math
from collections import deque
from itertools import islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import trio

from gateway.concurrency import Backoff
from gateway.observability.metrics import ExportCounts

log = logging.getLogger("gateway")

T = TypeVar("T")

CLOSE_SECS = 2  # for the last flush, at shutdown or when a reload replaces the destination
_MAX_RETRY_SECS = 5
_REPORT_SECS = 60


class Delivery(NamedTuple):
    """What became of a batch. The items beyond `sent + rejected` may be tried again."""

    sent: int = 0
    rejected: int = 0
    problem: str = ""  # for the log, so it holds no secret
    retry_after_secs: float = 0


class Destination(Protocol[T]):
    """A file or a receiver."""

    async def send(self, batch: list[T]) -> Delivery: ...

    async def close(self) -> None: ...


class QueueLimits(NamedTuple):
    """How much a queue holds and sends at once, and for how long it keeps what it fails to send."""

    items: int
    batch: int
    flush_secs: float  # the longest wait for a batch to fill
    patience_secs: float = math.inf


class ExportQueue(Generic[T]):
    """Sends its items in order and in batches. What it cannot keep is counted and logged."""

    def __init__(
        self, name: str, destination: Destination[T], limits: QueueLimits, counts: ExportCounts
    ) -> None:
        self._name = name
        self._destination = destination
        self._limits = limits
        self._counts = counts
        self._items: deque[T] = deque()
        self._batch_ready = trio.Event()
        self._closing = trio.Event()
        self._running = trio.CancelScope(shield=True)  # a send that was cut off would be repeated, or lost
        self._successor: ExportQueue[T] | None = None
        self._failing_since: float | None = None
        self._problem = ""
        self._unreported = 0  # lost since the last line in the log
        self._next_report = -math.inf

    def put(self, item: T, *, important: bool = False) -> None:
        """An important item has a tenth more room, so that a flood of others does not push it out."""
        waiting = len(self._items)
        if waiting >= self._limits.items * (1.1 if important else 1):
            self._lose(1)
            return
        self._items.append(item)
        self._counts.waiting += 1
        if waiting == self._limits.batch:
            self._batch_ready.set()

    def close(self, successor: "ExportQueue[T] | None" = None) -> None:
        """Have `run` return within `CLOSE_SECS`. What is unsent by then goes to `successor`, or is lost."""
        self._successor = successor
        self._running.deadline = trio.current_time() + CLOSE_SECS
        self._closing.set()
        self._batch_ready.set()

    async def run(self) -> None:
        """Only `close` ends it."""
        backoff = Backoff(self._limits.flush_secs, _MAX_RETRY_SECS)
        with self._running:
            while not self._closing.is_set():
                with trio.move_on_after(self._limits.flush_secs):
                    await self._batch_ready.wait()
                self._batch_ready = trio.Event()
                if (retry_after_secs := await self._flush()) is None:
                    backoff.reset()
                else:
                    with trio.move_on_after(max(retry_after_secs, backoff.next_delay())):
                        await self._closing.wait()
            await self._flush()
        await self._destination.close()
        self._hand_over()

    async def _flush(self) -> float | None:
        """None once what was waiting has gone, else the least time before another try."""
        for _ in range(math.ceil(len(self._items) / self._limits.batch)):
            batch = list(islice(self._items, self._limits.batch))
            try:
                delivery = await self._destination.send(batch)
            except Exception:
                log.exception("%s: a batch could not be exported", self._name)
                delivery = Delivery(rejected=len(batch), problem="failed inside the gateway")
            self._account_for(delivery)
            if delivery.sent + delivery.rejected < len(batch):
                return delivery.retry_after_secs
        self._report()
        return None

    def _account_for(self, delivery: Delivery) -> None:
        now, lost = trio.current_time(), delivery.rejected
        self._counts.sent += delivery.sent
        self._remove(delivery.sent + delivery.rejected)
        if delivery.problem:
            self._counts.failures += 1
            self._failing_since = now if self._failing_since is None else self._failing_since
            if not (delivery.sent or lost) and now - self._failing_since > self._limits.patience_secs:
                lost = self._remove(len(self._items))
        elif self._failing_since is not None:
            if self._next_report - _REPORT_SECS >= self._failing_since:  # that is, if the failure was logged
                log.info("%s: exporting again", self._name)
            self._failing_since = None
        self._problem = delivery.problem
        self._lose(lost)

    def _remove(self, count: int) -> int:
        for _ in range(count):
            self._items.popleft()
        self._counts.waiting -= count
        return count

    def _lose(self, count: int) -> None:
        if count and not self._counts.lost:
            self._next_report = -math.inf  # the first loss is news, even just after a failure was logged
        self._counts.lost += count
        self._unreported += count
        self._report()

    def _report(self) -> None:
        if (self._problem or self._unreported) and trio.current_time() >= self._next_report:
            self._next_report = trio.current_time() + _REPORT_SECS
            cause = self._problem or "does not keep up"
            log.error("%s: %d lost, %d waiting: it %s", self._name, self._unreported, len(self._items), cause)
            self._unreported = 0

    def _hand_over(self) -> None:
        left = list(self._items)
        self._remove(len(left))
        successor = self._successor
        while successor and successor._closing.is_set():
            successor = successor._successor
        if successor:
            for item in left:
                successor.put(item, important=True)
            left = []
        if left or self._unreported:
            self._next_report = -math.inf
            self._lose(len(left))
