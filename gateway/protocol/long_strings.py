"""Shortcuts for a large message that is mostly a few long strings, such as a file or an image.

The standard library reads and writes a string a character at a time. pydantic's parser and encoder are several
times quicker, and are used where they give the same value.
"""

import re
from typing import Any

import pydantic_core

from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json, RawJson

_LONG = 16 * 1024
_SLICE = 256 * 1024
_MAX_QUOTES = 1000
_MAX_STRUCTURE_BYTES = 4096
# A float's digits must be kept, and a long integer is slow to convert.
_NEEDS_CARE = re.compile(rb"\d(?:[.eE]|\d{20})")


def structure(data: bytes) -> bytes | None:
    """What lies between the strings of this JSON, or None if there is much of it or there are many of them."""
    between, size, start, in_string = [], 0, 0, False
    for _ in range(_MAX_QUOTES):
        quote = data.find(b'"', start)
        end = len(data) if quote < 0 else quote
        if not in_string:
            if (size := size + end - start) > _MAX_STRUCTURE_BYTES:
                return None
            between.append(data[start:end])
        if quote < 0:
            return b'""'.join(between)
        if in_string and data.endswith(b"\\\\", start, quote):
            return None  # only counting the backslashes would tell whether this quote is escaped
        in_string = not in_string or data.endswith(b"\\", start, quote)
        start = quote + 1
    return None


def decode_message(data: bytes, max_depth: int, from_server: bool = False) -> Any:
    """The same as `jsonrpc.decode_message`, which decides on whatever the quicker parser refuses."""
    outline = structure(data)
    if outline and not _NEEDS_CARE.search(outline) and outline.count(b"{") + outline.count(b"[") <= max_depth:
        try:
            return pydantic_core.from_json(data, allow_inf_nan=False, cache_strings=False)
        except ValueError:
            pass
    return jsonrpc.decode_message(data, max_depth, from_server)


def with_content_encoded(result: Json) -> Json:
    """The same tool result for `jsonrpc.encode`, with the long texts and media of its content already encoded."""
    return {**result, "content": [*map(_with_body_encoded, result["content"])]}


def _with_body_encoded(block: Any) -> Any:
    if type(block) is dict:
        member = "data" if "data" in block else "text"
        if type(body := block.get(member)) is str and len(body) > _LONG:
            try:
                return {**block, member: RawJson(_encoded(body))}
            except ValueError:  # a lone surrogate
                pass
    return block


def _encoded(text: str) -> bytes:
    """In slices, since the encoder doubles its buffer, and one of over 12 MiB is new memory every time."""
    slices = (text[start : start + _SLICE] for start in range(0, len(text), _SLICE))
    return b"".join([b'"', *(pydantic_core.to_json(each)[1:-1] for each in slices), b'"'])
