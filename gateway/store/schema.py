"""Creates the database schema, or migrates an older one."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gateway.errors import StateError
from gateway.resources import read_resource
from gateway.store.connection import Connection

APPLICATION_ID = 0x4D435047  # "MCPG"

Migration = Callable[[Connection], None]


def _run_script(script: str, connection: Connection) -> None:
    for statement in script.split(";\n"):
        connection.define(statement)


def _migrate_to(version: int, connection: Connection) -> None:
    _run_script(
        (Path(__file__).parent / "migrations" / f"{version}.sql").read_text(encoding="utf-8"), connection
    )


# Entry n turns version n + 1 into version n + 2. A released entry is never changed,
# and each version leaves a sample in tests/store/released.
# It runs on both engines, so it makes and alters tables with `define`.
MIGRATIONS: Sequence[Migration] = (partial(_migrate_to, 2), partial(_migrate_to, 3))


VERSION = len(MIGRATIONS) + 1
SALT_QUERY = "SELECT value FROM meta WHERE name = 'master_key_salt'"


def refuse_if_served(connection: Connection, is_served: Callable[[], bool]) -> None:
    """An earlier release would go on serving a migrated state, without the rules that it does not know."""
    if not is_current(connection) and (version := connection.schema_version()) and is_served():
        raise StateError(
            f"it has schema version {version}, and an earlier release is serving it. "
            "Stop every node of that release, and this one will upgrade the state"
        )


def is_current(connection: Connection, migrations: Sequence[Migration] = MIGRATIONS) -> bool:
    """Raises StateError for a database that this release must not touch."""
    version = connection.schema_version()
    if version is None:
        raise StateError("it is another program's database; give `state` one of its own")
    if version > len(migrations) + 1:
        raise StateError(
            f"it has schema version {version}, from a newer release; this one reads up to version "
            f"{len(migrations) + 1}. Run the newer gateway, or restore a backup made before the upgrade"
        )
    return version == len(migrations) + 1


def upgrade(connection: Connection, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Runs inside the caller's transaction, so a failed step leaves the old version whole."""
    if is_current(connection, migrations):
        return
    connection.lift_time_limits()
    if version := connection.schema_version():
        for migrate in migrations[version - 1 :]:
            migrate(connection)
    else:
        _run_script(read_resource("schema.sql"), connection)
    connection.set_schema_version(len(migrations) + 1)
