"""Turns a document's schemas into JSON Schema 2020-12 for input, each referenced one only once."""

from dataclasses import dataclass
from typing import Any

from gateway.protocol.jsonrpc import Json
from gateway.tools.openapi.keywords import ANNOTATIONS, or_null, pattern_compiles, plain_keywords
from gateway.tools.openapi.references import Unsupported, member, resolved, target_of

ONE_SCHEMA = (
    *("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "not", "if", "then", "else"),
)
SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")
# These apply to the very value that their parent applies to, not to a part of it.
IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")

_MAX_VARIANTS = 32
_MAX_PARTS = 2000


@dataclass(frozen=True)
class Link:
    """Stands for a referenced schema. A class of its own, so that no data can pass for a reference."""

    reference: str
    without: frozenset[str] = frozenset()  # properties that a schema around it makes read-only


class Dialect:
    def __init__(self, root: Json) -> None:
        self.root = root
        self._ignores_siblings = str(root.get("openapi")).startswith("3.0")
        self._targets: dict[str, dict[frozenset[str], Any]] = {}

    def follow(self, link: Link) -> Any:
        variants = self._targets.setdefault(link.reference, {})
        if link.without not in variants:
            if len(variants) >= _MAX_VARIANTS:
                raise Unsupported("its references expand into too many combinations of readOnly properties")
            variants[link.without] = self.convert(target_of(self.root, link.reference), link.without)
        return variants[link.without]

    def convert(self, raw: Any, without: frozenset[str] = frozenset()) -> Any:
        """The schema, where a reference is `{"allOf": [Link]}`. Raises Unsupported."""
        if raw is None or isinstance(raw, bool):
            return {} if raw is None else raw
        if not isinstance(raw, dict):
            raise Unsupported("a schema is not a mapping")
        if "$dynamicRef" in raw or "$recursiveRef" in raw:
            raise Unsupported("a schema has a dynamic reference")
        if "$ref" in raw and self._ignores_siblings:
            raw = {key: value for key, value in raw.items() if key in ("$ref", "nullable", *ANNOTATIONS)}
        if raw.keys() & {"properties", "required", *IN_PLACE}:
            without |= self._read_only_names(raw)
        schema = plain_keywords(raw) | self._subschemas(raw, without)
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in without]
        if "$ref" in raw:
            schema["allOf"] = [self._link(raw["$ref"], without), *schema.get("allOf", ())]
        return or_null(schema) if raw.get("nullable") is True else schema

    def parts(self, raw: Any, keywords: tuple[str, ...] = ("allOf",)) -> list[Json]:
        """The schema as written, and all that it takes in by reference or by these keywords."""
        found: dict[int, Json] = {}
        waiting = [raw]
        while waiting:
            part = waiting.pop()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                if len(found) > _MAX_PARTS:
                    raise Unsupported(f"a schema is composed of more than {_MAX_PARTS:,} others")
                for keyword in keywords:
                    waiting += member(part, keyword, list)
                # An unreadable reference is refused when it is followed, if it ever is.
                if "$ref" in part:
                    try:
                        waiting.append(target_of(self.root, part["$ref"]))
                    except Unsupported:
                        continue
        return list(found.values())

    def resolve(self, node: Any, what: str) -> Json:
        return resolved(self.root, node, what)

    def _read_only_names(self, raw: Any) -> frozenset[str]:
        return frozenset(
            name
            for part in self.parts(raw)
            for name, child in member(part, "properties", dict).items()
            if any(piece.get("readOnly") is True for piece in self.parts(child))
        )

    def _link(self, reference: Any, without: frozenset[str]) -> Link:
        target = target_of(self.root, reference)
        if not without:
            return Link(reference)
        named: set[str] = set()
        for part in self.parts(target, ("allOf", "anyOf", "oneOf")):
            required = part.get("required")
            named.update(
                member(part, "properties", dict), map(str, required) if type(required) is list else ()
            )
        return Link(reference, (without & named) - self._read_only_names(target))

    def _subschemas(self, raw: Json, without: frozenset[str]) -> Json:
        if isinstance(raw.get("items"), list):  # a tuple, as drafts before 2020-12 wrote it
            raw = raw | {"prefixItems": raw["items"], "items": raw.get("additionalItems")}
        schema: Json = {}
        for key, value in raw.items():
            if value is None:
                continue
            if key in ONE_SCHEMA:
                schema[key] = self.convert(value)
            elif key in SCHEMA_LISTS and member(raw, key, list):
                schema[key] = [
                    self.convert(one, without if key in IN_PLACE else frozenset()) for one in value
                ]
            elif key in SCHEMA_MAPS:
                children = member(raw, key, dict).items()
                schema[key] = {name: self.convert(one) for name, one in children if name not in without}
        if not all(map(pattern_compiles, schema.get("patternProperties", ()))):
            # Without the patterns, these two would refuse the names that the patterns admit.
            for key in ("patternProperties", "additionalProperties", "unevaluatedProperties"):
                schema.pop(key, None)
        if "discriminator" in raw and "oneOf" in schema and "anyOf" not in schema:
            # The discriminator picks the branch, so authors let branches overlap.
            schema["anyOf"] = schema.pop("oneOf")
        return schema
