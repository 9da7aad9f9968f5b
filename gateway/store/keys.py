"""Access keys. The state holds only their digests."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.errors import ConfigError, Conflict, Problem
from gateway.store import approvals, events, meta
from gateway.store.connection import Connection, insert_rows
from gateway.timestamps import iso

_COLUMNS = ("name", "digest", "group_name", "source", "enabled", "created_at", "expires_at")


@dataclass(frozen=True)
class StoredKey:
    """An access key as the database holds it: a digest, never the secret."""

    name: str
    digest: str
    group: str
    source: Literal["file", "console"]
    enabled: bool
    created_at: float
    expires_at: float | None
    revoked: bool = False

    def status(self, now: float) -> Literal["active", "revoked", "disabled", "expired"]:
        if self.revoked:
            return "revoked"
        if not self.enabled:
            return "disabled"
        return "expired" if self.expires_at is not None and self.expires_at <= now else "active"


def all_keys(db: Connection) -> list[StoredKey]:
    rows = db.execute(
        "SELECT k.name, k.digest, group_name, source, enabled, created_at, expires_at, revoked_at"
        " FROM access_keys k LEFT JOIN revoked_keys r ON r.digest = k.digest ORDER BY k.name"
    )
    return [StoredKey(r[0], r[1], r[2], r[3], bool(r[4]), r[5], r[6], r[7] is not None) for r in rows]


def revoked_digests(db: Connection) -> set[str]:
    return {row[0] for row in db.execute("SELECT digest FROM revoked_keys")}


def create(db: Connection, key: StoredKey) -> None:
    """A revoked key's name may be used again; a live key is never replaced."""
    if any(old.name == key.name and old.source == "console" and not old.revoked for old in all_keys(db)):
        raise Conflict(f"a key named {key.name!r} exists; revoke it first, or choose another name")
    _put(db, key)
    events.record(db, "key_created", key=key.name, group=key.group, expires_at=iso(key.expires_at))
    meta.bump_change_counter(db)


def update(db: Connection, key: StoredKey) -> None:
    _put(db, key)
    events.record(
        db, "key_changed", key=key.name, group=key.group, expires_at=iso(key.expires_at), enabled=key.enabled
    )
    meta.bump_change_counter(db)


def remove(db: Connection, name: str, now: float) -> None:
    revoke(db, name, None, now)
    db.execute("DELETE FROM access_keys WHERE name = ?", (name,))
    events.record(db, "key_deleted", key=name)


def last_uses(db: Connection) -> dict[str, float]:
    return dict(db.execute("SELECT digest, at FROM key_uses").fetchall())


def save_last_uses(db: Connection, uses: Mapping[str, float]) -> None:
    db.executemany(
        "INSERT INTO key_uses (digest, at) VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET at = excluded.at",
        uses.items(),
    )


def revoke(db: Connection, name: str, other_digest: str | None, now: float) -> bool:
    """Revoke the stored key of that name, and `other_digest`, which the file may give for it by now."""
    digests = {row[0] for row in db.execute("SELECT digest FROM access_keys WHERE name = ?", (name,))}
    digests |= {other_digest} if other_digest else set()
    if events.are_wanted(db) and digests - revoked_digests(db):
        events.record(db, "key_revoked", key=name)
    for digest in digests:
        db.execute(
            "INSERT INTO revoked_keys (digest, name, revoked_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (digest, name, now),
        )
        approvals.void_for_key(db, digest, now)
    meta.bump_change_counter(db)
    return bool(digests)


def conflicts(db: Connection, from_file: Sequence[StoredKey], groups: Collection[str]) -> list[Problem]:
    """The console's live keys that this config would break: by a clashing name or secret, or a removed group."""
    names = {key.name: key for key in from_file}
    digests = {key.digest: key for key in from_file}
    problems = []
    for key in all_keys(db):
        if key.source == "file" or key.revoked:
            continue
        revoke_it = f"run `keys revoke {key.name}`"
        if clashing := names.get(key.name) or digests.get(key.digest):
            if (clashing.name, clashing.digest) != (key.name, key.digest):
                text = f"clashes with the key {key.name!r} in the state"
                fix = f"give it another name and secret, or take it out and {revoke_it}"
                problems.append(Problem(text, field=f"access_keys.{clashing.name}", fix=fix))
        elif key.group not in groups:
            text = f"the key {key.name!r} in the state still uses the group {key.group!r}"
            problems.append(Problem(text, field="key_groups", fix=f"put the group back, or {revoke_it}"))
    return problems


def sync_file_keys(db: Connection, from_file: Sequence[StoredKey], groups: Collection[str]) -> None:
    if problems := conflicts(db, from_file, groups):
        raise ConfigError(problems)
    stored = {row[1]: row for row in db.execute(f"SELECT {', '.join(_COLUMNS)} FROM access_keys")}
    created = {digest: row[5] for digest, row in stored.items()}
    wanted = {key.digest: _row(key, created.get(key.digest)) for key in from_file}
    names = {key.name for key in from_file}
    # Only the differences are written, since every other writer waits meanwhile.
    outdated = [
        (digest,)
        for digest, row in stored.items()
        if row != wanted.get(digest) and (row[3] == "file" or row[0] in names or digest in wanted)
    ]
    db.executemany("DELETE FROM access_keys WHERE digest = ?", outdated)
    for (digest,) in outdated:
        if (
            digest not in wanted and stored[digest][0] in names
        ):  # a variable may have changed, which is no revision
            events.record(db, "key_rotated", events.FILE, key=stored[digest][0])
    insert_rows(
        db, "access_keys", _COLUMNS, [row for digest, row in wanted.items() if row != stored.get(digest)]
    )
    meta.bump_change_counter(db)


def _put(db: Connection, key: StoredKey) -> None:
    db.execute("DELETE FROM access_keys WHERE name = ? OR digest = ?", (key.name, key.digest))
    insert_rows(db, "access_keys", _COLUMNS, [_row(key)])


def _row(key: StoredKey, created_at: float | None = None) -> tuple[object, ...]:
    created_at = created_at or key.created_at
    return key.name, key.digest, key.group, key.source, int(key.enabled), created_at, key.expires_at
