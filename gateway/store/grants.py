"""What people hold: connected clients, personal keys and console logins, each with the digests of its tokens."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from gateway.store import accounts, approvals, people
from gateway.store.connection import insert_rows, placeholders
from gateway.store.db import Connection
from gateway.store.people import Person

GrantKind = Literal["client", "key", "login"]
TokenKind = Literal["code", "access", "refresh", "login"]

MAX_PER_PERSON = 100  # of each kind, and of consents
_MAX_TOKENS_PER_GRANT = 20  # of each kind


class Grant(NamedTuple):
    """One way in that a person has opened, and can close."""

    id: str
    person_id: str
    kind: GrantKind
    name: str
    created_at: float
    expires_at: float
    client: str | None = None  # the digest of its client_id
    resource: str = "/mcp"  # its tokens open this path and those below it
    family: str | None = None  # the digest of the part that all its refresh tokens share
    generation: int = 0  # of its current refresh tokens
    rotated_at: float = 0
    last_used_at: float | None = None


class Token(NamedTuple):
    """A secret of a grant, known by its digest."""

    digest: str
    grant_id: str
    kind: TokenKind
    expires_at: float
    generation: int = 0
    binding: str | None = None  # of a code: the JSON of its PKCE challenge and redirect URI


class PersonState(NamedTuple):
    """All that a process needs in memory to authenticate one person."""

    person: Person
    grants: list[Grant]
    access_tokens: list[Token]


def _grants(db: Connection, condition: str, *values: Any) -> list[Grant]:
    query = f"SELECT {', '.join(Grant._fields)} FROM grants WHERE {condition}"
    return [Grant(*row) for row in db.execute(query, values)]


def _tokens(db: Connection, condition: str, *values: Any) -> list[Token]:
    query = f"SELECT {', '.join(Token._fields)} FROM tokens WHERE {condition}"
    return [Token(*row) for row in db.execute(query, values)]


def get(db: Connection, grant_id: str) -> Grant | None:
    return next(iter(_grants(db, "id = ?", grant_id)), None)


def of_family(db: Connection, family: str) -> Grant | None:
    return next(iter(_grants(db, "family = ?", family)), None)


def of_people(db: Connection, person_ids: Collection[str], now: float) -> list[Grant]:
    """Their live grants, oldest first. Give at most a few hundred ids."""
    among = placeholders(person_ids) or "NULL"
    return _grants(db, f"person_id IN ({among}) AND expires_at > ? ORDER BY created_at", *person_ids, now)


def find_token(db: Connection, digest: str, now: float) -> tuple[Token, Grant] | None:
    token = next(iter(_tokens(db, "digest = ? AND expires_at > ?", digest, now)), None)
    grant = get(db, token.grant_id) if token else None
    return (token, grant) if token and grant else None


def changed_since(db: Connection, version: int, limit: int, now: float) -> list[PersonState]:
    states = {person.id: PersonState(person, [], []) for person in people.changed_since(db, version, limit)}
    owners = {}
    for grant in of_people(db, states, now) if states else ():
        states[grant.person_id].grants.append(grant)
        owners[grant.id] = states[grant.person_id]
    if owners:
        theirs = f"SELECT id FROM grants WHERE person_id IN ({placeholders(states)})"
        for token in _tokens(
            db, f"kind = 'access' AND expires_at > ? AND grant_id IN ({theirs})", now, *states
        ):
            if token.grant_id in owners:
                owners[token.grant_id].access_tokens.append(token)
    return list(states.values())


def add(db: Connection, grant: Grant) -> None:
    """Past the limit, the person's least recently used grant of that kind makes room."""
    condition = "person_id = ? AND kind = ? ORDER BY COALESCE(last_used_at, created_at) DESC"
    for old in _grants(db, condition, grant.person_id, grant.kind)[MAX_PER_PERSON - 1 :]:
        remove(db, old)
    insert_rows(db, "grants", Grant._fields, [grant])


def add_token(db: Connection, token: Token) -> None:
    same = _tokens(db, "grant_id = ? AND kind = ? ORDER BY expires_at DESC", token.grant_id, token.kind)
    db.executemany(
        "DELETE FROM tokens WHERE digest = ?", [(old.digest,) for old in same[_MAX_TOKENS_PER_GRANT - 1 :]]
    )
    insert_rows(db, "tokens", Token._fields, [token])


def rotate(db: Connection, grant: Grant, family: str, expires_at: float, now: float) -> Grant:
    """Begin the next generation. The refresh tokens of the one before it are kept, for a client's race."""
    rotated = grant._replace(
        family=family, generation=grant.generation + 1, rotated_at=now, expires_at=expires_at
    )
    db.execute(
        "UPDATE grants SET family = ?, generation = ?, rotated_at = ?, expires_at = ? WHERE id = ?",
        (family, rotated.generation, now, expires_at, grant.id),
    )
    db.execute(
        "DELETE FROM tokens WHERE grant_id = ? AND (expires_at <= ? OR (kind = 'refresh' AND generation < ?))",
        (grant.id, now, grant.generation),
    )
    return rotated


def remove(db: Connection, grant: Grant) -> None:
    db.execute("DELETE FROM tokens WHERE grant_id = ?", (grant.id,))
    db.execute("DELETE FROM grants WHERE id = ?", (grant.id,))
    people.bump_version(db, grant.person_id)


def revoke(db: Connection, grant: Grant, reason: str | None = None) -> None:
    """Remove a client or a personal key, with an audit event."""
    if grant.kind == "key":
        people.record_event(db, "key_revoked", grant.person_id, key=grant.name)
    elif grant.kind == "client":
        people.record_event(db, "client_revoked", grant.person_id, client=grant.name, reason=reason)
    remove(db, grant)


def remove_all(db: Connection, person_id: str, kinds: Collection[GrantKind]) -> None:
    for grant in _grants(db, "person_id = ?", person_id):
        if grant.kind in kinds:
            remove(db, grant)


def end_access(db: Connection, person_id: str, reason: str, now: float) -> None:
    """Nothing that the person held comes back when they next sign in."""
    remove_all(db, person_id, ("client", "key", "login"))
    db.execute("DELETE FROM consents WHERE person_id = ?", (person_id,))
    accounts.drop_of_holder(db, person_id)
    approvals.void_for_key(db, person_id, now)
    people.forget_tokens(db, person_id, reason, now)


def has_consent(db: Connection, person_id: str, client: str, redirect_uri: str) -> bool:
    query = "SELECT 1 FROM consents WHERE person_id = ? AND client = ? AND redirect_uri = ?"
    return db.execute(query, (person_id, client, redirect_uri)).fetchone() is not None


def add_consent(db: Connection, person_id: str, client: str, redirect_uri: str, now: float) -> None:
    db.execute(
        "INSERT INTO consents (person_id, client, redirect_uri, at) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (person_id, client, redirect_uri, now),
    )
    oldest_kept = "SELECT at FROM consents WHERE person_id = ? ORDER BY at DESC LIMIT 1 OFFSET ?"
    db.execute(
        f"DELETE FROM consents WHERE person_id = ? AND at < ({oldest_kept})",
        (person_id, person_id, MAX_PER_PERSON - 1),
    )


def remove_consents(db: Connection, person_id: str, client: str) -> None:
    db.execute("DELETE FROM consents WHERE person_id = ? AND client = ?", (person_id, client))


def record_uses(db: Connection, uses: Mapping[str, float]) -> None:
    query = "UPDATE grants SET last_used_at = ? WHERE id = ? AND COALESCE(last_used_at, 0) < ?"
    db.executemany(query, [(at, grant_id, at) for grant_id, at in uses.items()])


def prune(db: Connection, now: float, signed_in_before: float) -> None:
    """Delete what has expired, and people who have held nothing for a long time. A block is kept for ever."""
    for grant in _grants(db, "expires_at <= ? LIMIT 1000", now):
        remove(db, grant)
    db.execute("DELETE FROM tokens WHERE expires_at <= ?", (now,))
    gone = (
        "SELECT id FROM people WHERE blocked = 0 AND COALESCE(last_used_at, 0) < ? AND signed_in_at < ?"
        " AND id NOT IN (SELECT person_id FROM grants) AND id NOT IN (SELECT holder FROM accounts WHERE offered = 1)"
    )
    for (person_id,) in db.execute(gone, (signed_in_before,) * 2).fetchall():
        accounts.drop_of_holder(db, person_id)
    db.execute(f"DELETE FROM consents WHERE person_id IN ({gone})", (signed_in_before,) * 2)
    db.execute(f"DELETE FROM people WHERE id IN ({gone})", (signed_in_before,) * 2)
