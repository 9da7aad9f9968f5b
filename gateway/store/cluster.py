"""Tables for several processes on one database: messages, client sessions, their owner processes and limits."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gateway.policy.rate_limit import RateLimiter
from gateway.store.db import Connection, notify

MAIL_PAGE_BYTES = 8 * 1024 * 1024
BROADCAST = "*"


def post(db: Connection, messages: Sequence[tuple[str, str]], now: float) -> None:
    """Each message is a recipient and encrypted text. Writes are serialized, so ids rise in commit order."""
    db.executemany(
        "INSERT INTO mail (recipient, sealed, at) VALUES (?, ?, ?)", [(*message, now) for message in messages]
    )
    notify(db)


def last_message_id(db: Connection) -> int:
    return int(db.execute("SELECT COALESCE(MAX(id), 0) FROM mail").fetchone()[0])


def messages_after(db: Connection, recipient: str, after: int) -> tuple[int, list[tuple[int, str, str]]]:
    """The id to go on from, and the messages. It stops once they have `MAIL_PAGE_BYTES`."""
    last = last_message_id(db)
    query = (
        "SELECT id, recipient, sealed FROM mail WHERE id > ? AND id <= ? AND recipient IN (?, ?) ORDER BY id"
    )
    rows = db.execute(query, (after, last, recipient, BROADCAST)) if last > after else ()
    messages, size = [], 0
    for row in rows:
        messages.append((row[0], row[1], row[2]))
        if (size := size + len(row[2])) >= MAIL_PAGE_BYTES:
            return row[0], messages
    return last, messages


def ack(db: Connection, recipient: str, number: int) -> bool:
    """Take a message. It races with `withdraw`, and only the first of the two succeeds."""
    query = "UPDATE mail SET recipient = '', sealed = '' WHERE id = ? AND recipient = ?"
    return bool(db.execute(query, (number, recipient)).rowcount)


def withdraw(db: Connection, recipient: str, sealed: str) -> bool:
    query = "UPDATE mail SET recipient = '', sealed = '' WHERE recipient = ? AND sealed = ?"
    return bool(db.execute(query, (recipient, sealed)).rowcount)


class SessionRow(NamedTuple):
    """What all processes share about one client session."""

    last_used: float
    ended: int
    log_level: str | None


def session(db: Connection, session_id: str) -> SessionRow | None:
    row = db.execute(
        "SELECT last_used, ended, log_level FROM client_sessions WHERE id = ?", (session_id,)
    ).fetchone()
    return SessionRow(*row) if row else None


def sessions_changed_since(db: Connection, since: float) -> dict[str, SessionRow]:
    query = "SELECT id, last_used, ended, log_level FROM client_sessions WHERE last_used >= ?"
    return {row[0]: SessionRow(row[1], row[2], row[3]) for row in db.execute(query, (since,))}


def save_sessions(db: Connection, rows: Mapping[str, SessionRow]) -> None:
    """An ended session stays ended, and a level of None leaves the level as it is."""
    db.executemany(
        "INSERT INTO client_sessions (id, last_used, ended, log_level) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET last_used = excluded.last_used, ended = excluded.ended,"
        " log_level = COALESCE(excluded.log_level, client_sessions.log_level) WHERE client_sessions.ended = 0",
        [(session_id, *row) for session_id, row in rows.items()],
    )


def claim_session_owner(db: Connection, owner: str, candidate: str, lost: str | None) -> str:
    """The process that holds this owner's upstream sessions: `candidate`, unless another came first."""
    db.execute("DELETE FROM homes WHERE owner = ? AND process = ?", (owner, lost))
    db.execute("INSERT INTO homes (owner, process) VALUES (?, ?) ON CONFLICT DO NOTHING", (owner, candidate))
    return str(db.execute("SELECT process FROM homes WHERE owner = ?", (owner,)).fetchone()[0])


def session_owner(db: Connection, owner: str) -> str | None:
    row = db.execute("SELECT process FROM homes WHERE owner = ?", (owner,)).fetchone()
    return str(row[0]) if row else None


def load_rate_limiter(db: Connection, name: str, fresh: RateLimiter) -> RateLimiter:
    if row := db.execute("SELECT levels, at FROM allowances WHERE name = ?", (name,)).fetchone():
        fresh.restore(json.loads(row[0]), row[1])
    return fresh


def save_rate_limiter(db: Connection, name: str, limiter: RateLimiter, now: float) -> None:
    db.execute(
        "INSERT INTO allowances (name, levels, at) VALUES (?, ?, ?)"
        " ON CONFLICT (name) DO UPDATE SET levels = excluded.levels, at = excluded.at",
        (name, json.dumps(limiter.levels(now)), now),
    )


def join_queue(db: Connection, ticket: str, queue: str, process: str) -> int:
    """Returns how many are ahead."""
    last = db.execute("SELECT COALESCE(MAX(place), 0) FROM slots WHERE queue = ?", (queue,)).fetchone()[0]
    db.execute(
        "INSERT INTO slots (ticket, queue, place, process) VALUES (?, ?, ?, ?)",
        (ticket, queue, last + 1, process),
    )
    return ahead_of(db, ticket, queue)


def ahead_of(db: Connection, ticket: str, queue: str) -> int:
    query = (
        "SELECT COUNT(*) FROM slots WHERE queue = ? AND place < (SELECT place FROM slots WHERE ticket = ?)"
    )
    return int(db.execute(query, (queue, ticket)).fetchone()[0])


def leave_queues(db: Connection, tickets: Collection[str]) -> None:
    db.executemany("DELETE FROM slots WHERE ticket = ?", [(ticket,) for ticket in tickets])


def prune(db: Connection, now: float, message_secs: float, session_secs: float) -> None:
    # The last message stays, since SQLite would otherwise give its id out again.
    db.execute("DELETE FROM mail WHERE at < ? AND id < ?", (now - message_secs, last_message_id(db)))
    old = (now - session_secs,)
    db.execute("DELETE FROM homes WHERE owner IN (SELECT id FROM client_sessions WHERE last_used < ?)", old)
    db.execute("DELETE FROM client_sessions WHERE last_used < ?", old)
    db.execute(
        "DELETE FROM homes WHERE process NOT IN (SELECT id FROM processes)"
        " AND owner NOT IN (SELECT id FROM client_sessions)"
    )
    db.execute("DELETE FROM allowances WHERE at < ?", (now - 86400,))
