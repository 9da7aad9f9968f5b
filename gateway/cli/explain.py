import json
import os
from typing import Any

import click

from gateway.cli.options import ConfigFile, config_option, json_option
from gateway.logs import printable


def _arguments(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    from gateway.protocol import jsonrpc

    if text is None:
        return None
    try:
        arguments = jsonrpc.decode_exact(os.fsencode(text))
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise click.BadParameter("""it must be a JSON object, such as '{"repo": "acme/site"}'""")
    return arguments


@click.command()
@click.argument("key")
@click.argument("tool")
@click.option("--arguments", metavar="JSON", callback=_arguments, help="Judge a call with these arguments.")
@click.option(
    "--after",
    metavar="LABEL",
    multiple=True,
    help="Suppose that KEY holds this label, in place of those it holds now. Repeat it for several, or give ''.",
)
@config_option
@json_option
def explain(
    key: str, tool: str, arguments: Any, after: tuple[str, ...], config_file: ConfigFile, as_json: bool
) -> None:
    """Say whether the key or the person named KEY may call TOOL, and what decides it."""
    from gateway import logs
    from gateway.analysis.explain_offline import Offline
    from gateway.config.partial import PartialConfig, load_without_secrets
    from gateway.policy.approval import describe_lists

    logs.configure(level="warning")
    if config_file.absent_by_default:
        partial = PartialConfig(config_file.load(), set())
    else:
        partial = load_without_secrets(
            config_file.path,
            os.environ,
            also=("state", "console_variables", "sign_in", "public_url", "proxy"),
        )
    supposed = frozenset(after) - {""} if after else None
    answer = Offline(partial, os.environ).explain(key, tool, arguments, supposed)
    if as_json:
        click.echo(json.dumps(answer.as_json(), indent=2))
        return
    word = {"allow": "allowed", "approve": "allowed with approval", "deny": "denied"}[answer.verdict]
    click.echo(printable(f"{word}: {answer.sentence}"))
    for part in ("field", "pattern", "group", "approver"):
        if value := getattr(answer, part):
            click.echo(printable(f"  {part}: {value}"))
    if answer.approvers:
        click.echo(printable(f"  approvers: {describe_lists(answer.approvers)}"))
