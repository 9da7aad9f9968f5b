import time

import click

from gateway.cli.options import ConfigFile, config_option
from gateway.errors import NotFound, OperatorError, UsageError
from gateway.logs import printable

_WAIT_SECS = 60


@click.group()
def servers() -> None:
    """Act on the MCP servers of a running gateway."""


@servers.command()
@click.argument("name")
@click.option("--reason", default="", help="Shown on the server's timeline.")
@config_option
def restart(name: str, reason: str, config_file: ConfigFile) -> None:
    """Restart a program, or reconnect to a server, on every worker and node."""
    import trio

    from gateway.auth.principal import SHELL_ADMIN
    from gateway.fleet.restarts import living_processes, wait_for_restart
    from gateway.store import console, timeline
    from gateway.store.db import Database

    if len(reason) > timeline.MAX_REASON_LENGTH:
        raise UsageError(f"--reason takes up to {timeline.MAX_REASON_LENGTH} characters")
    summary = config_file.summary_despite_errors()
    not_running = OperatorError(f"no gateway is running on the state {summary.state}")
    if not summary.state.exists():
        raise not_running
    with Database(summary.state) as database:
        in_console = database.query(console.names).get("servers", ())
        if summary.servers is not None and name not in (*summary.servers, *in_console):
            raise NotFound(f"there is no server {name[:100]!r} (an entry of `apis` has nothing to restart)")
        if not (processes := living_processes(database)):
            raise not_running
        request = database.transact(
            timeline.request_restart, printable(name), SHELL_ADMIN.name, printable(reason), time.time()
        )
        progress = trio.run(wait_for_restart, database, printable(name), request, processes, _WAIT_SECS)
    for outcome in progress.outcomes:
        place = f" ({outcome.place})" if outcome.place else ""
        click.echo(f"{outcome.server}{place}: {outcome.state}: {outcome.reason}")
    if progress.waiting_for:
        raise OperatorError(
            f"{progress.waiting_for} gateway processes have not finished within {_WAIT_SECS} s"
        )
    if not progress.outcomes or any(outcome.state == "failed" for outcome in progress.outcomes):
        raise OperatorError(f"{printable(name)} did not come back")
