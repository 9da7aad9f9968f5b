import os
from typing import TYPE_CHECKING

import click

from gateway.cli import output
from gateway.cli.options import ConfigFile, config_option, json_option
from gateway.errors import OperatorError
from gateway.policy.approval import OPEN, STATES

if TYPE_CHECKING:
    from gateway.store.db import Database

_MAX_SHOWN = 1000


@click.group()
def approvals() -> None:
    """See and decide the calls that wait for approval."""


def _open_state(config_file: ConfigFile) -> "Database":
    from gateway.store.db import Database

    state = config_file.summary_despite_errors().state
    if not state.exists():
        raise OperatorError(f"there is no state at {state}; has the gateway run with this config?")
    return Database(state)


@approvals.command("list")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([*STATES, "all"]),
    help="Default: pending and approved, the ones that can still run.",
)
@config_option
@json_option
def list_approvals(states: tuple[str, ...], config_file: ConfigFile, as_json: bool) -> None:
    """Show approvals with their exact arguments, newest first."""
    from gateway.auth.principal import SHELL_ADMIN
    from gateway.calls.approvals import messages, views
    from gateway.calls.approvals.review import Review
    from gateway.store.encryption import open_sealer

    with _open_state(config_file) as database:
        sealer = database.transact(open_sealer, database.state, os.environ)
        entries, more = database.query(
            Review(SHELL_ADMIN).newest, sealer, STATES if "all" in states else states or OPEN, _MAX_SHOWN
        )
    rows = [views.describe(entry) for entry in entries]
    columns = ["id", "state", "approver", "key", "tool", "target", "warning", "arguments"]
    columns[4:4] = [name for name in ("client", "approvers", "why") if any(row[name] for row in rows)]
    columns[-1:-1] = [
        name for name in ("reason", "checked_by", "check_note") if any(row[name] for row in rows)
    ]
    if not as_json:
        quoted = ("arguments", "approvers", "reason", "check_note")
        rows = [
            row | {name: messages.as_data(row[name]) for name in quoted if row[name] is not None}
            for row in rows
        ]
    output.listing(rows, columns, as_json=as_json, empty="There are no such approvals.")
    if more:
        click.echo("Older approvals are left out; the admin API pages through them.", err=True)


def _decide(config_file: ConfigFile, approval_id: str, *, approve: bool, reason: str | None = None) -> None:
    from gateway.auth.principal import SHELL_ADMIN
    from gateway.calls.approvals import review

    reason = review.checked_reason(reason)
    with _open_state(config_file) as database:
        decided = database.transact(review.Review(SHELL_ADMIN).decide, approval_id, approve, reason)
    click.echo(f"{decided.id} is {decided.state}.")


@approvals.command()
@click.argument("approval_id", metavar="ID")
@config_option
def approve(approval_id: str, config_file: ConfigFile) -> None:
    """Allow the call. It runs now if its caller still waits, else when the caller repeats it."""
    _decide(config_file, approval_id, approve=True)


@approvals.command()
@click.argument("approval_id", metavar="ID")
@click.option("--reason", metavar="TEXT", help="Why. The caller is told.")
@config_option
def reject(approval_id: str, reason: str | None, config_file: ConfigFile) -> None:
    """Refuse the call."""
    _decide(config_file, approval_id, approve=False, reason=reason)


@approvals.command()
@click.argument("approval_id", metavar="ID")
@click.option("--reason", metavar="TEXT", help="Why. The caller is told.")
@config_option
def withdraw(approval_id: str, reason: str | None, config_file: ConfigFile) -> None:
    """Take back an approval whose call has not been sent."""
    from gateway.auth.principal import SHELL_ADMIN
    from gateway.calls.approvals import review

    reason = review.checked_reason(reason)
    with _open_state(config_file) as database:
        database.transact(review.Review(SHELL_ADMIN).withdraw, approval_id, reason)
    click.echo(f"{approval_id} is withdrawn.")


@approvals.command()
@click.argument("approval_id", metavar="ID")
@click.option("--note", metavar="TEXT", help="What you found at the upstream.")
@config_option
def check(approval_id: str, note: str | None, config_file: ConfigFile) -> None:
    """Mark an unknown outcome as checked."""
    from gateway.auth.principal import SHELL_ADMIN
    from gateway.calls.approvals import review

    note = review.checked_reason(note, "note")
    with _open_state(config_file) as database:
        database.transact(review.Review(SHELL_ADMIN).mark_checked, approval_id, note)
    click.echo(f"{approval_id} is marked as checked.")
