"""Moves a state to a new master key, in one transaction."""

import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from gateway.config.database_url import State
from gateway.errors import Conflict, StateError, UsageError
from gateway.store import encryption, events, locks, meta
from gateway.store.connection import placeholders
from gateway.store.db import Connection, Database
from gateway.store.encryption import Sealer
from gateway.store.leases import LEASE_SECS, Lease

NEW_VARIABLE = "GATEWAY_NEW_MASTER_KEY"
_ROWS_PER_PAGE = 100  # one may hold megabytes


class _Keys(NamedTuple):
    old: Sealer
    new: Sealer


Row = Mapping[str, Any]
Rewrite = Callable[[_Keys, str, Row], str]


def _reseal(keys: _Keys, sealed: str, place: str) -> str:
    return keys.new.seal(keys.old.open(sealed, place), place)


def _sealed_at(place: str) -> Rewrite:
    return lambda keys, sealed, row: _reseal(keys, sealed, place.format_map(row))


def _meta_value(keys: _Keys, value: str, row: Row) -> str:
    return _reseal(keys, value, row["name"]) if value.startswith(encryption.FORMAT) else value


def _task_subject(keys: _Keys, sealed: str, row: Row) -> str:
    place = f"tasks/{row['id']}/{row['owner']}"
    subject = json.loads(keys.old.open(sealed, place))
    subject["address"] = keys.new.carry_over(subject["address"])
    return keys.new.seal(json.dumps(subject).encode(), place)


def _task_content(keys: _Keys, sealed: str, row: Row) -> str:
    part = "arguments" if row["state"] in ("working", "cancelling") else "ending"
    chunks = enumerate(sealed.split(" "))
    return " ".join(_reseal(keys, chunk, f"tasks/{row['id']}/{part}/{n}") for n, chunk in chunks)


class Table(NamedTuple):
    """The columns of one table that depend on the master key."""

    primary_key: Sequence[str]
    columns: Mapping[str, Rewrite]
    context: Sequence[str] = ()  # other columns that the rewrites read


TABLES = {
    "meta": Table(["name"], {"value": _meta_value}),
    "config_revisions": Table(["number"], {"sealed": _sealed_at("config_revisions/{number}")}),
    "documents": Table(["reference"], {"sealed": _sealed_at("documents/{reference}")}),
    "people": Table(["id"], {"sealed": _sealed_at("people/{id}")}),
    "accounts": Table(
        ["holder", "upstream"],
        {"sealed": _sealed_at("accounts/{holder}/{upstream}/{id}/{binding}")},
        ["id", "binding"],
    ),
    "approvals": Table(
        ["id"],
        {
            "sealed": _sealed_at("approvals/{id}"),
            "sealed_result": _sealed_at("approvals/{id}/result"),
            "sealed_error": _sealed_at("approvals/{id}/error"),
            "fingerprint": lambda keys, digest, _: keys.new.carry_over(digest),
            "binding": lambda *_: "",  # only an open approval needs it, and none is left
        },
    ),
    "calls": Table(["id"], {"sealed": _sealed_at("calls/{request_id}")}, ["request_id"]),
    "results": Table(["id"], {"sealed": _sealed_at("results/{id}/{owner}")}, ["owner"]),
    "result_chunks": Table(
        ["result_id", "part", "number"], {"sealed": _sealed_at("result_chunks/{result_id}/{part}/{number}")}
    ),
    "tasks": Table(["id"], {"sealed": _task_subject, "sealed_content": _task_content}, ["owner", "state"]),
    "mail": Table(["id"], {"recipient": lambda *_: "", "sealed": lambda *_: ""}),  # no one is left to read it
}


class Rotated(NamedTuple):
    """What a rotation did."""

    rows: int
    retired_key_file: Path | None  # set if the gateway keeps the key file


def rotate(state: State, environ: Mapping[str, str], new_key: str | None) -> Rotated | None:
    """None if `new_key` is the master key already. Without one it makes one, if it keeps the key file."""
    key_file = encryption.own_key_file(state, environ)
    if new_key is None and key_file is None:
        raise UsageError(f"give the new master key in {NEW_VARIABLE}, or with --new-key-file")
    new_key = secrets.token_urlsafe(32) if new_key is None else new_key
    encryption.check_length(new_key, "the new master key")
    with Database(state) as database:
        rotated = database.transact(_rotate, state, environ, new_key)
    if key_file:
        with Database(state) as database:  # puts the new key file in place, as any later start would
            database.transact(encryption.open_sealer, state, environ)
    return rotated


def _rotate(db: Connection, state: State, environ: Mapping[str, str], new_key: str) -> Rotated | None:
    if not encryption.is_sealed(db):
        raise StateError(f"the state {state} has no master key yet")
    if encryption.sealer_for(db, new_key):
        return None
    old = encryption.open_sealer(db, state, environ)
    lease = Lease("rotation", state if isinstance(state, Path) else None)
    if lease.liveness(db)[0] != {lease.process}:
        wait = f", and wait {LEASE_SECS} s for one that was killed" if lease.needs_renewal else ""
        raise Conflict(f"a gateway is serving {state}; stop every node first{wait}")
    db.lift_time_limits()
    lease.reap_dead(db)
    _end_console_logins(db)
    salt = secrets.token_hex(16)
    keys = _Keys(old, Sealer(new_key, salt, old.digest_keys))
    try:
        rows = sum(_rewrite(db, keys, name, table) for name, table in TABLES.items())
    except StateError as error:
        raise StateError(f"{error}, so the master key was not changed") from None
    encryption.adopt(db, keys.new, salt)
    events.record(db, "master_key_rotated")
    if (key_file := encryption.own_key_file(state, environ)) is None:
        return Rotated(rows, None)
    # Both keys are on disk before the commit, so the state opens whether or not that happens.
    retired = key_file.with_name(
        f"{key_file.name}.until-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{salt[:4]}"
    )
    try:
        encryption.write_key_file(retired, encryption.read_key_file(key_file), like=key_file)
        encryption.write_key_file(encryption.next_key_file(key_file), new_key, like=key_file)
    except OSError as error:
        with suppress(OSError):
            retired.unlink()  # it holds the key that stays in use
        raise StateError(
            f"cannot write beside {key_file} ({error.strerror}), so the master key was not changed. "
            f"To keep the key files yourself, name that one in {encryption.FILE_VARIABLE}, and give --new-key-file"
        ) from None
    return Rotated(rows, retired)


def _end_console_logins(db: Connection) -> None:
    """Their cookies' name and CSRF tokens come from the key."""
    db.execute("DELETE FROM meta WHERE name LIKE ?", ("login/%",))
    db.execute("DELETE FROM tokens WHERE kind = 'login'")
    db.execute("DELETE FROM grants WHERE kind = 'login'")
    meta.bump_change_counter(db)


def _rewrite(db: Connection, keys: _Keys, name: str, table: Table) -> int:
    assignments = ", ".join(f"{column} = ?" for column in table.columns)
    this_row = " AND ".join(f"{column} = ?" for column in table.primary_key)
    count = 0
    for page in _pages(db, name, table):
        updates = [
            [row[column] and rewrite(keys, row[column], row) for column, rewrite in table.columns.items()]
            + [row[column] for column in table.primary_key]
            for row in page
        ]
        db.executemany(f"UPDATE {name} SET {assignments} WHERE {this_row}", updates)
        count += len(page)
    return count


def _pages(db: Connection, name: str, table: Table) -> Iterator[list[Row]]:
    columns, key = [*table.primary_key, *table.context, *table.columns], ", ".join(table.primary_key)
    has_value = " OR ".join(f"{column} IS NOT NULL" for column in table.columns)
    select = f"SELECT {', '.join(columns)} FROM {name} WHERE ({has_value})"
    after, last = "", ()
    while rows := db.execute(f"{select}{after} ORDER BY {key} LIMIT {_ROWS_PER_PAGE}", last).fetchall():
        yield [dict(zip(columns, row, strict=True)) for row in rows]
        last = rows[-1][: len(table.primary_key)]
        after = f" AND ({key}) > ({placeholders(last)})"


def erase_free_pages(file: Path) -> None:
    """They still hold values that the old key opens."""
    if locks.is_served(file):  # the command was repeated later; compacting would block every write meanwhile
        return
    try:
        with closing(sqlite3.connect(file, isolation_level=None)) as db:
            db.execute("VACUUM")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        raise StateError(
            f"the key is changed, but {file} may hold remains under the old one: {error}"
        ) from None
