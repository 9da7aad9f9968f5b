"""Counts of what has happened. They are plain numbers, so a call pays almost nothing for them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


@dataclass(slots=True)
class Latencies:
    """A histogram over `LATENCY_BOUNDS`."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    total_secs: float = 0


@dataclass(slots=True)
class ExportCounts:
    """The events or spans of one export, and its failed attempts."""

    sent: int = 0
    lost: int = 0
    waiting: int = 0
    failures: int = 0


class Metrics:
    """This process's counters. Labels come from the config or from fixed lists, never from a caller's text."""

    def __init__(self) -> None:
        self.calls: Counter[tuple[str, str]] = Counter()
        self.calls_by_kind: Counter[str] = Counter()  # of principal
        self.latencies: defaultdict[str, Latencies] = defaultdict(Latencies)
        self.http_refusals: Counter[int] = Counter()
        self.reloads: Counter[str] = Counter()
        self.audit_records_lost = 0
        self.audit_content_omitted = 0
        self.audit_write_failures = 0
        self.exports: defaultdict[str, ExportCounts] = defaultdict(ExportCounts)
        self.connections = 0

    def count_call(self, server: str, outcome: str, seconds: float) -> None:
        self.calls[server, outcome] += 1
        latencies = self.latencies[server]
        latencies.counts[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        latencies.total_secs += seconds
