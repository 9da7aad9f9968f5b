"""Folds the bulk of a large message into `RawJson`, so that what remains is cheap to hold and to encode.

Parsing and folding are slow, and run in a helper process. A folded part is encoded anew from what was parsed, so
a repeated key cannot mean one thing to a rule and another to an upstream.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json, RawJson

CHEAP_VALUES = 10_000  # so many are parsed or encoded in a few milliseconds
MAX_UNFOLDED_VALUES = 100_000
MAX_CONTAINERS = 2_000_000

_BYTES_PER_CONTAINER = 8  # the limit grows for messages that only a raised size limit lets in
_LONG_NUMBER = b"0" * 100  # converting a number takes time quadratic in its digits
_OUTLINE = bytes.maketrans(b"123456789[{", b"000000000,,")
_SCAN_BYTES = 256 * 1024
_MAX_CHEAP_BYTES = 16 * 1024 * 1024
_MAX_CHEAP_WIDE_BYTES = 2 * 1024 * 1024  # one emoji makes each character of its string take four bytes
_MAX_CHEAP_ESCAPES = 250_000
_LONG_STRING = 64 * 1024
_FLOAT_WEIGHT = 5  # writing a float can take 3 microseconds
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_OPEN_DEPTH = 12
_REWRITTEN_BLOCKS = ("resource", "resource_link", "audio")
# The gateway looks inside these members of `params` or `result`, so they cannot be folded whole.
_READ = ("arguments", "_meta", "capabilities", "inputRequests", "inputResponses", "notifications")


class TooManyValues(ValueError):
    """The JSON may be well formed, but is past a limit on how much it holds."""


def is_cheap(data: bytes) -> bool:
    """Whether this has few values and no long number. It errs towards False, by counting inside strings too."""
    if len(data) <= CHEAP_VALUES:
        return True
    if not is_cheap_as_text(data):
        return False
    values = 0
    for start in range(0, len(data), _SCAN_BYTES):
        outline = data[start : start + _SCAN_BYTES].translate(_OUTLINE)
        values += outline.count(b",")
        if values >= CHEAP_VALUES or _LONG_NUMBER in outline:
            return False
    return True


def is_cheap_outside_strings(data: bytes) -> bool:
    """Like `is_cheap`, but it does not count inside strings. It is slow, so run it in a helper process."""
    return is_cheap_as_text(data) and is_cheap(_STRING.sub(b'""', data))


def is_cheap_as_text(data: bytes) -> bool:
    """Whether this would be cheap if it were all one string."""
    return len(data) <= _MAX_CHEAP_WIDE_BYTES or (len(data) <= _MAX_CHEAP_BYTES and _is_plain_text(data))


def _is_plain_text(data: bytes) -> bool:
    # Finding one byte is many times quicker than counting it, or than finding two.
    return data.isascii() and (
        b"\\" not in data or (data.count(b"\\") < _MAX_CHEAP_ESCAPES and b"\\u" not in data)
    )


def decode_message(data: bytes, max_depth: int, from_server: bool = False) -> Any:
    """A JSON-RPC message or batch, folded. Raises ValueError."""
    check_containers(data)
    body = jsonrpc.decode_message(data, max_depth, from_server)
    if isinstance(body, list) and 0 < len(body) <= CHEAP_VALUES:
        folded: Any = [_fold_message(item, max(100, CHEAP_VALUES // len(body))) for item in body]
    else:
        folded = _fold_message(body, CHEAP_VALUES) if isinstance(body, dict) else body
    if weight(folded, MAX_UNFOLDED_VALUES, _FLOAT_WEIGHT) > MAX_UNFOLDED_VALUES:
        raise _too_many_unfolded()
    return folded


def check_containers(data: bytes) -> None:
    limit = max(MAX_CONTAINERS, len(data) // _BYTES_PER_CONTAINER)
    if _brackets(data) > limit and _brackets(_STRING.sub(b"", data)) > limit:
        raise TooManyValues(f"it has more than the limit of {limit} arrays and objects")


def _brackets(data: bytes) -> int:
    return data.count(b"[") + data.count(b"{")


def _too_many_unfolded() -> TooManyValues:
    return TooManyValues(
        f"it has more than the limit of {MAX_UNFOLDED_VALUES} values in the parts that the gateway reads"
    )


def _fold_message(message: Any, budget: int) -> Any:
    if not isinstance(message, dict):
        return fold(message, budget)
    return {
        key: _fold_members(value, budget)
        if key in ("params", "result", "error") and isinstance(value, dict)
        else fold(value, budget)
        for key, value in _counted(message).items()
    }


def _fold_members(holder: Json, budget: int) -> Json:
    folded: Json = {}
    for key, value in _counted(holder).items():
        if isinstance(value, str):
            folded[key] = value
        elif key == "content" and isinstance(value, list) and weight(value, budget) > budget:
            folded[key] = list(_fold_blocks(value, budget))
        elif key == "arguments" and holder.get("name") == "call_tool" and isinstance(value, dict):
            folded[key] = _fold_wrapped_call(value, budget)
        elif key in ("result", "error", "task") and isinstance(value, dict) and _is_about_task(holder, value):
            folded[key] = _fold_members(value, budget)
        elif key in ("contents", "messages") and isinstance(value, list):
            folded[key] = [fold_object(item, budget // len(value)) for item in _counted(value)]
        else:
            folded[key] = fold_object(value, budget) if key in _READ else fold(value, budget)
    return folded


def _is_about_task(holder: Json, member: Json) -> bool:
    """A task's result is read like that of a call. No task holds another."""
    return ("taskId" in holder) != ("taskId" in member)


def _fold_wrapped_call(call: Json, budget: int) -> Any:
    """The built-in `call_tool` holds another call, whose arguments must stay an object too."""
    return _fold_members(call, budget) if call.keys() == {"name", "arguments"} else fold_object(call, budget)


def _fold_blocks(blocks: list[Any], budget: int) -> Iterator[Any]:
    """A run of content blocks that pass unchanged becomes one `RawJson`."""
    for rewritten, run in groupby(
        blocks, lambda b: isinstance(b, dict) and b.get("type") in _REWRITTEN_BLOCKS
    ):
        if rewritten:
            yield from (fold_object(block, budget // len(blocks)) for block in run)
        else:
            yield RawJson(jsonrpc.encode(list(run))[1:-1])


def fold_object(value: Any, budget: int = CHEAP_VALUES) -> Any:
    """Like `fold`, but an object stays one, and so do its small members."""
    if not isinstance(value, dict):
        return fold(value, budget)
    return fold(_counted(value), max(budget, 100, 2 * len(value) + 1))


def _counted(container: jsonrpc.T) -> jsonrpc.T:
    if isinstance(container, dict | list) and len(container) > MAX_UNFOLDED_VALUES:
        raise _too_many_unfolded()
    return container


def fold(value: Any, budget: int = CHEAP_VALUES, depth: int = _OPEN_DEPTH) -> Any:
    """The same JSON in about `budget` values. Objects stay open where they can, with their smallest members."""
    if not isinstance(value, dict | list | int | str) or weight(value, budget + 1) <= max(budget, 1):
        return value
    if isinstance(value, list):
        return _raw_array(value)
    if isinstance(value, int | str) or len(value) >= budget or depth == 0:
        return RawJson(jsonrpc.encode(value))
    folded, left = dict(value), budget - 1
    by_weight = sorted((weight(member, budget), key) for key, member in value.items())
    for done, (needed, key) in enumerate(by_weight):
        share = left // (len(value) - done)
        if needed > share:
            folded[key] = fold(value[key], share, depth - 1)
        left -= min(needed, share)
    return folded


def _raw_array(items: list[Any]) -> RawJson:
    """Only an array of objects can be a list of tools or the like, so only that is worth cutting into slices."""
    if not any(type(item) is dict for item in items):
        text = jsonrpc.encode(items)
        return RawJson(text, ((1, len(text) - 1, False),))
    texts, slices, start = [], [], 1
    for run, can_parse in _runs(items):
        texts.append(text := jsonrpc.encode(run)[1:-1])
        slices.append((start, start + len(text), can_parse))
        start += len(text) + 1
    return RawJson(b"[%b]" % b",".join(texts), tuple(slices))


def _runs(items: list[Any]) -> Iterator[tuple[list[Any], bool]]:
    start = total = 0
    for index, item in enumerate(items):
        needed = weight(item, MAX_UNFOLDED_VALUES)
        if total + needed > CHEAP_VALUES and index > start:
            yield items[start:index], total <= MAX_UNFOLDED_VALUES
            start, total = index, 0
        total += needed
    yield items[start:], total <= MAX_UNFOLDED_VALUES


def weight(value: Any, limit: int, float_weight: int = 1) -> int:
    """How many values this holds, with a long integer or string counted as many. It stops once past `limit`."""
    total, pending = 1, [value]
    while pending and total <= limit:
        node = pending.pop()
        if type(node) is dict or type(node) is list:
            total += len(node)
            if total <= limit:
                pending += node.values() if type(node) is dict else node
        elif type(node) is int:
            total += node.bit_length() // 400 * 20
        elif type(node) is float or type(node) is jsonrpc.Number:
            total += float_weight - 1
        elif type(node) is str and len(node) > _LONG_STRING:
            total += len(node) // 128
    return total
