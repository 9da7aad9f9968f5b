"""Client sessions that any process can serve.

A session's public id carries what was agreed, sealed, so that it outlives the process that opened it and needs no
write to begin. The state adds only when it was last used, its log level, and that it has ended.
"""

import secrets
import time
from contextlib import suppress
from typing import Any

import trio

from gateway.calls.client_sessions import ClientSession, ClientSessions, session_not_found
from gateway.cluster.bus import MessageBus, Rpc, Undelivered
from gateway.cluster.membership import Membership
from gateway.errors import RpcError, StateError
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.store import cluster
from gateway.store.cluster import SessionRow
from gateway.store.db import Database
from gateway.store.encryption import Sealer

_SYNC_SECS = 5


class SharedSessions:
    """Lets a session that one process opened continue on any other. With one process it adds nothing."""

    def __init__(
        self,
        sessions: ClientSessions,
        database: Database,
        sealer: Sealer,
        members: Membership,
        bus: MessageBus,
    ) -> None:
        self._sessions = sessions
        self._database = database
        self._sealer = sealer
        self._members = members
        self._bus = bus
        self._unwritten: dict[str, SessionRow] = {}
        sessions.on_eviction = self._note_eviction

    def publish(self, session: ClientSession) -> str:
        """The id that the client is given."""
        if not self._members.shared:
            return session.id
        self._enable_broadcast(session)
        agreed = jsonrpc.encode([session.revision, session.capabilities, int(time.time())])
        sealed = self._sealer.seal(agreed, f"session/{session.principal_id}/{session.id}")
        session.public_id = f"{session.id}.{sealed}"
        return session.public_id

    async def find(self, public_id: str, principal_id: str) -> ClientSession:
        session_id, _, sealed = public_id.partition(".") if self._members.shared else (public_id, "", "")
        known = self._members.shared and self._sessions.get(session_id, principal_id)
        if not self._members.shared or (known and known.public_id == public_id):
            return self._sessions.find(session_id, principal_id)
        try:
            revision, capabilities, opened_at = jsonrpc.decode(
                self._sealer.open(sealed, f"session/{principal_id}/{session_id}")
            )
        except StateError:
            raise session_not_found() from None
        row = self._unwritten.get(session_id)
        if not (row and row.ended) and not self._members.db_unreachable_secs:
            with suppress(StateError):
                row = await self._database.read(cluster.session, session_id) or row
        if (update := self._unwritten.get(session_id)) and update.ended:
            row = update
        last_used = row.last_used if row else opened_at + 1
        if (row and row.ended) or last_used < time.time() - self._sessions.limits().session_idle_secs:
            raise session_not_found()
        if not self._sessions.get(session_id, principal_id):
            session = self._sessions.open(principal_id, session_id)
            session.initialize(revision, capabilities)
            session.public_id = public_id
            session.log_level = (row and row.log_level) or session.log_level
            self._enable_broadcast(session)
        return self._sessions.find(session_id, principal_id)

    def _enable_broadcast(self, session: ClientSession) -> None:
        def broadcast(**update: Any) -> None:
            self._bus.broadcast("session", {"id": session.id, "key": session.principal_id, **update})

        session.broadcast = broadcast

    async def end(self, session: ClientSession) -> None:
        self._sessions.end(session)
        await self._save_and_broadcast(session, SessionRow(time.time(), 1, None))

    def _note_eviction(self, session: ClientSession) -> None:
        """Mark it ended. Otherwise its id would reopen it, silently without its subscriptions and upstream sessions."""
        if session.broadcast:
            row = self._unwritten[session.id] = SessionRow(time.time(), 1, None)
            session.broadcast(row=row)

    async def share_log_level(self, session: ClientSession) -> None:
        await self._save_and_broadcast(session, SessionRow(time.time(), 0, session.log_level))

    async def _save_and_broadcast(self, session: ClientSession, row: SessionRow) -> None:
        """On return, the client's next request sees it wherever that lands."""
        if session.broadcast:
            self._unwritten[session.id] = row
            if not self._members.db_unreachable_secs:
                with suppress(StateError):
                    await self._write()
                    await self._bus.ask_all(
                        "session", {"id": session.id, "key": session.principal_id, "row": row}
                    )
                    return
            session.broadcast(row=row)  # the bus sends it when the state is back

    async def on_update(self, update: Json, _: Rpc) -> Json:
        if "row" in update and (row := SessionRow(*update["row"])).ended:
            self._unwritten[update["id"]] = row  # it may not be in the state yet
        if session := self._sessions.get(update["id"], update["key"]):
            if "row" in update:
                self._apply(session, SessionRow(*update["row"]))
            elif "for_client" in update and session.streams:
                session.notify(update["for_client"])
            elif "from_client" in update:
                self._sessions.handle(session, update["from_client"])
        return {}

    def _apply(self, session: ClientSession, row: SessionRow) -> None:
        session.log_level = row.log_level or session.log_level
        session.last_used = max(session.last_used, trio.current_time() - (time.time() - row.last_used))
        if row.ended:
            self._sessions.end(session)

    async def _write(self) -> None:
        if rows := dict(self._unwritten):
            # Dated now, however long they have waited, since the others read only recent rows.
            dated = {name: row._replace(last_used=time.time()) for name, row in rows.items()}
            await self._database.write(cluster.save_sessions, dated)
            self._unwritten = {
                name: row for name, row in self._unwritten.items() if rows.get(name) is not row
            }

    async def run(self) -> None:
        """Exchange, now and then, what each process knows of the sessions' use."""
        synced_at = time.time()
        while self._members.shared:
            pause = min(_SYNC_SECS, self._sessions.limits().session_idle_secs / 4)
            await trio.sleep(pause)
            now, shared = time.time(), [session for session in self._sessions if session.broadcast]
            for session in shared:
                if session.used or session.busy:
                    session.used = False
                    self._unwritten.setdefault(session.id, SessionRow(now, 0, None))
            with suppress(StateError):
                await self._write()
                rows = (
                    await self._database.read(cluster.sessions_changed_since, synced_at - 2 * _SYNC_SECS)
                    if shared
                    else {}
                )
                synced_at = now
                for session in shared:
                    if session.id in rows:
                        self._apply(session, rows[session.id])

    def new_stream_id(self) -> str:
        """An HTTP+SSE session lives and dies with its stream, so its id names the process that holds that."""
        return f"{self._members.process}.{secrets.token_urlsafe(24)}"

    async def other_holder_of(self, stream_id: str) -> str | None:
        """The process that holds an HTTP+SSE session's stream, if that is another living one."""
        process = stream_id.partition(".")[0]
        is_other = self._members.shared and process != self._members.process
        return process if is_other and await self._members.lives(process) else None

    async def forward_post(self, process: str, posted: Json) -> None:
        """Raises the RpcError with which that process refused the message."""
        try:
            reply = await self._bus.ask(self._bus.new_rpc(process), "stream", posted)
        except Undelivered:
            if process not in self._members.living:
                raise session_not_found() from None
            raise RpcError(
                jsonrpc.INTERNAL_ERROR, "The process that holds this stream cannot be reached", status=503
            ) from None
        if reply:
            raise RpcError(reply["code"], reply["message"], status=reply["status"])
