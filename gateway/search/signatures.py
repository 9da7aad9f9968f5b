"""A tool's definition as one short line, for a model that is about to call it from code."""

import json
from typing import Any

from gateway.protocol.json_pointer import pointer_steps
from gateway.protocol.jsonrpc import Json

_MAX_DEPTH = 2  # of objects within the arguments or the result
_MAX_FIELDS = 30
_MAX_CHOICES = 8
_MAX_SCHEMAS = 200  # visited for the arguments, and again for the result
_MAX_WORD = 60
_MAX_SUMMARY = 160
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "array": "list",
    "object": "dict",
}


def signature(definition: Json, output_schema: Json | None) -> str:
    """Such as `git.log {path: str, limit?: int} -> {commits: [str]}  # Shows the log.`"""
    schema = definition["inputSchema"]
    arguments = _Writer(schema).type_of(schema, _MAX_DEPTH)
    line = f"{definition['name']} {'{}' if arguments == 'dict' else arguments}"
    if output_schema:
        line += f" -> {_Writer(output_schema).type_of(output_schema, _MAX_DEPTH)}"
    summary = " ".join(definition.get("description", "")[: 2 * _MAX_SUMMARY].split())
    sentence, stop, _ = summary.partition(". ")
    return f"{line}  # {_cut(sentence + stop.strip(), _MAX_SUMMARY)}" if summary else line


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


class _Writer:
    """Takes a schema of any draft, valid or not, and visits a bounded part of it."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._left = _MAX_SCHEMAS

    def type_of(self, schema: Any, depth: int, nesting: int = 0) -> str:
        self._left -= 1
        if not isinstance(schema, dict) or self._left < 0 or nesting > 10:
            return "any"
        if isinstance(reference := schema.get("$ref"), str):
            return self.type_of(self._resolve(reference), depth, nesting + 1)
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(values, list) and values:
            return _either([_literal(value) for value in values[: _MAX_CHOICES + 1]])
        if isinstance(properties := schema.get("properties"), dict) and properties:
            return self._fields(properties, schema.get("required"), depth, nesting) if depth else "dict"
        branches = schema.get("anyOf") or schema.get("oneOf")
        if isinstance(every := schema.get("allOf"), list) and len(every) == 1:
            branches = every
        if isinstance(branches, list):
            return _either([self.type_of(b, depth, nesting + 1) for b in branches[: _MAX_CHOICES + 1]])
        if isinstance(schema.get("items"), dict):
            return f"[{self.type_of(schema['items'], depth, nesting + 1)}]"
        kinds = (
            schema["type"][:_MAX_CHOICES] if isinstance(schema.get("type"), list) else [schema.get("type")]
        )
        return _either([_TYPES.get(kind, "any") if isinstance(kind, str) else "any" for kind in kinds])

    def _fields(self, properties: Json, required: Any, depth: int, nesting: int) -> str:
        needed = (
            {name for name in required[:1000] if isinstance(name, str)}
            if isinstance(required, list)
            else set()
        )
        names = sorted(properties, key=lambda name: name not in needed)[:_MAX_FIELDS]
        fields = []
        for name in names:
            kind = self.type_of(properties[name], depth - 1, nesting + 1)
            fields.append(f"{_cut(name, _MAX_WORD)}{'' if name in needed else '?'}: {kind}")
        return "{" + ", ".join([*fields, *(["..."] if len(properties) > len(names) else [])]) + "}"

    def _resolve(self, reference: str) -> Any:
        steps = pointer_steps(reference[:1000])
        node: Any = None if steps is None else self._root
        for step in steps or ():
            node = node.get(step) if isinstance(node, dict) else None
        return node


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(_cut(value, _MAX_WORD), ensure_ascii=False)
    return _cut(repr(value), _MAX_WORD) if isinstance(value, int | float | None) else "any"


def _either(choices: list[str]) -> str:
    shown = list(dict.fromkeys(choices[:_MAX_CHOICES]))
    return "|".join([*shown, *(["..."] if len(choices) > _MAX_CHOICES else [])]) or "any"
