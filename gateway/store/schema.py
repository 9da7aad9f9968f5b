"""Creates the state, or brings an older one forward."""

import sqlite3
from collections.abc import Callable, Sequence

from gateway.errors import StateError
from gateway.resources import read_resource

APPLICATION_ID = 0x4D435047  # "MCPG"

Migration = Callable[[sqlite3.Connection], None]

# Entry n turns version n + 1 into version n + 2. A released entry is never changed.
MIGRATIONS: Sequence[Migration] = ()


def is_current(connection: sqlite3.Connection, migrations: Sequence[Migration] = MIGRATIONS) -> bool:
    """Raises StateError for a database that this release must not touch."""
    version = _pragma(connection, "user_version")
    if version > len(migrations) + 1:
        raise StateError(
            f"it has schema version {version}, from a newer release; this one reads up to version "
            f"{len(migrations) + 1}. Run the newer gateway, or restore a backup made before the upgrade"
        )
    has_tables = connection.execute("SELECT 1 FROM sqlite_master").fetchone()
    if has_tables and _pragma(connection, "application_id") != APPLICATION_ID:
        raise StateError("it is another program's database; choose another path for `state`")
    return version == len(migrations) + 1


def upgrade(connection: sqlite3.Connection, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Runs inside the caller's transaction, so a failed step leaves the old version whole."""
    if is_current(connection, migrations):
        return
    if version := _pragma(connection, "user_version"):
        for migrate in migrations[version - 1 :]:
            migrate(connection)
    else:
        # executescript would commit the transaction.
        for statement in read_resource("schema.sql").split(";\n"):
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(migrations) + 1}")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
