"""Applies changes to keys and pauses, whichever process made them, and closes the sessions of removed keys."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import trio

from gateway.auth import admin
from gateway.auth.authenticator import Authenticator
from gateway.calls.approvals.repository import ApprovalRepository
from gateway.calls.client_sessions import ClientSessions
from gateway.cluster.bus import MessageBus, Rpc
from gateway.concurrency import next_tick
from gateway.errors import StateError
from gateway.fleet.fleet import Fleet
from gateway.fleet.restarts import Restarts
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.store import console, keys, meta, revisions
from gateway.store.db import Connection, Database

log = logging.getLogger("gateway")

_POLL_SECS = 0.5
_RECORD_USES_SECS = 30


class _SharedState(NamedTuple):
    """What can change without a new revision, and the latest revision's number."""

    keys: list[keys.StoredKey]
    paused: frozenset[str]
    admin_digest: str | None
    revision: int


def _read_shared_state(db: Connection) -> _SharedState:
    return _SharedState(
        keys.all_keys(db), console.paused(db), admin.stored_digest(db), revisions.latest_number(db)
    )


@dataclass(frozen=True)
class StateSync:
    """Keeps this process's memory in step with the state database."""

    database: Database
    config_manager: ConfigManager
    authenticator: Authenticator
    fleet: Fleet
    sessions: ClientSessions
    approvals: ApprovalRepository
    bus: MessageBus
    restarts: Restarts
    _committing: trio.Lock = field(default_factory=trio.Lock, init=False)

    async def commit_and_apply(self, operation: Callable[[Connection], object]) -> None:
        """Change keys or pauses. On return the change is in force in every process."""

        def change(db: Connection) -> _SharedState:
            operation(db)
            return _read_shared_state(db)

        async with self._committing:  # else an older snapshot could be applied last
            self._apply(await self.database.write(change))
        self._close_orphaned_sessions()
        self.approvals.wake()
        await self.broadcast()

    async def broadcast(self) -> None:
        """Have the other processes read a change now, so that the next request sees it wherever it lands."""
        await self.bus.ask_all("catch_up", {})

    async def on_broadcast(self, _content: Json, _: Rpc) -> Json:
        with suppress(StateError):  # the next poll reads it instead
            await self.config_manager.catch_up()
            await self._refresh()
        return {}

    async def run(self) -> None:
        """While the state cannot be read, the keys last seen stay in force."""
        self.fleet.set_paused(self.config_manager.current.paused)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._record_key_uses)
            await self._poll()

    def _apply(self, state: _SharedState) -> None:
        self.config_manager.latest_seen = state.revision
        self.authenticator.keys.load(state.keys)
        self.fleet.set_paused(state.paused)
        self.restarts.look_now()
        if state.admin_digest and self.config_manager.config.admin_token is None:
            self.authenticator.admin_digest = state.admin_digest

    async def _refresh(self) -> None:
        while True:
            version = self.authenticator.keys.version
            state = await self.database.read(_read_shared_state)
            if self.authenticator.keys.version == version:  # else newer keys were loaded during the read
                return self._apply(state)

    def _close_orphaned_sessions(self) -> None:
        self.sessions.sweep(self.authenticator.groups_of)
        self.fleet.release(lambda owner: not self.authenticator.groups_of(owner.principal_id))

    async def _poll(self) -> NoReturn:
        seen, failing = (-1, -1), False
        while True:
            await trio.sleep_until(next_tick(_POLL_SECS))
            try:
                counter = await self.database.read(meta.change_counter)
                if (counter, self.authenticator.keys.version) != seen:
                    await self._refresh()
                    seen = counter, self.authenticator.keys.version
                failing = False
            except StateError as error:
                if not failing:
                    log.error("%s", error)
                failing = True
            self._close_orphaned_sessions()
            for limits in self.fleet.limits.values():
                limits.prune()

    async def _record_key_uses(self) -> NoReturn:
        """Requests only note the time in memory. What cannot be written waits for the next round."""
        recorded: dict[str, float] = {}

        async def record() -> None:
            if changed := dict(self.authenticator.keys.last_uses.items() - recorded.items()):
                with suppress(StateError):
                    await self.database.write(keys.save_last_uses, changed)
                    recorded.update(changed)

        try:
            while True:
                await trio.sleep(_RECORD_USES_SECS)
                await record()
        finally:
            with trio.CancelScope(shield=True):
                await record()
