import os
from pathlib import Path

import click

from gateway.cli.options import ConfigFile, config_option
from gateway.errors import OperatorError


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
def backup(file: Path, config_file: ConfigFile) -> None:
    """Copy the state to FILE, consistently, even while the gateway serves."""
    from gateway.store.db import Database
    from gateway.store.encryption import FILE_VARIABLE, VARIABLE, key_file_for

    state = config_file.summary_despite_errors().state
    if not isinstance(state, Path):
        raise OperatorError(
            f"the state {state} is in PostgreSQL: back it up with `pg_dump --format=custom`,"
            f" and keep {VARIABLE} apart from the dump"
        )
    if not state.exists():
        raise OperatorError(f"there is no state at {state} yet")
    if file.exists() and not _is_earlier_backup(file, state):
        raise OperatorError(f"{file} exists and is not an earlier backup, so it is left alone")
    with Database(state, migrate=False) as database:
        database.copy_to(file)
    key = os.environ.get(FILE_VARIABLE) or (key_file_for(state) if key_file_for(state).exists() else VARIABLE)
    click.echo(f"Wrote {file}. To restore it you also need the master key in {key}; keep that apart from it.")


def _is_earlier_backup(file: Path, state: Path) -> bool:
    from gateway.store.schema import APPLICATION_ID

    if not file.is_file() or file.samefile(state):
        return False
    with file.open("rb") as opened:
        header = opened.read(72)
    # An empty file is what mktemp leaves.
    return not header or (
        header.startswith(b"SQLite format 3") and int.from_bytes(header[68:]) == APPLICATION_ID
    )
