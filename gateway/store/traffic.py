"""Running sums of the audit log, so that the overview reads the same few rows however long the log is.

At each step size a call is added to two rows: its server's (with NO_BAND), and that of its band of durations
(with no server). The bands form a histogram, from which percentiles are estimated.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from gateway.store.db import Connection

# The seconds in a step, and the steps kept.
RANGES = {"1h": (60, 60), "24h": (1200, 72), "7d": (10800, 56)}
NO_BAND = -1

_BAND_RATIO = 1.2
_SHORTEST_MS = 0.1
NOT_ERRORS = frozenset({"ok", "input_required", "approval_pending", "task", "cancelled"})


class TrafficRow(NamedTuple):
    """The totals of one time step, for one server or for one band of durations."""

    step: int
    at: int
    server: str
    band: int
    calls: int
    errors: int
    total_ms: float


COLUMNS = TrafficRow._fields
ON_CONFLICT_ADD = (
    "ON CONFLICT (step, at, server, band) DO UPDATE SET calls = traffic.calls + excluded.calls,"
    " errors = traffic.errors + excluded.errors, total_ms = traffic.total_ms + excluded.total_ms"
)


def sums_of(calls: Iterable[tuple[float, str, str, float]]) -> list[TrafficRow]:
    """From each call's time, server, outcome and milliseconds."""
    minutes: dict[tuple[int, str, int, bool], list[float]] = defaultdict(list)
    for at, server, outcome, ms in calls:
        band = int(math.log(max(ms / _SHORTEST_MS, 1), _BAND_RATIO))
        minutes[int(at) // 60 * 60, server, band, outcome not in NOT_ERRORS].append(ms)
    sums: dict[tuple[int, int, str, int], tuple[int, int, float]] = defaultdict(lambda: (0, 0, 0.0))
    for (minute, server, band, failed), durations in minutes.items():
        count, ms = len(durations), sum(durations)
        for step, _ in RANGES.values():
            start = minute // step * step
            for row in ((step, start, server, NO_BAND), (step, start, "", band)):
                before = sums[row]
                sums[row] = before[0] + count, before[1] + count * failed, before[2] + ms
    return [TrafficRow(*row, *values) for row, values in sums.items()]


def since(db: Connection, step: int, start: int) -> list[TrafficRow]:
    query = f"SELECT {', '.join(COLUMNS)} FROM traffic WHERE step = ? AND at >= ?"
    return [TrafficRow(*row) for row in db.execute(query, (step, start))]


def prune(db: Connection, table: Literal["traffic", "result_sizes"]) -> None:
    """Deletes the steps that no range reaches any more."""
    for step, count in RANGES.values():
        db.execute(f"DELETE FROM {table} WHERE step = ? AND at < ?", (step, time.time() - step * (count + 1)))
