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
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gateway.config.guardrails import BUILT_IN_DETECTORS
from gateway.protocol import json_folding, jsonrpc
from gateway.redaction.json_values import redact
from gateway.redaction.scanner import scanner_for

MB = 1_000_000
SCANNER = scanner_for(tuple((name, None) for name in BUILT_IN_DETECTORS))
PROSE = "On 2031-06-30 the build of commit 9fceb02d took 41.5 s, and 1,204 tests passed.\n"
MADE_UP = "AKIAMADEUPMADEUP0000, 4111 1111 1111 1111, DE89370400440532013000, 123-45-6789, ann@example.com\n"


def alarms(show: bool) -> None:
    folder = Path(os.environ["GATEWAY_DATA_DIR"])
    paths = [*sorted(folder.glob("openapi/*.[jy][sa][om][nl]")), *sorted(folder.glob("search/*/tools.json"))]
    hits: Counter[tuple[str, str, str]] = Counter()
    for path in paths:
        text = path.read_bytes()
        name = path.parent.name if path.name == "tools.json" else path.stem
        hits.update(
            (found.detector, name, text[found.start : found.end].decode()) for found in SCANNER.find(text)
        )
    print(f"{len(paths)} files, {sum(path.stat().st_size for path in paths) / MB:.1f} MB")
    for detector in BUILT_IN_DETECTORS:
        own = {hit: count for hit, count in hits.items() if hit[0] == detector}
        print(f"{detector}: {sum(own.values())} matches, {len({hit[2] for hit in own})} distinct")
        for (_, name, text), count in own.items() if show else ():
            print(f"  {count:4} {name:14} {text[:80]!r}")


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


def noise(alphabet: str, size: int) -> dict[str, Any]:
    return text("".join(random.Random(1).choices(alphabet, k=size)), size)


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
    "Chinese in \\u escapes": partial(text, json.dumps("今天的构建通过了全部测试, 共 1204 项。")),
    "base64": lambda size: text(base64.b64encode(random.Random(1).randbytes(size // 4 * 3)).decode(), size),
    "all digits": partial(text, "4"),
    "all @": partial(text, "@"),
    "all backslashes": partial(text, "\\"),
    "random digits and signs": partial(noise, "0123456789" * 3 + " -.@ABDE"),
    "a failed checksum every 20 bytes": partial(text, "4111 "),
    "a card every 17 bytes": partial(text, "4111111111111111 "),
    "an address every 7 bytes": partial(text, "a@b.co "),
}


def cpu_ms(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of three tries."""
    tries = []
    for _ in range(3):
        began = time.process_time()
        for _ in range(repeats):
            work()
        tries.append(time.process_time() - began)
    return min(tries) / repeats * 1000


def as_received(result: dict[str, Any]) -> Any:
    message = jsonrpc.encode(jsonrpc.response(1, result))
    is_cheap = json_folding.is_cheap(message)
    return (jsonrpc.decode_message if is_cheap else json_folding.decode_message)(message, 100)["result"]


def cost() -> None:
    small = text(PROSE, 100)
    print(f"a result of one line: {cpu_ms(partial(redact, SCANNER, small, True, True), 2000) * 1000:.1f} µs")
    print(f"{'CPU ms':34}{'1 MB':>8}{'4 MB':>8}")
    for name, make in CASES.items():
        times = [cpu_ms(partial(redact, SCANNER, as_received(make(size)), True)) for size in (MB, 4 * MB)]
        print(f"{name:34}{times[0]:8.1f}{times[1]:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("alarms", "cost"))
    parser.add_argument("--show", action="store_true", help="print each match")
    options = parser.parse_args()
    if options.what == "alarms":
        alarms(options.show)
    else:
        cost()


if __name__ == "__main__":
    main()
