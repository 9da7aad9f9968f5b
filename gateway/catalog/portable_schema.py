"""Input schemas that model APIs accept, and the way back from their argument names to the upstream's.

The listed schema may allow more than the upstream's: validate restored arguments against the original.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.catalog.names import digest_suffix
from gateway.catalog.schema_inlining import inline_references
from gateway.catalog.schema_repair import has_type, repaired
from gateway.errors import CallFailure
from gateway.protocol.json_pointer import pointer_steps
from gateway.protocol.schema_vocabulary import (
    ALTERNATIVES,
    COMBINATORS,
    DEFINITIONS,
    IN_PLACE,
    ITEMS,
    OTHER_PROPERTIES,
    SCHEMA_MAPS,
)

Schema = dict[str, Any]

MAX_DEPTH = 64
MAX_STEPS = 20_000

_BYTES_PER_STEP = 64
_MAX_NAME_LENGTH = 64
_UNSAFE = re.compile(r"[^A-Za-z0-9_.-]+")
# `Date<` and `Date>` differ only in the part that cleaning would remove.
_OPERATOR_WORDS = str.maketrans({"<": " lt ", ">": " gt ", "=": " eq ", "!": " not "})

# An upstream's schema may be of any draft.
_ITEMS = ITEMS | {"additionalItems"}
_SUBSCHEMAS = IN_PLACE | _ITEMS | OTHER_PROPERTIES
_DEPENDENCIES = frozenset({"dependentSchemas", "dependentRequired", "dependencies"})
_KEYED_BY_ARGUMENT = _DEPENDENCIES | {"properties"}
_SCHEMA_MAPS = SCHEMA_MAPS | _DEPENDENCIES
_REFUSED_AT_ROOT = frozenset({*COMBINATORS, "$ref", "not", "enum", "const"})


@dataclass(frozen=True)
class PortableSchema:
    """An input schema that model APIs accept, with the mapping back to the upstream's argument names.

    `schema` shares its unchanged parts with the input; treat both as read-only.
    """

    schema: Schema
    problem: str | None = None
    """Why `schema` is only an open object, if the input was past a limit."""
    _source: "_SchemaIndex | None" = None
    _originals: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_aliases(self) -> bool:
        return bool(self._originals)

    def restore(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments under the upstream's names. Raises CallFailure if one is given under both names."""
        if self._source is None or not self._originals:
            return arguments
        schemas = _ValueSchemas(self._source, [self._source.root])
        restored: dict[str, Any] = schemas.rename(arguments, self._originals, to_original=True)
        return restored


def make_portable(input_schema: object) -> PortableSchema:
    if not isinstance(input_schema, dict):
        return PortableSchema(_open_object())
    needs_only_inlining = False
    try:
        source = _SchemaIndex(input_schema)
        needs_only_inlining = source.is_portable()
        if needs_only_inlining and not source.has_references:
            return PortableSchema(input_schema)
        cleaned = _choose_aliases(source.argument_names)
        aliases = cleaned | _aliases_for_leading_digits(source.argument_names, cleaned)
        schema = _Rewriter(source, aliases).rewrite_root()
    except _TooComplex as error:
        if needs_only_inlining:
            return PortableSchema(input_schema)
        return PortableSchema(_open_object(), problem=str(error))
    if source.has_references:
        schema = inline_references(schema)
    # A cleaned name that starts with a digit is not listed, but clients may have stored it.
    originals = {alias: name for name, alias in (*cleaned.items(), *aliases.items())}
    return PortableSchema(schema, None, source, originals)


class _TooComplex(Exception):
    pass


class _SchemaIndex:
    """An upstream's schema, scanned once: its subschemas, argument names and reference targets."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.argument_names: set[str] = set()
        self.has_references = False
        self._steps = 0
        self._nodes: dict[int, Schema] = {}
        self._anchors: dict[str, Schema] = {}
        self._scan()

    def count_steps(self, depth: int, steps: int = 1) -> None:
        self._steps += steps
        if depth > MAX_DEPTH:
            raise _TooComplex(f"its input schema is nested more than {MAX_DEPTH} deep")
        if self._steps > MAX_STEPS:
            raise _TooComplex(f"its input schema expands to more than {MAX_STEPS} parts")

    def is_portable(self) -> bool:
        return (
            self.root.get("type") == "object"
            and "properties" in self.root
            and _REFUSED_AT_ROOT.isdisjoint(self.root)
            and all(map(_is_safe, self.argument_names))
            and not any(name[0].isdigit() for name in self.argument_names)
            and all(repaired(node) == node for node in self._nodes.values())
        )

    def target(self, node: Schema) -> Schema | None:
        """What the node's `$ref` names, if that is in this document."""
        reference = node.get("$ref")
        if not isinstance(reference, str):
            return None
        path = pointer_steps(reference)
        if path is None:
            return self._anchors.get(reference)
        found: Any = self.root
        try:
            for step in path:
                found = found[int(step) if isinstance(found, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
        return found if isinstance(found, dict) else None

    def _scan(self) -> None:
        pending = [(self.root, 0)]
        while pending:
            node, depth = pending.pop()
            self.count_steps(depth)
            if id(node) in self._nodes:
                continue
            self._nodes[id(node)] = node
            self.has_references |= "$ref" in node
            self.argument_names.update(_members(node, "properties"))
            for keyword, prefix in (("$anchor", "#"), ("$id", "")):
                if isinstance(node.get(keyword), str):
                    self._anchors[prefix + node[keyword]] = node
            for keyword, value in node.items():
                if keyword in _SUBSCHEMAS:
                    pending += ((child, depth + 1) for child in _schemas(value))
                elif keyword in _SCHEMA_MAPS:
                    pending += ((child, depth + 1) for child in _schemas([*_members(node, keyword).values()]))
            if (target := self.target(node)) is not None:
                pending.append((target, 0))


class _ValueSchemas:
    """Every subschema that may describe one position in a value.

    Only keys that are declared at their position are renamed, so free-form data passes untouched.
    """

    def __init__(self, source: _SchemaIndex, schemas: Iterable[Any]) -> None:
        self._source = source
        self._children: dict[str | None, _ValueSchemas] = {}
        self._elements: _ValueSchemas | None = None
        found: dict[int, Schema] = {}
        pending = list(schemas)
        while pending:
            for node in _schemas(pending.pop()):
                if id(node) not in found:
                    found[id(node)] = node
                    pending.append(source.target(node))
                    pending += (node[keyword] for keyword in IN_PLACE.intersection(node))
                    pending += ([*_members(node, key).values()] for key in _DEPENDENCIES.intersection(node))
        self._nodes = list(found.values())
        self._declared = {name for node in self._nodes for name in _mentioned_arguments(node)}

    def rename(self, value: Any, names: Mapping[str, str], *, to_original: bool) -> Any:
        if self._nodes and isinstance(value, list):
            return [self._element().rename(element, names, to_original=to_original) for element in value]
        if not self._nodes or not isinstance(value, dict):
            return value
        renamed = {}
        for key, member in value.items():
            new_key = names.get(key, key)
            if (new_key if to_original else key) not in self._declared:
                new_key = key
            if to_original and new_key != key and (new_key in value or new_key in renamed):
                message = f"{key!r} and {new_key!r} are the same argument; give only {key!r}."
                raise CallFailure("invalid_arguments", message)
            inner = self._member(new_key if to_original else key)
            renamed[new_key] = inner.rename(member, names, to_original=to_original)
        return renamed

    def _element(self) -> "_ValueSchemas":
        if self._elements is None:
            schemas = (node[key] for node in self._nodes for key in _ITEMS.intersection(node))
            self._elements = _ValueSchemas(self._source, schemas)
        return self._elements

    def _member(self, name: str) -> "_ValueSchemas":
        key = name if name in self._declared else None
        if key not in self._children:
            self._children[key] = _ValueSchemas(self._source, self._member_schemas(name))
        return self._children[key]

    def _member_schemas(self, name: str) -> Iterator[Any]:
        for node in self._nodes:
            if name in _members(node, "properties"):
                yield node["properties"][name]
            else:
                # An upstream's patterns are not run here: one could take for ever.
                yield from _members(node, "patternProperties").values()
                yield from (node[keyword] for keyword in OTHER_PROPERTIES.intersection(node))


@dataclass
class _MergedProperties:
    """What a schema and its combinators say about the members of an object."""

    always: dict[str, list[Any]] = field(default_factory=dict)
    """All of these schemas hold in every valid call."""
    sometimes: dict[str, list[Any]] = field(default_factory=dict)
    """One of these holds, in the alternatives that know the argument."""
    required: list[str] = field(default_factory=list)
    choices: list[list[list[str]]] = field(default_factory=list)
    """For each set of alternatives, what each one requires."""

    def add(self, other: "_MergedProperties") -> None:
        for ours, theirs in ((self.always, other.always), (self.sometimes, other.sometimes)):
            for name, schemas in theirs.items():
                ours.setdefault(name, []).extend(schemas)
        self.required += other.required
        self.choices += other.choices

    def add_one_of(self, alternatives: list["_MergedProperties"]) -> None:
        constrained = Counter(name for each in alternatives for name in each.always)
        options: dict[str, list[Any]] = {}
        for each in alternatives:
            for name, schema in each.properties().items():
                options.setdefault(name, []).append(schema)
        for name, schemas in options.items():
            if constrained[name] == len(alternatives):
                self.always.setdefault(name, []).append(_combine("anyOf", schemas))
            else:
                self.sometimes.setdefault(name, []).extend(schemas)

        requirements = [list(dict.fromkeys(each.required)) for each in alternatives]
        required_by = Counter(name for names in requirements for name in names)
        self.required += (name for name, count in required_by.items() if count == len(requirements))
        distinctive = [
            [name for name in names if required_by[name] < len(requirements)] for names in requirements
        ]
        if distinctive and all(distinctive):
            self.choices.append(distinctive)

    def properties(self) -> Schema:
        merged = {name: _combine("allOf", schemas) for name, schemas in self.always.items()}
        for name, schemas in self.sometimes.items():
            if name not in merged:
                merged[name] = _combine("anyOf", schemas)
        return merged


class _Rewriter:
    """Builds the portable schema: one object at the root, safe argument names, malformed parts repaired."""

    def __init__(self, source: _SchemaIndex, aliases: Mapping[str, str]) -> None:
        self._source = source
        self._aliases = aliases
        self._flattens = not _REFUSED_AT_ROOT.isdisjoint(source.root)
        self._hoisted: dict[str, Schema] = {}
        self._pending_defs: list[str] = []

    def rewrite_root(self) -> Schema:
        root = self._flat_root() if self._flattens else self._source.root
        schema: Schema = self._rewrite({**root, "type": "object"}, 0)
        schema.setdefault("properties", {})
        while self._pending_defs:
            name = self._pending_defs.pop()
            schema.setdefault("$defs", {})[name] = self._rewrite(self._hoisted[name], 0)
        return schema

    def _flat_root(self) -> Schema:
        root = self._source.root
        arguments = self._collect(root, ())
        flat = {keyword: value for keyword, value in root.items() if keyword not in _REFUSED_AT_ROOT}
        flat["properties"] = arguments.properties()
        if arguments.required:
            flat["required"] = list(dict.fromkeys(arguments.required))
        if arguments.choices:
            sentences = [root.get("description"), *map(self._describe_choice, arguments.choices)]
            flat["description"] = " ".join(text for text in sentences if isinstance(text, str))
        return flat

    def _describe_choice(self, choice: list[list[str]]) -> str:
        options = (" and ".join(self._alias(name) for name in names) for names in choice)
        return f"Give {'; or '.join(options)}."

    def _collect(self, node: Schema, ancestors: tuple[int, ...]) -> _MergedProperties:
        properties, required = _members(node, "properties"), _names(node.get("required"))
        self._source.count_steps(len(ancestors), 1 + self._merge_cost(node))
        if id(node) in ancestors:
            return _MergedProperties()
        ancestors += (id(node),)
        found = _MergedProperties({name: [schema] for name, schema in properties.items()}, required=required)
        for part in _schemas(self._source.target(node)) + _schemas(node.get("allOf")):
            found.add(self._collect(part, ancestors))
        for keyword in ALTERNATIVES:
            branches = filter(_allows_an_object, _schemas(node.get(keyword)))
            found.add_one_of([self._collect(branch, ancestors) for branch in branches])
        if "if" in node:
            outcomes = _schemas([node.get("then", {}), node.get("else", {})])
            found.add_one_of([self._collect(outcome, ancestors) for outcome in outcomes])
        return found

    @staticmethod
    def _merge_cost(node: Schema) -> int:
        """In steps. Merging compares and copies a branch's JSON, so the cost follows its size."""
        return len(json.dumps([node.get("properties"), node.get("required")])) // _BYTES_PER_STEP

    def _rewrite(self, node: Any, depth: int) -> Any:
        self._source.count_steps(depth)
        if isinstance(node, list):
            return [self._rewrite(each, depth + 1) for each in node]
        if not isinstance(node, dict):
            return node
        written = {keyword: self._rewrite_keyword(node, keyword, depth + 1) for keyword in node}
        if not self._aliases.keys().isdisjoint(_members(node, "properties")):
            written.pop("propertyNames", None)  # It describes the upstream's names.
        return repaired(written)

    def _rewrite_keyword(self, node: Schema, keyword: str, depth: int) -> Any:
        value = node[keyword]
        if keyword in _SUBSCHEMAS:
            return self._rewrite(value, depth)
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            return {
                self._alias(name) if keyword in _KEYED_BY_ARGUMENT else name: (
                    self._alias_all(member) if isinstance(member, list) else self._rewrite(member, depth)
                )
                for name, member in value.items()
            }
        if keyword == "required" and isinstance(value, list):
            return self._alias_all(value)
        if keyword == "$ref":
            return self._rewrite_reference(node)
        if keyword in ("default", "const"):
            return self._alias_within(node, [value])[0]
        if keyword in ("enum", "examples") and isinstance(value, list):
            return self._alias_within(node, value)
        return value

    def _rewrite_reference(self, node: Schema) -> Any:
        """A target that rewriting may have moved is copied to `$defs`."""
        reference, target = node["$ref"], self._source.target(node)
        if target is None:
            return None  # No model API could follow it, so `repaired` drops it.
        if target is self._source.root:
            return "#"
        path = pointer_steps(reference) or []
        if len(path) == 2 and path[0] in DEFINITIONS and _members(self._source.root, path[0]):
            return reference
        name = "shared" + digest_suffix(reference)
        if name not in self._hoisted:
            self._hoisted[name] = target
            self._pending_defs.append(name)
        return f"#/$defs/{name}"

    def _alias(self, name: str) -> str:
        return self._aliases.get(name, name)

    def _alias_all(self, names: list[Any]) -> list[str]:
        return [self._alias(name) for name in _names(names)]

    def _alias_within(self, node: Schema, values: list[Any]) -> list[Any]:
        if not self._aliases or not any(isinstance(value, dict | list) for value in values):
            return values
        # Building `_ValueSchemas` can visit the whole document, so it costs more than a step.
        self._source.count_steps(0, MAX_STEPS // 500)
        schemas = _ValueSchemas(self._source, [node])
        return [schemas.rename(value, self._aliases, to_original=False) for value in values]


def _choose_aliases(names: set[str]) -> dict[str, str]:
    """A safe name for each unsafe one: merely cleaned where that is unique, else with a digest."""
    cleaned = {
        name: _UNSAFE.sub("_", name.translate(_OPERATOR_WORDS)).strip("_")
        for name in sorted(names)
        if not _is_safe(name)
    }
    stem_counts = Counter(cleaned.values())
    taken = set(names)
    aliases = {}
    for name, stem in cleaned.items():
        alias = stem if stem_counts[stem] == 1 else ""
        while not _is_safe(alias) or alias in taken:
            suffix = digest_suffix(name, alias)
            alias = (stem or "arg")[: _MAX_NAME_LENGTH - len(suffix)] + suffix
        taken.add(alias)
        aliases[name] = alias
    return aliases


def _aliases_for_leading_digits(names: set[str], cleaned: Mapping[str, str]) -> dict[str, str]:
    """Gemini wants an argument's name to start with a letter or an underscore."""
    taken = {*names, *cleaned.values()}
    aliases = {}
    for name in sorted(names):
        if (stem := cleaned.get(name, name))[0].isdigit():
            alias = f"arg_{stem}"
            while not _is_safe(alias) or alias in taken:
                suffix = digest_suffix(name, alias)
                alias = f"arg_{stem}"[: _MAX_NAME_LENGTH - len(suffix)] + suffix
            taken.add(alias)
            aliases[name] = alias
    return aliases


def _is_safe(name: str) -> bool:
    return 0 < len(name) <= _MAX_NAME_LENGTH and not _UNSAFE.search(name)


def _combine(combinator: str, schemas: list[Any]) -> Any:
    schemas = list({id(schema): schema for schema in schemas}.values())
    if len(schemas) == 1:
        return schemas[0]
    # Compared as JSON text, since Python holds `1` and `true` equal.
    distinct = list({json.dumps(schema, sort_keys=True): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {combinator: distinct}


def _mentioned_arguments(node: Schema) -> Iterator[str]:
    yield from _names(node.get("required"))
    for keyword in _KEYED_BY_ARGUMENT.intersection(node):
        for name, member in _members(node, keyword).items():
            yield name
            yield from _names(member)


def _allows_an_object(node: Schema) -> bool:
    return "type" not in node or has_type(node, "object")


def _members(node: Schema, keyword: str) -> Schema:
    value = node.get(keyword)
    return value if isinstance(value, dict) else {}


def _schemas(value: Any) -> list[Schema]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _names(value: Any) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _open_object() -> Schema:
    return {"type": "object", "properties": {}}
