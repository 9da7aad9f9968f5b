"""The catalog as one client sees it, when a stateful server has given its session tools of its own."""

from collections.abc import Callable, Mapping

import trio

from gateway.catalog import view_uris
from gateway.catalog.catalog import Catalog
from gateway.catalog.lru_cache import LruCache
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import Tool
from gateway.fleet.pins import Pins
from gateway.upstream.connector import Owner
from gateway.upstream.mcp.connector import McpConnector
from gateway.upstream.upstream import Upstream

# In place of a session's id: a person's program serves all of that person's clients.
EVERY_SESSION = "*"
WAIT_SECS = 2
_MAX_CACHED_TOOLS = 100_000
_MIN_WEIGHT = 100

Tools = tuple[Tool, ...]


class SessionCatalogs:
    """Adds a client's own tools to the shared catalog, so that every check treats them like any other."""

    def __init__(self, upstreams: Mapping[str, Upstream], pins: Pins | None) -> None:
        # Given a client, a server, and the names of the tools that it has gained or lost there.
        self.on_change: Callable[[Owner, str, list[str]], None] = lambda *_: None
        self._upstreams = upstreams
        self._pins = pins
        self._shared = Catalog((), {})
        self._found: dict[tuple[Owner, Upstream], Tools] = {}
        self._served: dict[Owner, dict[str, Tools]] = {}  # what pins let through of those, by server
        self._listed_names: dict[Upstream, frozenset[str]] = {}
        self._server_tools = LruCache[tuple[ServerTools, Tools], ServerTools](_MAX_CACHED_TOOLS)
        self._catalogs = LruCache[tuple[str, tuple[ServerTools, ...]], Catalog](_MAX_CACHED_TOOLS)

    def __bool__(self) -> bool:
        return bool(self._served)

    def set(self, upstream: Upstream, client: Owner, tools: Tools) -> None:
        if upstream.is_per_person and upstream.has_private_processes:
            client = Owner(client.principal_id, EVERY_SESSION)
        if self._upstreams.get(upstream.name) is upstream:
            self._found[client, upstream] = tools
            self._serve(client, upstream.name, self._admitted(upstream, tools))
            if not tools:
                del self._found[client, upstream]

    def rebase(self, shared: Catalog) -> None:
        """Follow a new catalog. Its pins, its servers or their shared lists may have changed."""
        self._shared, self._listed_names = shared, {}
        self._catalogs = LruCache(_MAX_CACHED_TOOLS)
        for key in self._server_tools.snapshot():
            if shared.servers.get(key[0].name) is not key[0]:
                self._server_tools.pop(key)
        admitted: dict[Tools, Tools] = {}
        for (client, upstream), tools in list(self._found.items()):
            if self._upstreams.get(upstream.name) is not upstream:
                del self._found[client, upstream]
                tools = admitted[()] = ()
            elif tools not in admitted:
                admitted[tools] = self._admitted(upstream, tools)
            self._serve(client, upstream.name, admitted[tools])

    def _admitted(self, upstream: Upstream, tools: Tools) -> Tools:
        """A name in the shared list keeps its definition there, even one that pins hold back."""
        if not tools or upstream.tools is None:
            return ()
        if upstream not in self._listed_names:
            self._listed_names[upstream] = frozenset(tool.name for tool in upstream.tools)
        own = [tool for tool in tools if tool.name not in self._listed_names[upstream]]
        return tuple(
            self._pins.admit_of_session(upstream.name, own) if self._pins and upstream.pinned else own
        )

    def _serve(self, client: Owner, server: str, tools: Tools) -> None:
        served = self._served.pop(client, {})
        before = served.pop(server, ())
        if served := served | ({server: tools} if tools else {}):
            self._served[client] = served
        if tools != before:
            self.on_change(client, server, sorted({tool.name for tool in {*before} ^ {*tools}}))

    async def wait_for(self, client: Owner) -> None:
        """Give the listings that this client's sessions are due a moment to end."""
        with trio.move_on_after(WAIT_SECS):
            for upstream in list(self._upstreams.values()):
                if upstream.stateful and isinstance(upstream.connector, McpConnector):
                    is_personal = upstream.is_per_person and upstream.has_private_processes
                    owner = Owner(client.principal_id, None) if is_personal else client
                    await upstream.connector.session_tools.wait(owner)

    def tools_of(self, client: Owner) -> dict[str, Tools]:
        return self._served.get(client, {}) | self._served.get(Owner(client.principal_id, EVERY_SESSION), {})

    def catalog_for(self, client: Owner, group: str) -> Catalog:
        """Clients of one group that have the same tools share one."""
        if not (served := self.tools_of(client)):
            return self._shared
        changed = tuple(self._with_tools(self._shared.servers[name], served[name]) for name in sorted(served))
        if catalog := self._catalogs.get((group, changed)):
            return catalog
        catalog = self._shared.with_servers(changed)
        weight = sum(len(server_tools.source or ()) for server_tools in catalog.servers.values())
        return self._catalogs.put((group, changed), catalog, max(weight, _MIN_WEIGHT))

    def _with_tools(self, shared: ServerTools, tools: Tools) -> ServerTools:
        if joined := self._server_tools.get((shared, tools)):
            return joined
        owners, views = self._shared.view_owners, {uri for tool in tools for uri in tool.views}
        shared_views = shared.shared_views | {
            uri for uri in views if view_uris.needs_server(owners, shared.name, uri)
        }
        source = sorted([*(shared.source or ()), *tools], key=lambda tool: tool.name)
        joined = ServerTools(shared.name, shared.settings, source, shared, shared_views)
        return self._server_tools.put((shared, tools), joined, max(len(source), _MIN_WEIGHT))
