"""The tool definitions that were accepted, and the changed ones that servers now offer."""

from collections.abc import Mapping

from gateway.store import meta
from gateway.store.db import Connection


def accepted(db: Connection) -> dict[str, dict[str, str]]:
    """By server and tool. A server that was first seen with no tools is there, and empty."""
    pins: dict[str, dict[str, str]] = {row[0]: {} for row in db.execute("SELECT server FROM pinned_servers")}
    for server, tool, definition in db.execute(
        "SELECT server, tool, accepted FROM pins WHERE accepted IS NOT NULL"
    ):
        pins[server][tool] = definition
    return pins


def save_listing(
    db: Connection,
    server: str,
    first_seen: Mapping[str, str],
    now_seen: Mapping[str, str],
    after_upgrade: Mapping[str, str] | None = None,
) -> None:
    """`first_seen` is pinned, unless some process has pinned this server before.

    `after_upgrade` is added to the pins of an earlier release, once.
    """
    if db.execute(
        "INSERT INTO pinned_servers (server) VALUES (?) ON CONFLICT DO NOTHING", (server,)
    ).rowcount:
        for tool, definition in first_seen.items():
            db.execute(
                "INSERT INTO pins (server, tool, accepted) VALUES (?, ?, ?)", (server, tool, definition)
            )
        meta.bump_change_counter(db)
    clear_offered(db, server)
    if db.execute(
        "UPDATE pinned_servers SET tools_only = 0 WHERE server = ? AND tools_only = 1", (server,)
    ).rowcount:
        db.executemany(
            "INSERT INTO pins (server, tool, accepted) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(server, *pin) for pin in (after_upgrade or {}).items()],
        )
        meta.bump_change_counter(db)
    offer(db, server, now_seen)


def offer(db: Connection, server: str, now_seen: Mapping[str, str]) -> None:
    """Record those of these definitions that are not as accepted."""
    pinned = {
        row[0]: row[1] for row in db.execute("SELECT tool, accepted FROM pins WHERE server = ?", (server,))
    }
    for tool, definition in now_seen.items():
        if pinned.get(tool) != definition:
            db.execute(
                "INSERT INTO pins (server, tool, offered) VALUES (?, ?, ?)"
                " ON CONFLICT (server, tool) DO UPDATE SET offered = excluded.offered",
                (server, tool, definition),
            )


def clear_offered(db: Connection, server: str) -> None:
    db.execute("DELETE FROM pins WHERE server = ? AND accepted IS NULL", (server,))
    db.execute("UPDATE pins SET offered = NULL WHERE server = ?", (server,))


def held(db: Connection) -> list[tuple[str, str, str | None, str]]:
    """Server, tool, and the accepted and the offered definitions."""
    query = "SELECT server, tool, accepted, offered FROM pins WHERE offered IS NOT NULL ORDER BY server, tool"
    return [(row[0], row[1], row[2], row[3]) for row in db.execute(query)]


def held_names(db: Connection) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for server, tool in db.execute("SELECT server, tool FROM pins WHERE offered IS NOT NULL"):
        names.setdefault(server, set()).add(tool)
    return names


def accept(db: Connection, server: str, tool: str) -> None:
    db.execute(
        "UPDATE pins SET accepted = offered, offered = NULL WHERE server = ? AND tool = ? AND offered IS NOT NULL",
        (server, tool),
    )
    meta.bump_change_counter(db)


def drop_server(db: Connection, server: str) -> None:
    db.execute("DELETE FROM pins WHERE server = ?", (server,))
    db.execute("DELETE FROM pinned_servers WHERE server = ?", (server,))
    meta.bump_change_counter(db)
