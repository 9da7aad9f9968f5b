"""Follows changes that other processes make to the state, and ends what has lost its right to exist."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

import trio

from gateway.errors import StateError
from gateway.protocol.jsonrpc import Json
from gateway.service.cluster.mail import Conversation
from gateway.service.core import Core
from gateway.store import console, keys, meta, revisions
from gateway.store.approvals import Approval
from gateway.store.db import Connection

log = logging.getLogger("gateway")

_POLL_SECS = 0.5
_RECORD_USES_SECS = 30


def objection(core: Core, approval: Approval) -> str | None:
    """Why an open approval can no longer be used."""
    if core.draining.is_set():
        return "the gateway stopped"
    groups = core.keyring.groups_of(approval.key_id)
    if not groups:
        return "its key no longer works"
    if approval.session_id and not core.sessions.exists(approval.session_id, approval.key_id):
        return "its session ended"
    offer = next(filter(None, (core.fleet.catalog.view(group).find(approval.tool) for group in groups)), None)
    if offer is None:
        return "the call is no longer allowed"
    digest = core.ledger.tool_digest(offer.tool, core.fleet.upstreams[offer.tool.server].address)
    return None if approval.binding.startswith(digest) else "the tool has changed"


class _Standing(NamedTuple):
    """What can change without a new revision, and the latest one's number."""

    keys: list[keys.StoredKey]
    paused: frozenset[str]
    admin_digest: str | None
    revision: int


def _read_standing(db: Connection) -> _Standing:
    digest = meta.get(db, "admin_token_digest")
    return _Standing(keys.all_keys(db), console.paused(db), digest, revisions.latest_number(db))


def _adopt(core: Core, standing: _Standing) -> None:
    core.configurator.latest_seen = standing.revision
    core.keyring.load(standing.keys)
    core.fleet.set_paused(standing.paused)
    if standing.admin_digest and core.config.admin_token is None:
        core.keyring.admin_digest = standing.admin_digest


async def amend(core: Core, operation: Callable[[Connection], object]) -> None:
    """Change keys or pauses. The change is in force on return."""

    def change(db: Connection) -> _Standing:
        operation(db)
        return _read_standing(db)

    _adopt(core, await core.database.write(change))
    _end_orphans(core)
    core.ledger.nudge()
    await spread(core)


async def spread(core: Core) -> None:
    """Have the other processes take up a change now, so that the next request sees it wherever it lands."""
    if core.members.shared:
        await core.mail.ask_everyone("catch_up", {})


async def _refresh(core: Core) -> None:
    while True:
        loads = core.keyring.loads
        standing = await core.database.read(_read_standing)
        if core.keyring.loads == loads:  # else something newer may have come meanwhile
            return _adopt(core, standing)


def _end_orphans(core: Core) -> None:
    core.sessions.sweep(core.keyring.groups_of)
    core.fleet.release(lambda owner: not core.keyring.groups_of(owner.key_id))


async def follow_state(core: Core) -> None:
    async def catch_up(_content: Json, _: Conversation) -> Json:
        with suppress(StateError):  # the poll makes up for it
            await core.configurator.catch_up()
            await _refresh(core)
        return {}

    core.mail.services["catch_up"] = catch_up
    core.fleet.set_paused(core.configurator.current.paused)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_record_key_uses, core)
        await _follow(core)


async def _follow(core: Core) -> NoReturn:
    """While the state cannot be read, the keys last seen stay in force."""
    seen, failing, database = (-1, -1), False, core.database
    while True:
        await trio.sleep(_POLL_SECS)
        try:
            counter = await database.read(meta.change_counter)
            if (counter, core.keyring.loads) != seen:
                await _refresh(core)
                seen = counter, core.keyring.loads
            failing = False
        except StateError as error:
            if not failing:
                log.error("%s", error)
            failing = True
        _end_orphans(core)
        for throttle in core.fleet.throttles.values():
            throttle.tidy()


async def _record_key_uses(core: Core) -> NoReturn:
    """Requests only note the time in memory. What cannot be written waits for the next round."""
    recorded: dict[str, float] = {}

    async def record() -> None:
        if news := dict(core.keyring.last_uses.items() - recorded.items()):
            with suppress(StateError):
                await core.database.write(keys.note_uses, news)
                recorded.update(news)

    try:
        while True:
            await trio.sleep(_RECORD_USES_SECS)
            await record()
    finally:
        with trio.CancelScope(shield=True):
            await record()
