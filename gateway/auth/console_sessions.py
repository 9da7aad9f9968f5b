"""Browsers that are logged in to the console."""

import secrets
import time
from typing import NamedTuple

from gateway.auth.authenticator import Authenticator
from gateway.auth.credentials import digest_of
from gateway.auth.principal import TOKEN_ADMIN, Principal
from gateway.store import grants, logins, people
from gateway.store.db import Connection, Database
from gateway.store.encryption import Sealer
from gateway.store.grants import Grant, Token
from gateway.store.people import Person

LOGIN_SECS = 12 * 3600
_PERSON = "person."  # begins the cookie of a person's login


def cookie_suffix(sealer: Sealer) -> str:
    """Ends a cookie's name. Browsers share cookies between the ports of a host, so each state needs its own."""
    return "_" + sealer.digest(b"cookie name")[:8]


class ConsoleSession(NamedTuple):
    """A live login: who it is, and the CSRF token that its writes must carry."""

    principal: Principal
    csrf: str


class ConsoleSessions:
    """Logins, kept in the state so that every process knows them. A new admin token ends the old one's."""

    def __init__(self, authenticator: Authenticator, database: Database, sealer: Sealer) -> None:
        self._authenticator = authenticator
        self._database = database
        self._sealer = sealer
        self.cookie_suffix = cookie_suffix(sealer)

    def _digest(self, purpose: str, cookie: str) -> str:
        return self._sealer.digest(
            f"{purpose}/{self._authenticator.admin_digest}/{digest_of(cookie)}".encode()
        )

    async def open(self) -> tuple[str, str]:
        """A cookie and its CSRF token."""
        cookie, now = secrets.token_urlsafe(32), time.time()
        await self._database.write(logins.add, self._digest("login", cookie), now + LOGIN_SECS, now)
        return cookie, self._digest("csrf", cookie)

    async def open_for(self, person: Person) -> str:
        """A cookie for someone who has just signed in. It is one of their grants, and ends with their access."""
        cookie, now = _PERSON + secrets.token_urlsafe(32), time.time()
        grant = Grant(
            secrets.token_hex(12), person.id, "login", "console", now, now + LOGIN_SECS, resource=""
        )

        def add(db: Connection) -> None:
            if (current := people.get(db, person.id)) and self._authenticator.people.is_active(current):
                grants.add(db, grant)
                grants.add_token(db, Token(digest_of(cookie), grant.id, "login", grant.expires_at))
                people.bump_version(db, person.id)

        await self._database.write(add)
        return cookie

    async def find(self, cookie: str) -> ConsoleSession | None:
        if cookie.startswith(_PERSON):
            return await self._find_person(cookie)
        if not cookie:
            return None
        live = await self._database.read(logins.is_live, self._digest("login", cookie), time.time())
        return ConsoleSession(TOKEN_ADMIN, self._digest("csrf", cookie)) if live else None

    async def _find_person(self, cookie: str) -> ConsoleSession | None:
        def read(db: Connection) -> Person | None:
            grant = _login_grant(db, cookie)
            return people.get(db, grant.person_id) if grant else None

        directory, person = self._authenticator.people, await self._database.read(read)
        if person is None or not directory.is_active(person):
            return None
        if (known := directory.find(person.id)) is None or known.version < person.version:
            await directory.sync()  # the playground acts on this process's copy
        return ConsoleSession(directory.principal_for(person), self._sealer.digest(f"csrf/{cookie}".encode()))

    async def close(self, cookie: str) -> None:
        if cookie.startswith(_PERSON):
            if grant := await self._database.read(_login_grant, cookie):
                await self._database.write(grants.remove, grant)
        elif cookie:
            await self._database.write(logins.remove, self._digest("login", cookie))


def _login_grant(db: Connection, cookie: str) -> Grant | None:
    found = grants.find_token(db, digest_of(cookie), time.time())
    return found[1] if found and found[0].kind == "login" else None
