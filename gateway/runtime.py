"""The wiring: builds the objects, opens the nursery tree, and shuts it down in order."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import trio

from gateway.config.load import LoadedConfig
from gateway.service import keyring, upkeep
from gateway.service.calls import Calls
from gateway.service.core import Core
from gateway.service.fleet import Fleet
from gateway.service.methods import Methods
from gateway.service.sessions import Sessions
from gateway.store import keys, revisions, sealing
from gateway.store.db import Connection, Database
from gateway.upstream.connector import Owner
from gateway.web.app import App
from gateway.web.server import WebServer


@dataclass
class Running:
    url: str
    core: Core
    new_admin_token: str | None
    _server: WebServer

    def stop(self) -> None:
        """Stop accepting, and let calls in flight finish."""
        self.core.draining.set()
        self._server.stop()


async def serve(
    loaded: LoadedConfig,
    environ: Mapping[str, str],
    task_status: trio.TaskStatus[Running] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until `Running.stop`. Raises OperatorError if it cannot start."""
    config = loaded.config
    server = WebServer(config.tls)
    with closing(server):
        url = await server.bind(config.listen)
        with Database(config.state) as database:
            core = _build_core(loaded)
            core.keyring.admin_digest, new_admin_token = database.transact(_accept, loaded, environ)
            core.keyring.load(database.query(keys.all_keys))

            async with trio.open_nursery() as upstreams:
                await upstreams.start(core.fleet.run)
                async with trio.open_nursery() as services:
                    services.start_soon(upkeep.follow_state, core, database)
                    app = App(core)
                    task_status.started(Running(url, core, new_admin_token, server))
                    await server.serve(app, lambda: core.config.limits.drain_secs)
                    services.cancel_scope.cancel()
                core.fleet.stop()


def _build_core(loaded: LoadedConfig) -> Core:
    config = loaded.config
    fleet, ring = Fleet(config), keyring.Keyring()
    sessions = Sessions(config.limits, lambda ended: fleet.release(Owner(ended.key_id, ended.id).__eq__))
    return Core(config, ring, sessions, fleet, Methods(fleet, ring, Calls(fleet)))


def _accept(db: Connection, loaded: LoadedConfig, environ: Mapping[str, str]) -> tuple[str, str | None]:
    config = loaded.config
    sealer = sealing.open_sealer(db, config.state, environ)
    keys.mirror_file(db, keyring.keys_of_file(config), config.key_groups)
    revisions.record(db, sealer, {"file": loaded.document}, "file", time.time())
    return keyring.settle_admin_token(db, config)
