import json

import click

from gateway.cli.options import ConfigFile, config_option, json_option
from gateway.logs import printable


@click.group()
def pins() -> None:
    """Review the tools and instructions that `pin_tools` holds back."""


@pins.command("list")
@config_option
@json_option
def list_changes(config_file: ConfigFile, as_json: bool) -> None:
    """Show each new or changed tool, with its difference."""
    from gateway.fleet.pins import tool_changes
    from gateway.store.db import Database

    with Database(config_file.summary_despite_errors().state) as database:
        changes = database.query(tool_changes)
    if as_json:
        click.echo(json.dumps(changes, indent=2))
        return
    for change in changes:
        click.echo(printable("{server} {tool}: {change} (digest {digest})".format(**change)))
        click.echo(f"{change['diff']}\n")
    if not changes:
        click.echo("No tool is held back.", err=True)


@pins.command()
@click.argument("server")
@click.argument("tool")
@click.option("--digest", help="Accept only the definition that `pins list` showed with this digest.")
@config_option
def accept(server: str, tool: str, digest: str | None, config_file: ConfigFile) -> None:
    """Let a held tool through, as it is now defined. TOOL is @instructions for the server's instructions."""
    from gateway.fleet import pins as service
    from gateway.store.db import Database

    with Database(config_file.summary_despite_errors().state) as database:
        database.transact(service.accept, server, tool, digest)
    click.echo(f"Accepted {printable(tool)} of {printable(server)}.")
