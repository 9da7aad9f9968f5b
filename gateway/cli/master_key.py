import os
from pathlib import Path

import click

from gateway.cli.options import ConfigFile, config_option
from gateway.errors import OperatorError


@click.group("master-key")
def master_key() -> None:
    """Replace the key that encrypts the state's secrets."""


@master_key.command()
@click.option("--new-key-file", type=click.Path(path_type=Path), help="A file that holds the new key.")
@config_option
def rotate(new_key_file: Path | None, config_file: ConfigFile) -> None:
    """Encrypt the state under a new master key. Stop every node first.

    The new key is read from --new-key-file or $GATEWAY_NEW_MASTER_KEY. If the gateway made the present key,
    it can make the new one too.
    """
    from gateway.store import encryption, rotation

    state = config_file.summary().state
    if not state.exists():
        raise OperatorError(f"there is no state at {state}; give the gateway's file with --config")
    new_key = (
        encryption.read_key_file(new_key_file) if new_key_file else os.environ.get(rotation.NEW_VARIABLE)
    )
    rotated = rotation.rotate(state, os.environ, new_key and new_key.strip())
    if rotated is None:
        click.echo(f"That is the master key of {state} already.")
    elif rotated.retired_key_file:
        click.echo(
            f"Rewrote {rotated.rows} rows. The new master key is in {encryption.own_key_file(state, os.environ)}.\n"
            f"Earlier backups need the old one: move {rotated.retired_key_file} off this host."
        )
    else:
        click.echo(
            f"Rewrote {rotated.rows} rows. Give every node the new master key, and start them.\n"
            "Earlier backups need the old one."
        )
    if isinstance(state, Path):
        rotation.erase_free_pages(state)
