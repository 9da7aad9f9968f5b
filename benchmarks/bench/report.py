"""What every part of the benchmark shares: turns, tables and verdicts."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from benchmarks.bench.load import Run, Target

S = TypeVar("S")
T = TypeVar("T")
CONNECTIONS = 32
# A short turn is taken again if other work kept more of the machine busy than this.
QUIET_CORES = 0.25
_TRIES = 3
_CALLS_A_CONNECTION = 15


@dataclass
class Bench:
    """A benchmark run's settings and verdicts."""

    root: Path
    upstream: Target
    rounds: int
    seconds: int
    other_cores: list[float] = field(default_factory=list)
    missed: bool = False

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def load(self, target: Target, connections: int = CONNECTIONS) -> Run:
        """A slow target gets a longer turn, or the calls in flight at its end would be much of its work."""
        seconds = max(self.seconds, round(_CALLS_A_CONNECTION * connections / target.rate))
        tries = []
        for _ in range(_TRIES if seconds == self.seconds else 1):
            tries.append(target.load(connections, seconds, self.upstream.process))
            if tries[-1].other_cores <= QUIET_CORES:
                break
        quietest = min(tries, key=lambda run: run.other_cores)
        self.other_cores.append(quietest.other_cores)
        return quietest

    def warm_up(self, target: Target, connections: int = CONNECTIONS) -> None:
        target.load(connections, self.seconds, self.upstream.process)

    def in_turns(self, targets: Mapping[str, S], measure: Callable[[S], T]) -> dict[str, list[T]]:
        """Each gets a turn in every round, so that a change in the machine's speed affects them all."""
        results: dict[str, list[T]] = {name: [] for name in targets}
        for number in range(self.rounds):
            say(f"round {number + 1} of {self.rounds}")
            for name in list(targets)[:: -1 if number % 2 else 1]:
                results[name].append(measure(targets[name]))
        return results

    def judge(self, what: str, figure: str, met: bool) -> None:
        print(f"{'met   ' if met else 'MISSED'} {what}: {figure}", flush=True)
        self.missed |= not met


def median(runs: Iterable[Run], figure: str) -> float:
    return float(statistics.median(getattr(run, figure) for run in runs))


def table(*rows: Iterable[str]) -> None:
    head, *body = (list(row) for row in rows)
    print()
    for row in (head, ["---", *["--:"] * (len(head) - 1)], *body):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
