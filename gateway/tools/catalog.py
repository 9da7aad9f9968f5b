"""An immutable snapshot of every tool, and what each key group sees of it."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from functools import cached_property

from gateway.config.model import KeyGroup
from gateway.policy.buckets import BYTES_PER_TOKEN
from gateway.protocol import jsonrpc, modern
from gateway.tools import budget, builtin
from gateway.tools.shelf import Group, Offer, Share, Shelf

log = logging.getLogger("gateway")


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
    def builtins(self) -> frozenset[str]:
        if not self.group.acl.grants_anything:
            return frozenset()
        by_chat = {"chat", "user"} if self._catalog.chat_fallback else {"chat"}
        shares = (shelf.share(self.group) for shelf in self._catalog.shelves.values())
        offered = {
            builtin.SEARCH: True,
            builtin.CALL: self.group.settings.context_budget_tokens is not None,
            builtin.CONFIRM: any(share.approvers & by_chat for share in shares),
        }
        return frozenset(name for name, wanted in offered.items() if wanted)

    @cached_property
    def listed_shares(self) -> list[Share]:
        """What can be called now, whether or not the budget has room for it."""
        shelves = self._catalog.shelves.values()
        shares = (shelf.share(self.group) for shelf in shelves if shelf.name not in self._catalog.hidden)
        return [share for share in shares if share.offers]

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes when, and only when, this group's list does."""
        if self.group.settings.context_budget_tokens is not None:
            return hashlib.sha256(self.listing(False)).digest()
        parts = [*self._encoded_builtins(0), *(share.digest for share in self.listed_shares)]
        return hashlib.sha256(b"".join(parts)).digest()

    def listing(self, is_modern: bool) -> bytes:
        """The encoded result of `tools/list`."""
        if is_modern not in self._listings:
            rest = b"," + jsonrpc.encode(modern.stamp(modern.UNCACHED))[1:] if is_modern else b"}"
            self._listings[is_modern] = b'{"tools":[%b]%b' % (b",".join(self._encoded_tools(is_modern)), rest)
        return self._listings[is_modern]

    def _encoded_tools(self, is_modern: bool) -> list[bytes]:
        tokens = self.group.settings.context_budget_tokens
        if tokens is None:
            return [*self._encoded_builtins(0), *(share.encoded(is_modern) for share in self.listed_shares)]
        entries = [entry for share in self.listed_shares for entry in share.entries(is_modern)]
        # The note on unlisted tools takes room too, so it is reckoned with only when it is needed.
        for most_unlisted in (0, len(entries) + 1):
            own = sum(len(tool) + 1 for tool in self._encoded_builtins(most_unlisted))
            kept = budget.fit(entries, tokens * BYTES_PER_TOKEN - len(b"[") - own)
            if len(kept) == len(entries):
                break
        return [*self._encoded_builtins(len(entries) - len(kept)), *kept]

    def _encoded_builtins(self, unlisted: int) -> list[bytes]:
        servers = [share.server for share in self.listed_shares]
        tools = (builtin.search_tool(servers, unlisted), builtin.CALL_TOOL, builtin.CONFIRM_TOOL)
        return [jsonrpc.encode(tool) for tool in tools if tool["name"] in self.builtins]


class ServerView(View):
    """What a group may call of one server, under that server's own names."""

    def __init__(self, catalog: "Catalog", group: Group, shelf: Shelf) -> None:
        super().__init__(catalog, group)
        self.builtins = frozenset()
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
    def listed_shares(self) -> list[Share]:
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

    def server_with(self, name: str, server: str | None) -> str | None:
        """For the audit log alone, which may tell a denied tool from an unknown one."""
        spellings = [
            (server, name),
            name.partition(".")[::2],
            name.removeprefix("openapi__").partition("__")[::2],
        ]
        return next(
            (own for own, tool in spellings if own in self.shelves and tool in self.shelves[own].tools), None
        )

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
