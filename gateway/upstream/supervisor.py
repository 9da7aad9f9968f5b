"""One upstream's lifetime: its nursery, its tool list, and the calls in flight to it."""

import logging
import math
import random
from collections.abc import Callable
from typing import Literal

import trio

from gateway.config.model import Api, Server
from gateway.errors import UpstreamFailure
from gateway.tools.definitions import Tool
from gateway.tools.rest_tools import RestApi
from gateway.upstream.connector import Connector
from gateway.upstream.mcp import McpConnector
from gateway.upstream.rest import RestConnector
from gateway.upstream.tasks import Backoff, Tasks

log = logging.getLogger("gateway")

FIRST_LISTING_SECS = 5
_REFRESH_SECS = 60
_LISTING_GAP_SECS = 0.1


class Supervisor:
    """Keeps trying for as long as it runs. No failure of the upstream, or of this code, leaves `run`."""

    def __init__(
        self,
        name: str,
        settings: Server | Api,
        rest: RestApi | None,
        on_change: Callable[["Supervisor"], None],
    ) -> None:
        self.name = name
        self.settings = settings
        self.tools: list[Tool] | None = None
        self.problem: str | None = None
        # Set when the first listing has ended, or has had its time.
        self.settled = trio.Event()
        self._on_change = on_change
        self._stale = trio.Event()
        self._stopping = trio.Event()
        self._tasks = Tasks(name)
        self.connector: Connector
        if rest is not None:
            self.address = rest.base_url
            self.connector = RestConnector(name, settings, rest.base_url, rest.tools)
        else:
            assert isinstance(settings, Server)
            self.address = settings.endpoint.get_secret_value()
            self.connector = McpConnector(name, settings, self._tasks, self.refresh_soon)

    @property
    def stateful(self) -> bool:
        return isinstance(self.settings, Server) and self.settings.connection_type == "stateful"

    @property
    def state(self) -> Literal["starting", "healthy", "unhealthy"]:
        if self.problem:
            return "unhealthy"
        return "starting" if self.tools is None else "healthy"

    def refresh_soon(self) -> None:
        self._stale.set()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(self._tasks.run)
            upkeep = [self._tasks.start(work) for work in (self._keep_listing, self._keep_tidy, self._settle)]
            try:
                await self._stopping.wait()
            finally:
                for scope in upkeep:
                    scope.cancel()
                with trio.CancelScope(shield=True):
                    await self.connector.close()
                self.settled.set()
                nursery.cancel_scope.cancel()

    async def _settle(self) -> None:
        with trio.move_on_after(FIRST_LISTING_SECS):
            await self.settled.wait()
        if not self.settled.is_set():
            self._report(self.tools, f"has not listed its tools within {FIRST_LISTING_SECS} s")

    async def _keep_listing(self) -> None:
        backoff = Backoff(0.25, 5)
        while True:
            self._stale = trio.Event()
            if await self._list_once():
                backoff.reset()
                await trio.sleep(_LISTING_GAP_SECS)
                with trio.move_on_after(_REFRESH_SECS * random.uniform(0.8, 1)):
                    await self._stale.wait()
            else:
                await trio.sleep(backoff.next_delay())

    async def _list_once(self) -> bool:
        patience = max(self.settings.timeout_secs, FIRST_LISTING_SECS)
        problem = f"did not list its tools within {patience:g} s"
        try:
            with trio.move_on_after(patience):
                self._report(await self.connector.list_tools(), None)
                return True
        except UpstreamFailure as failure:
            problem = str(failure)
        except Exception:
            log.exception("server %s: listing its tools failed", self.name)
            problem = "could not be listed; the gateway's log has the cause"
        self._report(self.tools, problem)
        return False

    def _report(self, tools: list[Tool] | None, problem: str | None) -> None:
        changed = tools is not self.tools or problem != self.problem
        self.tools, self.problem = tools, problem
        if changed:
            self._on_change(self)
        self.settled.set()

    async def _keep_tidy(self) -> None:
        while True:
            idle_secs = self.settings.idle_timeout_secs if isinstance(self.settings, Server) else math.inf
            await trio.sleep(min(2, max(0.05, idle_secs / 2)))
            await self.connector.tidy()
