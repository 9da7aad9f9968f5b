"""All upstreams, and the catalog that is made from them."""

import logging
from collections.abc import Callable, Iterable, Mapping

import trio

from gateway.config.model import Api, Config, KeyGroup, Server
from gateway.policy.breaker import BreakerState
from gateway.service.cluster.limits import SharedLimits
from gateway.service.keyring import Caller
from gateway.service.pins import Pins
from gateway.service.throttle import Throttle
from gateway.tools.catalog import Catalog, View
from gateway.tools.library import FEATURES, Holdings, Library
from gateway.tools.rest_tools import RestApi
from gateway.tools.shelf import Group, Shelf
from gateway.upstream.connector import Owner
from gateway.upstream.mcp import McpConnector
from gateway.upstream.supervisor import FIRST_LISTING_SECS, Supervisor

log = logging.getLogger("gateway")

BreakerLog = Callable[[str, BreakerState, str], None]


class Fleet:
    def __init__(
        self,
        on_breaker: BreakerLog = lambda *_: None,
        pins: Pins | None = None,
        shared_limits: SharedLimits | None = None,
    ) -> None:
        self.upstreams: dict[str, Supervisor] = {}
        self.throttles: dict[str, Throttle] = {}
        self.catalog = Catalog((), {})
        self.catalog_replaced = trio.Event()
        self.watchers: set[Callable[[], None]] = set()
        self.ready = trio.Event()
        self.stateful: frozenset[str] = frozenset()
        self.paused: frozenset[str] = frozenset()
        self._on_breaker = on_breaker
        self._pins = pins
        self._shared_limits = shared_limits
        self._groups: dict[str, Group] = {}
        self._shelves: dict[str, Shelf] = {}
        self._libraries: dict[tuple[str, str | None], Library] = {}
        self._logged: dict[str, str] = {}
        self._chat_fallback = False
        self._unsettled: list[Supervisor] = []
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
            await self._stopping.wait()

    def stop(self) -> None:
        self._stopping.set()
        for upstream in self.upstreams.values():
            upstream.retire()

    def apply(self, config: Config, rest: Mapping[str, RestApi]) -> None:
        """Switch to a config in one step, with no await in the middle. What is unchanged is kept."""
        self._chat_fallback = config.approvals.fallback == "chat"
        self._groups = {
            name: old if (old := self._groups.get(name)) and old.settings == settings else Group(settings)
            for name, settings in config.key_groups.items()
        }
        wanted = {name: settings for name, settings in config.upstreams.items() if settings.enabled}
        for name in self.upstreams.keys() - wanted.keys():
            self.upstreams.pop(name).retire()
            del self.throttles[name], self._shelves[name]
            self._logged.pop(name, None)
            if self._pins:
                self._pins.forget(name)
        for name, settings in wanted.items():
            self._apply_one(name, settings, rest.get(name))
        self.publish()

    def _apply_one(self, name: str, settings: Server | Api, rest: RestApi | None) -> None:
        self.throttles.setdefault(name, Throttle(name, settings, self._shared_limits)).reconfigure(settings)
        old = self.upstreams.get(name)
        if old and old.can_become(settings, rest):
            old.reconfigure(settings, rest)
        else:
            new = self.upstreams[name] = Supervisor(name, settings, rest, self)
            if old:
                new.take_over_from(old)
            self._nursery.start_soon(new.run)
        self._shelve(self.upstreams[name])

    def set_paused(self, names: Iterable[str]) -> None:
        """A paused upstream keeps its connections, but is not listed and takes no new calls."""
        if (paused := frozenset(names)) != self.paused:
            self.paused = paused
            self.publish()

    def view(self, caller: Caller) -> View:
        return self.catalog.view(caller.group, caller.server)

    def library(self, caller: Caller) -> Library:
        """The prompts and resources of the servers that the caller is granted whole."""
        if (caller.group, caller.server) not in self._libraries:
            group = self._groups.get(caller.group) or Group(KeyGroup())
            holdings = {
                name: self._holdings_of(upstream)
                for name, upstream in sorted(self.upstreams.items())
                if caller.server in (None, name)
                and isinstance(upstream.connector, McpConnector)
                and group.acl.grants_server(name, upstream.settings.tags)
            }
            self._libraries[caller.group, caller.server] = Library(
                holdings, group.settings, self.catalog.hidden
            )
        return self._libraries[caller.group, caller.server]

    @staticmethod
    def _holdings_of(upstream: Supervisor) -> Holdings:
        """A server that has yet to say what it holds may hold anything."""
        return upstream.holdings or Holdings(frozenset(FEATURES), known=False)

    def fingerprints(self, caller: Caller) -> dict[str, bytes]:
        return {"tools": self.view(caller).fingerprint, **self.library(caller).fingerprints}

    async def load_holdings_for(self, caller: Caller) -> None:
        await self.load_for(caller)
        with trio.move_on_after(FIRST_LISTING_SECS):
            for name, held in self.library(caller).holdings.items():
                if not held.known and name in self.upstreams:
                    await self.upstreams[name].holdings_settled.wait()

    def tell(self, owner: Owner, method: str) -> None:
        """Pass a client's notification to the upstream sessions that are its own."""
        for upstream in self.upstreams.values():
            if isinstance(upstream.connector, McpConnector):
                upstream.connector.tell(owner, method)

    async def load_for(self, caller: Caller) -> None:
        """Before a list or a search: wait for the first listings, and wake the deferred servers needed."""
        await self.ready.wait()
        needed = [
            upstream
            for upstream in self._unsettled
            if caller.server in (None, upstream.name)
            and self.catalog.offers_server(caller.group, upstream.name)
        ]
        for upstream in needed:
            upstream.wake()
        for upstream in needed:
            await upstream.settled.wait()

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        for upstream in self.upstreams.values():
            upstream.connector.release(belongs)

    def upstream_changed(self, upstream: Supervisor) -> None:
        if self.upstreams.get(upstream.name) is not upstream:
            return  # an old generation, draining
        if self._logged.get(upstream.name) != (status := describe(upstream)):
            self._logged[upstream.name] = status
            level = logging.INFO if upstream.state == "healthy" and not upstream.problem else logging.WARNING
            log.log(level, "server %s: %s", upstream.name, status)
        self._shelve(upstream)
        self.publish()

    def breaker_changed(self, upstream: Supervisor, state: BreakerState, reason: str) -> None:
        if self.upstreams.get(upstream.name) is upstream:
            self._on_breaker(upstream.name, state, reason)

    def _shelve(self, upstream: Supervisor) -> None:
        name, settings, tools = upstream.name, upstream.settings, upstream.tools
        if self._pins and tools is not None and upstream.pinned:
            tools = self._pins.admit(name, tools)
        elif self._pins:
            self._pins.forget(name)
        shelf = self._shelves.get(name)
        if shelf is None or shelf.source is not tools or shelf.settings != settings:
            self._shelves[name] = Shelf(name, settings, tools)

    def reshelve(self) -> None:
        for upstream in self.upstreams.values():
            self._shelve(upstream)
        self.publish()

    def publish(self) -> None:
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
        self._libraries = {}
        self.catalog = Catalog(
            self._shelves.values(), self._groups, hidden, chat_fallback=self._chat_fallback
        )
        replaced, self.catalog_replaced = self.catalog_replaced, trio.Event()
        replaced.set()
        for check in self.watchers:
            check()


def describe(upstream: Supervisor) -> str:
    if upstream.state == "circuit_open":
        return f"circuit open: {upstream.health.breaker_reason}"
    if upstream.state != "healthy" or upstream.tools is None:
        return f"{upstream.state}: it {upstream.problem}" if upstream.problem else upstream.state
    count = len(upstream.tools)
    text = f"healthy, {count} tool{'' if count == 1 else 's'}, {upstream.connector.detail}"
    if upstream.problem:
        text = f"serving its last known tools: it {upstream.problem}"
    if unmatched := upstream.settings.unmatched_overrides(tool.name for tool in upstream.tools):
        text += f"; these `tools` entries match no tool: {', '.join(unmatched)}"
    return text
