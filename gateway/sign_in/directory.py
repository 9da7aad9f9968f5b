"""Changes to people and their grants, made so that every process sees them at once."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Concatenate, NoReturn, ParamSpec, TypeVar

import trio

from gateway.auth.credentials import digest_of, person_id
from gateway.auth.people import People, new_bearer_token
from gateway.cluster.bus import MessageBus, Rpc
from gateway.concurrency import next_tick
from gateway.errors import Conflict, NotFound, StateError
from gateway.net.oauth_client import Tokens
from gateway.policy.people import Identity
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.sign_in.errors import AccessDenied
from gateway.store import approvals, grants, people
from gateway.store.db import Connection, Database
from gateway.store.encryption import Sealer
from gateway.store.grants import Grant, Token
from gateway.store.people import Person
from gateway.timestamps import iso

log = logging.getLogger("gateway")

P = ParamSpec("P")
T = TypeVar("T")

BLOCKED = "An administrator has blocked your access to this gateway."
# How long a sign-in lasts if the provider gives no refresh token, and so cannot be asked about it again.
UNCHECKED_SECS = 12 * 3600
_KEEP_IDLE_SECS = 90 * 86400
_POLL_SECS = 0.5
_HOUSEKEEPING_SECS = 30


class Directory:
    """The people in the state. `people` is this process's copy of those who hold a grant."""

    def __init__(self, people: People, database: Database, sealer: Sealer, bus: MessageBus) -> None:
        self.people = people
        self.database = database
        self._sealer = sealer
        self._bus = bus

    async def change(
        self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T:
        """Write, and return once the processes have read the change. One that misses it polls within a second."""
        with trio.CancelScope(shield=True):
            result = await self.database.write(operation, *a, **k)
            await self.on_change()
        await self._bus.ask_all("people", {})
        return result

    async def on_change(self, _content: Json | None = None, _: Rpc | None = None) -> Json:
        with suppress(StateError):  # the next poll reads it instead
            await self.people.sync()
        return {}

    async def named(self, name: str) -> Person:
        """Raises NotFound, or Conflict if the name fits several people."""
        found = await self.database.read(people.named, name)
        if not found:
            raise NotFound(f"there is no person {name[:100]!r}")
        if len(found) > 1:
            ids = ", ".join(person.id for person in found)
            raise Conflict(f"{name!r} fits {len(found)} people; name one by id: {ids}")
        return found[0]

    async def record_sign_in(self, issuer: str, subject: str, identity: Identity, tokens: Tokens) -> Person:
        """Raises AccessDenied for someone who is blocked."""
        id, now = person_id(issuer, subject), time.time()

        def record(db: Connection) -> Person | None:
            if (old := people.get(db, id)) and old.blocked:
                people.record_event(db, "sign_in_refused", id, own=True, reason=BLOCKED)
                return None
            if old and old.ends_at is not None and old.ends_at <= now:
                grants.remove_all(db, id, ("client", "login"))  # only their personal keys work again
            ends_at = None if tokens.refresh else now + UNCHECKED_SECS
            people.record_sign_in(db, id, issuer, subject, self.seal_tokens(id, tokens), ends_at, now)
            people.set_identity(db, id, identity, now)
            people.record_event(db, "sign_in", id, own=True, method="provider")
            return people.get(db, id)

        if person := await self.change(record):
            return person
        raise AccessDenied(BLOCKED)

    async def set_blocked(self, person: Person, blocked: bool) -> None:
        def change(db: Connection) -> None:
            people.set_blocked(db, person.id, blocked)
            if blocked:
                approvals.void_for_blocked(db, time.time())
                grants.end_access(db, person.id, BLOCKED, time.time())

        await self.change(change)

    async def create_key(self, person_id: str, name: str, expires_at: float) -> tuple[Grant, str]:
        """A personal key, and its secret. Raises Conflict."""
        now = time.time()
        grant = Grant(secrets.token_hex(12), person_id, "key", name, now, expires_at)

        def create(db: Connection) -> str:
            if not ((person := people.get(db, person_id)) and self.people.is_active(person)):
                raise Conflict("your access has ended; sign in again")
            names = [own.name for own in grants.of_people(db, [person_id], now) if own.kind == "key"]
            if name in names:
                raise Conflict(f"you already have a key named {name!r}")
            if len(names) >= grants.MAX_PER_PERSON - 1:
                raise Conflict(f"you already have {len(names)} keys; revoke one first")
            grants.add(db, grant)
            people.record_event(db, "key_created", person_id, key=name, expires_at=iso(expires_at))
            return issue_bearer_token(db, grant, expires_at)

        return grant, await self.change(create)

    async def revoke(self, person_id: str, grant_id: str) -> None:
        """End one of a person's own grants. A client must then be given consent again."""

        def revoke(db: Connection) -> None:
            if (grant := grants.get(db, grant_id)) is None or grant.person_id != person_id:
                raise NotFound("there is no such client or key")
            grants.revoke(db, grant)
            if grant.client:
                grants.remove_consents(db, person_id, grant.client)

        await self.change(revoke)

    def seal_tokens(self, person_id: str, tokens: Tokens) -> str:
        return self._sealer.seal(jsonrpc.encode(asdict(tokens) | {"id_token": None}), f"people/{person_id}")

    def open_tokens(self, person_id: str, sealed: str) -> Tokens:
        return Tokens(**jsonrpc.decode(self._sealer.open(sealed, f"people/{person_id}")))

    async def run(self) -> NoReturn:
        """Only while `sign_in` is configured. While the state cannot be read, what was last seen stays."""
        try:
            while True:
                with trio.move_on_after(_HOUSEKEEPING_SECS):
                    while True:
                        await self.on_change()
                        await trio.sleep_until(next_tick(_POLL_SECS))
                await self._record_uses()
                with suppress(StateError):
                    await self.database.write(grants.prune, time.time(), time.time() - _KEEP_IDLE_SECS)
        finally:
            with trio.CancelScope(shield=True):
                await self._record_uses()

    async def _record_uses(self) -> None:
        if not (uses := dict(sorted(self.people.last_uses.items(), key=lambda use: use[1]))):
            return

        def record(db: Connection) -> None:
            people.record_uses(db, {person: at for (person, _), at in uses.items()})
            grants.record_uses(db, {grant: at for (_, grant), at in uses.items()})

        with suppress(StateError):  # they wait for the next round
            await self.database.write(record)
            self.people.last_uses = dict(self.people.last_uses.items() - uses.items())


def issue_bearer_token(db: Connection, grant: Grant, expires_at: float) -> str:
    token = new_bearer_token(grant, people.bump_version(db, grant.person_id))
    grants.add_token(db, Token(digest_of(token), grant.id, "access", expires_at))
    return token
