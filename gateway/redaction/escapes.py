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


class Unescaped:
    """One level of escapes, decoded. A backslash that begins no escape stays."""

    def __init__(self, original: bytes) -> None:
        self._original = _RUN.split(original)  # the runs of escapes are at the odd places
        self._decoded = self._original.copy()
        if runs := self._original[1::2]:
            distinct = list(set(runs))
            self._decoded[1::2] = map(dict(zip(distinct, _decode(distinct), strict=True)).__getitem__, runs)
        self.text = b"".join(self._decoded)

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        return [0, *accumulate(map(len, self._decoded))], [0, *accumulate(map(len, self._original))]

    def original_offset(self, offset: int) -> int:
        decoded_starts, original_starts = self._starts
        part = min(bisect_right(decoded_starts, offset), len(self._decoded)) - 1
        inside, place = offset - decoded_starts[part], original_starts[part]
        if part % 2 == 0 or not inside:
            return place + inside
        escapes = _ONE.findall(self._original[part])
        for escape, character in zip(escapes, _decode(escapes), strict=True):
            if inside > 0:
                inside, place = inside - len(character), place + len(escape)
        return place


def _decode(runs: list[bytes]) -> list[bytes]:
    return [text.encode(errors="replace") for text in json.loads(b'["%b"]' % b'","'.join(runs))]
