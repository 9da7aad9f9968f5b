"""A key group's rules on arguments. They come after the ACL, and the first that matches decides."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple

from gateway.policy.acl import matches_any
from gateway.policy.approval import Approver
from gateway.policy.json_schema import Validator, decode_for_checking
from gateway.policy.labels import Labels
from gateway.policy.schema_cost import schema_cost
from gateway.protocol.jsonrpc import Json
from gateway.protocol.schema_vocabulary import DEFINITIONS, IN_PLACE, SCHEMA_MAPS, SUBSCHEMAS

Action = Literal["deny", "approve", "allow"]
Match = tuple[int, Action, Approver | None]

_KEYWORDS_BY_TYPE = {
    "string": {"pattern", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "contains", "minContains", "maxContains", "minItems", "maxItems"}
    | {"uniqueItems", "unevaluatedItems"},
    "object": {"properties", "required", "patternProperties", "additionalProperties", "propertyNames"}
    | {"minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "unevaluatedProperties"},
}
_CONDITIONS = {"not", "if"}  # a stricter schema under one of these would loosen the whole
_NO_ASSERTION = {"$comment", "title", "description", *DEFINITIONS}
_KNOWN = {"type", "const", "enum", "$ref"}.union(
    _NO_ASSERTION, SCHEMA_MAPS, SUBSCHEMAS, *_KEYWORDS_BY_TYPE.values()
)


def schema_problem(schema: Json) -> str | None:
    """JSON Schema ignores a keyword that it does not know, which in a rule would leave a hole."""
    for subschema in _subschemas(schema):
        for keyword in sorted(subschema.keys() - _KNOWN):
            if keyword == "$schema" and "2020-12" in str(subschema[keyword]):
                continue
            close = get_close_matches(keyword, _KNOWN, n=1, cutoff=0.8)
            hint = f"did you mean '{close[0]}'?" if close else "an argument's name goes under `properties`"
            return f"{keyword!r} is not a keyword that rules check; {hint}"
    try:
        Validator(schema)
    except ValueError as error:
        return f"is not a usable JSON Schema: {error}"
    if schema and schema.keys() <= _NO_ASSERTION | {"$schema"}:
        return "checks nothing, so it would match every call"
    return _reference_problem(schema)


def _reference_problem(schema: Json) -> str | None:
    """A circular `$ref` accepts any value, and one outside `$defs` may reach unchecked keywords."""
    targets = {"#": schema}
    for keyword in DEFINITIONS:
        targets |= {f"#/{keyword}/{name}": child for name, child in schema.get(keyword, {}).items()}
    if any(subschema.get("$ref", "#") not in targets for subschema in _subschemas(schema)):
        return "a $ref in a rule must be # or #/$defs/NAME"
    try:
        TopologicalSorter(
            {name: list(_in_place_references(node)) for name, node in targets.items()}
        ).prepare()
    except CycleError as error:
        return f"the $ref to {error.args[1][0]} leads back to itself"
    return None


def _in_place_references(node: Any) -> Iterator[str]:
    """The references that apply to the same value as `node`, not to a part of it."""
    if isinstance(node, list):
        for item in node:
            yield from _in_place_references(item)
    elif isinstance(node, dict):
        yield from [node["$ref"]] if "$ref" in node else []
        yield from _in_place_references([node.get(keyword) for keyword in IN_PLACE])
        yield from _in_place_references(list(node.get("dependentSchemas", {}).values()))


def _subschemas(node: Any) -> Iterator[Json]:
    if isinstance(node, list):
        for item in node:
            yield from _subschemas(item)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in SCHEMA_MAPS and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif keyword in SUBSCHEMAS:
                yield from _subschemas(value)


def _strict(node: Any) -> Any:
    """The schema, with the types and required properties that its keywords imply.

    In JSON Schema, `pattern` alone accepts any number, and `properties` accepts an absent property.
    A condition that lets a call through must accept neither.
    """
    if isinstance(node, list):
        return [_strict(item) for item in node]
    if not isinstance(node, dict):
        return node
    strict = dict(node)
    for keyword, value in node.items():
        if keyword in SCHEMA_MAPS:
            strict[keyword] = {name: _strict(child) for name, child in value.items()}
        elif keyword in SUBSCHEMAS - _CONDITIONS:
            strict[keyword] = _strict(value)
    if named := [name for name, child in node.get("properties", {}).items() if child is not False]:
        strict["required"] = list(dict.fromkeys([*node.get("required", ()), *named]))
    if "type" not in node and (implied := _implied_types(node)):
        strict["type"] = implied
    return strict


def _implied_types(node: Json) -> list[str]:
    implied = [kind for kind, keywords in _KEYWORDS_BY_TYPE.items() if keywords & node.keys()]
    excluded = node["not"] if isinstance(node.get("not"), dict) else {}
    values = [excluded["const"]] if "const" in excluded else excluded.get("enum", [])
    if not implied and values and all(isinstance(value, str) for value in values):
        return ["string"]  # else ["main"] would pass for "not main"
    return implied


class Rule:
    """A compiled rule: the tools it covers, its conditions on their arguments and the caller, and its action."""

    def __init__(
        self,
        tools: Sequence[str],
        when: Json | None,
        unless: Json | None,
        action: Action,
        approver: Approver | None,
        approvers: Sequence[str] | None = None,
        after: Iterable[str] = (),
    ) -> None:
        self.action = action
        self.approver = (approver or "console") if action == "approve" else None
        self.approvers = approvers
        self.after = frozenset(after)  # `matches` does not look at these: see `for_labels`
        self.conditional = when is not None or unless is not None
        self._tools = tools
        when_forms, unless_forms = _forms(when, permissive=action == "allow"), _forms(unless, permissive=True)
        self._when, self._unless = list(map(Validator, when_forms)), list(map(Validator, unless_forms))
        self._costs = list(map(schema_cost, when_forms + unless_forms))

    def steps(self, arguments_size: float) -> float:
        """An upper bound on the work of `matches`."""
        return sum(cost.steps(arguments_size) for cost in self._costs)

    def covers(self, server: str, tool: str) -> bool:
        return matches_any(self._tools, server, tool)

    def matches(self, arguments: Json) -> bool:
        """Raises ValueError if that cannot be decided."""
        if not all(validator.matches(arguments) for validator in self._when):
            return False
        return not (self._unless and all(validator.matches(arguments) for validator in self._unless))


def _forms(schema: Json | None, *, permissive: bool) -> list[Json]:
    if schema is None:
        return []
    # The schema as written is checked beside its strict form: under `oneOf`, a stricter branch can loosen the whole.
    return [schema, _strict(schema)] if permissive else [schema]


def first_match(rules: Sequence[tuple[int, Rule]], arguments: Json) -> Match | None:
    """The number, action and approver of the deciding rule. A rule that cannot be evaluated denies."""
    for number, rule in rules:
        try:
            if rule.matches(arguments):
                return number, rule.action, rule.approver
        except (ValueError, RecursionError):
            return number, "deny", None
    return None


class GroupRules(NamedTuple):
    """One key group's rules that cover a tool, with their places in the group's list."""

    group: str
    rules: tuple[tuple[int, Rule], ...]


def for_labels(groups: Sequence[GroupRules], held: Labels) -> tuple[GroupRules, ...]:
    """The rules that can match for a caller who holds these labels."""
    narrowed = (
        GroupRules(group, tuple(entry for entry in rules if entry[1].after <= held))
        for group, rules in groups
    )
    return tuple(group for group in narrowed if group.rules)


def denies_every_call(groups: Sequence[GroupRules]) -> bool:
    """Whether some group's rules deny the tool, whatever its arguments and the caller's labels."""
    for _, rules in groups:
        for _, rule in rules:
            if rule.action != "deny":
                break
            if not (rule.conditional or rule.after):
                return True
    return False


def first_match_of_each(groups: Sequence[GroupRules], arguments: Json) -> list[Match | None]:
    """Each group is judged alone, so one group's `allow` never skips another's rules."""
    return [first_match(rules, arguments) for _, rules in groups]


def first_match_of_encoded(groups: Sequence[GroupRules], arguments: bytes) -> list[Match | None]:
    """`first_match_of_each`, for a helper process."""
    is_rounded = False

    def nearest_float(text: str) -> float:
        nonlocal is_rounded
        number = max(-sys.float_info.max, min(float(text), sys.float_info.max))
        is_rounded = is_rounded or repr(number) != text
        return number

    matches = first_match_of_each(groups, json.loads(arguments, parse_float=nearest_float))
    if not is_rounded:
        return matches
    # An upstream may read 999.99999999999999999 as that or as 1000, so the stricter reading counts.
    exact = first_match_of_each(groups, decode_for_checking(arguments))
    return [max(pair, key=_strictness) for pair in zip(exact, matches, strict=True)]


def _strictness(match: Match | None) -> tuple[bool, bool, bool, bool]:
    _, action, approver = match or (None, None, None)
    return action == "deny", action == "approve", approver == "console", approver == "user"
