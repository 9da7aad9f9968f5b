"""The wiring: builds the objects, opens the nursery tree, and shuts it down in order."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import trio

from gateway.config.load import LoadedConfig
from gateway.errors import StateError
from gateway.service import keyring, upkeep
from gateway.service.approvals.desk import ApprovalDesk
from gateway.service.approvals.ledger import Ledger
from gateway.service.approvals.running import Runner
from gateway.service.approvals.sweeper import sweep
from gateway.service.calls import Calls
from gateway.service.core import Core
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.methods import Methods
from gateway.service.sessions import Sessions
from gateway.service.vetting import Vetting
from gateway.store import approvals, keys, revisions, sealing
from gateway.store.db import Connection, Database
from gateway.tools.rest_tools import compile_rest
from gateway.upstream.connector import Owner
from gateway.web.app import App
from gateway.web.server import WebServer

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
    task_status: trio.TaskStatus[Running] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until `Running.stop`. Raises OperatorError if it cannot start."""
    config, rest = loaded.config, compile_rest(loaded)
    server = WebServer(config.tls)
    with closing(server):
        url = await server.bind(config.listen)
        with Database(config.state) as database:
            sealer = database.transact(sealing.open_sealer, config.state, environ)
            ring, fleet, dispatcher = keyring.Keyring(), Fleet(config, rest), Dispatcher()
            ring.admin_digest, new_admin_token = database.transact(_accept, sealer, loaded)
            ring.load(database.query(keys.all_keys))
            vetting, ledger = Vetting(fleet, ring), Ledger(database, sealer, secrets.token_hex(8))
            runner = Runner(ledger, vetting, dispatcher)
            desk = ApprovalDesk(ledger, runner, lambda: core.config.approvals)
            sessions = Sessions(
                config.limits, lambda ended: fleet.release(Owner(ended.key_id, ended.id).__eq__)
            )
            methods = Methods(fleet, ring, Calls(fleet, vetting, desk, dispatcher))
            core: Core = Core(config, ring, sessions, fleet, methods, ledger)

            def stop() -> None:
                core.draining.set()
                desk.closed = True
                ledger.nudge()
                dispatcher.cut_off_after(core.config.limits.drain_secs)
                server.stop()

            async with trio.open_nursery() as upstreams:
                await upstreams.start(fleet.run)
                async with trio.open_nursery() as services:
                    services.start_soon(upkeep.follow_state, core, database)
                    services.start_soon(sweep, ledger, runner, partial(upkeep.objection, core))
                    app = App(core)
                    task_status.started(Running(url, core, new_admin_token, stop))
                    await server.serve(app, lambda: core.config.limits.drain_secs + _LAST_WORDS_SECS)
                    services.cancel_scope.cancel()
                fleet.stop()
            with suppress(StateError):  # the next start does the same
                database.transact(approvals.close_after, ledger.process, time.time())


def _accept(db: Connection, sealer: sealing.Sealer, loaded: LoadedConfig) -> tuple[str, str | None]:
    config = loaded.config
    keys.mirror_file(db, keyring.keys_of_file(config), config.key_groups)
    revisions.record(db, sealer, {"file": loaded.document}, "file", time.time())
    for process in {approval.process for approval in approvals.unfinished(db)}:
        approvals.close_after(db, process, time.time())
    return keyring.settle_admin_token(db, config)
