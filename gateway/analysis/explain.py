"""What would happen to a call, and which line of the config decides it. It uses the call path's own rules."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gateway.analysis import guardrails
from gateway.calls import builtin_tools
from gateway.calls.approvals.messages import why
from gateway.calls.decision import CallDecision, decide_if_cheap, decide_off_loop, decision_from
from gateway.calls.label_registry import holder_of_key
from gateway.catalog.catalog import Catalog
from gateway.catalog.names import LETTER_PREFIX
from gateway.catalog.server_tools import ExposedTool, ServerTools
from gateway.catalog.tool import Tool
from gateway.config.model import Api, Config, Server
from gateway.errors import CallFailure
from gateway.policy import rules
from gateway.policy.acl import matches_any
from gateway.policy.approval import Approver, ApproverLists, describe_lists
from gateway.policy.globs import glob_matches
from gateway.policy.labels import Deliveries, Labels, labels_in, latest
from gateway.policy.people import key_group_for, split_groups
from gateway.protocol.jsonrpc import Json
from gateway.rest.lenient_arguments import corrected
from gateway.store.keys import StoredKey
from gateway.store.people import Person

_MAX_GROUPS_SHOWN = 20
_NO_REFRESH_TOKEN = "The provider gave no refresh token with which to renew it."

Caller = StoredKey | Person
_Decide = Callable[[ExposedTool, Json], CallDecision | None]


@dataclass(frozen=True)
class Explanation:
    """What would happen to a call, and the config field that decides it."""

    verdict: Literal["allow", "approve", "deny"]
    sentence: str
    field: str | None = None
    pattern: str | None = None
    approver: Approver | None = None
    depends_on: tuple[str, ...] = ()  # rules that would match with some arguments, or with more labels
    by_name: bool = False
    wanted: tuple[str, ...] = ()  # the servers whose tool lists could change this answer
    group: str | None = None  # the key group that `field` belongs to
    approvers: ApproverLists = ()
    labels: tuple[str, ...] = ()  # those that the tool's content carries
    after: tuple[str, ...] = ()  # those that the caller is taken to hold

    def as_json(self) -> Json:
        fields = ("verdict", "approver", "field", "pattern", "sentence", "depends_on", "by_name")
        shown = (*fields, "group", "approvers", "labels", "after")
        return {"allowed": self.verdict != "deny", **{name: getattr(self, name) for name in shown}}


@dataclass(frozen=True)
class Facts:
    """What an explanation is drawn from, whether by a running gateway or offline."""

    config: Config
    catalog: Catalog
    listed: Mapping[str, list[Tool]]  # as the servers gave them, before pins and overrides
    paused: Collection[str] = ()
    held: Collection[tuple[str, str]] = ()  # for servers that are not in `listed`
    read: Deliveries = ()  # what the caller has been given
    after: Labels | None = None  # labels to suppose instead

    @property
    def labels(self) -> Labels:
        return labels_in(self.read) if self.after is None else self.after


def holder_of(caller: Caller) -> str:
    """Whose labels count for the caller."""
    return holder_of_key(caller.digest) if isinstance(caller, StoredKey) else caller.id


def group_of(config: Config, caller: Caller) -> str:
    """The caller's key groups, joined as in a `Principal`."""
    if isinstance(caller, StoredKey):
        return caller.group
    return key_group_for(caller.identity.names(), config.sign_in.groups) if config.sign_in else ""


async def explain_fully(facts: Facts, caller: Caller, name: str, arguments: Json | None) -> Explanation:
    """For a key or a person. Checks any arguments, in a helper process if a call would."""
    costly: list[tuple[ExposedTool, Json]] = []

    def note_if_costly(exposed: ExposedTool, arguments: Json) -> CallDecision | None:
        if (decision := decide_if_cheap(exposed, arguments)) is None:
            costly.append((exposed, arguments))
        return decision

    answer = _explain(facts, caller, name, arguments, note_if_costly)
    if arguments and (costly or answer.verdict != "deny"):
        groups = {g: facts.catalog.policy(g).settings for g in split_groups(group_of(facts.config, caller))}
        if refusal := await guardrails.refusal_of(facts.config, groups, arguments):
            group, detector = refusal
            text = f"{caller.name} may not call {name}: its group {group} refuses arguments that match {detector}."
            return Explanation("deny", text, f"key_groups.{group}.refuse", detector, group=group)
    if not costly:
        return answer
    try:
        decision = await decide_off_loop("explain", *costly[0])
    except CallFailure as failure:
        return _refused(failure)
    return _explain(facts, caller, name, arguments, lambda *_: decision)


def _explain(facts: Facts, caller: Caller, name: str, arguments: Json | None, decide: _Decide) -> Explanation:
    if (
        refusal := _key_refusal(caller)
        if isinstance(caller, StoredKey)
        else _person_refusal(facts.config, caller)
    ):
        return refusal
    try:
        return _Explainer(facts, caller, decide).explain(name, arguments)
    except CallFailure as failure:
        return _refused(failure)


def _key_refusal(key: StoredKey) -> Explanation | None:
    if (status := key.status(time.time())) == "active":
        return None
    part = {"disabled": ".enabled", "expired": ".expires_at"}.get(status, "")
    text = f"The key {key.name} is {status}, so it may call nothing."
    return Explanation("deny", text, f"access_keys.{key.name}{part}")


def _person_refusal(config: Config, person: Person) -> Explanation | None:
    def refusal(reason: str, field: str | None = None) -> Explanation:
        return Explanation("deny", f"{person.name} may call nothing: {reason}", field)

    if config.sign_in is None:
        return refusal("sign-in is turned off.", "sign_in")
    if person.issuer != config.sign_in.issuer:
        return refusal(f"they signed in at another provider, {person.issuer}.", "sign_in.issuer")
    if person.blocked:
        return refusal("an administrator has blocked them.")
    if person.ends_at is not None and person.ends_at <= time.time():
        cause = f"They were told: {person.refusal}" if person.refusal else _NO_REFRESH_TOKEN
        return refusal(f"their access has ended, until they sign in again. {cause}")
    if not (groups := split_groups(group_of(config, person))):
        theirs = ", ".join(person.identity.groups[:_MAX_GROUPS_SHOWN]) or "none"
        return refusal(f"no key group is given to their address or groups ({theirs}).", "sign_in.groups")
    if missing := [group for group in groups if group not in config.key_groups]:
        return refusal(f"their key group {missing[0]} does not exist.", "sign_in.groups")
    return None


def _refused(failure: CallFailure) -> Explanation:
    return Explanation("deny", f"The call would be refused. {failure}")


class _Cause(NamedTuple):
    field: str
    pattern: str | None
    group: str | None = None


class _Explainer:
    def __init__(self, facts: Facts, caller: Caller, decide: _Decide) -> None:
        self._decide = decide
        self._facts = facts
        self._upstreams = facts.config.upstreams
        joined = group_of(facts.config, caller)
        self._view = facts.catalog.view(joined)
        self._group = self._view.group
        self._caller = caller.name
        self._members = {name: facts.catalog.policy(name) for name in split_groups(joined)}

    def explain(self, name: str, arguments: Json | None) -> Explanation:
        if arguments is not None:
            name, arguments = builtin_tools.unwrap(self._view, name, arguments)
        if name in self._view.builtins:
            return Explanation("allow", f"{self._caller} may call the built-in tool {name}.")
        if exposed := self._view.find(name):
            return self._explain_decision(exposed, arguments)
        if name in builtin_tools.BY_NAME:
            return self._refusal_by_all(name, "its group is not offered that built-in tool", "")
        for server, tool in self._candidates(name):
            openapi = isinstance(self._upstreams[server], Api)
            listed = self._group.listed_name(server, tool, openapi=openapi)
            if name in (f"{server}.{tool}", listed, self._group.unlisted_name(server, tool, openapi=openapi)):
                return self._explain_unavailable(server, tool, arguments)
        for server, tool in self._candidates(name):
            if name in (f"{server}__{tool}", f"openapi__{server}__{tool}") and self._lists(server, tool):
                reason = f"its group does not spell it so; ask about {server}.{tool}"
                style = self._group.settings.tool_names
                group = next((n for n, g in self._members.items() if g.settings.tool_names == style), None)
                return self._refusal(name, reason, f"key_groups.{group}.tool_names", style, group)
        if unlisted := tuple(self._could_be_shortened_from(name)):
            reason = f"only the tool list of {' or '.join(unlisted)} can tell which tool that is"
            refusal = self._refusal(name, f"{reason}; ask about it as SERVER.TOOL")
            return replace(refusal, by_name=True, wanted=unlisted)
        return self._refusal(name, "no tool has that name")

    def _candidates(self, name: str) -> Iterator[tuple[str, str]]:
        """Each server and tool that the name might stand for."""
        for server, settings in self._upstreams.items():
            known = [tool.name for tool in self._facts.listed.get(server, ())]
            known += settings.operations if isinstance(settings, Api) else ()
            for prefix in (f"{server}.", f"{server}__", f"openapi__{server}__"):
                known += [name.removeprefix(prefix)] if name.startswith(prefix) and name != prefix else []
            yield from ((server, tool) for tool in known)

    def _lists(self, server: str, tool: str) -> bool:
        listed = self._facts.listed.get(server)
        if listed is None:
            return self._group.settings.tool_names != "portable"
        return any(other.name == tool for other in listed)

    def _could_be_shortened_from(self, name: str) -> list[str]:
        servers = (
            self._facts.catalog.servers.values() if self._group.settings.tool_names == "portable" else ()
        )
        unlisted = [server_tools.name for server_tools in servers if not server_tools.known]
        start, found, _ = name.partition("__")
        starts = (start, start.removeprefix(LETTER_PREFIX) or start)
        whole = [server for server in unlisted if name.startswith(f"{server}__")]
        return whole or [server for server in unlisted if found and start and server.startswith(starts)]

    def _refusal(
        self,
        name: str,
        reason: str,
        field: str | None = None,
        pattern: str | None = None,
        group: str | None = None,
    ) -> Explanation:
        text = f"{self._caller} may not call {name}: {reason}.{self._naming(group)}"
        return Explanation("deny", text, field, pattern, group=group)

    def _refusal_by_all(self, name: str, reason: str, part: str) -> Explanation:
        """A refusal for want of a grant, which no one of several groups decides."""
        if len(self._members) == 1:
            [group] = self._members
            return self._refusal(name, reason, f"key_groups.{group}{part}", group=group)
        return self._refusal(name, f"{reason} (key groups: {', '.join(self._members)})", "key_groups")

    def _naming(self, group: str | None) -> str:
        if group is None or len(self._members) == 1:
            return ""
        return f" Of the key groups {', '.join(self._members)}, {group} decides."

    def _acl_cause(self, server: str, tool: str) -> _Cause:
        """The ACL entry that allows or denies a tool. There must be one."""
        tags = self._upstreams[server].tags
        decision = self._group.acl.decide(server, tool, tags)
        group = next(
            name for name, g in self._members.items() if g.acl.decide(server, tool, tags) == decision
        )
        return _Cause(f"key_groups.{group}.mcp_tool_acl.{decision.field}", decision.pattern, group)

    def _field_of(self, server: str) -> str:
        return f"{'apis' if isinstance(self._upstreams[server], Api) else 'servers'}.{server}"

    def _explain_unavailable(self, server: str, tool: str, arguments: Json | None) -> Explanation:
        settings, name, place = self._upstreams[server], f"{server}.{tool}", self._field_of(server)
        decision = self._group.acl.decide(server, tool, settings.tags)
        if decision.field is None:
            return self._refusal_by_all(name, "no pattern or tag allows it", ".mcp_tool_acl")
        if not decision.allowed:
            return self._refusal(name, "a pattern denies it", *self._acl_cause(server, tool))
        if not settings.enabled:
            return self._refusal(name, f"{server} is disabled", f"{place}.enabled")
        if not settings.override_for(tool).enabled:
            if isinstance(settings, Api):
                key = next((k for k in settings.keys_for(tool) if not settings.operations[k].enabled), tool)
                return self._refusal(name, "it is not enabled", f"{place}.operations.{key}.enabled", key)
            pattern = next(p for p, e in settings.tools.items() if not e.enabled and glob_matches(p, tool))
            return self._refusal(name, "it is disabled", f"{place}.tools.{pattern}.enabled", pattern)
        is_listed = server in self._facts.listed
        if is_listed and not self._lists(server, tool):
            return self._refusal(name, f"{server} has no such tool")
        pinned = isinstance(settings, Server) and settings.pin_tools
        if is_listed or (pinned and (server, tool) in self._facts.held):
            reason = "it is new or changed, and held back until an administrator accepts it"
            return self._refusal(name, reason, f"{place}.pin_tools")
        return self._by_name(server, tool, arguments)

    def _by_name(self, server: str, tool: str, arguments: Json | None) -> Explanation:
        supposed = Tool(server, tool, {"name": tool, "inputSchema": {"type": "object"}})
        exposed = (
            ServerTools(server, self._upstreams[server], [supposed]).allowed_for(self._group).tools[tool]
        )
        answer = self._explain_decision(exposed, arguments)
        needs_schema = arguments is not None and bool(exposed.rules or exposed.tool.approver)
        needs_hint = exposed.tool.approver and not self._upstreams[server].override_for(tool).approval
        as_write = ", and as a tool that does not say readOnlyHint" if needs_hint else ""
        return replace(
            answer,
            sentence=f"{answer.sentence} Judged by name alone, without the tool list of {server}{as_write}.",
            by_name=True,
            wanted=(server,) if needs_schema or needs_hint else (),
        )

    def _explain_decision(self, exposed: ExposedTool, arguments: Json | None) -> Explanation:
        tool, judged = exposed.tool, exposed.for_labels(self._facts.labels)
        if arguments is None:
            certain = (
                [entry for entry in covering if not entry[1].conditional] for _, covering in judged.rules
            )
            decision = decision_from(judged, [rules.first_match(covering, {}) for covering in certain])
        else:
            arguments = exposed.upstream_arguments(arguments)
            if tool.operation:
                arguments = corrected(tool, arguments)
            if (decided := self._decide(judged, arguments)) is None:
                # `explain_fully` replaces this answer with a helper process's.
                return self._refusal(tool.dotted, "its arguments have yet to be checked")
            decision = decided
        answer = self._describe(judged, decision)
        undecided = dict(self._undecided_rules(exposed, decision, has_arguments=arguments is not None))
        labels = sorted(self._upstreams[tool.server].labels_for(tool.name))
        sentences = [answer.sentence, self._what_was_read(decision.after), self._provisos(undecided)]
        if labels and answer.verdict != "deny":
            sentences.append(f"What it returns is labelled {' and '.join(labels)}.")
        if answer.verdict != "deny":
            sentences += guardrails.describe(
                self._facts.config, self._group.settings, has_arguments=arguments is not None
            )
        return replace(
            answer,
            sentence=" ".join(filter(None, sentences)),
            depends_on=tuple(undecided),
            labels=tuple(labels),
            after=tuple(sorted(self._facts.labels)),
        )

    def _undecided_rules(
        self, exposed: ExposedTool, decision: CallDecision, *, has_arguments: bool
    ) -> Iterator[tuple[str, rules.Rule]]:
        """The rules that could come first, given arguments or more labels."""
        for group, covering in exposed.rules:
            for number, rule in covering:
                is_held = rule.after <= self._facts.labels
                if (group, number) == (decision.group, decision.rule) or (is_held and not rule.conditional):
                    break
                if not (is_held and has_arguments):
                    yield f"key_groups.{group}.rules[{number}]", rule

    def _provisos(self, undecided: Mapping[str, rules.Rule]) -> str:
        by_arguments, by_labels = [], []
        for field, rule in undecided.items():
            if lacking := " and ".join(sorted(rule.after - self._facts.labels)):
                applies = "may apply" if rule.conditional else "applies"
                by_labels.append(
                    f"After reading content labelled {lacking}, {field} ({rule.action}) {applies}."
                )
            else:
                by_arguments.append(f"{field} ({rule.action})")
        unless = [f"That holds unless the arguments match {', '.join(by_arguments)}."] if by_arguments else []
        return " ".join(unless + by_labels)

    def _what_was_read(self, labels: Labels) -> str | None:
        if labels and self._facts.after is not None:
            return f"That is after reading content labelled {' and '.join(sorted(labels))}."
        return why(latest(self._facts.read, labels), time.time())

    def _describe(self, exposed: ExposedTool, decision: CallDecision) -> Explanation:
        tool, approver = exposed.tool, decision.approver
        cause, asked = self._acl_cause(tool.server, tool.name), None
        if decision.group is not None and decision.rule is not None:
            rule = self._members[decision.group].settings.rules[decision.rule]
            pattern = next(p for p in rule.tools if matches_any([p], tool.server, tool.name))
            cause = _Cause(f"key_groups.{decision.group}.rules[{decision.rule}]", pattern, decision.group)
            asked = (rule.approver or "console") if rule.action == "approve" else None
        if decision.denied:
            return self._refusal(tool.dotted, "a rule forbids it", *cause)
        if tool.server in self._facts.paused:
            return self._refusal(tool.dotted, f"an administrator has paused {tool.server}")
        if approver and tool.approver and asked != approver:
            cause = self._approval_entry(tool)
        approver = decision.with_least_approver(self._group.settings.approver).approver
        condition = f" once {_who_approves(approver, decision.approvers)} approves" if approver else ""
        raised = ""
        if approver != decision.approver:
            group = next(name for name, g in self._members.items() if g.settings.approver == approver)
            raised = f" The approver is set by key_groups.{group}.approver."
        return Explanation(
            "approve" if approver else "allow",
            f"{self._caller} may call {tool.dotted}{condition}.{self._naming(cause.group)}{raised}",
            cause.field,
            cause.pattern,
            approver,
            group=cause.group,
            approvers=decision.approvers,
        )

    def _approval_entry(self, tool: Tool) -> _Cause:
        settings, place = self._upstreams[tool.server], self._field_of(tool.server)
        if isinstance(settings, Api):
            keys = settings.keys_for(tool.name, tool.operation.method if tool.operation else None)
            key = next((key for key in keys if settings.operations[key].approval), None)
            if key is None:  # a write that a pattern enables
                return _Cause(f"{place}.operations.{keys[0]}", keys[0])
            return _Cause(f"{place}.operations.{key}.approval", key)
        for pattern, entry in settings.tools.items():
            if entry.approval and glob_matches(pattern, tool.name):
                return _Cause(f"{place}.tools.{pattern}.approval", pattern)
        return _Cause(f"{place}.approve_writes", None)


def _who_approves(approver: Approver, lists: ApproverLists) -> str:
    if lists:
        return f"an administrator, or someone else who matches {describe_lists(lists)},"
    return {"console": "an administrator", "user": "its user", "chat": "its user, through the model,"}[
        approver
    ]
