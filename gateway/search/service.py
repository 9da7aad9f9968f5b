"""Searching the tools that a key may call."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakKeyDictionary

import trio

from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.catalog.catalog import GroupView
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.lru_cache import LruCache
from gateway.catalog.server_tools import AllowedTools, ExposedTool
from gateway.catalog.tool import Tool
from gateway.config import model
from gateway.errors import StateError
from gateway.fleet.fleet import Fleet
from gateway.net.proxy import ProxySetting
from gateway.protocol import revisions, translate
from gateway.protocol.jsonrpc import Json
from gateway.search.embedder import Embedder
from gateway.search.query import Query, read_query
from gateway.search.signatures import signature
from gateway.store import vectors
from gateway.store.db import Database
from gateway.upstream.connector import Owner

if TYPE_CHECKING:
    from gateway.search.index import Hit, Index

log = logging.getLogger("gateway")

MAX_SIGNATURES = 50

_PRUNE_EVERY_SECS = 3600
_KEEP_UNUSED_SECS = 7 * 24 * 3600
# The indexes kept for combinations of groups hold at most this many tools, and each counts for at least a hundred.
_MAX_COMBINED_TOOLS = 30_000
_MIN_INDEX_WEIGHT = 100


@dataclass
class _Slot:
    """The latest index of one group at one endpoint."""

    building: trio.Lock = field(default_factory=trio.Lock)
    allowed_tools: list[AllowedTools] = field(default_factory=list)
    index: "Index | None" = None


class SearchService:
    """Keeps an index for each key group, and ranks a query off the event loop."""

    def __init__(
        self,
        fleet: Fleet,
        authenticator: Authenticator,
        database: Database,
        config: Callable[[], model.Config],
    ) -> None:
        self._fleet = fleet
        self._authenticator = authenticator
        self._database = database
        self._config = config
        self._slots: WeakKeyDictionary[GroupPolicy, dict[str | None, _Slot]] = WeakKeyDictionary()
        self._combined_slots = LruCache[tuple[AllowedTools, ...], _Slot](_MAX_COMBINED_TOOLS)
        self._embedder: Embedder | None = None
        # More threads would only take turns at the interpreter away from the event loop.
        self._builders = trio.CapacityLimiter(1)
        self._rankers = trio.CapacityLimiter(2)

    async def search(self, principal: Principal, params: Json, revision: str, client: Owner) -> Json:
        return {
            "tools": [
                {**translate.tool_for(revision == revisions.MODERN, exposed.definition), "score": score}
                for exposed, score in await self._find(principal, read_query(params), client)
            ]
        }

    async def signatures(self, principal: Principal, params: Json, client: Owner) -> dict[str, str]:
        """One line for each tool found, by its name."""
        query = read_query(params)
        found = await self._find(principal, replace(query, limit=min(query.limit, MAX_SIGNATURES)), client)
        return {
            exposed.name: signature(exposed.definition, exposed.tool.definition.get("outputSchema"))
            for exposed, _ in found
        }

    async def _find(
        self, principal: Principal, query: Query, client: Owner
    ) -> list[tuple[ExposedTool, float]]:
        await self._fleet.load_for_search(principal, client)
        # Tools or rights may change meanwhile. A second try is the last, or steady change would starve it.
        for _ in range(2):
            view = self._fleet.view(self._authenticator.refreshed(principal), client)
            if not view.listed_servers:
                return []
            hits = await self._rank(await self._index(view, principal.server), query)
            current = self._fleet.view(self._authenticator.refreshed(principal), client).listed_servers
            if current == view.listed_servers:
                break
        still_allowed = {allowed.server: allowed.tools for allowed in current}
        return [
            (exposed, score)
            for found, score in hits
            if (exposed := still_allowed.get(found.tool.server, {}).get(found.tool.name))
        ]

    async def _index(self, view: GroupView, server: str | None) -> "Index":
        group, allowed_tools = view.group, view.listed_servers
        if not view.is_shared:  # combinations and sessions that come to the same tools share an index
            key = tuple(allowed_tools)
            weight = max(sum(len(allowed.tools) for allowed in key), _MIN_INDEX_WEIGHT)
            slot = self._combined_slots.get(key) or self._combined_slots.put(key, _Slot(), weight)
        else:
            slot = self._slots.setdefault(group, {}).setdefault(server, _Slot())
        async with slot.building:
            if slot.index is None or slot.allowed_tools != allowed_tools:
                slot.index = await trio.to_thread.run_sync(_build, allowed_tools, limiter=self._builders)
                slot.allowed_tools = allowed_tools
            return slot.index

    async def _rank(self, index: "Index", query: Query) -> "list[Hit]":
        meaning = await self._embedder.embed(query.text, index.tools) if self._embedder else None
        return await trio.to_thread.run_sync(index.search, query, meaning, limiter=self._rankers)

    async def run(self) -> NoReturn:
        """Follows the config and the catalog, keeping a vector for each tool if embeddings are set."""
        while True:
            settings, proxy = self._embedding_settings()
            self._embedder = (
                Embedder(settings, proxy, self._database, self._callable_tools) if settings else None
            )
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._prune_vectors, self._embedder)
                if self._embedder:
                    nursery.start_soon(self._embedder.run)
                while self._embedding_settings() == (settings, proxy):
                    replaced = self._fleet.catalog_replaced
                    self._forget_removed_servers()
                    if self._embedder:
                        self._embedder.refresh()
                    await replaced.wait()
                nursery.cancel_scope.cancel()

    def _embedding_settings(self) -> tuple[model.Embeddings | None, ProxySetting]:
        config = self._config()
        return config.search.embeddings, config.proxy

    def _forget_removed_servers(self) -> None:
        for slots in self._slots.values():
            for server in slots.keys() - {None, *self._fleet.catalog.servers}:
                del slots[server]

    def _callable_tools(self) -> list[Tool]:
        """What no group may call is not sent to the endpoint."""
        catalog = self._fleet.catalog
        allowed_tools = (
            server_tools.allowed_for(group)
            for server_tools in catalog.servers.values()
            for group in catalog.groups.values()
        )
        return list(
            dict.fromkeys(exposed.tool for allowed in allowed_tools for exposed in allowed.tools.values())
        )

    async def _prune_vectors(self, embedder: Embedder | None) -> NoReturn:
        if embedder is None:
            await trio.sleep(_PRUNE_EVERY_SECS)
        await self._fleet.ready.wait()
        while True:
            in_use = map(embedder.digest, self._callable_tools()) if embedder else ()
            try:
                await self._database.write(vectors.prune, in_use, time.time(), _KEEP_UNUSED_SECS)
            except StateError as error:
                log.warning("search could not prune its vectors: %s", error)
            await trio.sleep(_PRUNE_EVERY_SECS)


def _build(allowed_tools: list[AllowedTools]) -> "Index":
    from gateway.search.index import Index  # numpy takes a while to load, so not on the event loop

    return Index(allowed_tools)
