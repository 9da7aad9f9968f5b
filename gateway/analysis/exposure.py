"""Whether a planted instruction could leak data through a key group.

That takes three things: reading untrusted content, reading private data, and a tool that can send.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gateway.analysis.glob_partition import TooComplex, describe_class, partition, tool_globs
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.server_tools import ExposedTool, ServerTools
from gateway.catalog.tool import Tool
from gateway.config.model import Config, Server
from gateway.pacing import Steps, run_at_once
from gateway.policy.approval import Approver, strictest
from gateway.policy.labels import NO_LABELS, PRIVATE, UNTRUSTED, Labels
from gateway.policy.rules import denies_every_call

_BOTH = frozenset((UNTRUSTED, PRIVATE))
_MOST_NAMED = 4


@dataclass
class Exposure:
    """The tools through which a group has each of the three. A pattern stands for tools that are not known."""

    untrusted: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)
    senders: list[str] = field(default_factory=list)  # can send with no one asked, after reading both
    # The senders that are known, or on a server with no label or rule.
    overlooked: list[str] = field(default_factory=list)
    has_rule: bool = False  # whether a rule with `after` holds back some tool that can send
    unknown_labels: list[str] = field(default_factory=list)  # named by a rule, but on nothing

    @property
    def is_open(self) -> bool:
        return bool(self.untrusted and self.private and self.senders) and not self.has_rule

    def findings(self) -> Iterator[tuple[str, str]]:
        """Each with its level, as a sentence that follows the group's name."""
        if self.is_open:
            yield (
                "warning",
                f"can read untrusted content ({_some(self.untrusted)}), read private data ({_some(self.private)})"
                f" and send ({_some(self.senders)}), so a planted instruction could leak that data."
                f" Add a rule with `after: [{UNTRUSTED}]` for the tools that send.",
            )
        elif self.untrusted and self.private and self.overlooked:
            yield "note", f"has tools that may send and that no rule holds back: {_some(self.overlooked)}."
        for label in self.unknown_labels:
            yield "warning", f"has a rule that never matches, since nothing carries the label {label!r}."


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def exposures(config: Config, listed: Mapping[str, list[Tool]]) -> Iterator[tuple[str, Exposure]]:
    """Of each key group. `listed` has the tools of the upstreams that are known."""
    servers = [ServerTools(name, s, listed.get(name)) for name, s in config.upstreams.items() if s.enabled]
    for name, group in config.key_groups.items():
        run_at_once(assess(config, GroupPolicy(group, name), servers, found := Exposure()))
        yield name, found


def assess(config: Config, group: GroupPolicy, servers: Iterable[ServerTools], found: Exposure) -> Steps:
    """Fills in `found`."""
    in_use = NO_LABELS.union(*(settings.labels_for() for settings in config.upstreams.values()))
    found.unknown_labels = sorted({label for rule in group.settings.rules for label in rule.after} - in_use)
    if not in_use >= _BOTH:
        return
    by_chat = config.approvals.fallback == "chat"
    # Servers with no labels come first, since their tools are the likely ways out.
    for server in sorted(servers, key=lambda server: (bool(server.settings.labels_for()), server.name)):
        if group.acl.may_use_server(server.name, server.settings.tags):
            yield from _assess_server(group, server, by_chat, found)


def _assess_server(group: GroupPolicy, server: ServerTools, by_chat: bool, found: Exposure) -> Steps:
    settings, shown, is_known = server.settings, dict[str, str](), server.known
    if not is_known:
        server, shown = _supposed(group, server)
    yield from server.prepare_for(group, own_names=False)
    senders, has_rule, read = [], False, NO_LABELS
    for name, exposed in server.allowed_for(group).tools.items():
        yield
        if denies_every_call(exposed.rules):
            continue
        display, labels = shown.get(name, exposed.tool.dotted), settings.labels_for(name)
        _add_source(found, display, labels)
        read |= labels
        if not _can_send(exposed.tool):
            continue
        stops = list(_stops(exposed.for_labels(_BOTH), group, by_chat))
        has_rule |= any(is_stopped and by_label for is_stopped, by_label in stops)
        if not all(is_stopped for is_stopped, _ in stops):
            senders.append(display)
    is_mcp = isinstance(settings, Server) and settings.connection_type != "rest_bridge"
    if is_mcp and group.acl.grants_server(server.name, settings.tags):
        _add_source(found, f"the prompts and resources of {server.name}", settings.labels_for() - read)
    found.has_rule |= has_rule
    found.senders += senders
    if is_known or not (has_rule or settings.labels_for()):
        found.overlooked += senders


def _add_source(found: Exposure, name: str, labels: Labels) -> None:
    found.untrusted += [name] if UNTRUSTED in labels else []
    found.private += [name] if PRIVATE in labels else []


def _supposed(group: GroupPolicy, server: ServerTools) -> tuple[ServerTools, dict[str, str]]:
    """The server with one tool for each set of names that the config treats alike, and how each is shown."""
    patterns = [*group.acl.allowed_tools, *group.acl.denied_tools]
    patterns += [pattern for rule in group.settings.rules for pattern in rule.tools]
    globs = {"*", *tool_globs(patterns, server.name), *server.settings.tool_entries}
    try:
        shown = {name: describe_class(server.name, matched) for matched, name in partition(globs).items()}
    except TooComplex:
        shown = {glob: f"{server.name}.{glob}" for glob in sorted(globs)}  # a pattern matches its own text
    return ServerTools(server.name, server.settings, [Tool(server.name, name, {}) for name in shown]), shown


def _can_send(tool: Tool) -> bool:
    """A read of the open world can carry data out in its address."""
    hints = tool.definition.get("annotations", {})
    return not tool.says_read_only or (hints.get("openWorldHint") is True and not tool.operation)


def _stops(exposed: ExposedTool, group: GroupPolicy, by_chat: bool) -> Iterator[tuple[bool, bool]]:
    """For each way that a call can go: whether a person or a denial stops it, and whether `after` decides that.

    A `chat` approval stops nothing here, since the misled model can give it.
    """
    least = group.settings.approver
    by_person = {"console"} if by_chat and least != "user" else {"console", "user"}

    def asks_person(approver: Approver | None = None) -> bool:
        asked = strictest((exposed.tool.approver, approver))
        return bool(asked and (exposed.tool.approvers or strictest((asked, least)) in by_person))

    for rule in exposed.all_rules():
        yield rule.action == "deny" or asks_person(rule.approver), bool(rule.after) and rule.action != "allow"
        if not rule.conditional:
            return
    yield asks_person(), False
