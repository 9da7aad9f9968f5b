"""Lists, searches and calls tools from the console, as a key or a person."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from gateway.admin.callers import CallerLookup
from gateway.admin.people import standing_of
from gateway.admin.validation import invalid
from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.calls.buffers import BufferBudgets, Buffers
from gateway.calls.request import Request
from gateway.concurrency import CancelEvent
from gateway.errors import Conflict, Forbidden
from gateway.fleet.fleet import Fleet
from gateway.observability.audit import AuditEntry
from gateway.pacing import run_in_slices
from gateway.protocol import jsonrpc, revisions
from gateway.protocol.jsonrpc import Json
from gateway.store.keys import StoredKey
from gateway.store.people import Person

PLAYGROUND_METHODS = ("tools/list", "tools/search", "tools/call")


class _NonStreamingClient:
    """A client that takes nothing but the response."""

    streams = False

    def __init__(self) -> None:
        self.gone = CancelEvent()

    def send(self, message: bytes) -> None:
        pass

    def notify(self, message: Json) -> None:
        pass


@dataclass(frozen=True)
class Playground:
    """An MCP client inside the gateway. Its requests go where those to /mcp do, so it shows what a client gets."""

    callers: CallerLookup
    fleet: Fleet
    authenticator: Authenticator
    answer: Callable[[Request], Awaitable[tuple[int, bytes]]]
    budgets: BufferBudgets

    async def run(self, body: Json, asker: Principal) -> Json:
        """A person may act as themselves, and an admin as a key. For anyone else, nothing is sent anywhere."""
        method, params = body.get("method"), body.get("params")
        if method not in PLAYGROUND_METHODS:
            raise invalid("method", f"must be one of {', '.join(PLAYGROUND_METHODS)}")
        if not isinstance(params, dict | None):
            raise invalid("params", "must be an object")
        caller = await self.callers.find(body, asker)
        began, entry = time.perf_counter(), AuditEntry()
        if isinstance(caller, Person) and caller.id == asker.id:
            outcome = await self._send(replace(asker, role=None, client="playground"), method, params, entry)
        elif isinstance(caller, StoredKey) and asker.role == "admin":
            # Noted so that an admin cannot approve the call that they make with a key.
            used_by = asker.id if asker.kind == "person" else None
            outcome = await self._send(
                replace(self._principal_of(caller), used_by=used_by), method, params, entry
            )
        elif method == "tools/list":
            outcome = {"result": await self._list(self._principal_of(caller), asker)}
        else:
            raise Forbidden(
                f"You may list and explain the tools of {caller.name}, but not search or call as them."
            )
        seconds = time.perf_counter() - began - entry.approval_secs
        return outcome | {"duration_ms": round(seconds * 1000, 2)}

    def _principal_of(self, caller: StoredKey | Person) -> Principal:
        if isinstance(caller, Person):
            people = self.authenticator.people
            if refusal := standing_of(people, caller).refusal:
                raise Conflict(f"{caller.name} has no tools. {refusal}")
            return people.principal_for(caller)
        if (principal := self.authenticator.for_playground(caller.digest)) is None:
            raise Conflict(f"the key {caller.name!r} is {caller.status(time.time())}")
        return principal

    async def _list(self, principal: Principal, asker: Principal) -> Json:
        if asker.role == "admin":  # it wakes deferred servers, and an auditor makes no connection
            await self.fleet.load_for(principal)
        await run_in_slices(self.fleet.view(principal).preparation)
        listed: Json = jsonrpc.decode(self.fleet.view(principal).listing(False, for_host=True), max_depth=600)
        return listed

    async def _send(self, principal: Principal, method: str, params: Json | None, entry: AuditEntry) -> Json:
        client, buffers = _NonStreamingClient(), Buffers(self.budgets, principal.id)
        request = Request(
            1,
            method,
            params or {},
            revisions.NEWEST_LEGACY,
            {},
            principal,
            None,
            {},
            client,
            buffers,
            audit=entry,
        )
        with buffers:
            reply = jsonrpc.decode_message((await self.answer(request))[1], max_depth=600)
        return {part: reply[part] for part in ("result", "error") if part in reply}
