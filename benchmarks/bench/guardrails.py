"""The gateway as a company runs it: a person's token, labels, redaction and a tenth of calls traced."""

import re
import secrets
import statistics
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.bench import contenders, people
from benchmarks.bench.load import LEGACY, MODERN, Target
from benchmarks.bench.process import HOST, Failed
from benchmarks.bench.report import Bench, median, say, table

_PLAIN, _GUARDED = "A key, and defaults", "Guarded and traced"
_SAMPLE = 0.1
_METRICS_TOKEN = secrets.token_hex()
_GROUP = {
    "redact": ["secrets", "payment_cards", "ibans", "us_ssns", "emails"],
    # It covers the tool that is called, so each call looks up the caller's labels. None is ever `private`.
    "rules": [{"tools": ["*.echo_*"], "after": ["untrusted", "private"], "action": "approve"}],
}


def against_fastmcp(bench: Bench, peers: list[str], environments: Path) -> None:
    with ExitStack() as stack:
        say("starting the gateways")
        targets = {_PLAIN: stack.enter_context(contenders.gateway(bench.folder(), bench.upstream))}
        guarded = targets[_GUARDED] = stack.enter_context(_guarded_gateway(bench))
        if "FastMCP" in peers:
            programs = contenders.install("FastMCP", environments)
            for revision in (MODERN, LEGACY):
                starting = contenders.fastmcp(bench.folder(), bench.upstream, programs, revision)
                targets[f"FastMCP, {revision}"] = stack.enter_context(starting)
        for target in targets.values():
            bench.warm_up(target)

        runs = bench.in_turns(targets, bench.load)
        memory = {name: target.process.memory_mib() for name, target in targets.items()}
        _check_exports(guarded)

    rates = {name: median(runs[name], "rate") for name in runs}
    table(
        ("", "Calls/s", "CPU ms/call", "MiB"),
        *(
            (name, f"{rates[name]:,.0f}", f"{median(runs[name], 'cpu_ms'):.3f}", f"{memory[name]:.0f}")
            for name in runs
        ),
    )
    pairs = zip(runs[_GUARDED], runs[_PLAIN], strict=True)
    print(
        f"CPU with guardrails and tracing: {statistics.median(a.cpu_ms / b.cpu_ms for a, b in pairs) - 1:+.1%}"
    )
    if theirs := [rate for name, rate in rates.items() if name.startswith("FastMCP")]:
        faster = rates[_GUARDED] / max(theirs)
        bench.judge(
            "guarded and traced, 3 times FastMCP's calls a second", f"{faster:.2f} times", faster >= 3
        )


@contextmanager
def _guarded_gateway(bench: Bench) -> Iterator[Target]:
    """Every call's audit event goes to the receiver too, as it does by default."""
    with contenders.otlp_receiver(bench.folder()) as endpoint:
        sections = {
            "telemetry": {"otlp_endpoint": endpoint, "sample": _SAMPLE},
            "metrics_token": _METRICS_TOKEN,
        }
        with people.gateway_with_people(
            bench, people.CALLERS, server={"labels": ["untrusted"]}, group=_GROUP, sections=sections
        ) as (_, everyone):
            yield everyone


def _check_exports(target: Target) -> None:
    """A gateway that dropped its spans would look faster than it is."""
    url, headers = f"http://{HOST}:{target.port}/metrics", {"authorization": f"Bearer {_METRICS_TOKEN}"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=headers)) as response:
        found = re.findall(
            r'gateway_export_(sent|lost)_total\{export="otlp_(\w+)"\} (\S+)', response.read().decode()
        )
    counts = {f"{signal} {what}": float(count) for what, signal, count in found}
    is_whole = (
        counts["logs sent"] > 0.8 * target.calls and counts["traces sent"] > 0.8 * 2 * _SAMPLE * target.calls
    )
    if not is_whole or counts["logs lost"] or counts["traces lost"]:
        raise Failed(f"the exports of {target.calls} calls are not whole: {counts}")
