"""Each upstream's timeline: its health, circuit breaker, pauses and restarts.

The table is `breaker_history`, after the first kind of event that it held.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gateway.store import events as audit_events
from gateway.store import meta
from gateway.store.connection import Connection, insert_rows

MAX_EVENTS = 1000  # of each kind for one upstream, so that a flapping one cannot push out its pauses
MAX_REASON_LENGTH = 500  # of the reason that an administrator gives

Kind = Literal["health", "breaker", "pause", "restart"]

# What a process holds in memory ends with it: the states that say so, and the event that ends them.
_ENDS_WITH_PROCESS: dict[Kind, tuple[tuple[str, ...], str, str]] = {
    "breaker": (("open", "half_open"), "closed", "the gateway process in which it was open has stopped"),
    "health": (("failing", "unhealthy"), "reset", "the gateway process that saw the failure has stopped"),
}


class Event(NamedTuple):
    """One entry of a timeline. An administrator's has an `actor`, and any other a `process`."""

    at: float
    server: str
    kind: Kind
    state: str
    reason: str
    actor: str | None = None
    process: str | None = None
    place: str | None = None  # the process as an operator knows it, where there are several


_COLUMNS = ", ".join(Event._fields)


def append(db: Connection, events: Sequence[Event]) -> None:
    insert_rows(db, "breaker_history", Event._fields, events)
    own = "server = ? AND kind = ?"
    first_surplus = f"SELECT id FROM breaker_history WHERE {own} ORDER BY id DESC LIMIT 1 OFFSET {MAX_EVENTS}"
    for key in {(event.server, event.kind) for event in events}:
        db.execute(f"DELETE FROM breaker_history WHERE {own} AND id <= ({first_surplus})", key * 2)


def newest(db: Connection, server: str, limit: int, kind: Kind | None = None) -> list[Event]:
    condition, values = ("server = ? AND kind = ?", (server, kind)) if kind else ("server = ?", (server,))
    query = f"SELECT {_COLUMNS} FROM breaker_history WHERE {condition} ORDER BY at DESC, id DESC LIMIT ?"
    return [Event(*row) for row in db.execute(query, (*values, limit))]


def drop_server(db: Connection, server: str) -> None:
    db.execute("DELETE FROM breaker_history WHERE server = ?", (server,))


def endings_due(db: Connection, at: float) -> list[Event]:
    """The events that end what stopped processes left open. Failures that a later health event outdates need none."""
    latest = (
        "SELECT MAX(id) FROM breaker_history WHERE kind = 'breaker' GROUP BY server, process"
        " UNION ALL SELECT MAX(id) FROM breaker_history WHERE kind = 'health' GROUP BY server"
    )
    stopped = "COALESCE(process, '') NOT IN (SELECT id FROM processes)"
    endings = []
    for row in db.execute(f"SELECT {_COLUMNS} FROM breaker_history WHERE id IN ({latest}) AND {stopped}"):
        event = Event(*row)
        open_states, state, reason = _ENDS_WITH_PROCESS[event.kind]
        if event.state in open_states:
            endings.append(event._replace(at=max(at, event.at), state=state, reason=reason))
    return endings


def request_restart(db: Connection, server: str, actor: str, reason: str, now: float) -> int:
    """Every running process restarts the server once it sees this. Returns the request's id."""
    append(db, [Event(now, server, "restart", "requested", reason, actor)])
    audit_events.record(db, "upstream_restarted", server=server, reason=reason or None)
    meta.bump_change_counter(db)
    return restart_requests(db)[server][0]


def restart_requests(db: Connection) -> dict[str, tuple[int, float]]:
    """The latest of each server. The time tells requests apart where SQLite has used an id again."""
    query = (
        "SELECT server, MAX(id), MAX(at) FROM breaker_history WHERE kind = 'restart' AND state = 'requested'"
    )
    return {row[0]: (row[1], row[2]) for row in db.execute(f"{query} GROUP BY server")}


def restart_outcomes(db: Connection, server: str, request: int) -> list[Event]:
    """What the processes have reported since that request."""
    condition = "server = ? AND id > ? AND kind = 'restart' AND state IN ('restarted', 'failed')"
    query = f"SELECT {_COLUMNS} FROM breaker_history WHERE {condition} ORDER BY id"
    return [Event(*row) for row in db.execute(query, (server, request))]
