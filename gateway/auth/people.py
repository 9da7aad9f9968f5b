"""The tokens and personal keys of people who have signed in. They are checked in memory."""

import math
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import trio

from gateway.auth.credentials import CannotVerify, InvalidToken, NoGroup, digest_of
from gateway.auth.principal import Kind, Principal
from gateway.config.model import SignIn
from gateway.errors import StateError
from gateway.policy.people import key_group_for, role_for
from gateway.store import grants
from gateway.store.db import Database
from gateway.store.grants import Grant, PersonState
from gateway.store.people import Person

NO_GROUP = "none of its holder's groups is mapped to a key group"
_PAGE = 200
_BEARER = re.compile(r"mg[tp]_([0-9]{1,18})_")
_principal = lru_cache(maxsize=1024)(Principal)  # making one for each call would be 1% of its cost


def new_bearer_token(grant: Grant, version: int) -> str:
    """`version` is the person's after this token was stored. It tells a process whether it is behind."""
    return f"{'mgp' if grant.kind == 'key' else 'mgt'}_{version}_{secrets.token_urlsafe(32)}"


@dataclass(slots=True)
class _Holder:
    """A person with at least one grant."""

    person: Person
    valid_until: dict[str, float]  # by grant: when its last access token expires
    digests: list[str]
    group: str = ""
    group_settings: SignIn | None = field(default=None, repr=False)  # those that `group` was worked out under


class People:
    """People as a kind of credential: a copy of the state's rows, which `sync` brings up to date."""

    kind: Kind = "person"

    def __init__(self, database: Database, on_change: Callable[[], None]) -> None:
        self.settings: SignIn | None = None
        self.last_uses: dict[tuple[str, str], float] = {}  # by person and grant, until they are written
        self.blocked: set[str] = set()  # by id
        self._database = database
        self._on_change = on_change
        self._holders: dict[str, _Holder] = {}
        self._tokens: dict[str, tuple[Grant, float]] = {}  # by digest, with the token's expiry
        self._version = 0  # every token up to this version is known
        self._cursor = 0  # ahead of `_version` while a sync is between pages
        self._syncing = trio.Lock()
        self._synced_at = -math.inf

    def configure(self, settings: SignIn | None) -> None:
        if settings != self.settings:
            self.settings = settings
            self._on_change()

    @property
    def holder_count(self) -> int:
        return len(self._holders)

    async def sync(self) -> None:
        """Read what has changed. Those who ask at the same time share one read. Raises StateError."""
        asked_at = trio.current_time()
        async with self._syncing:
            if self._synced_at > asked_at:
                return
            began = trio.current_time()
            while changed := await self._database.read(
                grants.changed_since, self._cursor, _PAGE, time.time()
            ):
                narrowed = [self._replace(state) for state in changed]
                if any(narrowed):
                    self._on_change()
                self._cursor = changed[-1].person.version
                if len(changed) < _PAGE:
                    break
            # Not sooner: a token's holder is on a later page if they have changed since it was issued.
            self._version, self._synced_at = self._cursor, began

    def _replace(self, state: PersonState) -> bool:
        """Returns whether access may have narrowed. A refresh does not, and must not wake every open stream."""
        old = self._holders.pop(state.person.id, None)
        for digest in old.digests if old else ():
            del self._tokens[digest]
        by_id = {grant.id: grant for grant in state.grants}
        new = _Holder(
            state.person, dict.fromkeys(by_id, 0.0), [token.digest for token in state.access_tokens]
        )
        for token in state.access_tokens:
            self._tokens[token.digest] = by_id[token.grant_id], token.expires_at
            new.valid_until[token.grant_id] = max(new.valid_until[token.grant_id], token.expires_at)
        if by_id:
            self._holders[state.person.id] = new
        if state.person.blocked:
            self.blocked.add(state.person.id)
            return True
        self.blocked.discard(state.person.id)
        return old is not None and (
            not old.valid_until.keys() <= by_id.keys()
            or (old.person.identity, old.person.ends_at) != (new.person.identity, new.person.ends_at)
        )

    def is_active(self, person: Person) -> bool:
        """Whether their sign-in still counts."""
        return (
            self.settings is not None
            and person.issuer == self.settings.issuer
            and not person.blocked
            and (person.ends_at is None or person.ends_at > time.time())
        )

    def key_group_of(self, person: Person) -> str:
        return key_group_for(person.identity.names(), self.settings.groups) if self.settings else ""

    def principal_for(self, person: Person) -> Principal:
        """The person in the console. A token gives no role, so it can never open the admin API."""
        role = role_for(person.identity.names(), self.settings.roles) if self.settings else None
        return Principal("person", person.id, person.name, self.key_group_of(person), role=role)

    def find(self, person_id: str) -> Person | None:
        """An active person who holds a grant."""
        holder = self._active(person_id)
        return holder.person if holder else None

    async def authenticate(self, token: str) -> Principal | None:
        if self.settings is None or not token.startswith("mg"):
            return None
        if (digest := digest_of(token)) not in self._tokens:
            if not (found := _BEARER.match(token)):
                return None
            if int(found[1]) > self._version:
                await self._sync_or_refuse()
        grant, expires_at = self._tokens.get(digest) or (None, 0)
        if grant is None or expires_at <= (now := time.time()):
            raise InvalidToken("it has expired or was revoked")
        holder = self._admit(grant.person_id)
        self.last_uses[grant.person_id, grant.id] = now
        return _principal(
            "person",
            grant.person_id,
            holder.person.name,
            holder.group,
            expires_at,
            client=grant.name if grant.kind == "client" else f"personal key {grant.name}",
            grant_id=grant.id,
            resource=grant.resource,
        )

    async def adopt(self, principal: Principal) -> Principal:
        if not self.current_group(principal) or self.has_expired(principal):
            await self._sync_or_refuse()
        if group := self.current_group(principal):
            return replace(principal, group=group)
        raise InvalidToken("it was revoked")

    def current_group(self, principal: Principal) -> str:
        holder = self._active(principal.id)
        return (
            holder.group
            if holder and (principal.grant_id is None or principal.grant_id in holder.valid_until)
            else ""
        )

    def groups(self, principal_id: str) -> list[str]:
        holder = self._active(principal_id)
        return [holder.group] if holder and holder.group else []

    def valid_until(self, principal: Principal) -> float:
        if not self.current_group(principal):
            return 0
        holder = self._holders[principal.id]
        return min(
            holder.valid_until.get(principal.grant_id or "", math.inf), holder.person.ends_at or math.inf
        )

    def has_expired(self, principal: Principal) -> bool:
        return bool(self.current_group(principal)) and self.valid_until(principal) <= time.time()

    def _active(self, person_id: str) -> _Holder | None:
        holder = self._holders.get(person_id)
        if holder is None or not self.is_active(holder.person):
            return None
        if holder.group_settings is not self.settings:
            holder.group, holder.group_settings = self.key_group_of(holder.person), self.settings
        return holder

    def _admit(self, person_id: str) -> _Holder:
        if (holder := self._active(person_id)) is None:
            raise InvalidToken("its holder must sign in again")
        if not holder.group:
            raise NoGroup(NO_GROUP)
        return holder

    async def _sync_or_refuse(self) -> None:
        try:
            await self.sync()
        except StateError:
            raise CannotVerify("the gateway cannot reach its state just now") from None
