"""One server's tools, and which of them each key group may use.

Work is cached on the object that it depends on, so a change to one tool or group redoes only its own part.
"""

import hashlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from gateway.catalog import budget, view_uris
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.portable_schema import PortableSchema, make_portable
from gateway.catalog.tool import Tool
from gateway.config.model import Server, UpstreamSettings
from gateway.pacing import Steps, run_at_once
from gateway.policy.approval import Approver
from gateway.policy.labels import NO_LABELS, Labels
from gateway.policy.rules import GroupRules, Rule, for_labels
from gateway.protocol import jsonrpc, translate
from gateway.protocol.jsonrpc import Json

log = logging.getLogger("gateway")

_NO_VIEWS = frozenset[str]()


@dataclass(frozen=True, eq=False)
class ExposedTool:
    """A tool as one group sees it."""

    tool: Tool
    name: str
    portable: bool
    rules: tuple[GroupRules, ...] = ()  # of each of the caller's groups that has rules for it
    without_rules: "ExposedTool | None" = None  # it is listed alike, so its encoded forms are shared
    output_schema: bool = True  # whether it is listed with it
    shared_views: frozenset[str] = frozenset()  # those of its views that are listed with their server's name

    def all_rules(self) -> Iterator[Rule]:
        return (rule for _, rules in self.rules for _, rule in rules)

    @cached_property
    def after_labels(self) -> Labels:
        """The labels that its rules depend on. If there are any, judge a call by `for_labels`."""
        return NO_LABELS.union(*(rule.after for rule in self.all_rules()))

    def for_labels(self, held: Labels) -> "ExposedTool":
        """The tool with only those rules that can match for a caller who holds these labels."""
        if (held := held & self.after_labels) == self.after_labels:
            return self
        if (narrowed := self._narrowed.get(held)) is None:
            narrowed = self._narrowed[held] = replace(self, rules=for_labels(self.rules, held))
        return narrowed

    @cached_property
    def _narrowed(self) -> "dict[Labels, ExposedTool]":
        return {}

    @cached_property
    def _reshaped(self) -> PortableSchema:
        if self.without_rules:
            return self.without_rules._reshaped
        reshaped = make_portable(self.tool.definition["inputSchema"])
        if reshaped.problem:
            log.warning("%s is listed without its arguments: %s", self.tool.dotted, reshaped.problem)
        return reshaped

    @cached_property
    def definition(self) -> Json:
        if self.without_rules:
            return self.without_rules.definition
        definition = {**self.tool.definition, "name": self.name}
        if self.portable:
            definition["inputSchema"] = self._reshaped.schema
        if not self.output_schema:
            definition.pop("outputSchema", None)
        if self.shared_views:
            definition = view_uris.with_qualified(definition, self.tool.server, self.shared_views)
        return definition

    @property
    def has_aliases(self) -> bool:
        return self.portable and self._reshaped.has_aliases

    @cached_property
    def encoded(self) -> tuple[bytes, bytes]:
        """The definition for legacy and for modern clients, so indexed by `is_modern`."""
        return self.without_rules.encoded if self.without_rules else _encode_pair(*self._by_era())

    @cached_property
    def compact(self) -> tuple[bytes, bytes]:
        """Like `encoded`, without descriptions."""
        if self.without_rules:
            return self.without_rules.compact
        return _encode_pair(*map(budget.without_descriptions, self._by_era()))

    def _by_era(self) -> tuple[Json, Json]:
        return translate.tool_for(False, self.definition), translate.tool_for(True, self.definition)

    def upstream_arguments(self, arguments: Json) -> Json:
        return self._reshaped.restore(arguments) if self.portable else arguments


def _encode_pair(legacy: Json, modern: Json) -> tuple[bytes, bytes]:
    encoded = jsonrpc.encode(legacy)
    return encoded, encoded if modern == legacy else jsonrpc.encode(modern)


@dataclass(eq=False)
class AllowedTools:
    """The tools of one server that one group may use, by the upstream's names."""

    server: str
    priority: int
    tools: dict[str, ExposedTool]
    _entries: dict[bool, list[budget.Entry]] = field(default_factory=dict)
    _digest: bytes | None = None

    @cached_property
    def app_tools(self) -> list[ExposedTool]:
        return [exposed for exposed in self.tools.values() if exposed.tool.is_in_app]

    @cached_property
    def app_only(self) -> list[ExposedTool]:
        return [exposed for exposed in self.app_tools if not exposed.tool.is_visible_to("model")]

    @cached_property
    def for_model(self) -> Collection[ExposedTool]:
        if not (hidden := set(self.app_only)):
            return self.tools.values()
        return [exposed for exposed in self.tools.values() if exposed not in hidden]

    def prepare(self, budgeted: bool) -> Steps:
        """Encode each tool, which is most of the work of a list."""
        if self._digest is not None:
            return
        digest, entries = hashlib.sha256(), (list[budget.Entry](), list[budget.Entry]())
        for exposed in self.for_model:
            digest.update(exposed.encoded[False])
            for is_modern in (False, True) if budgeted else ():
                entries[is_modern].append(self._entry(exposed, is_modern))
            yield
        self._digest = digest.digest()
        if budgeted:
            self._entries = {False: entries[False], True: entries[True]}

    def encoded(self, is_modern: bool) -> bytes:
        """The definitions as the items of a JSON array."""
        return b",".join([exposed.encoded[is_modern] for exposed in self.for_model])

    def entries(self, is_modern: bool) -> list[budget.Entry]:
        if is_modern not in self._entries:
            self._entries[is_modern] = [self._entry(exposed, is_modern) for exposed in self.for_model]
        return self._entries[is_modern]

    def _entry(self, exposed: ExposedTool, is_modern: bool) -> budget.Entry:
        return budget.Entry(self.priority, exposed.encoded[is_modern], exposed.compact[is_modern])

    @cached_property
    def approvers(self) -> set[Approver | None]:
        by_rule = {rule.approver for exposed in self.tools.values() for rule in exposed.all_rules()}
        return by_rule | {exposed.tool.approver for exposed in self.tools.values()}

    @property
    def digest(self) -> bytes:
        run_at_once(self.prepare(budgeted=False))
        assert self._digest is not None
        return self._digest


# For each group, by `own_names`.
_Variants = WeakKeyDictionary[GroupPolicy, dict[bool, AllowedTools]]


class ServerTools:
    """One server's tools, with its `tools` settings applied. `tools` is None until it has listed them.

    Everything is worked out on first use, or earlier by the `prepare` methods.
    """

    def __init__(
        self,
        name: str,
        settings: UpstreamSettings,
        tools: list[Tool] | None,
        previous: "ServerTools | None" = None,
        shared_views: frozenset[str] | None = None,
    ) -> None:
        """What `previous` worked out for a tool is reused, if the settings are the same.

        `shared_views` are its `ui://` URIs that could be another server's: by default, as for `previous`.
        """
        inherited = previous.shared_views if previous else frozenset()
        self.shared_views: frozenset[str] = inherited if shared_views is None else shared_views
        self.name = name
        self.settings = settings
        self.source = tools
        self.known = tools is not None
        self._tools: dict[str, Tool] | None = None
        self._by_source: dict[Tool, Tool | None] = {}
        self._allowed = _Variants()
        self._earlier = _Variants()
        # Groups that list a tool alike share its encoded forms.
        self._shared: dict[tuple[str, str, bool, bool], ExposedTool] = {}
        if previous and previous.settings == settings and self.shared_views == inherited:
            self._by_source = previous._by_source
            for group, variants in (*previous._earlier.items(), *previous._allowed.items()):
                self._earlier.setdefault(group, {}).update(variants)

    @property
    def tools(self) -> dict[str, Tool]:
        if self._tools is None:
            run_at_once(self._configure())
        assert self._tools is not None
        return self._tools

    @cached_property
    def app_tools(self) -> list[Tool]:
        return [tool for tool in self.source or () if tool.is_in_app]

    @cached_property
    def views(self) -> frozenset[str]:
        """The URIs of all its tools' views."""
        return frozenset(uri for tool in self.app_tools for uri in tool.views)

    def prepare(self) -> Steps:
        """Work out the tools of each group that had used the previous list."""
        yield from self._configure()
        for group, variants in list(self._earlier.items()):
            for own_names in list(variants):
                yield from self.prepare_for(group, own_names)

    def _configure(self) -> Steps:
        if self._tools is not None:
            return
        earlier, by_source = self._by_source, {}
        for tool in self.source or ():
            by_source[tool] = earlier[tool] if tool in earlier else self._configured(tool)
            yield
        if self._tools is None:  # another task may have finished first
            self._by_source, self._tools = by_source, {tool.name: tool for tool in by_source.values() if tool}

    def _configured(self, tool: Tool) -> Tool | None:
        override = self.settings.override_for(tool.name, tool.operation.method if tool.operation else None)
        if override.description is not None:
            definition = {**tool.definition, "description": override.description}
            tool = replace(tool, definition=definition, as_listed=tool.as_listed or tool.definition)
        approves_writes = isinstance(self.settings, Server) and self.settings.approve_writes
        if override.approval or (approves_writes and not tool.says_read_only):
            tool = replace(tool, approver=override.approver or "user")
        if approvers := self.settings.approvers_for(tool.name):
            tool = replace(tool, approvers=approvers)
        return tool if override.enabled else None

    def permits(self, group: GroupPolicy, tool_name: str) -> bool:
        return group.acl.decide(self.name, tool_name, self.settings.tags).allowed

    def allowed_for(self, group: GroupPolicy, *, own_names: bool = False) -> AllowedTools:
        group = group.for_server(self.name, self.settings.tags)
        if own_names not in self._allowed.get(group, ()):
            run_at_once(self.prepare_for(group, own_names))
        return self._allowed[group][own_names]

    def prepare_for(self, group: GroupPolicy, own_names: bool) -> Steps:
        """Work out `allowed_for`."""
        group = group.for_server(self.name, self.settings.tags)
        variants = self._allowed.setdefault(group, {})
        if own_names in variants:
            return
        yield from self._configure()
        earlier = self._earlier.get(group, {}).get(own_names)
        tools = {}
        for name, tool in (
            self.tools.items() if group.acl.may_use_server(self.name, self.settings.tags) else ()
        ):
            if earlier and (exposed := earlier.tools.get(name)) and exposed.tool is tool:
                tools[name] = exposed
            elif self.permits(group, name):
                tools[name] = self._expose(tool, group, own_names)
            yield
        # The same object if this group sees no change, so that its digest and search index are kept.
        same = earlier if earlier and earlier.tools == tools else None
        variants.setdefault(own_names, same or AllowedTools(self.name, self.settings.priority, tools))
        self._earlier.get(group, {}).pop(own_names, None)

    def _expose(self, tool: Tool, group: GroupPolicy, own_name: bool) -> ExposedTool:
        name = tool.name if own_name else group.listed_name(tool.server, tool.name, openapi=tool.from_openapi)
        portable, rules = group.settings.tool_names == "portable", group.rules_for(tool.server, tool.name)
        output_schema = "outputSchema" not in tool.definition or (
            not group.rewrites_results and (group.lists_output_schemas or own_name or tool.has_view)
        )
        views = self.shared_views & tool.views if self.shared_views and not own_name else _NO_VIEWS
        shared = self._shared.setdefault(
            (tool.name, name, portable, output_schema),
            ExposedTool(tool, name, portable, output_schema=output_schema, shared_views=views),
        )
        return replace(shared, rules=rules, without_rules=shared) if rules else shared
