"""People who have signed in. Each change gives the person a new version, by which processes find what changed."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gateway.policy.people import Identity
from gateway.store import events, meta
from gateway.store.db import Connection

_COLUMNS = (
    "id, issuer, subject, provider_groups, email, domain, blocked, signed_in_at, checked_at, ends_at, refusal,"
    " last_used_at, version"
)


@dataclass(frozen=True, slots=True)
class Person:
    """Someone known by an issuer and a subject, which `id` stands for."""

    id: str
    issuer: str
    subject: str
    identity: Identity
    blocked: bool
    signed_in_at: float
    checked_at: float  # when the provider last vouched for them
    ends_at: float | None  # set if the provider cannot be asked again
    refusal: str | None  # why their access last ended, until they sign in again
    last_used_at: float | None
    version: int

    @property
    def name(self) -> str:
        return self.identity.email or self.subject


def _select(db: Connection, condition: str, *values: Any) -> list[Person]:
    def person(row: Any) -> Person:
        groups = tuple(map(sys.intern, json.loads(row[3])))  # thousands of people share the same few names
        identity = Identity(groups, row[4], row[5])
        return Person(row[0], sys.intern(row[1]), row[2], identity, bool(row[6]), *row[7:])

    return [person(row) for row in db.execute(f"SELECT {_COLUMNS} FROM people WHERE {condition}", values)]


def get(db: Connection, person_id: str) -> Person | None:
    return next(iter(_select(db, "id = ?", person_id)), None)


def record_event(db: Connection, event: str, person_id: str, *, own: bool = False, **fields: Any) -> None:
    """An audit event about a person. `own` says that it is their own doing."""
    if events.are_wanted(db) and (person := get(db, person_id)):
        who = {"by": person.name, "by_id": person.id} if own else {}
        events.record(db, event, **who, person=person.name, person_id=person.id, **fields)


def named(db: Connection, name: str) -> list[Person]:
    """Everyone whom this name fits. An id also counts as a name, to tell two such people apart."""
    if person := get(db, name):
        return [person]
    # An address is stored in lower case only if it is ASCII.
    return _select(db, "email IN (?, ?) OR (email IS NULL AND subject = ?)", name, name.lower(), name)


def page(db: Connection, search: str, only_blocked: bool, after: tuple[str, str], limit: int) -> list[Person]:
    """In order of name and id, from `after` on. `search` is part of a name or of a group, or a whole id."""
    name, like = "COALESCE(email, subject)", "LIKE LOWER(?) ESCAPE '!'"
    in_name, in_groups = (
        "%" + re.sub("[!%_]", r"!\g<0>", text) + "%" for text in (search, json.dumps(search)[1:-1])
    )
    condition = (
        f"(LOWER({name}) {like} OR LOWER(provider_groups) {like} OR id = ?) AND blocked >= ?"
        f" AND ({name}, id) > (?, ?) ORDER BY {name}, id LIMIT ?"
    )
    return _select(db, condition, in_name, in_groups, search, int(only_blocked), *after, limit)


def changed_since(db: Connection, version: int, limit: int) -> list[Person]:
    return _select(db, "version > ? ORDER BY version LIMIT ?", version, limit)


def bump_version(db: Connection, person_id: str) -> int:
    """Call it with any change to a person or their grants. Writers take turns, so versions commit in order."""
    version = int(meta.get(db, "people_version") or 0) + 1
    meta.put(db, "people_version", str(version))
    db.execute("UPDATE people SET version = ? WHERE id = ?", (version, person_id))
    return version


def record_sign_in(
    db: Connection, person_id: str, issuer: str, subject: str, sealed: str, ends_at: float | None, now: float
) -> None:
    """`sealed` holds the provider's tokens. This also takes away the lock of a recheck that is under way."""
    db.execute(
        "INSERT INTO people (id, issuer, subject, provider_groups, blocked, signed_in_at, checked_at, version,"
        " locked_until) VALUES (?, ?, ?, '[]', 0, 0, 0, 0, 0) ON CONFLICT DO NOTHING",
        (person_id, issuer, subject),
    )
    db.execute(
        "UPDATE people SET signed_in_at = ?, ends_at = ?, refusal = NULL, locked_until = 0, sealed = ? WHERE id = ?",
        (now, ends_at, sealed, person_id),
    )


def set_identity(db: Connection, person_id: str, identity: Identity, now: float) -> None:
    db.execute(
        "UPDATE people SET provider_groups = ?, email = ?, domain = ?, checked_at = ? WHERE id = ?",
        (json.dumps(identity.groups), identity.email, identity.domain, now, person_id),
    )
    bump_version(db, person_id)


def set_blocked(db: Connection, person_id: str, blocked: bool) -> None:
    record_event(db, "person_blocked" if blocked else "person_unblocked", person_id)
    db.execute("UPDATE people SET blocked = ? WHERE id = ?", (int(blocked), person_id))
    bump_version(db, person_id)


def forget_tokens(db: Connection, person_id: str, refusal: str, now: float) -> None:
    record_event(db, "access_ended", person_id, reason=refusal)
    db.execute(
        "UPDATE people SET sealed = NULL, locked_until = 0, ends_at = ?, refusal = ? WHERE id = ?",
        (now, refusal, person_id),
    )
    bump_version(db, person_id)


def sealed_tokens(db: Connection, person_id: str) -> str | None:
    row = db.execute("SELECT sealed FROM people WHERE id = ?", (person_id,)).fetchone()
    return row[0] if row else None


def lock(db: Connection, person_id: str, until: float, now: float) -> bool:
    """Only the lock's holder may use the refresh token, which may work only once. `until` identifies it."""
    query = "UPDATE people SET locked_until = ? WHERE id = ? AND locked_until < ?"
    return bool(db.execute(query, (until, person_id, now)).rowcount)


def save_tokens(db: Connection, person_id: str, locked_until: float, sealed: str) -> None:
    query = "UPDATE people SET sealed = ? WHERE id = ? AND locked_until = ?"
    db.execute(query, (sealed, person_id, locked_until))


def unlock(db: Connection, person_id: str, locked_until: float) -> bool:
    """False if a sign-in or a block has taken the lock away, so that what its holder learnt is out of date."""
    query = "UPDATE people SET locked_until = 0 WHERE id = ? AND locked_until = ?"
    return bool(db.execute(query, (person_id, locked_until)).rowcount)


def due_for_recheck(db: Connection, issuer: str, checked_before: float, now: float) -> list[str]:
    """Those with a personal key, a console login, an offered account or an unfinished task.

    A client's refresh rechecks the others.
    """
    query = (
        "SELECT id FROM people WHERE issuer = ? AND ends_at IS NULL AND checked_at < ? AND locked_until < ?"
        " AND id IN (SELECT person_id FROM grants WHERE kind <> 'client' AND expires_at > ?"
        " UNION SELECT owner FROM tasks WHERE state = 'working' AND expires_at > ?"
        " UNION SELECT holder FROM accounts WHERE offered = 1) ORDER BY checked_at"
    )
    return [row[0] for row in db.execute(query, (issuer, checked_before, now, now, now))]


def record_uses(db: Connection, uses: Mapping[str, float]) -> None:
    query = "UPDATE people SET last_used_at = ? WHERE id = ? AND COALESCE(last_used_at, 0) < ?"
    db.executemany(query, [(at, person_id, at) for person_id, at in uses.items()])
