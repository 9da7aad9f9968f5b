"""Finds what a set of detectors matches in UTF-8 text."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2  # type: ignore[import-untyped]

from gateway.redaction.detectors import BOUNDARY, FORMS, Found, find_emails
from gateway.redaction.escapes import Unescaped, with_escapes_padded

# Each detector's name, with its pattern unless it is built in.
Detectors = tuple[tuple[str, str | None], ...]

_ESCAPE_LEVELS = 3  # of JSON in a string of JSON
_CHEAP_BYTES = 64 * 1024
_CHEAP_ESCAPES = 4000
_CHEAP_SEARCHES = 500
# An operator's pattern may read to the end of the text for each match.
_CHEAP_BYTES_READ = 4 * 1024 * 1024


class TooCostly(Exception):
    """The work is more than may be done on the event loop."""


def pattern_problem(pattern: str) -> str | None:
    """Why an operator's pattern cannot be used."""
    try:
        compiled = _compile(pattern.encode())
    except re2.error as error:
        return f"is not an RE2 pattern ({error.args[0].decode(errors='replace')})"
    if compiled.search(b""):
        return "matches empty text"
    return r"has \C, which can match a part of a character" if r"\C" in pattern.replace("\\\\", "") else None


def _has_anchor(pattern: str) -> bool:
    """It errs towards True."""
    return not {"^", "$", r"\A", r"\z"}.isdisjoint(re.findall(r"\\.|\[\^|.", pattern))


def _compile(pattern: bytes, *, any_bytes: bool = False) -> Any:
    options = re2.Options()
    options.never_capture, options.log_errors = True, False
    if any_bytes:
        options.encoding = re2.Options.Encoding.LATIN1
    return re2.compile(pattern, options)


@lru_cache(maxsize=256)
def scanner_for(detectors: Detectors) -> "Scanner":
    return Scanner(detectors)


class Scanner:
    """A set of detectors, compiled."""

    def __init__(self, detectors: Detectors) -> None:
        self._detectors = detectors
        self._forms = [form for form in FORMS if (form.detector, None) in detectors]
        self._finds_emails = ("emails", None) in detectors
        self._own = [(name, _compile(pattern.encode())) for name, pattern in detectors if pattern]
        # If so, each text is searched by itself, which is slower.
        self.has_anchors = any(_has_anchor(pattern) for _, pattern in detectors if pattern)
        # RE2 finds a candidate in one quick pass, but is slow to say which form it has.
        any_form = b"|".join(form.pattern for form in self._forms)
        self._any_form = _compile(any_form, any_bytes=True)
        self._which_form = re.compile(any_form)

    def __reduce__(self) -> tuple[Any, ...]:
        """A helper process compiles it once."""
        return scanner_for, (self._detectors,)

    def find(self, text: bytes, *, cheaply: bool = False) -> list[Found]:
        """The matches in order. Those that overlap are joined, and none crosses a BOUNDARY.

        With `cheaply`, raises TooCostly rather than take more than a few milliseconds.
        """
        if cheaply and (len(text) > _CHEAP_BYTES or text.count(b"\\") > _CHEAP_ESCAPES):
            raise TooCostly
        candidates: Iterable[Found | None] = self._candidates(text)
        if cheaply:
            most = min(_CHEAP_SEARCHES, _CHEAP_BYTES_READ // (len(text) + 1))
            if len(candidates := list(islice(candidates, most + 1))) > most:
                raise TooCostly
        found = list(filter(None, candidates))
        return _joined(found) if len(found) > 1 else found

    def _candidates(self, text: bytes) -> Iterator[Found | None]:
        """None stands for work that found nothing."""
        if self._own:
            yield from _at_each_level(self._own_matches, text, _ESCAPE_LEVELS, only_last=False)
        if not (self._forms or self._finds_emails):
            return
        if (plain := with_escapes_padded(text)) is not None:
            yield from self._built_in_matches(plain)
        else:
            yield from _at_each_level(self._built_in_matches, text, _ESCAPE_LEVELS, only_last=True)

    def _own_matches(self, text: bytes) -> Iterator[Found | None]:
        offset = 0
        for part in text.split(BOUNDARY) if self.has_anchors else (text,):
            for name, pattern in self._own:
                for match in pattern.finditer(part):
                    start, end = match.span()
                    yield (offset + start, offset + end, name) if end > start else None
                yield None
            offset += len(part) + 1

    def _built_in_matches(self, text: bytes) -> Iterator[Found | None]:
        if self._finds_emails and b"@" in text:
            yield from find_emails(text)
        for match in self._any_form.finditer(text) if self._forms else ():
            candidate = self._which_form.match(text, match.span()[0])
            assert candidate and candidate.lastindex
            detector, _, locate = self._forms[candidate.lastindex - 1]
            span = locate(text, *candidate.span(candidate.lastindex))
            yield span and (*span, detector)


def _at_each_level(
    search: Callable[[bytes], Iterator[Found | None]], text: bytes, levels: int, *, only_last: bool
) -> Iterator[Found | None]:
    """Searches as escapes are decoded. An operator's pattern may be about backslashes, so it must see each level."""
    inner = Unescaped(text) if levels and b"\\" in text else None
    if inner and len(inner.text) < len(text):
        place = inner.original_offset
        for found in _at_each_level(search, inner.text, levels - 1, only_last=only_last):
            yield found and (place(found[0]), place(found[1]), found[2])
        if only_last:
            return
    yield from search(text)


def _joined(found: list[Found]) -> list[Found]:
    found.sort()
    joined: list[Found] = []
    reached = 0
    for match in found:
        start, end, _ = match
        if start >= reached:
            joined.append(match)
            reached = end
        elif end > reached:
            joined[-1], reached = (joined[-1][0], end, joined[-1][2]), end
    return joined


def replaced(text: bytes, found: list[Found], set_apart: Container[int] = ()) -> bytes:
    """The markers of matches that begin at `set_apart` get a BOUNDARY on each side."""
    markers = {name: f"[redacted:{name}]".encode() for name in {detector for _, _, detector in found}}
    parts, done = list[bytes](), 0
    for start, end, detector in found:
        marker = markers[detector]
        parts += text[done:start], BOUNDARY + marker + BOUNDARY if start in set_apart else marker
        done = end
    parts.append(text[done:])
    return b"".join(parts)
