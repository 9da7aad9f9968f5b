"""All upstreams, and the catalog that is made from them."""

import logging
from collections.abc import Callable, Mapping

import trio

from gateway.config.model import Config
from gateway.service.keyring import Caller
from gateway.tools.catalog import Catalog, Group, Shelf, View
from gateway.tools.rest_tools import RestApi
from gateway.upstream.connector import Owner
from gateway.upstream.supervisor import Supervisor

log = logging.getLogger("gateway")


class Fleet:
    def __init__(self, config: Config, rest: Mapping[str, RestApi]) -> None:
        self._chat_fallback = config.approvals.fallback == "chat"
        self._groups = {name: Group(settings) for name, settings in config.key_groups.items()}
        self.upstreams = {
            name: Supervisor(name, settings, rest.get(name), self._upstream_changed)
            for name, settings in config.upstreams.items()
            if settings.enabled
        }
        self._shelves = {name: Shelf(name, up.settings, None) for name, up in self.upstreams.items()}
        self.catalog = Catalog(self._shelves.values(), self._groups, chat_fallback=self._chat_fallback)
        self.catalog_replaced = trio.Event()
        self.ready = trio.Event()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Returns once `stop` has been called and every upstream has closed."""
        async with trio.open_nursery() as nursery:
            for upstream in self.upstreams.values():
                nursery.start_soon(upstream.run)
            task_status.started()
            for upstream in self.upstreams.values():
                await upstream.settled.wait()
            self.ready.set()

    def stop(self) -> None:
        for upstream in self.upstreams.values():
            upstream.stop()

    def view(self, caller: Caller) -> View:
        return self.catalog.view(caller.group, caller.server)

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        for upstream in self.upstreams.values():
            upstream.connector.release(belongs)

    def _upstream_changed(self, upstream: Supervisor) -> None:
        level = logging.WARNING if upstream.problem else logging.INFO
        log.log(level, "server %s: %s", upstream.name, describe(upstream))
        self._shelves[upstream.name] = Shelf(upstream.name, upstream.settings, upstream.tools)
        self.catalog = Catalog(self._shelves.values(), self._groups, chat_fallback=self._chat_fallback)
        replaced, self.catalog_replaced = self.catalog_replaced, trio.Event()
        replaced.set()


def describe(upstream: Supervisor) -> str:
    if upstream.problem or upstream.tools is None:
        return f"{upstream.state}: it {upstream.problem}" if upstream.problem else upstream.state
    count = len(upstream.tools)
    text = f"{upstream.state}, {count} tool{'' if count == 1 else 's'}, {upstream.connector.detail}"
    if unmatched := upstream.settings.unmatched_overrides(tool.name for tool in upstream.tools):
        text += f"; these `tools` entries match no tool: {', '.join(unmatched)}"
    return text
