"""One upstream's lifetime: its background tasks, tool list, health, and calls in flight."""

import logging
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, Protocol

import trio

from gateway.catalog.profile import ServerProfile
from gateway.catalog.prompts_resources import ResourceLists
from gateway.catalog.tool import Tool
from gateway.concurrency import Backoff, next_tick
from gateway.config.model import Api, Server
from gateway.errors import UpstreamFailure
from gateway.net.http_client import Url
from gateway.policy.breaker import BreakerState
from gateway.policy.rate_limit import TokenBucket
from gateway.protocol.revisions import MODERN
from gateway.rest.compile import RestApi
from gateway.shortage import LocalShortage
from gateway.upstream.account import Account, account_binding
from gateway.upstream.background import BackgroundTasks
from gateway.upstream.connector import Connector, Owner
from gateway.upstream.evidence import Evidence
from gateway.upstream.health import Health
from gateway.upstream.mcp.connector import McpConnector
from gateway.upstream.redaction import names_a_credential
from gateway.upstream.rest import RestConnector

log = logging.getLogger("gateway")

State = Literal["deferred", "starting", "healthy", "unhealthy", "circuit_open"]

FIRST_LISTING_SECS = 5
_REFRESH_SECS = 60
_HANDOVER_SECS = 2
_RESOURCE_LISTING_SECS = 15
_LISTING_GAP_SECS = 0.1
_LONGEST_LISTING_GAP_SECS = 10
# A server that keeps announcing changes is listed for this share of the time, once the burst is used up.
_LISTING_SHARE = 0.1
_LISTING_BURST_SECS = 3
# A change to any of these needs new connections. Every other setting applies in place.
_CONNECTION_FIELDS = (
    "endpoint",
    "transport",
    "connection_type",
    "auth_header",
    "extra_headers",
    "headers",
    "proxy",
    "ca_file",
    "client_cert",
    "client_key",
    "oauth",
    "credential",
    "command",
    "args",
    "env",
    "cwd",
    "max_processes",
)


class UpstreamObserver(Protocol):
    """Receives changes to an upstream's lists, health and circuit breaker."""

    async def prepare_tools(self, upstream: "Upstream", tools: list[Tool]) -> None:
        """Do the slow part of taking up these tools, before they become the upstream's."""

    def upstream_changed(self, upstream: "Upstream") -> None: ...

    def breaker_changed(self, upstream: "Upstream", state: BreakerState, reason: str) -> None: ...


class Upstream:
    """A configured MCP server or REST API at run time.

    A reload that changes its connection settings replaces it with a new generation. `run` never raises.
    """

    def __init__(
        self,
        name: str,
        settings: Server | Api,
        rest: RestApi | None,
        observer: UpstreamObserver,
        shared_account: Account | None = None,
        on_evidence: Callable[[], None] = lambda: None,
    ) -> None:
        self.evidence = Evidence(on_evidence)
        self.shared_account = shared_account
        self.account_binding = account_binding(settings, rest.base_url if rest else None)
        self.name = name
        self.settings = settings
        self.tools: list[Tool] | None = None
        self.profile = ServerProfile()
        self.resource_lists: ResourceLists | None = ResourceLists() if rest else None
        self.resources_listed = trio.Event()
        self.listing_problem: str | None = None
        self.listing_failure: UpstreamFailure | None = None  # of the latest try
        self.calls_in_flight = 0
        # Set when the first listing has ended, or FIRST_LISTING_SECS have passed.
        self.settled = trio.Event()
        # Set when it has ended, however long that took.
        self.tried = trio.Event()
        self.rest = rest
        self._inherited = False
        self._subscription_scopes: set[trio.CancelScope] = set()
        self._observer = observer
        self._notify_pending = False
        self._wanted = trio.Event()
        self._stale = trio.Event()
        self._retired = trio.Event()
        self._drained = trio.Event()
        self._closed = trio.Event()
        self._predecessor_closed: trio.Event | None = None
        self._tasks = BackgroundTasks(name)
        self.connector: Connector
        if rest is not None:
            self.address, self.tools = rest.base_url, rest.tools
            self.connector = RestConnector(
                name, settings, rest.base_url, rest.tools, self.evidence, shared_account
            )
        else:
            assert isinstance(settings, Server)
            program = [
                settings.command,
                settings.cwd,
                *(argument.get_secret_value() for argument in settings.args),
            ]
            self.address = settings.endpoint.get_secret_value() if settings.endpoint else repr(program)
            self.connector = McpConnector(
                name, settings, self._tasks, self.refresh_soon, self.evidence, shared_account
            )
        self.health = Health(
            name, settings, self.connector, self.evidence, self._health_changed, self._breaker_changed
        )
        self.reconfigure(settings)

    @property
    def stateful(self) -> bool:
        return isinstance(self.settings, Server) and self.settings.connection_type == "stateful"

    @property
    def has_private_processes(self) -> bool:
        """Whether each call runs in a child of its caller's own, whose failure says nothing of the others."""
        return (self.stateful or self.is_per_person) and self.connector.endpoint is None

    @property
    def children(self) -> set[int]:
        """The ids of its running programs, with those of earlier generations that still finish calls."""
        return self._tasks.children

    @property
    def is_per_person(self) -> bool:
        return self.settings.credential is not None and self.settings.credential.per == "person"

    def owner_for(self, client: Owner, account: Account | None) -> Owner:
        """Whose session carries a client's call. A person has one, unless an HTTP server is stateful."""
        if not self.is_per_person:
            return client
        assert account is not None and account.holder == client.principal_id
        if self.stateful and self.connector.endpoint:
            return client._replace(account=account)
        return Owner(client.principal_id, None, account=account)

    @property
    def pinned(self) -> bool:
        return isinstance(self.settings, Server) and self.settings.pin_tools

    @property
    def origin(self) -> str:
        return (
            self.connector.endpoint.origin if self.connector.endpoint else "a program on the gateway's host"
        )

    @property
    def is_modern(self) -> bool:
        return self.connector.revision == MODERN

    @property
    def defers(self) -> bool:
        return isinstance(self.settings, Server) and self.settings.defer_loading

    @property
    def deferred(self) -> bool:
        return not self._wanted.is_set()

    @property
    def state(self) -> State:
        if self.health.circuit_open:
            return "circuit_open"
        if self.health.problem or (self.tools is None and self.listing_problem):
            return "unhealthy"
        if self.deferred:
            return "deferred"
        return "starting" if self.tools is None else "healthy"

    @property
    def problem(self) -> str | None:
        """What is wrong, worded to follow "The server ..."."""
        return self.health.problem or self.listing_problem

    @property
    def needs_account(self) -> bool:
        """Whether its latest listing was refused for lack of an account."""
        return self.listing_failure is not None and self.listing_failure.code == "account_required"

    def can_reconfigure(self, settings: Server | Api, rest: RestApi | None) -> bool:
        """Whether the new settings can be applied without reconnecting."""
        same_fields = all(
            getattr(settings, f, None) == getattr(self.settings, f, None) for f in _CONNECTION_FIELDS
        )
        return same_fields and (rest and rest.base_url) == (self.rest and self.rest.base_url)

    def reconfigure(self, settings: Server | Api, rest: RestApi | None = None) -> None:
        self.settings = settings
        self.may_elicit_urls = _tells_callers_apart(settings) or getattr(
            settings, "allow_url_elicitation", False
        )
        self.health.reconfigure(settings)
        if rest is not None:
            self.rest, self.tools = rest, rest.tools
        if not self.defers:
            self.wake()

    def take_over_from(self, old: "Upstream", *, restart: bool = False) -> None:
        """The old generation's tools stay listed until this one's arrive."""
        if isinstance(self.connector, McpConnector) and isinstance(old.connector, McpConnector):
            self.tools, self.resource_lists, self._inherited = old.tools, old.resource_lists, True
            self.profile = old.profile
            self.connector.take_over_from(old.connector, "was restarted" if restart else "was reconfigured")
            self._tasks.children = old.children
        if old.health.breaker.state != "closed":
            self._breaker_changed(
                "closed", "it was restarted" if restart else "its connection settings changed"
            )
        if restart and old.children:
            self._predecessor_closed = old._closed
        if restart or not old.deferred:
            self.wake()
        old.retire()

    def wake(self) -> None:
        """Start an upstream whose loading was deferred."""
        self._wanted.set()

    def refresh_soon(self) -> None:
        self._stale.set()

    def retire(self) -> None:
        """Take no new work, and close once the calls in flight have ended."""
        self._retired.set()
        self.settled.set()
        self.tried.set()
        self.resources_listed.set()
        for scope in self._subscription_scopes:
            scope.cancel()
        if not self.calls_in_flight:
            self._drained.set()

    @contextmanager
    def until_retired(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._subscription_scopes.add(scope)
            try:
                yield
            finally:
                self._subscription_scopes.remove(scope)

    def end_call(self) -> None:
        self.calls_in_flight -= 1
        if self._retired.is_set() and not self.calls_in_flight:
            self._drained.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(self._tasks.run)
            maintenance = self._tasks.start(self._maintain)
            try:
                await self._retired.wait()
                maintenance.cancel()
                await self._drained.wait()
            finally:
                maintenance.cancel()
                await self._close()
                self._closed.set()
                nursery.cancel_scope.cancel()

    async def _close(self) -> None:
        try:
            with trio.CancelScope(shield=True):
                await self.connector.close()
        except Exception:
            log.exception("server %s: closing its connections failed", self.name)

    async def _maintain(self) -> None:
        """Run the long-lived tasks. Each restarts by itself, so a bug in one does not stop the others."""
        await self._wanted.wait()
        if self._predecessor_closed is not None:  # it may hold a lock or a port that the new program needs
            with trio.move_on_after(_HANDOVER_SECS):
                await self._predecessor_closed.wait()
        tasks = [self._settle, self._cleanup_loop, self.health.check_loop, self.health.breaker_probe_loop]
        if self.rest is None:
            tasks.append(self._listing_loop)
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(self._tasks.run_with_restarts, task)

    async def _settle(self) -> None:
        """Set `settled` at once for a REST API, and for a server whose first listing takes too long."""
        if self.rest is None:
            with trio.move_on_after(FIRST_LISTING_SECS):
                await self.settled.wait()
        else:
            self.tried.set()
        if not self.settled.is_set():
            late = None if self.rest else f"has not listed its tools within {FIRST_LISTING_SECS} s"
            self._record_listing(self.tools, late)

    async def _listing_loop(self) -> None:
        backoff = Backoff(0.25, 5)
        allowance = TokenBucket(_LISTING_BURST_SECS, _LISTING_SHARE, trio.current_time())
        while True:
            self._stale, began = trio.Event(), trio.current_time()
            try:
                listed = await self._list_once()
            finally:
                self.tried.set()
            if listed:
                backoff.reset()
                await self._list_resources()
                now = trio.current_time()
                most = allowance.level(now) + _LONGEST_LISTING_GAP_SECS * _LISTING_SHARE
                allowance.take(min(now - began, most), now)
                await trio.sleep(max(_LISTING_GAP_SECS, allowance.wait_for(0, now)))
                with trio.move_on_at(now + _LISTING_GAP_SECS + _REFRESH_SECS * random.uniform(0.8, 1)):
                    await self._stale.wait()
            else:
                await trio.sleep(backoff.next_delay())

    async def _list_once(self) -> bool:
        timeout_secs = max(self.settings.timeout_secs, FIRST_LISTING_SECS)
        problem = f"did not list its tools within {timeout_secs:g} s"
        try:
            with trio.move_on_after(timeout_secs) as scope:
                tools = await self.connector.list_tools()
                scope.deadline = math.inf  # the rest is our own work
                self.evidence.reached()
                if tools is not self.tools:
                    await self._observer.prepare_tools(self, tools)
                self._record_listing(tools, None)
                return True
        except UpstreamFailure as failure:
            self._record_listing(self.tools, str(failure), failure)
            return False
        except Exception:
            log.exception("server %s: listing its tools failed", self.name)
            problem = "could not be listed; the gateway's log has the cause"
        self._record_listing(self.tools, problem)
        return False

    async def _list_resources(self) -> None:
        """Listed apart from the tools, so that a failure here does not hide them."""
        try:
            with trio.move_on_after(_RESOURCE_LISTING_SECS):
                if (resource_lists := await self.connector.list_resources()) != self.resource_lists:
                    self.resource_lists = resource_lists
                    self._notify()
        except UpstreamFailure as failure:
            log.debug("server %s: its prompts and resources are not listed: it %s", self.name, failure)
        finally:
            self.resources_listed.set()

    def _record_listing(
        self, tools: list[Tool] | None, problem: str | None, failure: UpstreamFailure | None = None
    ) -> None:
        self.listing_failure = failure
        if problem:
            if not (self.needs_account or isinstance(failure, LocalShortage)):
                self.evidence.failed(f"it {problem}")
            self.resources_listed.set()
            tools = None if self._inherited else tools
        self._inherited = False
        changed = tools is not self.tools or problem != self.listing_problem or not self.settled.is_set()
        if self.connector.profile != self.profile:
            self.profile, changed = self.connector.profile, True
        self.tools, self.listing_problem = tools, problem
        self.settled.set()
        if changed:
            self._notify()

    def _health_changed(self) -> None:
        if self.state == "healthy":
            self.refresh_soon()  # it may have come back with other tools
        self._notify()

    def _notify(self) -> None:
        self._notify_pending = True  # stays set if the observer raises, so that `_cleanup_loop` retries
        self._observer.upstream_changed(self)
        self._notify_pending = False

    def _breaker_changed(self, state: BreakerState, reason: str) -> None:
        self._observer.breaker_changed(self, state, reason)

    async def _cleanup_loop(self) -> None:
        while True:
            idle_secs = self.settings.idle_timeout_secs if isinstance(self.settings, Server) else math.inf
            await self.connector.close_idle(idle_secs)
            if self._notify_pending:
                self._notify()
            await trio.sleep_until(next_tick(min(2, max(0.05, idle_secs / 2))))


def _tells_callers_apart(settings: Server | Api) -> bool:
    """If not, an account that one caller links at the upstream's own page would serve them all."""
    if settings.credential:
        return settings.credential.per == "person"
    if not isinstance(settings, Server) or settings.connection_type != "stateful":
        return False
    url = Url(settings.endpoint.get_secret_value() if settings.endpoint else "")
    flags = (argument.get_secret_value() for argument in settings.args)
    names = [
        *settings.extra_headers,
        *settings.env,
        *url.params,
        *(flag for flag in flags if flag.startswith("-")),
    ]
    shared = settings.auth_header or settings.oauth or settings.client_cert or url.userinfo
    return not (shared or any(map(names_a_credential, names)))
