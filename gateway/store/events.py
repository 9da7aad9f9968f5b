"""An outbox of audit events.

An event is written in the transaction of the change that it reports, whichever process or command makes that
change, and one gateway process then takes it for the audit stream. So it is reported once, and only if it happened.
"""

import json
import os
import pwd
import time
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from gateway.store import meta
from gateway.store.connection import Connection

_WANTED = "events_wanted"

# The fields that say who is acting. A gateway sets them for its own work and for each admin request,
# so they are unset only in a command.
actor: ContextVar[Mapping[str, Any]] = ContextVar("actor")
GATEWAY = {"by": "gateway"}
FILE = {"by": "file"}


class StoredEvent(NamedTuple):
    """An event that waits in the outbox."""

    at: float
    name: str
    fields: dict[str, Any]


def are_wanted(db: Connection) -> bool:
    return meta.get(db, _WANTED) is not None


def set_wanted(db: Connection, wanted: bool) -> None:
    """Commands learn from this whether any gateway streams events."""
    if wanted:
        meta.put(db, _WANTED, "1")
    else:
        meta.remove(db, _WANTED)


def record(db: Connection, event: str, who: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
    """Fields hold no secret, argument or result. `who` takes the place of the current `actor`."""
    if are_wanted(db):
        who = who or actor.get(None) or _shell_user()
        query = "INSERT INTO events (at, name, fields) VALUES (?, ?, ?)"
        db.execute(query, (time.time(), event, json.dumps({**who, **fields})))


def are_waiting(db: Connection) -> bool:
    return db.execute("SELECT 1 FROM events LIMIT 1").fetchone() is not None


def take(db: Connection, limit: int) -> list[StoredEvent]:
    """Removes the oldest. Writers take turns, so no two processes get the same one."""
    rows = db.execute("SELECT id, at, name, fields FROM events ORDER BY id LIMIT ?", (limit,)).fetchall()
    if rows:
        db.execute("DELETE FROM events WHERE id <= ?", (rows[-1][0],))
    return [StoredEvent(at, name, json.loads(fields)) for _, at, name, fields in rows]


def _shell_user() -> dict[str, Any]:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        user = str(os.getuid())
    return {"by": "shell", "os_user": user, "sudo_user": os.environ.get("SUDO_USER")}
