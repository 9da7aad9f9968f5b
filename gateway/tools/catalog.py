"""An immutable snapshot of every tool, and what each key group sees of it.

Work is cached on the object that it depends on, so a change to one server or group redoes only its own part.
"""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from gateway.config.model import KeyGroup, Upstream
from gateway.policy.acl import Acl
from gateway.policy.approval import Approver
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.tools import builtin
from gateway.tools.definitions import Tool
from gateway.tools.names import portable_name
from gateway.tools.portable import PortableSchema, reshape

log = logging.getLogger("gateway")


class Group:
    def __init__(self, settings: KeyGroup) -> None:
        self.settings = settings
        rules = settings.mcp_tool_acl
        self.acl = Acl(rules.allowed_tools, rules.denied_tools, rules.allowed_tags)


@dataclass(frozen=True, eq=False)
class Offer:
    """A tool as one group sees it."""

    tool: Tool
    name: str
    portable: bool

    @cached_property
    def _reshaped(self) -> PortableSchema:
        reshaped = reshape(self.tool.definition["inputSchema"])
        if reshaped.problem:
            log.warning("%s is listed without its arguments: %s", self.tool.dotted, reshaped.problem)
        return reshaped

    @cached_property
    def definition(self) -> Json:
        definition = {**self.tool.definition, "name": self.name}
        if self.portable:
            definition["inputSchema"] = self._reshaped.schema
        return definition

    def upstream_arguments(self, arguments: Json) -> Json:
        return self._reshaped.restore(arguments) if self.portable else arguments


@dataclass(eq=False)
class Share:
    """The tools of one server that one group may use, by the upstream's names."""

    offers: dict[str, Offer]
    _encoded: dict[bool, bytes] = field(default_factory=dict)

    def encoded(self, is_modern: bool) -> bytes:
        """The definitions as the items of a JSON array."""
        if is_modern not in self._encoded:
            tools = [translate.tool_for(is_modern, offer.definition) for offer in self.offers.values()]
            self._encoded[is_modern] = jsonrpc.encode(tools)[1:-1]
        return self._encoded[is_modern]

    @cached_property
    def approvers(self) -> set[Approver | None]:
        return {offer.tool.approver for offer in self.offers.values()}

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.encoded(False)).digest()


class Shelf:
    """One server's tools, with its `tools` settings applied. `tools` is None until it has listed them."""

    def __init__(self, name: str, settings: Upstream, tools: list[Tool] | None) -> None:
        self.name = name
        self.settings = settings
        self.source = tools
        self.known = tools is not None
        self.tools = {tool.name: tool for found in tools or () if (tool := self._configured(found))}
        self._shares: WeakKeyDictionary[Group, dict[bool, Share]] = WeakKeyDictionary()

    def _configured(self, tool: Tool) -> Tool | None:
        override = self.settings.override_for(tool.name)
        if override.description is not None:
            tool = replace(tool, definition={**tool.definition, "description": override.description})
        if override.approval:
            tool = replace(tool, approver=override.approver or "user")
        return tool if override.enabled else None

    def permits(self, group: Group, tool_name: str) -> bool:
        return group.acl.decide(self.name, tool_name, self.settings.tags).allowed

    def share(self, group: Group, *, own_names: bool = False) -> Share:
        shares = self._shares.get(group) or self._shares.setdefault(group, {})
        if own_names not in shares:
            permitted = (tool for tool in self.tools.values() if self.permits(group, tool.name))
            shares[own_names] = Share({t.name: _offer(t, group.settings, own_names) for t in permitted})
        return shares[own_names]


def _offer(tool: Tool, group: KeyGroup, own_name: bool) -> Offer:
    if own_name:
        return Offer(tool, tool.name, portable=group.tool_names == "portable")
    openapi = tool.operation is not None and tool.operation.from_openapi
    if group.tool_names == "portable":
        return Offer(
            tool, portable_name(tool.server, tool.name, group.max_name_length, openapi=openapi), portable=True
        )
    return Offer(tool, f"openapi__{tool.server}__{tool.name}" if openapi else tool.dotted, portable=False)


class View:
    """All that one group may call. Lists, searches and calls all start here, so they cannot disagree."""

    def __init__(self, catalog: "Catalog", group: Group) -> None:
        self.group = group
        self._catalog = catalog
        self._listings: dict[bool, bytes] = {}

    def find(self, name: str) -> Offer | None:
        server, _, tool = name.partition(".")
        shelf = self._catalog.shelves.get(server)
        if shelf and (offer := shelf.share(self.group).offers.get(tool)):
            return offer
        return self._by_listed_name.get(name)

    @cached_property
    def _by_listed_name(self) -> dict[str, Offer]:
        table: dict[str, Offer] = {}
        for shelf in self._catalog.shelves.values():
            for offer in shelf.share(self.group).offers.values():
                if (first := table.setdefault(offer.name, offer)) is not offer:
                    names = first.tool.dotted, offer.tool.dotted, offer.name
                    log.warning("%s and %s are both listed as %s; the name goes to the first", *names)
        return table

    def unlisted_server_for(self, name: str) -> str | None:
        """The server that has yet to list its tools, if `name` could be a permitted one of them."""
        for shelf in self._catalog.shelves.values():
            for prefix in () if shelf.known else (f"{shelf.name}.", f"{shelf.name}__"):
                tool = name.removeprefix(prefix)
                if (
                    tool != name
                    and shelf.permits(self.group, tool)
                    and shelf.settings.override_for(tool).enabled
                ):
                    return shelf.name
        return None

    @cached_property
    def builtins(self) -> list[Json]:
        by_chat = {"chat", "user"} if self._catalog.chat_fallback else {"chat"}
        shares = (shelf.share(self.group) for shelf in self._catalog.shelves.values())
        return [builtin.CONFIRM_TOOL] if any(share.approvers & by_chat for share in shares) else []

    def has_builtin(self, name: str) -> bool:
        return any(tool["name"] == name for tool in self.builtins)

    @cached_property
    def _listed(self) -> list[Share]:
        shelves = self._catalog.shelves.values()
        shares = (shelf.share(self.group) for shelf in shelves if shelf.name not in self._catalog.hidden)
        return [share for share in shares if share.offers]

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes when, and only when, this group's list does."""
        return hashlib.sha256(
            b"".join([jsonrpc.encode(self.builtins), *(share.digest for share in self._listed)])
        ).digest()

    def listing(self, is_modern: bool) -> bytes:
        """The encoded result of `tools/list`."""
        if is_modern not in self._listings:
            tools = b",".join(
                [*map(jsonrpc.encode, self.builtins), *(share.encoded(is_modern) for share in self._listed)]
            )
            rest = b"," + jsonrpc.encode(modern.stamp(modern.UNCACHED))[1:] if is_modern else b"}"
            self._listings[is_modern] = b'{"tools":[%b]%b' % (tools, rest)
        return self._listings[is_modern]


class ServerView(View):
    """What a group may call of one server, under that server's own names."""

    def __init__(self, catalog: "Catalog", group: Group, shelf: Shelf) -> None:
        super().__init__(catalog, group)
        self.builtins = []
        self._shelf = shelf
        self._share = shelf.share(group, own_names=True)

    def find(self, name: str) -> Offer | None:
        return self._share.offers.get(name) or self._with_prefix(name)

    def _with_prefix(self, name: str) -> Offer | None:
        server, _, tool = name.partition(".")
        return self._share.offers.get(tool) if server == self._shelf.name else None

    def unlisted_server_for(self, name: str) -> str | None:
        return super().unlisted_server_for(f"{self._shelf.name}.{name}")

    @cached_property
    def _listed(self) -> list[Share]:
        return [self._share] if self._share.offers and self._shelf.name not in self._catalog.hidden else []


class Catalog:
    def __init__(
        self,
        shelves: Iterable[Shelf],
        groups: Mapping[str, Group],
        hidden: Iterable[str] = (),
        *,
        chat_fallback: bool = False,
    ) -> None:
        self.shelves = {shelf.name: shelf for shelf in sorted(shelves, key=lambda shelf: shelf.name)}
        self.groups = groups
        self.chat_fallback = chat_fallback
        self.hidden = frozenset(hidden)
        self._views: dict[tuple[str, str | None], View] = {}

    def has_tool(self, name: str, server: str | None) -> bool:
        """For the audit log alone, which may tell a denied tool from an unknown one."""
        spellings = [
            (server, name),
            name.partition(".")[::2],
            name.removeprefix("openapi__").partition("__")[::2],
        ]
        return any(owner in self.shelves and tool in self.shelves[owner].tools for owner, tool in spellings)

    def offers_server(self, group_name: str, server: str) -> bool:
        shelf, group = self.shelves.get(server), self.groups.get(group_name)
        return bool(shelf and group and group.acl.may_use_server(server, shelf.settings.tags))

    def view(self, group_name: str, server: str | None = None) -> View:
        """The view of a group or a server that has gone is empty."""
        if (group_name, server) not in self._views:
            group = self.groups.get(group_name) or _NOBODY
            if server in self.shelves:
                self._views[group_name, server] = ServerView(self, group, self.shelves[server])
            else:
                self._views[group_name, server] = View(self, _NOBODY if server else group)
        return self._views[group_name, server]


_NOBODY = Group(KeyGroup())
