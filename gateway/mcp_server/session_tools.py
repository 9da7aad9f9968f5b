"""Tools of one session's own, across processes: only the one that holds the upstream session knows them."""

from collections.abc import Callable
from contextlib import suppress

import trio

from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.calls.builtin_tools import SearchTools
from gateway.calls.client_sessions import ClientSessions
from gateway.calls.request import Request
from gateway.cluster.bus import MessageBus, Rpc, Undelivered
from gateway.cluster.membership import Membership
from gateway.errors import StateError
from gateway.fleet.fleet import Fleet
from gateway.fleet.session_catalogs import EVERY_SESSION, WAIT_SECS
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.store import cluster
from gateway.store.db import Database
from gateway.upstream.connector import Owner

_LIST_CHANGED = "notifications/tools/list_changed"


class SessionToolRelay:
    """Tells a client that its own tools have changed, and finds the process that can list them."""

    def __init__(
        self,
        fleet: Fleet,
        authenticator: Authenticator,
        sessions: ClientSessions,
        database: Database,
        members: Membership,
        bus: MessageBus,
    ) -> None:
        self._listeners: dict[Callable[[str, Json], None], Principal] = {}
        self._fleet = fleet
        self._authenticator = authenticator
        self._sessions = sessions
        self._database = database
        self._members = members
        self._bus = bus
        fleet.session_catalogs.on_change = self._changed

    async def listen(self, principal: Principal, announce: Callable[[str, Json], None]) -> None:
        """Announce changes to a client that has no session, until cancelled."""
        self._listeners[announce] = principal
        try:
            await trio.sleep_forever()
        finally:
            del self._listeners[announce]

    def _changed(self, client: Owner, server: str, names: list[str]) -> None:
        self._announce(client, server, names)
        if self._members.shared:
            self._bus.broadcast("session_tools", {"client": client[:3], "server": server, "names": names})

    async def on_message(self, message: Json, _: Rpc) -> Json:
        """The bus handler for a change, and for the question of `holder_for`."""
        client = Owner(*message["client"])
        if "names" in message:
            self._announce(client, message["server"], message["names"])
            return {}
        await self._fleet.session_catalogs.wait_for(client)
        return {"has_tools": bool(self._fleet.session_catalogs.tools_of(client))}

    def _announce(self, client: Owner, server: str, names: list[str]) -> None:
        """On the streams of this process. A change to tools that the caller may not use is not announced."""

        def is_affected(principal: Principal) -> bool:
            if principal.id != client.principal_id or principal.server not in (None, server):
                return False
            group = self._fleet.view(self._authenticator.refreshed(principal)).group
            tools = self._fleet.catalog.servers.get(server)
            return tools is not None and any(
                tools.permits(group, name) and tools.settings.override_for(name).enabled for name in names
            )

        is_for_all = client.session_id == EVERY_SESSION
        for announce, principal in (
            list(self._listeners.items()) if is_for_all or not client.session_id else ()
        ):
            if is_affected(principal) and (is_for_all or client.direct == bool(principal.server)):
                announce(_LIST_CHANGED, {})
        if is_for_all:
            sessions = [session for session in self._sessions if session.principal_id == client.principal_id]
        else:
            sessions = list(filter(None, [self._sessions.get(client.session_id or "", client.principal_id)]))
        listening = [session for session in sessions if session.streams]
        if listening and any(map(is_affected, self._fleet.watchers.values())):
            for session in listening:
                session.notify(jsonrpc.notification(_LIST_CHANGED))

    async def holder_for(self, request: Request) -> str | None:
        """The other process that must answer this list or search, if any. In doubt, this one gives the shared list."""
        is_search = request.method == "tools/call" and request.params.get("name") == SearchTools.name
        if (
            not (is_search or request.method in ("tools/list", "tools/search"))
            or self._members.db_unreachable_secs
        ):
            return None
        if not any(
            tools.name in self._fleet.stateful for tools in self._fleet.view(request.principal).servers
        ):
            return None
        client = request.owner
        with trio.move_on_after(WAIT_SECS + 1), suppress(StateError, Undelivered):
            process = await self._database.read(
                cluster.session_owner, client.session_id or client.principal_id
            )
            if process and process != self._members.process and await self._members.lives(process):
                # Asked first, since few sessions have any, and a list is a lot to pass through the state.
                reply = await self._bus.ask(
                    self._bus.new_rpc(process), "session_tools", {"client": client[:3]}
                )
                return process if reply.get("has_tools") else None
        return None
