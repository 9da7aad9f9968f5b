"""A gateway's lifetime, from top to bottom: start, the nursery tree, and an orderly shutdown."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import trio

from gateway.config.load import LoadedConfig
from gateway.config.model import Address
from gateway.errors import StateError
from gateway.service import upkeep
from gateway.service.approvals.sweeper import sweep
from gateway.service.core import Core
from gateway.service.metrics import Metrics
from gateway.service.reload import Accepted, Configurator
from gateway.store import approvals, sealing
from gateway.store.db import Connection, Database
from gateway.web.app import App
from gateway.web.server import WebServer, check_tls

_LAST_WORDS_SECS = 1  # for the answers to calls that shutdown cut off


@dataclass
class Running:
    url: str
    core: Core
    new_admin_token: str | None
    stop: Callable[[], None]


async def serve(
    loaded: LoadedConfig,
    environ: Mapping[str, str],
    listen: Address | None = None,
    on_reload: Callable[[Accepted], None] = lambda _: None,
    task_status: trio.TaskStatus[Running] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until `Running.stop`. Raises OperatorError if it cannot start."""
    config, metrics = loaded.config, Metrics()
    server = WebServer(config.tls, config.limits, metrics)
    with closing(server):
        url = await server.bind(listen or config.listen)
        with Database(config.state) as database:
            sealer = database.transact(sealing.open_sealer, config.state, environ)
            configurator = Configurator(loaded, environ, database, sealer, metrics, check_tls)
            database.transact(_settle_after_earlier_processes)
            core, first = Core(configurator, database, sealer, metrics, url), configurator.current

            def apply(accepted: Accepted) -> None:
                core.apply(accepted)
                server.reconfigure(accepted.config.tls, accepted.config.limits)
                on_reload(accepted)

            def stop() -> None:
                core.begin_draining()
                server.stop(core.config.limits.drain_secs + _LAST_WORDS_SECS)

            configurator.on_change = apply
            async with trio.open_nursery() as recording:
                recording.start_soon(core.audit.run)
                async with trio.open_nursery() as upstreams:
                    await upstreams.start(core.fleet.run, first.config, first.rest)
                    async with trio.open_nursery() as services:
                        await services.start(core.live_calls.run)
                        await services.start(core.announcements.run)
                        services.start_soon(configurator.watch)
                        services.start_soon(core.search.run)
                        services.start_soon(core.identity.run)
                        services.start_soon(core.notices.run)
                        services.start_soon(core.pins.run)
                        services.start_soon(upkeep.follow_state, core)
                        services.start_soon(sweep, core.ledger, core.runner, partial(upkeep.objection, core))
                        app = App(core, listen or config.listen)
                        task_status.started(Running(url, core, first.new_admin_token, stop))
                        await server.serve(app)
                        services.cancel_scope.cancel()
                    await configurator.close()
                    core.fleet.stop()
                recording.cancel_scope.cancel()
            with suppress(StateError):  # the next start does the same
                database.transact(approvals.close_after, core.ledger.process, time.time())


def _settle_after_earlier_processes(db: Connection) -> None:
    for process in {approval.process for approval in approvals.unfinished(db)}:
        approvals.close_after(db, process, time.time())
