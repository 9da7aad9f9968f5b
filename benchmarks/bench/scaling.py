"""What a call costs in CPU when several processes share a state, and what they use when idle."""

import base64
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import contenders
from benchmarks.bench.load import Target
from benchmarks.bench.process import Failed, Process
from benchmarks.bench.report import CONNECTIONS, Bench, say, table
from tests.support import postgres

_SINGLE, _WORKERS, _NODES = "One process", "Two workers", "Two nodes on PostgreSQL"
_IDLE_SECS = 20  # the kernel counts CPU time in hundredths of a second


def against_one_process(bench: Bench) -> None:
    with ExitStack() as stack:
        say("starting the gateways")
        url, server = stack.enter_context(_database())
        node = {
            "sections": {"state": url},
            "secret": secrets.token_hex(),
            "environ": {"GATEWAY_MASTER_KEY": base64.b64encode(secrets.token_bytes(32)).decode()},
        }
        setups = {
            name: [
                stack.enter_context(contenders.gateway(bench.folder(), bench.upstream, **each))
                for each in how
            ]
            for name, how in {_SINGLE: [{}], _WORKERS: [{"workers": 2}], _NODES: [node, node]}.items()
        }
        for targets in setups.values():
            for target in targets:
                bench.warm_up(target)

        def used(name: str) -> float:
            return sum(target.process.cpu_secs() for target in setups[name])

        def cpu_ms_a_call(name: str) -> float:
            """Nodes get the load in turn, and the one that waits is counted too."""
            before, calls = used(name), _calls(setups[name])
            for target in setups[name]:
                target.load(CONNECTIONS, 1, bench.upstream.process)
            return (used(name) - before) * 1000 / (_calls(setups[name]) - calls)

        brief = replace(bench, rounds=bench.rounds * bench.seconds)
        server_before, calls_before = server.cpu_secs(), _calls(setups[_NODES])
        turns = brief.in_turns({name: name for name in setups}, cpu_ms_a_call)
        server_ms = (server.cpu_secs() - server_before) * 1000 / (_calls(setups[_NODES]) - calls_before)

        time.sleep(2)  # the last audit records are written
        before = {name: used(name) for name in setups}
        time.sleep(_IDLE_SECS)
        idle = {
            name: (used(name) - before[name]) / _IDLE_SECS / (1 if name == _SINGLE else 2) for name in setups
        }
    table(
        ("", "CPU ms/call", "Idle, of a core each"),
        *((name, f"{statistics.median(turns[name]):.2f}", f"{idle[name]:.2%}") for name in setups),
    )
    print(f"PostgreSQL itself used {server_ms:.2f} ms a call.")
    for name in (_WORKERS, _NODES):
        rise = statistics.median(a / b for a, b in zip(turns[name], turns[_SINGLE], strict=True)) - 1
        bench.judge(f"{name}: at most 20% more CPU a call", f"{rise:+.0%}", rise <= 0.2)
        bench.judge(f"{name}: under 1% of a core each when idle", f"{idle[name]:.2%}", idle[name] < 0.01)


def _calls(targets: list[Target]) -> int:
    return sum(target.calls for target in targets)


@contextmanager
def _database() -> Iterator[tuple[str, Process]]:
    if (programs := postgres._programs()) is None:
        raise Failed("it needs PostgreSQL (on Debian or Ubuntu: apt install postgresql)")
    with tempfile.TemporaryDirectory() as folder:
        server = postgres.PostgresServer(programs, Path(folder))
        try:
            server.start()
            server.administer(f"CREATE ROLE gateway LOGIN PASSWORD '{postgres.PASSWORD}'")
            yield server.new_database(), Process(server._process, Path(folder, "log"))
        finally:
            server.stop()
