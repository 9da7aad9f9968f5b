"""Options that several commands share."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gateway.errors import ConfigError

if TYPE_CHECKING:
    from gateway.config.database_url import State
    from gateway.config.load import ConfigSummary, LoadedConfig
    from gateway.config.model import Address

Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class ConfigFile:
    """The config file that a command was given, or the default one."""

    path: Path
    named: bool

    @property
    def absent_by_default(self) -> bool:
        """No file was named and none is at the default path, so the gateway runs from its state alone."""
        return not self.named and not os.path.lexists(self.path)

    def load(self) -> "LoadedConfig":
        from gateway.config import load

        return (
            load.empty_config(self.path.parent, os.environ)
            if self.absent_by_default
            else load.load_config(self.path, os.environ, console_groups)
        )

    def summary(self) -> "ConfigSummary":
        """Enough to work on the state, from a shell that may lack the upstreams' secrets."""
        from gateway.config import load

        if self.absent_by_default:
            return load.ConfigSummary(load.empty_config(self.path.parent).config.state, frozenset(), {})
        return load.load_summary(self.path, os.environ, console_groups)

    def summary_despite_errors(self) -> "ConfigSummary":
        """For urgent commands, such as revoking a key, which must work while a gateway runs on a broken file."""
        from gateway.config import load
        from gateway.store.locks import is_served

        try:
            return self.summary()
        except ConfigError:
            state = load.guess_state(self.path, os.environ)
            if state is None or (isinstance(state, Path) and not is_served(state)):
                raise
        click.echo(f"{self.path} has errors (see `check`); going on with the state {state}.", err=True)
        return load.ConfigSummary(state, frozenset(), {})


def console_groups(state: "State") -> list[str]:
    from gateway.store import console
    from gateway.store.db import Database

    if not state.exists():
        return []
    with Database(state, migrate=False) as database:
        return database.query(console.names).get("key_groups", [])


def _config_file(_context: click.Context, _option: click.Parameter, value: str | None) -> ConfigFile:
    return ConfigFile(Path(value or "gateway.yaml"), named=bool(value))


def _address(_context: click.Context, _option: click.Parameter, value: str | None) -> "Address | None":
    if value is None:
        return None
    from gateway.config.model import Address

    try:
        return Address.parse(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def config_option(command: Command) -> Command:
    return click.option(
        "--config",
        "config_file",
        metavar="FILE",
        envvar="GATEWAY_CONFIG",
        callback=_config_file,
        help="The config file. Default: $GATEWAY_CONFIG, else ./gateway.yaml.",
    )(command)


def unused_config_option(command: Command) -> Command:
    """So that a wrapper can give `--config` to every command."""
    return click.option("--config", hidden=True, expose_value=False)(command)


def listen_option(command: Command) -> Command:
    return click.option(
        "--listen", metavar="HOST:PORT", callback=_address, help="Where to listen. Port 0 picks a free one."
    )(command)


def json_option(command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)
