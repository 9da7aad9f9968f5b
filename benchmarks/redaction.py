"""Measures the built-in detectors: what they match in public documents, and the CPU time that they take.

python -m benchmarks.redaction alarms [--show]    needs GATEWAY_DATA_DIR
python -m benchmarks.redaction cost
"""

import argparse
import base64
import json
import os
import random
import time
import uuid
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import trio

from benchmarks import proc
from gateway.calls.detection import Detection
from gateway.config.guardrails import BUILT_IN_DETECTORS
from gateway.offload import pool
from gateway.protocol import json_folding, jsonrpc
from gateway.redaction.scanner import scanner_for

MB = 1_000_000
LARGEST_ON_LOOP = 65_000
DETECTION = Detection(BUILT_IN_DETECTORS, {})
SCANNER = scanner_for(tuple((name, None) for name in BUILT_IN_DETECTORS))
PROSE = "On 2031-06-30 the build of commit 9fceb02d took 41.5 s, and 1,204 tests passed.\n"
STARTS = ["-eyJ", " AKIA", "a@", "a.", "://a:", " DE89", " 4111", "123-", "ghp_", "-----BEGIN ", "ssn", "SG."]
MADE_UP = "AKIAMADEUPMADEUP0000, 4111 1111 1111 1111, DE89370400440532013000, 123-45-6789, ann@example.com\n"


def alarms(show: bool) -> None:
    folder = Path(os.environ["GATEWAY_DATA_DIR"])
    paths = [*sorted(folder.glob("openapi/*.[jy][sa][om][nl]")), *sorted(folder.glob("search/*/tools.json"))]
    hits: Counter[tuple[str, str, str]] = Counter()
    for path in paths:
        text = path.read_bytes()
        name = path.parent.name if path.name == "tools.json" else path.stem
        hits.update((detector, name, text[start:end].decode()) for start, end, detector in SCANNER.find(text))
    print(f"{len(paths)} files, {sum(path.stat().st_size for path in paths) / MB:.1f} MB")
    for detector in BUILT_IN_DETECTORS:
        own = {hit: count for hit, count in hits.items() if hit[0] == detector}
        print(f"{detector}: {sum(own.values())} matches, {len({hit[2] for hit in own})} distinct")
        for (_, name, text), count in own.items() if show else ():
            print(f"  {count:4} {name:14} {text[:80]!r}")
    chance = random.Random(1)
    for name, make in {
        "UUIDs": lambda: str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        "SHA-1 digests": lambda: chance.randbytes(20).hex(),
        "base64 ids": lambda: base64.urlsafe_b64encode(chance.randbytes(33)).decode(),
        "timestamps in µs": lambda: str(chance.randrange(15 * 10**14, 2 * 10**15)),
        "64-bit numbers": lambda: str(chance.getrandbits(64)),
        "16-digit numbers": lambda: str(chance.randrange(10**15, 10**16)),
    }.items():
        print(
            f"100,000 random {name}: {len(SCANNER.find(' '.join(make() for _ in range(100_000)).encode()))}"
        )


def text(unit: str, size: int) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": unit * (size // len(unit.encode()))}]}


def rows(size: int, every: int = 0) -> list[dict[str, Any]]:
    """Of about 125 bytes each. One in `every` has an address."""
    chance = random.Random(1)
    return [
        {
            "id": 2**60 + chance.getrandbits(60),
            "sha": f"{chance.getrandbits(160):040x}",
            "title": 'Fix "retry"\nagain',
            "by": f"u{number}@example.com" if every and number % every == 0 else "the release robot",
        }
        for number in range(size // 125)
    ]


def people(size: int) -> list[dict[str, Any]]:
    """Of about 112 bytes each, all with an address."""
    return [
        {
            "id": n,
            "name": f"Ann Example{n}",
            "email": f"ann.example{n}@example.com",
            "team": "Platform",
            "city": "Lisbon",
        }
        for n in range(size // 112)
    ]


def noise(alphabet: str, size: int) -> dict[str, Any]:
    return text("".join(random.Random(1).choices(alphabet, k=size)), size)


def pieces(choices: list[str], size: int) -> dict[str, Any]:
    return text("".join(random.Random(1).choices(choices, k=size // 2))[:size], size)


CASES: dict[str, Callable[[int], dict[str, Any]]] = {
    "prose": partial(text, PROSE),
    "prose, 500 matches a MB": partial(text, PROSE * 123 + MADE_UP),
    "JSON as text": lambda size: text(json.dumps(rows(size))[:size], size),
    "JSON as text, 500 matches a MB": lambda size: text(json.dumps(rows(size, 16))[:size], size),
    "structured": lambda size: {"content": [], "structuredContent": {"rows": rows(size)}},
    "structured, 500 matches a MB": lambda size: {
        "content": [],
        "structuredContent": {"rows": rows(size, 16)},
    },
    "people as text": lambda size: text(json.dumps(people(size))[:size], size),
    "people, structured": lambda size: {"content": [], "structuredContent": {"rows": people(size)}},
    "Chinese in \\u escapes": partial(text, json.dumps("今天的构建通过了全部测试, 共 1204 项。")),
    "base64": lambda size: text(base64.b64encode(random.Random(1).randbytes(size // 4 * 3)).decode(), size),
    "all digits": partial(text, "4"),
    "all @": partial(text, "@"),
    "all backslashes": partial(text, "\\"),
    "random digits and signs": partial(noise, "0123456789" * 3 + " -.@ABDE"),
    "beginnings of every form": partial(pieces, STARTS),
    "a failed checksum every 20 bytes": partial(text, "4111 "),
    "a card every 17 bytes": partial(text, "4111111111111111 "),
    "an address every 7 bytes": partial(text, "a@b.co "),
}


def all_cpu_ms() -> float:
    """Of this process and its helper processes."""
    return time.process_time() * 1000 + sum(map(proc.main_thread_cpu_ms, proc.children(os.getpid())))


async def measure(result: dict[str, Any], repeats: int = 1) -> tuple[float, float]:
    """The CPU time in all, and the part of it on the event loop. Each is the least of three tries."""
    received, tries = as_received(result), []
    for _ in range(3):
        in_all, on_loop = all_cpu_ms(), time.thread_time()
        for _ in range(repeats):
            await DETECTION.redacted("caller", received)
        on_loop = (time.thread_time() - on_loop) * 1000
        tries.append(((all_cpu_ms() - in_all) / repeats, on_loop / repeats))
    return min(in_all for in_all, _ in tries), min(on_loop for _, on_loop in tries)


def as_received(result: dict[str, Any]) -> Any:
    message = jsonrpc.encode(jsonrpc.response(1, result))
    is_cheap = json_folding.is_cheap(message)
    return (jsonrpc.decode_message if is_cheap else json_folding.decode_message)(message, 100)["result"]


async def cost() -> None:
    print(f"a result of one line: {(await measure(text(PROSE, 100), 2000))[1] * 1000:.1f} µs")
    print(f"{'CPU ms':34}{'1 MB':>8}{'2 MB':>8}{'4 MB':>8}{'most on the loop':>18}")
    for name, make in CASES.items():
        try:
            times = [await measure(make(size)) for size in (LARGEST_ON_LOOP, MB, 2 * MB, 4 * MB)]
        except pool.LimitExceeded as error:
            print(f"{name:34}withheld at some size: it {error}")
            continue
        on_loop = max(on_loop for _, on_loop in times)
        print(f"{name:34}{times[1][0]:8.1f}{times[2][0]:8.1f}{times[3][0]:8.1f}{on_loop:18.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("alarms", "cost"))
    parser.add_argument("--show", action="store_true", help="print each match")
    options = parser.parse_args()
    if options.what == "alarms":
        alarms(options.show)
    else:
        trio.run(cost)


if __name__ == "__main__":
    main()
