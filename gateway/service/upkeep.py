"""Follows changes that other processes make to the state, and ends what has lost its right to exist."""

import logging
from typing import NoReturn

import trio

from gateway.errors import StateError
from gateway.service.core import Core
from gateway.store import keys, meta
from gateway.store.approvals import Approval

log = logging.getLogger("gateway")

_POLL_SECS = 0.5


def objection(core: Core, approval: Approval) -> str | None:
    """Why an open approval can no longer be used."""
    if core.draining.is_set():
        return "the gateway stopped"
    caller = core.keyring.current(approval.key_id)
    if caller is None:
        return "its key no longer works"
    if approval.session_id and not core.sessions.exists(approval.session_id, approval.key_id):
        return "its session ended"
    offer = core.fleet.view(caller).find(approval.tool)
    if offer is None:
        return "the call is no longer allowed"
    digest = core.ledger.tool_digest(offer.tool, core.fleet.upstreams[offer.tool.server].address)
    return None if approval.binding.startswith(digest) else "the tool has changed"


async def follow_state(core: Core) -> NoReturn:
    """While the state cannot be read, the keys last seen stay in force."""
    seen, failing, database = -1, False, core.database
    while True:
        await trio.sleep(_POLL_SECS)
        try:
            if (counter := await database.read(meta.change_counter)) != seen:
                config = core.config
                stored = await database.read(keys.all_keys)
                if core.config is config:  # else a reload has brought newer keys meanwhile
                    core.keyring.load(stored)
                    seen = counter
            failing = False
        except StateError as error:
            if not failing:
                log.error("%s", error)
            failing = True
        core.sessions.sweep(core.keyring.current)
        core.fleet.release(lambda owner: core.keyring.current(owner.key_id) is None)
        for throttle in core.fleet.throttles.values():
            throttle.tidy()
