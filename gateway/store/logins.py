"""Console logins, by digest. Each holds the time at which it ends."""

from gateway.store import events, meta
from gateway.store.db import Connection

_PREFIX = "login/"
_MAX_LOGINS = 1000


def add(db: Connection, digest: str, ends_at: float, now: float) -> None:
    rows = db.execute("SELECT name, value FROM meta WHERE name LIKE ?", (f"{_PREFIX}%",))
    for rank, (end, name) in enumerate(sorted(((float(row[1]), row[0]) for row in rows), reverse=True), 1):
        if end <= now or rank >= _MAX_LOGINS:
            meta.remove(db, name)
    meta.put(db, _PREFIX + digest, str(ends_at))
    events.record(db, "sign_in", method="admin_token")


def is_live(db: Connection, digest: str, now: float) -> bool:
    return float(meta.get(db, _PREFIX + digest) or 0) > now


def remove(db: Connection, digest: str) -> None:
    meta.remove(db, _PREFIX + digest)
