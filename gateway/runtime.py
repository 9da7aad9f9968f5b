"""A gateway's lifetime, from top to bottom: start, the nursery tree, and an orderly shutdown."""

import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from gateway.cluster.membership import Membership
from gateway.config.load import LoadedConfig
from gateway.config.model import Address
from gateway.errors import StateError
from gateway.observability.metrics import Metrics
from gateway.reload.manager import AppliedConfig, ConfigManager
from gateway.services import Services
from gateway.store import encryption, events
from gateway.store.db import Database
from gateway.store.leases import Lease
from gateway.web.app import App
from gateway.web.http.server import WebServer, check_tls

_LAST_REPLIES_SECS = 1  # for the answers to calls that shutdown cut off


@dataclass
class Running:
    """A gateway that has started, as its command sees it."""

    url: str
    services: Services
    new_admin_token: str | None
    stop: Callable[[], None]


async def serve(
    loaded: LoadedConfig,
    environ: Mapping[str, str],
    listen: Address | None = None,
    on_reload: Callable[[AppliedConfig], None] = lambda _: None,
    sockets: Sequence[socket.socket] | None = None,
    task_status: trio.TaskStatus[Running] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until `Running.stop`. Raises OperatorError if it cannot start. With `sockets` it is a worker."""
    config, metrics, listen = loaded.config, Metrics(), listen or loaded.config.listen
    with ExitStack() as held:
        held.callback(events.actor.reset, events.actor.set(events.GATEWAY))
        server = held.enter_context(closing(WebServer(config.tls, config.limits, metrics)))
        url = server.listen(listen, sockets)
        database = held.enter_context(Database(config.state))
        sealer = database.transact(encryption.open_sealer, config.state, environ)
        members = _join(
            database, config.state if isinstance(config.state, Path) else None, bool(sockets), held
        )
        alone = members.living == {members.process}
        config_manager = ConfigManager(loaded, environ, database, sealer, metrics, check_tls, alone)
        services = Services(config_manager, database, sealer, members, metrics, url, environ)
        # The revision in force may not be this file.
        server.reconfigure(config_manager.config.tls, config_manager.config.limits)

        def apply(applied: AppliedConfig) -> None:
            services.apply(applied)
            server.reconfigure(applied.config.tls, applied.config.limits)
            on_reload(applied)

        def stop() -> None:
            database.begin_stopping()
            services.begin_draining()
            server.stop(config_manager.config.limits.drain_secs + _LAST_REPLIES_SECS)

        def stop_if_superseded() -> None:
            if database.superseded and not services.status.draining.is_set():
                stop()

        config_manager.on_change = apply
        members.on_change.append(stop_if_superseded)
        running = Running(url, services, config_manager.current.new_admin_token, stop)
        await _run(services, server, App(services, listen), partial(task_status.started, running))
        if database.superseded:
            raise StateError(f"{database.superseded}, so this process has stopped")


def _join(database: Database, state_file: Path | None, is_worker: bool, held: ExitStack) -> Membership:
    """Register this process. Approvals that dead processes left open are closed now, and its own when it ends."""
    lease = held.enter_context(closing(Lease(secrets.token_hex(8), state_file)))
    database.transact(lease.enter)

    def leave() -> None:
        with suppress(StateError):  # else whoever comes next does it
            database.transact(lease.reap, lease.process)

    held.callback(leave)
    database.transact(lease.reap_dead)
    return Membership(database, lease, shared=is_worker or state_file is None)


async def _run(services: Services, server: WebServer, app: App, started: Callable[[], None]) -> None:
    """Each nursery outlives those inside it, so parts stop in the reverse order of their start."""
    manager = services.config_manager
    async with trio.open_nursery() as outermost:
        await outermost.start(services.exports.run)
        outermost.start_soon(services.audit.run)
        outermost.start_soon(services.members.run)
        async with trio.open_nursery() as upstreams:
            await upstreams.start(services.fleet.run, manager.config, manager.current.rest)
            async with trio.open_nursery() as tasks:
                for owner in services.task_owners:
                    await tasks.start(owner)
                for task in services.background_tasks:
                    tasks.start_soon(task)
                started()
                await server.serve(app)
                with trio.move_on_after(manager.config.limits.drain_secs + _LAST_REPLIES_SECS):
                    await services.bus.finish_serving()
                    await services.task_runs.finish()
                tasks.cancel_scope.cancel()
            await manager.close()
            services.fleet.stop()
        outermost.cancel_scope.cancel()
