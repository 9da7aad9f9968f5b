"""Reads a YAML or JSON file into plain JSON values, strictly and within bounds."""

import json
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from gateway.config.open_writers import has_writer, write_tracker
from gateway.config.yaml_reader import (
    MAX_DEPTH,
    TOO_DEEP,
    Location,
    ParseError,
    Position,
    mark_repeated,
    parse_yaml,
    yaml_positions,
)
from gateway.errors import ConfigError, Problem

_READ_TRIES = 10
_READ_PAUSE_SECS = 0.02
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}\n]|[^\s,:\[\]{}"]+')


def describe_location(location: Location) -> str:
    text = ""
    for step in location:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            # `key:secret`, typed without its space, is all one name.
            name = re.sub(r"(?s)([:=]).+", r"\1...", step)[:100]
            text += "." + (name if name.isprintable() else ascii(name))
    return text.removeprefix(".")


@dataclass
class Document:
    """A parsed file. Line numbers come from a second pass, which runs only when one is asked for."""

    value: Any
    file: str
    text: str
    is_json: bool
    has_duplicates: bool
    inode: int = 0

    def _positions(self) -> Iterator[Position]:
        return _json_positions(self.text) if self.is_json else yaml_positions(self.text)

    @cached_property
    def _index(self) -> dict[Location, Position]:
        return {position.location: position for position in self._positions()}

    def line_of(self, location: Location) -> int | None:
        """The line of this value, or else of the nearest one around it."""
        while location and location not in self._index:
            location = location[:-1]
        return self._index[location].line if location else None

    def problem(self, location: Location, message: str, fix: str = "") -> Problem:
        return Problem(message, self.file, self.line_of(location), describe_location(location), fix)

    def duplicates(self) -> list[Problem]:
        fix = "merge the two, or remove one"
        return [
            Problem(
                f"duplicate key, first given on line {first}",
                self.file,
                line,
                describe_location(location),
                fix,
            )
            for (location, line), first in self.duplicate_keys()
        ]

    def duplicate_keys(self) -> Iterator[tuple[Position, int]]:
        """Each key that is given again, with the line where it first was."""
        if not self.has_duplicates:
            return
        first_lines: dict[tuple[int, str | int], int] = {}
        parents: dict[Location, int] = {}
        for number, (location, line) in enumerate(self._positions()):
            parents[location] = number
            entry = (parents.get(location[:-1], -1), location[-1])
            if entry in first_lines:
                yield Position(location, line), first_lines[entry]
            first_lines.setdefault(entry, line)


def read_document(
    path: Path, *, max_bytes: int, defer_duplicates: bool = False, lenient: bool = False
) -> Document:
    """Raises ConfigError. With `defer_duplicates` the caller must report `Document.duplicates()` itself.

    `lenient` is for a vendor's file: a duplicate becomes a `RepeatedKey` for the caller to handle.
    Values that a YAML alias repeats are one shared object: copy before changing them.
    """
    file = str(path)
    try:
        data, inode = read_unless_being_written(path, max_bytes + 1)
        if len(data) > max_bytes:
            raise ParseError(f"the file is larger than the limit of {max_bytes:,} bytes")
        document = _parse(data.decode(json.detect_encoding(data)), path, max_bytes, lenient)
        document.inode = inode
    except OSError as error:
        raise ConfigError([Problem(f"cannot read the file: {error.strerror}", file)]) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError([Problem("the text is not UTF-8", file, line, fix="save it as UTF-8")]) from None
    except ParseError as error:
        raise ConfigError([Problem(str(error), file, error.line, fix=error.fix)]) from None
    if lenient and document.is_json:
        for (location, line), _ in document.duplicate_keys():
            with suppress(LookupError, TypeError):  # it was inside a value that a later one replaced
                owner = reduce(getitem, location[:-1], document.value)
                if isinstance(owner, dict) and location[-1] in owner:
                    mark_repeated(owner, str(location[-1]), line)
    if document.has_duplicates and not (defer_duplicates or lenient):
        raise ConfigError(document.duplicates())
    return document


def read_unless_being_written(path: Path, max_bytes: int) -> tuple[bytes, int]:
    """The content and the inode. An ordinary save is waited out."""
    for _ in range(_READ_TRIES):
        with path.open("rb") as stream:
            before = os.fstat(stream.fileno())
            if not stat.S_ISREG(before.st_mode):  # a pipe ends only when its writer has finished
                return stream.read(max_bytes), before.st_ino
            if not has_writer(path, stream.fileno()):
                data, after = stream.read(max_bytes), os.fstat(stream.fileno())
                if (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns):
                    return data, before.st_ino
        time.sleep(_READ_PAUSE_SECS)
    if tracker := write_tracker.get():
        tracker.refused.add(path)
    fix = "let the program that has it open finish, or rename a complete file over it"
    raise ParseError("the file is still being written", fix=fix)


def _parse(text: str, path: Path, max_bytes: int, lenient: bool) -> Document:
    named_json = path.suffix.lower() == ".json"
    if named_json or re.match(r"\s*\{", text):
        try:
            value, has_duplicates = _parse_json(text)
            return Document(value, str(path), text, True, has_duplicates)
        except json.JSONDecodeError as error:
            if named_json:  # otherwise it may be YAML in flow style
                fix = "JSON allows no comments, single quotes or trailing commas"
                raise ParseError(f"invalid JSON: {error.msg}", error.lineno, fix) from None
    value, has_duplicates = parse_yaml(text, max_repeated=max_bytes, lenient=lenient)
    return Document(value, str(path), text, False, has_duplicates)


def _parse_json(text: str) -> tuple[Any, bool]:
    has_duplicates = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal has_duplicates
        result = dict(pairs)
        has_duplicates |= len(result) != len(pairs)
        return result

    def refuse(constant: str) -> None:
        raise ParseError(f"invalid JSON: {constant} is not a JSON value")

    try:
        value = json.loads(text, object_pairs_hook=mapping, parse_constant=refuse)
    except RecursionError:
        raise ParseError(TOO_DEEP) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise ParseError("a number has too many digits") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    if level:
        raise ParseError(TOO_DEEP)
    return value, has_duplicates


def _json_positions(text: str) -> Iterator[Position]:
    """The position of every member and item of a text that is known to be valid JSON."""
    line = 1
    path: list[Any] = []  # for each open container: the index, the key, or None while a key is awaited
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
            continue
        if token in ("]", "}"):
            path.pop()
        elif path and path[-1] is None:
            path[-1] = json.loads(token)
            yield Position(tuple(path), line)
            continue
        else:
            if path and isinstance(path[-1], int):
                yield Position(tuple(path), line)
            if token in ("[", "{"):
                path.append(0 if token == "[" else None)
                continue
        if path:
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
