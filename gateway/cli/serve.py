from typing import TYPE_CHECKING

import click

from gateway.cli.options import ConfigFile, config_option, listen_option

if TYPE_CHECKING:
    from gateway.config.model import Address


@click.command()
@config_option
@listen_option
def serve(config_file: ConfigFile, listen: "Address | None") -> None:
    """Run the gateway."""
    import trio

    from gateway.cli import foreground

    loaded = config_file.load()
    if loaded.path is None:
        click.echo(
            f"There is no {config_file.path}, so the gateway starts empty. `init` writes one.", err=True
        )
    trio.run(foreground.run, loaded, listen)
