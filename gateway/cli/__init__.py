"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Any

import click

from gateway import __version__
from gateway.cli.admin_token import admin_token
from gateway.cli.approvals import approvals
from gateway.cli.backup import backup
from gateway.cli.check import check
from gateway.cli.demo import demo
from gateway.cli.explain import explain
from gateway.cli.import_servers import import_servers
from gateway.cli.init import init
from gateway.cli.keys import keys
from gateway.cli.master_key import master_key
from gateway.cli.move_state import move_state
from gateway.cli.openapi import openapi
from gateway.cli.pins import pins
from gateway.cli.serve import serve
from gateway.cli.servers import servers
from gateway.errors import OperatorError

_OWN_OPTIONS = ("-h", "--help", "--version")


class _MainGroup(click.Group):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """`serve` is the default command, and `--config FILE` may come before any command."""
        leading = (
            2
            if arguments[:1] == ["--config"]
            else int(bool(arguments) and arguments[0].startswith("--config="))
        )
        if arguments[leading:] and arguments[leading] in self.commands:
            arguments = arguments[leading:] + arguments[:leading]
        elif not arguments or (arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS):
            arguments = ["serve", *arguments]
        return super().parse_args(context, arguments)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (OperatorError, ExceptionGroup) as raised:
            error: BaseException = raised
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not isinstance(error, OperatorError):
                raise
            click.echo(f"error: {error}" if "\n" not in str(error) else str(error), err=True)
            sys.exit(error.exit_status)


@click.group(
    cls=_MainGroup,
    commands=[
        serve,
        demo,
        init,
        check,
        keys,
        admin_token,
        approvals,
        pins,
        servers,
        explain,
        openapi,
        import_servers,
        backup,
        move_state,
        master_key,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="trio-mcp-gateway %(version)s")
def main() -> None:
    """One MCP endpoint in front of many servers. With no command, it serves."""
