"""What a call costs as the catalog, the keys and the result grow."""

import statistics
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.bench import contenders
from benchmarks.bench.load import Target
from benchmarks.bench.report import Bench, median, say, table

_SMALL = "10 servers, 1,000 tools, 100 keys"
_SHAPES = {
    _SMALL: {"servers": 10, "tools": 100, "keys": 100},
    "100 servers, 10,000 tools, 100 keys": {"servers": 100, "tools": 100, "keys": 100},
    "10 servers, 1,000 tools, 10,000 keys": {"servers": 10, "tools": 100, "keys": 10_000},
}
_WARM_UP_CALLS = 10_000
_MEGABYTES = (0.25, 1, 4)
_MEGABYTES_A_TURN = 100


def catalog_and_keys(bench: Bench) -> None:
    """The calls go round every tool and every key."""
    with ExitStack() as stack:
        targets = {}
        for name, shape in _SHAPES.items():
            say(f"starting with {name}")
            target = targets[name] = stack.enter_context(
                contenders.gateway(bench.folder(), bench.upstream, **shape)
            )
            while target.calls < _WARM_UP_CALLS:
                bench.warm_up(target)
        # The differences are small, so the turns are short and many.
        brief = replace(bench, rounds=bench.rounds * bench.seconds, seconds=1)
        runs = brief.in_turns(targets, brief.load)
        memory = {name: target.process.memory_mib() for name, target in targets.items()}
    table(
        ("", "CPU ms/call", "MiB", "Start s"),
        *(
            (name, f"{median(runs[name], 'cpu_ms'):.2f}", f"{memory[name]:.0f}", f"{target.start_secs:.1f}")
            for name, target in targets.items()
        ),
    )
    for name in list(_SHAPES)[1:]:
        pairs = zip(runs[name], runs[_SMALL], strict=True)
        rise = statistics.median(large.cpu_ms / small.cpu_ms for large, small in pairs) - 1
        bench.judge(f"at most 20% more CPU with {name}", f"{rise:+.0%}", rise <= 0.2)


def large_results(bench: Bench) -> None:
    """One call at a time, and a gateway for each size, so that no size finds memory left by another."""
    with ExitStack() as stack:
        targets = {
            f"{size:g} MB": stack.enter_context(contenders.gateway(bench.folder(), bench.upstream))
            for size in _MEGABYTES
        }
        sizes = {target.port: size for target, size in zip(targets.values(), _MEGABYTES, strict=True)}

        def cpu_ms_a_call(target: Target) -> float:
            size, before = sizes[target.port], target.process.cpu_secs()
            for _ in range(calls := round(_MEGABYTES_A_TURN / size)):
                target.call(padding=int(size * 1e6))
            return (target.process.cpu_secs() - before) * 1000 / calls

        at_rest = {name: target.process.memory_mib() for name, target in targets.items()}
        for target in targets.values():
            target.process.forget_peak_memory()
        cpu = {
            name: statistics.median(turns) for name, turns in bench.in_turns(targets, cpu_ms_a_call).items()
        }
        peak = {name: target.process.memory_mib("VmHWM") - at_rest[name] for name, target in targets.items()}
    table(
        ("Result", "CPU ms/call", "Peak MiB above rest"),
        *((name, f"{cpu[name]:.1f}", f"{peak[name]:.0f}") for name in targets),
    )
    # In proportion would be 4 times, and quadratic 16.
    for what, figures in (("CPU", cpu), ("memory", peak)):
        ratio = figures["4 MB"] / figures["1 MB"]
        bench.judge(f"4 MB takes at most 6 times the {what} of 1 MB", f"{ratio:.1f} times", ratio <= 6)
