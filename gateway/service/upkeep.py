"""Follows changes that other processes make to the state, and ends what has lost its right to exist."""

import logging
from typing import NoReturn

import trio

from gateway.errors import StateError
from gateway.service.core import Core
from gateway.store import keys, meta
from gateway.store.approvals import Approval
from gateway.store.db import Database

log = logging.getLogger("gateway")

_POLL_SECS = 0.5


def objection(core: Core, approval: Approval) -> str | None:
    """Why an open approval can no longer be used."""
    if core.draining.is_set():
        return "the gateway stopped"
    if core.keyring.current(approval.key_id) is None:
        return "its key no longer works"
    if approval.session_id and not core.sessions.exists(approval.session_id, approval.key_id):
        return "its session ended"
    return None


async def follow_state(core: Core, database: Database) -> NoReturn:
    """While the state cannot be read, the keys last seen stay in force."""
    seen, failing = -1, False
    while True:
        await trio.sleep(_POLL_SECS)
        try:
            if (counter := await database.read(meta.change_counter)) != seen:
                core.keyring.load(await database.read(keys.all_keys))
                seen = counter
            failing = False
        except StateError as error:
            if not failing:
                log.error("%s", error)
            failing = True
        core.sessions.sweep(core.keyring.current)
        core.fleet.release(lambda owner: core.keyring.current(owner.key_id) is None)
