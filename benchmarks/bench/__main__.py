import argparse
import os
import platform
import shutil
import signal
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import bench as package
from benchmarks.bench import comparison, contenders, growth, guardrails, people, scaling
from benchmarks.bench.process import CHECKOUT, Failed
from benchmarks.bench.report import QUIET_CORES, Bench

_PARTS = ("comparison", "catalog", "results", "people", "accounts", "guardrails", "scaling")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench", description=package.__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--peers", nargs="*", choices=contenders.PEERS, default=list(contenders.PEERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="of each turn")
    parser.add_argument("--environments", type=Path, default=CHECKOUT / ".cache/bench", help="of the peers")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    if sys.platform != "linux" or not shutil.which("wrk"):
        raise Failed("it needs Linux and wrk (on Debian or Ubuntu: apt install wrk)")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what was started is ended

    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    print(f"{os.cpu_count()} cores ({processor or platform.machine()}), Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as root, contenders.echo_server(Path(root)) as upstream:
        bench = Bench(Path(root), upstream, options.rounds, options.seconds)
        if "comparison" in options.parts:
            comparison.compare(bench, options.peers, options.environments.resolve(), options.chart)
        if "catalog" in options.parts:
            growth.catalog_and_keys(bench)
        if "results" in options.parts:
            growth.large_results(bench)
        if "people" in options.parts:
            people.tokens_against_keys(bench)
        if "accounts" in options.parts:
            people.accounts_against_shared(bench)
        if "guardrails" in options.parts:
            guardrails.against_fastmcp(bench, options.peers, options.environments.resolve())
        if "scaling" in options.parts:
            scaling.against_one_process(bench)
    if others := bench.other_cores:
        disturbed = sum(cores > QUIET_CORES for cores in others)
        print(f"\nOther work kept {statistics.median(others):.2f} cores busy in the median turn,", end=" ")
        print(f"and more than {QUIET_CORES} in {disturbed} of {len(others)}.")
    return int(bench.missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failed as failure:
        sys.exit(f"The benchmark failed: {failure}")
