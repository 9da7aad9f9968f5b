"""A gateway's lifetime, from top to bottom: start, the nursery tree, and an orderly shutdown."""

import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from gateway.config.load import LoadedConfig
from gateway.config.model import Address
from gateway.errors import StateError
from gateway.service import upkeep
from gateway.service.approvals.sweeper import sweep
from gateway.service.cluster.members import Members
from gateway.service.core import Core
from gateway.service.metrics import Metrics
from gateway.service.reload import Accepted, Configurator
from gateway.store import sealing
from gateway.store.db import Database
from gateway.store.presence import Presence
from gateway.web.app import App
from gateway.web.inherited import WorkerServer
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
    sockets: Sequence[socket.socket] | None = None,
    task_status: trio.TaskStatus[Running] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until `Running.stop`. Raises OperatorError if it cannot start. With `sockets` it is a worker."""
    config, metrics, listen = loaded.config, Metrics(), listen or loaded.config.listen
    with ExitStack() as held:
        server = held.enter_context(closing(WorkerServer(config.tls, config.limits, metrics)))
        url = server.inherit(sockets, listen) if sockets else await server.bind(listen)
        database = held.enter_context(Database(config.state))
        sealer = database.transact(sealing.open_sealer, config.state, environ)
        members = _join(
            database, config.state if isinstance(config.state, Path) else None, bool(sockets), held
        )
        alone = members.living == {members.process}
        configurator = Configurator(loaded, environ, database, sealer, metrics, check_tls, alone)
        core = Core(configurator, database, sealer, members, metrics, url)
        server.reconfigure(core.config.tls, core.config.limits)  # the latest revision may not be this file

        def apply(accepted: Accepted) -> None:
            core.apply(accepted)
            server.reconfigure(accepted.config.tls, accepted.config.limits)
            on_reload(accepted)

        def stop() -> None:
            core.begin_draining()
            server.stop(core.config.limits.drain_secs + _LAST_WORDS_SECS)

        configurator.on_change = apply
        running = Running(url, core, configurator.current.new_admin_token, stop)
        await _run(core, server, App(core, listen), partial(task_status.started, running))


def _join(database: Database, state_file: Path | None, is_worker: bool, held: ExitStack) -> Members:
    """What earlier processes left open is settled before this one serves, and its own when it ends."""
    presence = held.enter_context(closing(Presence(secrets.token_hex(8), state_file)))
    database.transact(presence.enter)

    def leave() -> None:
        with suppress(StateError):  # else whoever comes next does it
            database.transact(presence.bury, presence.process)

    held.callback(leave)
    database.transact(presence.bury_the_dead)
    return Members(database, presence, shared=is_worker or state_file is None)


async def _run(core: Core, server: WebServer, app: App, started: Callable[[], None]) -> None:
    async with trio.open_nursery() as foundation:
        foundation.start_soon(core.audit.run)
        foundation.start_soon(core.members.run)
        async with trio.open_nursery() as upstreams:
            await upstreams.start(core.fleet.run, core.config, core.configurator.current.rest)
            async with trio.open_nursery() as services:
                await services.start(core.live_calls.run)
                await services.start(core.announcements.run)
                for service in (core.search, core.identity, core.notices, core.pins, core.mail, core.roaming):
                    services.start_soon(service.run)
                services.start_soon(core.configurator.watch)
                services.start_soon(upkeep.follow_state, core)
                services.start_soon(sweep, core.ledger, core.runner, partial(upkeep.objection, core))
                if core.members.shared:
                    services.start_soon(core.shared_limits.run, lambda: core.config.limits)
                started()
                await server.serve(app)
                with trio.move_on_after(core.config.limits.drain_secs + _LAST_WORDS_SECS):
                    await core.mail.finish_serving()
                services.cancel_scope.cancel()
            await core.configurator.close()
            core.fleet.stop()
        foundation.cancel_scope.cancel()
