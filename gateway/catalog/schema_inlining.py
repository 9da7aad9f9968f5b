"""Replaces each `$ref` to a definition with the definition, since some model APIs follow no reference."""

import json
from typing import Any, NamedTuple

from gateway.protocol.json_pointer import pointer_steps
from gateway.protocol.schema_vocabulary import DEFINITIONS, SCHEMA_MAPS, SUBSCHEMAS

Schema = dict[str, Any]

MAX_ADDED_BYTES = 64 * 1024
MAX_DEPTH = 48

_MAX_COPIED_KEYWORDS = 100_000
_SUBSCHEMAS = SUBSCHEMAS | {"additionalItems"}
_SCHEMA_MAPS = SCHEMA_MAPS | {"dependencies"}
_ANNOTATIONS = frozenset({"title", "description", "default", "examples", "deprecated", "$comment"})
_IDENTIFIERS = ("$id", "$anchor", "$schema")  # a copy may not repeat them

_Key = tuple[str, str]  # `$defs` or `definitions`, and a name in it


def inline_references(root: Schema) -> Schema:
    """Only the definitions that refer to themselves are kept. Past a limit, `root` is returned as it is.

    Each reference must be to the root, or to one of the root's definitions.
    """
    try:
        return _Inliner(root).inline()
    except _CannotInline:
        return root


class _CannotInline(Exception):
    """The result would be past a limit, or a reference has no definition."""


class _Expanded(NamedTuple):
    schema: Schema
    size: int
    height: int


class _Inliner:
    """Expands each definition once and shares the result, so the work follows the size of the input."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._expanded: dict[_Key, _Expanded | None] = {}  # None while it is being expanded
        self._recursive: dict[_Key, None] = {}
        self._copied_keywords = 0
        # Of the definition that is being expanded.
        self._added = self._deepest = 0

    def inline(self) -> Schema:
        body = self._expand({key: value for key, value in self._root.items() if key not in DEFINITIONS}, 0)
        schema, size = body.schema, body.size
        for section, name in self._recursive:
            kept = self._expanded[section, name]
            assert kept is not None
            schema.setdefault(section, {})[name] = kept.schema
            size += kept.size
        if size > _size_of(self._root) + MAX_ADDED_BYTES:
            raise _CannotInline
        return schema

    def _expand(self, node: Schema, depth: int) -> _Expanded:
        outer = self._added, self._deepest
        self._added, self._deepest = 0, depth
        schema = self._walk(node, depth)
        expanded = _Expanded(schema, _size_of(node) + self._added, self._deepest - depth)
        self._added, self._deepest = outer
        return expanded

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _CannotInline
        self._deepest = max(self._deepest, depth)

    def _walk(self, node: Any, depth: int) -> Any:
        self._reach(depth)
        if isinstance(node, list):
            return [self._walk(each, depth + 1) for each in node]
        if not isinstance(node, dict):
            return node
        written = dict(node)
        for keyword, value in node.items():
            if keyword in _SUBSCHEMAS:
                written[keyword] = self._walk(value, depth + 1)
            elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
                written[keyword] = {name: self._walk(each, depth + 1) for name, each in value.items()}
            elif keyword == "discriminator" and isinstance(value, dict):
                # Its mapping names definitions, which are about to go.
                written[keyword] = {key: each for key, each in value.items() if key != "mapping"}
        target = self._target(node.get("$ref"), depth)
        if target is None:
            return written
        self._copied_keywords += len(target.schema)
        if self._copied_keywords > _MAX_COPIED_KEYWORDS:
            raise _CannotInline
        self._added += target.size
        self._reach(depth + 1 + target.height)
        del written["$ref"]
        return _merged(target.schema, written)

    def _target(self, reference: Any, depth: int) -> _Expanded | None:
        """None if the reference has to stay."""
        steps = pointer_steps(reference) if isinstance(reference, str) else None
        if not steps:
            return None
        section, name = key = steps[0], steps[-1]
        if key not in self._expanded:
            definitions = self._root.get(section) if len(steps) == 2 and section in DEFINITIONS else None
            if not isinstance(definitions, dict) or not isinstance(definitions.get(name), dict):
                raise _CannotInline  # it points elsewhere, so nothing may move
            self._expanded[key] = None
            self._expanded[key] = self._expand(definitions[name], depth + 1)
        elif self._expanded[key] is None:
            self._recursive[key] = None
        return None if key in self._recursive else self._expanded[key]


def _merged(target: Schema, siblings: Schema) -> Schema:
    """A definition, with the keywords that stood beside the reference to it."""
    target = {keyword: value for keyword, value in target.items() if keyword not in _IDENTIFIERS}
    for keyword in siblings.keys() - _ANNOTATIONS:
        if (
            keyword in _SUBSCHEMAS | _SCHEMA_MAPS
            or target.get(keyword, siblings[keyword]) != siblings[keyword]
        ):
            return {**siblings, "allOf": [target, *siblings.get("allOf", ())]}
    return target | siblings


def _size_of(node: Schema) -> int:
    return len(json.dumps(node, separators=(",", ":"), default=str))
