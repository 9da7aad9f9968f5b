"""Text with its JSON escapes decoded, since a tool's text is often JSON itself, and the way back to the original."""

import json
import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

_ESCAPE = rb'\\(?:["\\/bfnrt]|u(?:[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|[0-9a-fA-F]{4}))'
_ONE = re.compile(_ESCAPE)
# Runs are short, so that finding a place inside one takes few steps.
_RUN = re.compile(rb"(%b(?:%b){0,15}+)" % (_ESCAPE, _ESCAPE))
_decoder = json.JSONDecoder(strict=False)
_UNUSUAL = re.compile(rb"\\[u/bf]")


def with_escapes_padded(text: bytes) -> bytes | None:
    """A space for the n, r or t of each escape at any level, so that offsets hold. None if there are others too.

    That is enough for the built-in detectors, which take a backslash for a gap.
    """
    if b"\\" not in text:
        return text
    if _UNUSUAL.search(text):
        return None
    return text.replace(b"\\n", b"  ").replace(b"\\r", b"  ").replace(b"\\t", b"  ")


class Unescaped:
    """One level of escapes, decoded. A backslash that begins no escape stays."""

    def __init__(self, original: bytes) -> None:
        self._original = original
        try:
            self.text = _decoded_at_once(original)
        except ValueError:
            self.text = b"".join(self._parts[1])

    @cached_property
    def _parts(self) -> tuple[list[bytes], list[bytes]]:
        """The original and the decoded text, each cut so that the runs of escapes are at the odd places."""
        original = _RUN.split(self._original)
        decoded = original.copy()
        if distinct := list(set(runs := original[1::2])):
            decoded[1::2] = map(dict(zip(distinct, _decoded(distinct), strict=True)).__getitem__, runs)
        return original, decoded

    @cached_property
    def _starts(self) -> list[list[int]]:
        return [[0, *accumulate(map(len, parts))] for parts in self._parts]

    def original_offset(self, offset: int) -> int:
        parts, (original_starts, decoded_starts) = self._parts[0], self._starts
        part = min(bisect_right(decoded_starts, offset), len(parts)) - 1
        inside, place = offset - decoded_starts[part], original_starts[part]
        if part % 2 == 0 or not inside:
            return place + inside
        escapes = _ONE.findall(parts[part])
        for escape, character in zip(escapes, _decoded(escapes), strict=True):
            if inside > 0:
                inside, place = inside - len(character), place + len(escape)
        return place


def _decoded(runs: list[bytes]) -> list[bytes]:
    return [text.encode(errors="replace") for text in json.loads(b'["%b"]' % b'","'.join(runs))]


def _decoded_at_once(text: bytes) -> bytes:
    """The text as the inside of one JSON string, with a control character for each quote. Raises ValueError."""
    if b"\1" in text or b"\2" in text or b"\\u000" in text:
        raise ValueError
    inside = text.replace(b"\\\\", b"\1").replace(b'\\"', b"\2").replace(b'"', b"\2")
    decoded: str = _decoder.decode((b'"%b"' % inside).decode(errors="surrogateescape"))
    return decoded.encode(errors="surrogateescape").translate(bytes.maketrans(b"\1\2", b'\\"'))
