"""Accepted configs, numbered from 1."""

import json
from typing import Any, NamedTuple

from gateway.store import meta
from gateway.store.db import Connection
from gateway.store.sealing import Sealer


class Revision(NamedTuple):
    number: int
    at: float
    author: str
    summary: str


def newest(db: Connection, limit: int, before: int) -> list[Revision]:
    query = "SELECT number, at, author, summary FROM config_revisions WHERE number < ?"
    return [Revision(*row) for row in db.execute(f"{query} ORDER BY number DESC LIMIT ?", (before, limit))]


def content_of(db: Connection, sealer: Sealer, number: int) -> Any:
    row = db.execute("SELECT sealed FROM config_revisions WHERE number = ?", (number,)).fetchone()
    return json.loads(sealer.open(row[0], f"config_revisions/{number}")) if row else None


def latest(db: Connection, sealer: Sealer) -> tuple[int, Any]:
    row = db.execute("SELECT number, sealed FROM config_revisions ORDER BY number DESC LIMIT 1").fetchone()
    return (row[0], json.loads(sealer.open(row[1], f"config_revisions/{row[0]}"))) if row else (0, None)


def record(
    db: Connection, sealer: Sealer, content: dict[str, Any], author: str, now: float, summary: str = ""
) -> int:
    """Add a revision, unless the latest says the same. Returns the number that now applies."""
    number, previous = latest(db, sealer)
    if previous == content:
        return number
    number += 1
    sealed = sealer.seal(json.dumps(content).encode(), f"config_revisions/{number}")
    db.execute(
        "INSERT INTO config_revisions (number, at, author, summary, sealed) VALUES (?, ?, ?, ?, ?)",
        (number, now, author, summary, sealed),
    )
    meta.note_change(db)
    return number
