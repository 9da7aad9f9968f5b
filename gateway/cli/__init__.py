"""The command line. A command is loaded only when named, and imports what it needs when it runs."""

import sys
from importlib import import_module
from typing import Any

import click

from gateway import __version__
from gateway.errors import OperatorError

_OWN_OPTIONS = ("-h", "--help", "--version")
# Each command's module, which has a function of the same name.
_COMMANDS = {
    "admin-token": "admin_token",
    "approvals": "approvals",
    "backup": "backup",
    "check": "check",
    "demo": "demo",
    "explain": "explain",
    "import": "import_servers",
    "init": "init",
    "keys": "keys",
    "master-key": "master_key",
    "move-state": "move_state",
    "openapi": "openapi",
    "pins": "pins",
    "serve": "serve",
    "servers": "servers",
}


class _MainGroup(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        # For an unknown name all are loaded, so that click can suggest one.
        for module in [_COMMANDS[name]] if name in _COMMANDS else _COMMANDS.values():
            self.add_command(getattr(import_module(f"gateway.cli.{module}"), module))
        return self.commands.get(name)

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """`serve` is the default command, and `--config FILE` may come before any command."""
        leading = (
            2
            if arguments[:1] == ["--config"]
            else int(bool(arguments) and arguments[0].startswith("--config="))
        )
        if arguments[leading:] and arguments[leading] in _COMMANDS:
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
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="trio-mcp-gateway %(version)s")
def main() -> None:
    """One MCP endpoint in front of many servers. With no command, it serves."""
