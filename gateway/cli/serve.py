"""The `serve` command."""

from typing import TYPE_CHECKING

import click

from gateway.cli import gc_tuning
from gateway.cli.options import ConfigFile, config_option, listen_option

if TYPE_CHECKING:
    from gateway.config.model import Address


@click.command()
@config_option
@listen_option
@click.option("--workers", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes. Default: 1.")
def serve(config_file: ConfigFile, listen: "Address | None", workers: int) -> None:
    """Run the gateway."""
    with gc_tuning.importing():
        import trio

        from gateway.cli import foreground

    loaded = config_file.load()
    if loaded.path is None:
        click.echo(
            f"There is no {config_file.path}, so the gateway starts empty. `init` writes one.", err=True
        )
    if workers == 1:
        trio.run(foreground.run, loaded, listen)
        return
    from gateway import logs
    from gateway.cli.workers import Parent
    from gateway.web.http.server import bind

    logs.configure(loaded.config.log.format, loaded.config.log.level)
    setup = Parent(workers, bind(listen or loaded.config.listen)).run()
    trio.run(foreground.run_worker, loaded, listen, setup)
