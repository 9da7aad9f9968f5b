"""All upstreams, and the catalog that is made from them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain

import trio

from gateway.auth.principal import Principal
from gateway.catalog import view_uris
from gateway.catalog.catalog import BuiltinDefinition, Catalog, GroupView
from gateway.catalog.groups import Combinations, GroupPolicy
from gateway.catalog.lru_cache import LruCache
from gateway.catalog.profile import ServerProfile
from gateway.catalog.prompts_resources import FEATURES, ResourceLists, ResourceRouter
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import Tool
from gateway.cluster.limits import SharedLimits
from gateway.config.credential import Credential
from gateway.config.model import Api, Config, Server
from gateway.errors import CallFailure
from gateway.fleet.limits import UpstreamLimits
from gateway.fleet.pins import Pins, prepare_pins
from gateway.fleet.session_catalogs import SessionCatalogs
from gateway.fleet.timeline import Timeline
from gateway.logs import UPSTREAM_STATUS
from gateway.pacing import Steps, run_in_slices
from gateway.policy.breaker import BreakerState
from gateway.rest.compile import RestApi
from gateway.upstream.account import Account, account_binding
from gateway.upstream.connector import Owner
from gateway.upstream.mcp.connector import McpConnector
from gateway.upstream.upstream import FIRST_LISTING_SECS, Upstream

log = logging.getLogger("gateway")

_PREPARE_TRIES = 3
# The routers that are kept hold at most this many prompts and resources, and each counts for at least a hundred.
_MAX_ROUTED_ITEMS = 500_000
_MIN_ROUTER_WEIGHT = 100

# By the servers granted whole and the length of portable names, so that groups which agree on those share one.
_Routers = LruCache[tuple[tuple[str, ...], int | None], ResourceRouter]


class Fleet:
    """Runs the upstreams that the config names, and publishes a new catalog whenever one changes."""

    def __init__(
        self,
        timeline: Timeline | None = None,
        pins: Pins | None = None,
        shared_limits: SharedLimits | None = None,
        builtins: Sequence[BuiltinDefinition] = (),
    ) -> None:
        self.upstreams: dict[str, Upstream] = {}
        self.limits: dict[str, UpstreamLimits] = {}
        self.catalog = Catalog((), {})
        self.session_catalogs = SessionCatalogs(self.upstreams, pins)
        self.catalog_replaced = trio.Event()
        # Each is called soon after the catalog changes, when its principal's lists are ready.
        self.watchers: dict[Callable[[], None], Principal] = {}
        self.ready = trio.Event()
        self.stateful: frozenset[str] = frozenset()
        self.paused: frozenset[str] = frozenset()
        self.forwarded_headers: frozenset[str] = frozenset()  # of all servers
        # From an upstream's name, credential and binding: the account that lists its tools, or that callers share.
        self.shared_account: Callable[[str, Credential, str], Account | None] = lambda *_: None
        self._timeline = timeline
        if timeline:
            timeline.upstreams = self.upstreams
        self._builtins = builtins
        self._pins = pins
        if pins:
            pins.on_change = self._rebuild_server_tools
        self._shared_limits = shared_limits
        self._groups: dict[str, GroupPolicy] = {}
        self._combinations = Combinations()
        self._server_tools: dict[str, ServerTools] = {}
        self._routers = _Routers(_MAX_ROUTED_ITEMS)
        self._earlier_routers = _Routers(_MAX_ROUTED_ITEMS)
        self._prepared: dict[str, ServerTools] = {}
        self._logged: dict[str, str] = {}
        self._chat_fallback = False
        self._unsettled: list[Upstream] = []
        self._stopping = trio.Event()

    async def run(
        self,
        config: Config,
        rest: Mapping[str, RestApi],
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Returns once `stop` has been called and every upstream has closed."""
        async with trio.open_nursery() as self._nursery:
            self.apply(config, rest)
            task_status.started()
            for upstream in [upstream for upstream in self.upstreams.values() if not upstream.deferred]:
                await upstream.settled.wait()
            self.ready.set()
            async with trio.open_nursery() as watching:
                watching.start_soon(self._call_watchers, self.catalog_replaced)
                await self._stopping.wait()
                watching.cancel_scope.cancel()

    async def _call_watchers(self, replaced: trio.Event) -> None:
        while True:
            await replaced.wait()
            replaced = self.catalog_replaced
            await run_in_slices(self._watcher_steps())

    def _watcher_steps(self) -> Steps:
        for check, principal in list(self.watchers.items()):
            try:
                yield from self._list_steps(principal)
                if check in self.watchers:
                    check()
            except Exception:
                log.exception("a client could not be told that its lists changed")
            yield

    def _list_steps(self, principal: Principal, *, tools: bool = True, resources: bool = True) -> Steps:
        """The catalog may be replaced meanwhile. The last try leaves little, since the work is cached."""
        for _ in range(_PREPARE_TRIES):
            catalog = self.catalog
            # Through `chain`, so that a cancelled task does not close a generator that others share.
            yield from chain(
                self.view(principal).preparation if tools else (),
                self.resource_router(principal).preparation if resources else (),
            )
            if catalog is self.catalog:
                return

    def stop(self) -> None:
        self._stopping.set()
        for upstream in self.upstreams.values():
            upstream.retire()

    def apply(self, config: Config, rest: Mapping[str, RestApi]) -> None:
        """Switch to a config in one step, with no await in the middle. What is unchanged is kept."""
        self._chat_fallback = config.approvals.fallback == "chat"
        self._groups = {name: self._group_policy(config, name) for name in config.key_groups}
        self._combinations.keep_only(self._groups.values())
        self.forwarded_headers = frozenset(
            name for s in config.servers.values() for name in s.forward_headers
        )
        wanted = {name: settings for name, settings in config.upstreams.items() if settings.enabled}
        for name in self.upstreams.keys() - wanted.keys():
            if self.upstreams[name].health.breaker.state != "closed":
                self.breaker_changed(self.upstreams[name], "closed", "it was disabled or removed")
            self.upstreams.pop(name).retire()
            self._health_may_have_changed(name)
            del self.limits[name], self._server_tools[name]
            self._logged.pop(name, None)
            if self._pins:
                self._pins.forget(name)
        for name, settings in wanted.items():
            if config.proxy and not settings.proxy:
                settings = settings.model_copy(update={"proxy": config.proxy})
            self._apply_one(name, settings, rest.get(name))
        self.rebuild_catalog()

    def _group_policy(self, config: Config, name: str) -> GroupPolicy:
        old, settings = self._groups.get(name), config.key_groups[name]
        checks_results = config.checks_results_of(settings)
        if old and (old.settings, old.checks_results) == (settings, checks_results):
            return old
        return GroupPolicy(settings, name, checks_results=checks_results)

    def _apply_one(self, name: str, settings: Server | Api, rest: RestApi | None) -> None:
        self.limits.setdefault(name, UpstreamLimits(name, settings, self._shared_limits)).reconfigure(
            settings
        )
        old = self.upstreams.get(name)
        binding = account_binding(settings, rest.base_url if rest else None)
        account = self.shared_account(name, settings.credential, binding) if settings.credential else None
        if old and old.can_reconfigure(settings, rest) and old.shared_account is account:
            old.reconfigure(settings, rest)
        else:
            self._start(name, settings, rest, account)
            if old and self._timeline:
                self._timeline.record(name, "restart", "reconnected", "its connection settings changed")
        self._update_server_tools(self.upstreams[name])

    def _start(
        self,
        name: str,
        settings: Server | Api,
        rest: RestApi | None,
        account: Account | None,
        *,
        restart: bool = False,
    ) -> Upstream:
        old, on_evidence = self.upstreams.get(name), partial(self._health_may_have_changed, name)
        new = self.upstreams[name] = Upstream(name, settings, rest, self, account, on_evidence)
        if isinstance(new.connector, McpConnector):
            new.connector.session_tools.on_change = partial(self.session_catalogs.set, new)
        if old:
            new.take_over_from(old, restart=restart)
        self._nursery.start_soon(new.run)
        return new

    def restart(self, name: str) -> Upstream | None:
        """Replace an upstream with a new generation, which is returned. Calls in flight finish on the old."""
        if (old := self.upstreams.get(name)) is None or self._stopping.is_set():
            return None
        log.info("server %s: restarting", name)
        new = self._start(name, old.settings, old.rest, old.shared_account, restart=True)
        self._update_server_tools(new)
        self.rebuild_catalog()
        return new

    def apply_shared_accounts(self) -> None:
        """Replace each upstream whose shared account has changed, so that no session of the old one stays."""
        for name, upstream in list(self.upstreams.items()):
            credential = upstream.settings.credential
            if (
                credential
                and upstream.shared_account
                is not self.shared_account(name, credential, upstream.account_binding)
                and not self._stopping.is_set()
            ):
                self._apply_one(name, upstream.settings, upstream.rest)
                self.rebuild_catalog()

    def set_paused(self, names: Iterable[str]) -> None:
        """A paused upstream keeps its connections, but is not listed and takes no new calls."""
        if (paused := frozenset(names)) != self.paused:
            self.paused = paused
            self.rebuild_catalog()

    def refuse_if_paused(self, server: str) -> None:
        if server in self.paused:
            text = f"An administrator has paused the server {server}. The call did not run."
            raise CallFailure("unavailable", text)

    def view(self, principal: Principal, client: Owner | None = None) -> GroupView:
        return self.catalog_for(client, principal.group).view(principal.group, principal.server)

    def catalog_for(self, client: Owner | None, group: str) -> Catalog:
        """With the tools that only this client's upstream sessions have."""
        return (
            self.session_catalogs.catalog_for(client, group)
            if client and self.session_catalogs
            else self.catalog
        )

    def resource_router(self, principal: Principal) -> ResourceRouter:
        """The prompts and resources of the servers that the caller is granted whole."""
        view = self.view(principal)
        servers = view.whole_servers
        if principal.server:
            servers = (principal.server,) if principal.server in servers else ()
        key = servers, view.group.name_length
        if router := self._routers.get(key):
            return router
        resource_lists = {
            name: self._resource_lists_of(self.upstreams[name])
            for name in servers
            if isinstance(self.upstreams[name].connector, McpConnector)
        }
        inputs = resource_lists, view.group.settings, self.catalog.hidden, self.catalog.view_owners
        earlier = self._earlier_routers.pop(key)
        router = earlier if earlier and earlier.is_for(*inputs) else ResourceRouter(*inputs)
        items = sum(
            len(held.prompts) + len(held.resources) + len(held.templates) for held in resource_lists.values()
        )
        return self._routers.put(key, router, max(items, _MIN_ROUTER_WEIGHT))

    @staticmethod
    def _resource_lists_of(upstream: Upstream) -> ResourceLists:
        """A server that has yet to say what it holds may hold anything."""
        return upstream.resource_lists or ResourceLists(frozenset(FEATURES), known=False)

    def fingerprints(self, principal: Principal) -> dict[str, bytes]:
        return {"tools": self.view(principal).fingerprint, **self.resource_router(principal).fingerprints}

    async def prepare_fingerprints(self, principal: Principal) -> None:
        await self.ready.wait()
        await run_in_slices(self._list_steps(principal))

    async def load_resources_for(self, principal: Principal) -> None:
        await self._wait_for_listings(principal)
        with trio.move_on_after(FIRST_LISTING_SECS):
            for name, held in self.resource_router(principal).resource_lists.items():
                if not held.known and name in self.upstreams:
                    await self.upstreams[name].resources_listed.wait()
        await run_in_slices(self._list_steps(principal, tools=False))

    def notify(self, owner: Owner, method: str) -> None:
        """Pass a client's notification to the upstream sessions that are its own."""
        for upstream in self.upstreams.values():
            if isinstance(upstream.connector, McpConnector):
                upstream.connector.notify(owner, method)

    async def load_for(self, principal: Principal, client: Owner | None = None) -> None:
        """Before a list: wait for the tools, and do the slow part of listing them."""
        await self._wait_for_listings(principal)
        await run_in_slices(self._list_steps(principal, resources=False))
        if client and self.stateful:
            await self.session_catalogs.wait_for(client)
            await run_in_slices(self.view(principal, client).preparation)

    async def load_for_search(self, principal: Principal, client: Owner | None = None) -> None:
        """Like `load_for`, but nothing is encoded."""
        await self._wait_for_listings(principal)
        if client and self.stateful:
            await self.session_catalogs.wait_for(client)
        await run_in_slices(self.view(principal, client).prepare_tools())

    async def _wait_for_listings(self, principal: Principal) -> None:
        """Wait for the first listings, and wake the deferred servers needed."""
        await self.ready.wait()
        needed = [
            upstream
            for upstream in self._unsettled
            if principal.server in (None, upstream.name)
            and self.catalog.offers_server(principal.group, upstream.name)
        ]
        for upstream in needed:
            upstream.wake()
        for upstream in needed:
            await upstream.settled.wait()

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        for upstream in self.upstreams.values():
            upstream.connector.release(belongs)

    async def prepare_tools(self, upstream: Upstream, tools: list[Tool]) -> None:
        """Calls go on with the old list meanwhile."""
        name = upstream.name
        prepared = ServerTools(name, upstream.settings, tools, self._server_tools.get(name))
        if self._pins and upstream.pinned:
            await run_in_slices(prepare_pins(tools))
        await run_in_slices(prepared.prepare())
        if self.upstreams.get(name) is upstream:
            self._prepared[name] = prepared

    def upstream_changed(self, upstream: Upstream) -> None:
        if self.upstreams.get(upstream.name) is not upstream:
            return  # an old generation, draining
        self._health_may_have_changed(upstream.name)
        status = describe(upstream, is_checked=upstream.health.is_checked)
        if self._logged.get(upstream.name) != status:
            self._logged[upstream.name] = status
            level = logging.INFO if upstream.state == "healthy" and not upstream.problem else logging.WARNING
            log.log(level, "server %s: %s", upstream.name, status, extra={UPSTREAM_STATUS: upstream.name})
        self._update_server_tools(upstream)
        self.rebuild_catalog()

    def breaker_changed(self, upstream: Upstream, state: BreakerState, reason: str) -> None:
        if self._timeline and self.upstreams.get(upstream.name) is upstream:
            self._timeline.record(upstream.name, "breaker", state, reason)

    def _health_may_have_changed(self, name: str) -> None:
        if self._timeline:
            self._timeline.health_may_have_changed(name)

    def _update_server_tools(self, upstream: Upstream) -> None:
        name, settings, tools = upstream.name, upstream.settings, upstream.tools
        if self._pins and tools is not None and upstream.pinned:
            tools = self._pins.admit(name, tools, upstream.profile.instructions)
        elif self._pins:
            self._pins.forget(name)
        server_tools = self._prepared.pop(name, None) or self._server_tools.get(name)
        if server_tools is None or server_tools.source is not tools or server_tools.settings != settings:
            server_tools = ServerTools(name, settings, tools, server_tools)
        self._server_tools[name] = server_tools

    def _rebuild_server_tools(self) -> None:
        for upstream in self.upstreams.values():
            self._update_server_tools(upstream)
        self.rebuild_catalog()

    def _profile_of(self, upstream: Upstream) -> ServerProfile:
        if self._pins and upstream.pinned:
            return self._pins.admit_profile(upstream.name, upstream.profile)
        return upstream.profile

    def _settle_view_uris(self) -> view_uris.ViewOwners:
        """Find the `ui://` URIs that several servers use, and have their tools name the server too."""
        owners = view_uris.owners_of(
            {
                name: chain(tools.views, self._resource_lists_of(self.upstreams[name]).views)
                for name, tools in self._server_tools.items()
            }
        )
        for name, tools in self._server_tools.items():
            shared = frozenset(uri for uri in tools.views if view_uris.needs_server(owners, name, uri))
            if shared != tools.shared_views:
                self._server_tools[name] = ServerTools(name, tools.settings, tools.source, tools, shared)
        return owners

    def rebuild_catalog(self) -> None:
        """Make a new catalog, and have every open stream check whether its list changed."""
        upstreams = self.upstreams.values()
        hidden = [upstream.name for upstream in upstreams if upstream.state in ("unhealthy", "circuit_open")]
        hidden += self.paused
        self.stateful = frozenset(upstream.name for upstream in upstreams if upstream.stateful)
        self._unsettled = [
            up
            for up in upstreams
            if up.defers and not up.settled.is_set() and (up.deferred or up.tools is None)
        ]
        self._earlier_routers, self._routers = self._routers, _Routers(_MAX_ROUTED_ITEMS)
        view_owners = self._settle_view_uris()
        self.catalog = Catalog(
            self._server_tools.values(),
            self._groups,
            hidden,
            builtins=self._builtins,
            chat_fallback=self._chat_fallback,
            combinations=self._combinations,
            profiles={upstream.name: self._profile_of(upstream) for upstream in upstreams},
            view_owners=view_owners,
        )
        self.session_catalogs.rebase(self.catalog)
        replaced, self.catalog_replaced = self.catalog_replaced, trio.Event()
        replaced.set()


def describe(upstream: Upstream, *, is_checked: bool = True) -> str:
    if upstream.state == "circuit_open":
        return f"circuit open: {upstream.health.breaker_reason}"
    if upstream.state != "healthy" or upstream.tools is None:
        return f"{upstream.state}: it {upstream.problem}" if upstream.problem else upstream.state
    count = len(upstream.tools)
    state = "healthy" if is_checked else "unchecked"
    text = f"{state}, {count} tool{'' if count == 1 else 's'}, {upstream.connector.detail}"
    if upstream.problem:
        text = f"serving its last known tools: it {upstream.problem}"
    if unmatched := upstream.settings.unmatched_overrides(tool.name for tool in upstream.tools):
        text += f"; these `tools` entries match no tool: {', '.join(unmatched)}"
    return text
