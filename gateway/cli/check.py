import os
import sys
from typing import TYPE_CHECKING

import click

from gateway.cli.options import ConfigFile, config_option
from gateway.errors import ConfigError
from gateway.logs import printable

if TYPE_CHECKING:
    from gateway.config.model import Config
    from gateway.tools.rest_tools import RestApi

_COUNTED = ("servers", "apis", "key_groups", "access_keys")


@click.command()
@config_option
@click.option("--connect", is_flag=True, help="Also reach each upstream and list its tools.")
def check(config_file: ConfigFile, connect: bool) -> None:
    """Validate the config, and report every problem in it."""
    from gateway.config.load import load_config
    from gateway.tools.rest_tools import compile_rest

    loaded = load_config(config_file.path, os.environ)
    config, rest = loaded.config, compile_rest(loaded)
    _check_surroundings(config)
    counts = ", ".join(f"{part}: {len(getattr(config, part))}" for part in _COUNTED)
    click.echo(f"{config_file.path} is valid ({counts})")
    if connect:
        import trio

        if not trio.run(_connect, config, rest):
            sys.exit(1)


def _check_surroundings(config: "Config") -> None:
    """What would stop `serve` although the file itself is right."""
    if config.tls:
        from gateway.web.server import tls_context

        tls_context(config.tls)
    if config.state.exists():
        from gateway.service.keyring import keys_of_file
        from gateway.store import keys
        from gateway.store.db import Database

        with Database(config.state) as database:
            if problems := database.query(keys.conflicts, keys_of_file(config), config.key_groups):
                raise ConfigError(problems)


async def _connect(config: "Config", rest: "dict[str, RestApi]") -> bool:
    import trio

    from gateway import logs
    from gateway.service.fleet import Fleet, describe

    logs.configure(level="warning")
    fleet = Fleet()
    async with trio.open_nursery() as nursery:
        await nursery.start(fleet.run, config, rest)
        for upstream in fleet.upstreams.values():
            upstream.wake()
        for upstream in fleet.upstreams.values():
            await upstream.settled.wait()
        async with trio.open_nursery() as checks:
            for upstream in fleet.upstreams.values():
                checks.start_soon(upstream.health.check_now)
        for name in config.upstreams:
            click.echo(
                printable(
                    f"{name}: {describe(fleet.upstreams[name]) if name in fleet.upstreams else 'disabled'}"
                )
            )
        reached = not any(upstream.problem for upstream in fleet.upstreams.values())
        fleet.stop()
    return reached
