"""What the console keeps beside the revisions: its objects' names, pauses and uploaded documents."""

import json
from collections.abc import Collection, Iterable, Mapping

from gateway.store import events, meta
from gateway.store.db import Connection
from gateway.store.encryption import Sealer

_UNUSED_DOCUMENT_SECS = 86400


def names(db: Connection) -> dict[str, list[str]]:
    """By section. They are kept in clear, so that commands need no master key to learn them."""
    found: dict[str, list[str]] = json.loads(meta.get(db, "console_names") or "{}")
    return found


def save_names(db: Connection, sections: Mapping[str, Iterable[str]]) -> None:
    meta.put(db, "console_names", json.dumps({section: list(named) for section, named in sections.items()}))


def paused(db: Connection) -> frozenset[str]:
    return frozenset(row[0] for row in db.execute("SELECT name FROM paused_upstreams"))


def set_paused(db: Connection, name: str, pause: bool) -> None:
    if pause != (name in paused(db)):
        events.record(db, "upstream_paused" if pause else "upstream_resumed", server=name)
    if pause:
        db.execute("INSERT INTO paused_upstreams (name) VALUES (?) ON CONFLICT DO NOTHING", (name,))
    else:
        db.execute("DELETE FROM paused_upstreams WHERE name = ?", (name,))
    meta.bump_change_counter(db)


def document(db: Connection, sealer: Sealer, reference: str) -> bytes | None:
    row = db.execute("SELECT sealed FROM documents WHERE reference = ?", (reference,)).fetchone()
    return sealer.open(row[0], f"documents/{reference}") if row else None


def add_document(
    db: Connection, sealer: Sealer, reference: str, content: bytes, in_use: Collection[str], now: float
) -> None:
    """Also drops the earlier uploads that no API has come to use."""
    old = db.execute("SELECT reference FROM documents WHERE at < ?", (now - _UNUSED_DOCUMENT_SECS,))
    unused = [(row[0],) for row in old if row[0] not in in_use]
    db.executemany("DELETE FROM documents WHERE reference = ?", unused)
    db.execute(
        "INSERT INTO documents (reference, at, sealed) VALUES (?, ?, ?)"
        " ON CONFLICT (reference) DO UPDATE SET at = excluded.at",
        (reference, now, sealer.seal(content, f"documents/{reference}")),
    )


def approval_counts(db: Connection, now: float) -> tuple[int, int]:
    """Those that wait for a decision, and those whose outcome is unknown and has not been checked."""
    query = "SELECT COUNT(*) FROM approvals WHERE state = ? AND expires_at > ? AND checked_at IS NULL"
    pending, unknown = (
        db.execute(query, values).fetchone()[0] for values in (("pending", now), ("unknown", 0))
    )
    return pending, unknown
