"""An immutable snapshot of every tool, and what each key group sees of it."""

import copy
import hashlib
import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from gateway.catalog import budget, instructions, view_uris
from gateway.catalog.groups import MAX_CACHED_WEIGHT, MIN_WEIGHT, NO_ACCESS, Combinations, GroupPolicy
from gateway.catalog.lru_cache import LruCache
from gateway.catalog.profile import ServerProfile
from gateway.catalog.server_tools import AllowedTools, ExposedTool, ServerTools
from gateway.pacing import Steps
from gateway.policy.people import split_groups
from gateway.policy.rate_limit import BYTES_PER_TOKEN
from gateway.protocol import jsonrpc, modern

log = logging.getLogger("gateway")

_INSTRUCTIONS_SHARE = 0.25  # the most that they take of a context budget


class BuiltinDefinition(Protocol):
    """What a tool list needs to know of a built-in tool. `calls/builtin_tools.py` has the tools."""

    name: str

    def is_offered(self, view: "GroupView") -> bool: ...

    def definition(self, servers: Sequence[str], unlisted: int) -> jsonrpc.Json:
        """`servers` are those that the group can use, and `unlisted` counts tools that its budget left out."""


class GroupView:
    """All that one group may call. Lists, searches and calls all start here, so they cannot disagree."""

    def __init__(self, catalog: "Catalog", group: GroupPolicy) -> None:
        self.group = group
        self.is_shared = catalog.is_shared and not group.is_combination  # by all callers of a group
        self._catalog = catalog
        self._listings: dict[tuple[bool, bool], bytes] = {}
        self.tools_prepared = False
        # Run this first, in slices, and a list takes little time. Tasks that run it together share the work.
        self.preparation = self._prepare()
        self.tool_preparation = self.prepare_tools()  # the same, for a call

    def prepare_tools(self) -> Steps:
        """The part of `preparation` that works out which tools the group may use."""
        for server_tools in self._catalog.servers.values():
            yield from server_tools.prepare_for(self.group, own_names=False)
        self.tools_prepared = True

    def _prepare(self) -> Steps:
        yield from self.prepare_tools()
        for allowed in self.listed_servers:
            yield from allowed.prepare(self.group.settings.context_budget_tokens is not None)

    def find(self, name: str) -> ExposedTool | None:
        server, _, tool = name.partition(".")
        server_tools = self._catalog.servers.get(server)
        if server_tools and (exposed := server_tools.allowed_for(self.group).tools.get(tool)):
            return exposed
        return self._by_listed_name.get(name)

    @cached_property
    def _by_listed_name(self) -> dict[str, ExposedTool]:
        table: dict[str, ExposedTool] = {}
        for server_tools in self._catalog.servers.values():
            for exposed in server_tools.allowed_for(self.group).tools.values():
                if (first := table.setdefault(exposed.name, exposed)) is not exposed:
                    names = first.tool.dotted, exposed.tool.dotted, exposed.name
                    log.warning("%s and %s are both listed as %s; the name goes to the first", *names)
                tool = exposed.tool
                if other := self.group.unlisted_name(tool.server, tool.name, openapi=tool.from_openapi):
                    table.setdefault(other, exposed)
        return table

    @cached_property
    def app_tools(self) -> dict[str, AllowedTools]:
        """The group's tools of each server at which one of them belongs to an MCP App."""
        allowed_tools = (
            self._allowed_of(server_tools) for server_tools in self.servers if server_tools.app_tools
        )
        return {allowed.server: allowed for allowed in allowed_tools if allowed.app_tools}

    def _allowed_of(self, server_tools: ServerTools) -> AllowedTools:
        return server_tools.allowed_for(self.group)

    def find_for_view(self, name: str) -> ExposedTool | None:
        """The one tool that a view can mean by this name. A view knows only its server's own names."""
        named = (allowed.tools.get(name) for allowed in self.app_tools.values())
        offered = [exposed for exposed in named if exposed and exposed.tool.is_visible_to("app")]
        return offered[0] if len(offered) == 1 else None

    @cached_property
    def views(self) -> dict[str, frozenset[str]]:
        """By server, its own URIs of the views of the group's tools."""
        return {
            server: frozenset(uri for exposed in allowed.app_tools for uri in exposed.tool.views)
            for server, allowed in self.app_tools.items()
        }

    def views_at(self, uri: str) -> list[tuple[str, str]]:
        """Each of `views` that a client could mean by this URI, with its server."""
        named = view_uris.unqualified(uri)
        candidates = [named] if named else [(server, uri) for server in self.views]
        return [(server, own) for server, own in candidates if own in self.views.get(server, ())]

    def unlisted_server_for(self, name: str, also: Container[str] = ()) -> str | None:
        """The server that has yet to list its tools, or is in `also`, if `name` could be a permitted one of them."""
        for server_tools in self._catalog.servers.values():
            is_known = server_tools.known and server_tools.name not in also
            for prefix in () if is_known else (f"{server_tools.name}.", f"{server_tools.name}__"):
                tool = name.removeprefix(prefix)
                if (
                    tool != name
                    and server_tools.permits(self.group, tool)
                    and server_tools.settings.override_for(tool).enabled
                ):
                    return server_tools.name
        return None

    @cached_property
    def builtins(self) -> frozenset[str]:
        """The names of the built-in tools that this group is offered."""
        if not self.group.acl.grants_anything:
            return frozenset()
        return frozenset(tool.name for tool in self._catalog.builtins if tool.is_offered(self))

    @property
    def asks_through_chat(self) -> bool:
        """Whether one of the group's tools can need an approval that the model relays."""
        if self.group.settings.approver in ("console", "user"):
            return False
        by_chat = {"chat", "user"} if self._catalog.chat_fallback else {"chat"}
        if self._catalog.chat_fallback and self.group.settings.checks:  # one may ask about any tool
            return True
        servers = self._catalog.servers.values()
        return any(server_tools.allowed_for(self.group).approvers & by_chat for server_tools in servers)

    @cached_property
    def listed_servers(self) -> list[AllowedTools]:
        """What can be called now, whether or not the budget has room for it."""
        servers = self._catalog.servers.values()
        allowed_tools = (
            server_tools.allowed_for(self.group)
            for server_tools in servers
            if server_tools.name not in self._catalog.hidden
        )
        return [allowed for allowed in allowed_tools if allowed.tools]

    @cached_property
    def whole_servers(self) -> tuple[str, ...]:
        """The servers that the group is granted whole, as their prompts and resources require."""
        servers = self._catalog.servers.items()
        return tuple(
            name for name, tools in servers if self.group.acl.grants_server(name, tools.settings.tags)
        )

    @cached_property
    def servers(self) -> list[ServerTools]:
        """Those of which the ACL could allow something."""
        servers = self._catalog.servers.values()
        return [tools for tools in servers if self.group.acl.may_use_server(tools.name, tools.settings.tags)]

    @cached_property
    def extensions(self) -> jsonrpc.Json:
        """Those that the group's servers declare."""
        profiles = (self._catalog.profiles.get(server_tools.name) for server_tools in self.servers)
        return {name: settings for own in profiles if own for name, settings in own.extensions.items()}

    @cached_property
    def instructions(self) -> dict[str, str]:
        """Those of the servers that the group can use, by server, in order of priority."""
        return {
            tools.name: text
            for tools in sorted(self.servers, key=lambda tools: tools.settings.priority)
            if (profile := self._catalog.profiles.get(tools.name))
            and (text := profile.instructions)
            and (isinstance(self, ServerView) or not profile.own_endpoint_only)
            and tools.name not in self._catalog.hidden
            and (tools.name in self.whole_servers or self._allowed_of(tools).tools)
        }

    @cached_property
    def instruction_bytes(self) -> int:
        """The room for the joined instructions. It comes out of a context budget, after the built-in tools."""
        if (tokens := self.group.settings.context_budget_tokens) is None:
            return instructions.MAX_BYTES
        if not self.instructions:
            return 0
        needed = instructions.size_of(instructions.join(self.instructions))
        if self.group.settings.redact:  # a marker may be longer than what it replaces
            needed = min(2 * needed, instructions.MAX_BYTES)
        total, tools = tokens * BYTES_PER_TOKEN, sum(len(allowed.tools) for allowed in self.listed_servers)
        spare = total - len(b"[") - sum(len(tool) + 1 for tool in self._encoded_builtins(tools + 1))
        return max(0, min(needed, int(total * _INSTRUCTIONS_SHARE), spare))

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes when, and only when, this group's list does."""
        if self.group.settings.context_budget_tokens is not None:
            return hashlib.sha256(self.listing(False, for_host=True)).digest()
        parts = [*self._encoded_builtins(0), *(allowed.digest for allowed in self.listed_servers)]
        return hashlib.sha256(b"".join([*parts, *self._app_only[False]])).digest()

    @cached_property
    def _app_only(self) -> tuple[list[bytes], list[bytes]]:
        """Encoded, and indexed by `is_modern`. They never reach the model, so they cost no budget."""
        pairs = [exposed.encoded for allowed in self.listed_servers for exposed in allowed.app_only]
        return [pair[False] for pair in pairs], [pair[True] for pair in pairs]

    def listing(self, is_modern: bool, *, for_host: bool = False) -> bytes:
        """The encoded result of `tools/list`. Only a host of MCP Apps knows to hide app-only tools from its model."""
        app_only = self._app_only[is_modern] if for_host else []
        key = is_modern, bool(app_only)
        if listing := self._listings.get(key):
            return listing
        rest = b"," + jsonrpc.encode(modern.stamp(modern.UNCACHED))[1:] if is_modern else b"}"
        listing = b'{"tools":[%b]%b' % (b",".join(self._encoded_tools(is_modern) + app_only), rest)
        # With no budget a list may take megabytes and is quick to join, so combinations do not each keep one.
        if not self.group.is_combination or self.group.settings.context_budget_tokens is not None:
            self._listings[key] = listing
        return listing

    def _encoded_tools(self, is_modern: bool) -> list[bytes]:
        tokens = self.group.settings.context_budget_tokens
        if tokens is None:
            return [
                *self._encoded_builtins(0),
                *(allowed.encoded(is_modern) for allowed in self.listed_servers if allowed.for_model),
            ]
        entries = [entry for allowed in self.listed_servers for entry in allowed.entries(is_modern)]
        # The note on unlisted tools takes room too. Try without it first, then reserve room for it.
        for most_unlisted in (0, len(entries) + 1):
            own = sum(len(tool) + 1 for tool in self._encoded_builtins(most_unlisted))
            kept = budget.fit(entries, tokens * BYTES_PER_TOKEN - self.instruction_bytes - len(b"[") - own)
            if len(kept) == len(entries):
                break
        return [*self._encoded_builtins(len(entries) - len(kept)), *kept]

    def _encoded_builtins(self, unlisted: int) -> list[bytes]:
        servers = [allowed.server for allowed in self.listed_servers if allowed.for_model]
        offered = (tool for tool in self._catalog.builtins if tool.name in self.builtins)
        return [jsonrpc.encode(tool.definition(servers, unlisted)) for tool in offered]


class ServerView(GroupView):
    """What a group may call of one server, under that server's own names."""

    def __init__(self, catalog: "Catalog", group: GroupPolicy, server_tools: ServerTools) -> None:
        super().__init__(catalog, group)
        self.builtins = frozenset()
        self.instruction_bytes = 0  # they are passed as they are
        self._server_tools = server_tools
        self.servers = [server_tools] if server_tools in self.servers else []

    def prepare_tools(self) -> Steps:
        yield from self._server_tools.prepare_for(self.group, own_names=True)
        self.tools_prepared = True

    @cached_property
    def _allowed(self) -> AllowedTools:
        return self._server_tools.allowed_for(self.group, own_names=True)

    def find(self, name: str) -> ExposedTool | None:
        return self._allowed.tools.get(name) or self._with_prefix(name)

    def _allowed_of(self, server_tools: ServerTools) -> AllowedTools:
        return self._allowed

    def views_at(self, uri: str) -> list[tuple[str, str]]:
        return [(server, uri) for server, own in self.views.items() if uri in own]

    def _with_prefix(self, name: str) -> ExposedTool | None:
        server, _, tool = name.partition(".")
        return self._allowed.tools.get(tool) if server == self._server_tools.name else None

    def unlisted_server_for(self, name: str, also: Container[str] = ()) -> str | None:
        return super().unlisted_server_for(f"{self._server_tools.name}.{name}", also)

    @cached_property
    def listed_servers(self) -> list[AllowedTools]:
        return (
            [self._allowed]
            if self._allowed.tools and self._server_tools.name not in self._catalog.hidden
            else []
        )


def readings_of(name: str, server: str | None) -> list[tuple[str, str]]:
    """Each server and tool that a called name could mean. `server` is that of the caller's endpoint."""
    prefixed = [name.partition(".")[::2], name.removeprefix("openapi__").partition("__")[::2]]
    return [(server, name), *prefixed] if server else prefixed


class Catalog:
    """Every server's tools and every group's policy at one moment. A change makes a new catalog."""

    def __init__(
        self,
        servers: Iterable[ServerTools],
        groups: Mapping[str, GroupPolicy],
        hidden: Iterable[str] = (),
        *,
        builtins: Sequence[BuiltinDefinition] = (),
        chat_fallback: bool = False,
        combinations: Combinations | None = None,
        profiles: Mapping[str, ServerProfile] | None = None,
        view_owners: view_uris.ViewOwners | None = None,
    ) -> None:
        self.servers = {
            server_tools.name: server_tools
            for server_tools in sorted(servers, key=lambda server_tools: server_tools.name)
        }
        self.groups = groups
        self.profiles = profiles or {}
        self.view_owners = view_owners or {}
        self.is_shared = True  # False if it has tools of one session's own
        self.builtins = builtins
        self.chat_fallback = chat_fallback
        self.hidden = frozenset(hidden)
        self._views: dict[tuple[str, str | None], GroupView] = {}
        self._combinations = combinations or Combinations()
        self._combined_views = LruCache[tuple[str, str | None], GroupView](MAX_CACHED_WEIGHT)

    def with_servers(self, changed: Iterable[ServerTools]) -> "Catalog":
        """A copy in which these take the place of the servers with their names."""
        catalog = copy.copy(self)
        catalog.servers = self.servers | {server_tools.name: server_tools for server_tools in changed}
        catalog._views, catalog._combined_views, catalog.is_shared = {}, LruCache(MAX_CACHED_WEIGHT), False
        return catalog

    def server_with(self, name: str, server: str | None) -> str | None:
        """The server that has this tool, ignoring the ACL. Only the audit log may learn this."""
        readings = readings_of(name, server)
        return next(
            (own for own, tool in readings if own in self.servers and tool in self.servers[own].tools), None
        )

    def policy(self, group_name: str) -> GroupPolicy:
        """The policy of one group, or of several that `join_groups` has joined.

        If any of them has gone there is no access, since it may have been the one that held a denial.
        """
        if group := self.groups.get(group_name):
            return group
        names = split_groups(group_name)
        if not names or not all(name in self.groups for name in names):
            return NO_ACCESS
        return self._combinations.of(tuple(self.groups[name] for name in names), self._weight_of)

    def _weight_of(self, group: GroupPolicy) -> int:
        """The tools of the servers for which a combination cannot reuse one member's work."""
        own = (
            len(tools.source or ())
            for name, tools in self.servers.items()
            if group.for_server(name, tools.settings.tags).is_combination
        )
        return max(sum(own), MIN_WEIGHT)

    def offers_server(self, group_name: str, server: str) -> bool:
        server_tools, acl = self.servers.get(server), self.view(group_name).group.acl
        return bool(server_tools and acl.may_use_server(server, server_tools.settings.tags))

    def view(self, group_name: str, server: str | None = None) -> GroupView:
        """The view of a group or a server that has gone is empty."""
        key = group_name, server
        if view := self._views.get(key) or self._combined_views.get(key):
            return view
        group = self.policy(group_name)
        if server in self.servers:
            view = ServerView(self, group, self.servers[server])
        else:
            view = GroupView(self, NO_ACCESS if server else group)
        if group_name in self.groups:
            return self._views.setdefault(key, view)
        return self._combined_views.put(key, view, self._weight_of(group))
