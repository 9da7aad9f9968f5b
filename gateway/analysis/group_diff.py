"""How one key group's access differs between two configs, tool by tool."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from gateway.analysis.glob_partition import TooComplex, describe_class, partition, tool_globs
from gateway.analysis.guardrails import guardrail_changes
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.rest_operation import Operation
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import Tool
from gateway.config.model import Api, Config, KeyGroup, Rule, Server
from gateway.policy.approval import ApproverLists, approver_lists, describe_lists, strictest
from gateway.policy.globs import is_exact
from gateway.policy.labels import NO_LABELS, Labels
from gateway.policy.rules import Rule as CompiledRule

_OUTCOMES = ("allow", "chat", "user, else chat", "user", "console", "deny")  # loosest first
_MAX_EXCEPTIONS = 8


class Change(NamedTuple):
    """One line of the report, and whether it widens access."""

    widens: bool
    text: str


class _Outcome(NamedTuple):
    """What happens to a call."""

    level: int = 0  # an index in `_OUTCOMES`
    approvers: ApproverLists = ()

    def is_looser_than(self, other: "_Outcome") -> bool:
        if self.level != other.level or not self.approvers:  # with no list, only admins decide
            return self.level < other.level
        return not other.approvers or not all(
            "*" in theirs or any(set(own) <= set(theirs) for own in self.approvers)
            for theirs in other.approvers
        )

    def __str__(self) -> str:
        name = _OUTCOMES[self.level]
        if self.approvers:
            return f"approval (by {describe_lists(self.approvers)})"
        return {"allow": "no approval", "deny": "denial by a rule"}.get(name, f"approval ({name})")


class _Condition(NamedTuple):
    """What a call must meet to match a rule."""

    arguments: str = ""  # two rules with the same text here match the same arguments
    after: Labels = NO_LABELS

    def implies(self, other: "_Condition") -> bool:
        return other.arguments in ("", self.arguments) and other.after <= self.after


_ALWAYS = _Condition()


class _Step(NamedTuple):
    """A condition that a call may match, and what then happens to it."""

    condition: _Condition
    outcome: _Outcome


class _ToolChange(NamedTuple):
    widens: bool
    template: str


@dataclass(frozen=True)
class _ServerAccess:
    """One key group's access to one server, under one config."""

    server: str
    settings: Server | Api | None  # None if it is absent or disabled
    group: GroupPolicy
    chat_fallback: bool
    others: Sequence[GroupPolicy] = ()  # further groups that the same caller may hold

    @classmethod
    def of(cls, config: Config, group: GroupPolicy, server: str) -> "_ServerAccess":
        settings = config.upstreams.get(server)
        enabled = settings if settings and settings.enabled else None
        return cls(server, enabled, group, config.approvals.fallback == "chat")

    @property
    def names(self) -> Collection[str] | None:
        """All of its tools; None if only the server can tell."""
        if self.settings is None:
            return ()
        if isinstance(self.settings, Api):
            operations = self.settings.operations
            return (
                None
                if any(entry.enabled and not is_exact(key) for key, entry in operations.items())
                else operations
            )
        if self.settings.connection_type != "rest_bridge":
            return None
        written = self.settings.extra_config.get("operations")
        listed = written if isinstance(written, list) else ()
        return [str(entry.get("operation_id")) for entry in listed if isinstance(entry, dict)]

    @property
    def globs(self) -> set[str]:
        patterns = [*self.group.acl.allowed_tools, *self.group.acl.denied_tools]
        patterns += [
            pattern
            for group in (self.group, *self.others)
            for rule in group.settings.rules
            for pattern in rule.tools
        ]
        globs = tool_globs(patterns, self.server)
        if isinstance(self.settings, Api) and self.names is None:
            return globs.union(self.settings.operations)
        return globs.union(self.settings.tools if isinstance(self.settings, Server) else ())

    @property
    def has_resources(self) -> bool:
        tags = self.settings.tags if self.settings else ()
        is_mcp = self.names is None and not isinstance(self.settings, Api)
        return is_mcp and self.group.acl.grants_server(self.server, tags)

    @property
    def tells_writes_apart(self) -> bool:
        """Whether a tool's treatment depends on something that only the document or the server can tell."""
        if isinstance(self.settings, Server):
            return self.settings.approve_writes
        return self.settings is not None and self.names is None

    def rules_of_others(self, tool: str) -> list[CompiledRule]:
        """Their approval rules. These can change what a list means, and make a group's `approver` count."""
        covering = (rules for group in self.others for _, rules in group.rules_for(self.server, tool))
        return [rule for rules in covering for _, rule in rules if rule.approver]

    def steps(
        self, tool: str, beside: Sequence[CompiledRule] = (), method: str = "GET"
    ) -> list[_Step] | None:
        """A call's possible outcomes in rule order; the last always matches. None if the tool is denied.

        `beside` are rules of other groups that the call is taken to match.
        """
        if self.settings is None or not ((names := self.names) is None or tool in names):
            return None
        operation = Operation(method, "/") if isinstance(self.settings, Api) else None
        stub = Tool(
            self.server, tool, {"annotations": {"readOnlyHint": method == "GET"}}, operation=operation
        )
        exposed = ServerTools(self.server, self.settings, [stub]).allowed_for(self.group).tools.get(tool)
        if exposed is None:
            return None
        steps: dict[_Condition, _Outcome] = {}
        for number, rule in exposed.rules[0].rules if exposed.rules else ():
            arguments = _schemas_of(self.group.settings.rules[number]) if rule.conditional else ""
            condition = _Condition(arguments, rule.after)
            if not any(map(condition.implies, steps)):
                steps[condition] = self._outcome(exposed.tool, [rule, *beside])
            if _ALWAYS in steps:
                break
        steps.setdefault(_ALWAYS, self._outcome(exposed.tool, beside))
        return [_Step(*step) for step in steps.items()]

    def _outcome(self, tool: Tool, rules: Sequence[CompiledRule]) -> _Outcome:
        if any(rule.action == "deny" for rule in rules):
            return _Outcome(_OUTCOMES.index("deny"))
        if not (approver := strictest((tool.approver, *(rule.approver for rule in rules)))):
            return _Outcome()
        if lists := approver_lists((*tool.approvers, *(rule.approvers for rule in rules))):
            return _Outcome(_OUTCOMES.index("console"), lists)
        level = _OUTCOMES.index("user, else chat" if approver == "user" and self.chat_fallback else approver)
        return _Outcome(max(level, _OUTCOMES.index(self.group.settings.approver or "chat")))


def _schemas_of(rule: Rule) -> str:
    # An `allow` rule reads its `when` more strictly than other rules do; see `policy.rules`.
    return json.dumps(
        [rule.when, rule.unless, rule.when is not None and rule.action == "allow"], sort_keys=True
    )


def _may_be_looser(old: list[_Step], new: list[_Step]) -> bool:
    """Whether one call could stop at a step of each list, and get a looser outcome at the new one."""
    # A call that matches a step also matches each step that it implies in the other list, so it stops by the first.
    last_in_new, last_in_old = _first_implied(old, new), _first_implied(new, old)
    return any(
        after.outcome.is_looser_than(before.outcome) and j <= last_in_new[i] and i <= last_in_old[j]
        for i, before in enumerate(old)
        for j, after in enumerate(new)
    )


def _first_implied(steps: list[_Step], others: list[_Step]) -> list[int]:
    return [
        next(position for position, other in enumerate(others) if step.condition.implies(other.condition))
        for step in steps
    ]


def _tool_change(before: _ServerAccess, after: _ServerAccess, tool: str) -> _ToolChange | None:
    methods = ("GET", "POST") if before.tells_writes_apart or after.tells_writes_apart else ("GET",)
    alone, as_write = _step_change(before.steps(tool), after.steps(tool)), None
    with_others = (
        _step_change(before.steps(tool, [rule], method), after.steps(tool, [rule], method))
        for rule in after.rules_of_others(tool)
        for method in methods
    )
    if "POST" in methods:
        as_write = _step_change(before.steps(tool, method="POST"), after.steps(tool, method="POST"))
        if as_write and as_write != alone and isinstance(after.settings, Server):
            as_write = as_write._replace(template=f"{as_write.template}, unless marked read-only")
    changes = chain([alone, as_write], with_others)
    return next((change for change in changes if change and change.widens), alone or as_write)


def _step_change(old: list[_Step] | None, new: list[_Step] | None) -> _ToolChange | None:
    if old is None or new is None:
        return None if old is new else _ToolChange(old is None, "gains {}" if old is None else "loses {}")
    widens = _may_be_looser(old, new)
    if not widens and not _may_be_looser(new, old):
        return None
    if len(old) == len(new) == 1:
        text = f"goes from {old[0].outcome} to {new[0].outcome}".replace("{", "{{").replace("}", "}}")
        return _ToolChange(widens, text + " for {}")
    if widens:
        return _ToolChange(True, "has rules or approvals that may let more through for {}")
    return _ToolChange(False, "has stricter rules or approvals for {}")


def _server_changes(before: _ServerAccess, after: _ServerAccess, live: Collection[str]) -> Iterator[Change]:
    server, globs = after.server, before.globs | after.globs
    if before.has_resources != after.has_resources:
        verb = "gains" if after.has_resources else "loses"
        yield Change(after.has_resources, f"{verb} the prompts and resources of {server}")
    names = {*(before.names or ()), *(after.names or ()), *filter(is_exact, globs), *live}
    for name in sorted(names):
        if change := _tool_change(before, after, name):
            yield Change(change.widens, change.template.format(f"{server}.{name}"))
    if not any(
        access.names is None
        and access.settings
        and access.group.acl.may_use_server(server, access.settings.tags)
        for access in (before, after)
    ):
        return
    try:
        examples = partition(globs.union(before.names or (), after.names or (), "*"))
    except TooComplex:
        yield Change(
            True, f"has patterns for {server} that are too intricate to compare, so it may gain tools"
        )
        return
    changes = {matched: _tool_change(before, after, name) for matched, name in examples.items()}
    yield from _pattern_changes(server, changes)


def _pattern_changes(server: str, changes: Mapping[frozenset[str], _ToolChange | None]) -> Iterator[Change]:
    """One line for each broadest set of names that changes, naming the subsets that are exceptions."""

    ordered = sorted(changes, key=lambda matched: (len(matched), sorted(matched)))
    reported: list[tuple[frozenset[str], list[frozenset[str]]]] = []
    for matched in ordered:
        if (change := changes[matched]) is None or any(map(is_exact, matched)):
            continue
        if any(broad <= matched and not any(e <= matched for e in others) for broad, others in reported):
            continue
        exceptions: list[frozenset[str]] = []
        for part in ordered:
            if matched < part and changes[part] != change and not any(e <= part for e in exceptions):
                exceptions.append(part)
        reported.append((matched, exceptions))
        named = [describe_class(server, part - matched) for part in exceptions[:_MAX_EXCEPTIONS]]
        named += [f"{more} more"] if (more := len(exceptions) - len(named)) else []
        text = describe_class(server, matched) + (f" (except {', '.join(named)})" if named else "")
        yield Change(change.widens, change.template.format(text))


def group_changes(
    old: tuple[Config, KeyGroup],
    new: tuple[Config, KeyGroup],
    live: Mapping[str, Collection[str]],
    others: Sequence[KeyGroup] = (),
) -> Iterator[Change]:
    """What a group gains and loses on each server. `others` are further groups that its holder may have."""
    (old_config, old_group), (new_config, new_group) = old, new
    old_policy, new_policy, beside = (
        GroupPolicy(old_group),
        GroupPolicy(new_group),
        list(map(GroupPolicy, others)),
    )
    for server in sorted(old_config.upstreams.keys() | new_config.upstreams.keys()):
        before = _ServerAccess.of(old_config, old_policy, server)
        after = replace(_ServerAccess.of(new_config, new_policy, server), others=beside)
        if _policy_inputs(before) != _policy_inputs(after):
            yield from _server_changes(before, after, live.get(server, ()))
    if old_policy.acl.grants_anything and new_policy.acl.grants_anything:
        yield from (Change(*change) for change in guardrail_changes(old, new))


def _policy_inputs(access: _ServerAccess) -> object:
    fields = ("tags", "tools", "operations", "approver", "approvers", "connection_type", "extra_config")
    settings = [getattr(access.settings, name, None) for name in (*fields, "approve_writes")]
    settings.append(access.group.settings.approver)
    # As text, because Python holds that true equals 1, and a schema does not.
    return settings, access.group.acl, repr(access.group.settings.rules), access.chat_fallback
