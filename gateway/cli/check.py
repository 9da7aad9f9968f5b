import logging
import os
import sys
from collections import defaultdict, deque
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gateway.cli.options import ConfigFile, config_option, console_groups
from gateway.errors import ConfigError, UsageError
from gateway.logs import PROGRAM_OUTPUT, UPSTREAM_STATUS, printable

if TYPE_CHECKING:
    from gateway.catalog.tool import Tool
    from gateway.config.load import LoadedConfig
    from gateway.config.model import Config
    from gateway.rest.compile import RestApi
    from gateway.upstream.upstream import Upstream

_COUNTED = ("servers", "apis", "key_groups", "access_keys")
_LAST_LINES = 50
_DOTTED_NOTE = (
    "note: these key groups list dotted names (server.tool): {groups}. Many model APIs refuse a whole request"
    " if one tool's name has a dot. Unless their clients rename tools, set `tool_names: portable` on them."
)


@click.command()
@config_option
@click.option(
    "--connect", is_flag=True, help="Also try the identity provider, and list each upstream's tools."
)
@click.option(
    "--against",
    metavar="OLD_FILE",
    type=click.Path(path_type=Path),
    help="Also show how access differs from this config's, and exit 1 if it widens.",
)
def check(config_file: ConfigFile, connect: bool, against: Path | None) -> None:
    """Validate the config, and report every problem in it."""
    from gateway.config.credential import sign_in_warning
    from gateway.config.load import load_config

    if config_file.absent_by_default:
        raise UsageError(
            f"there is no {config_file.path} here: write one with `init`, or name one with --config"
        )
    try:
        loaded = load_config(config_file.path, os.environ, console_groups)
    except ConfigError as error:
        from gateway.rest.compile import rest_problems

        raise ConfigError([*error.problems, *rest_problems(config_file.path, os.environ)]) from None
    config, rest = _with_state(loaded)
    if config.tls:
        from gateway.web.http.server import tls_context

        tls_context(config.tls)
    for name, settings in config.upstreams.items():
        if settings.enabled and (warning := sign_in_warning(settings.credential, config.sign_in is not None)):
            click.echo(printable(f"warning: {name}: {warning}"), err=True)
    if dotted := [name for name, group in config.key_groups.items() if group.tool_names == "dotted"]:
        click.echo(printable(_DOTTED_NOTE.format(groups=", ".join(dotted))), err=True)
    counts = ", ".join(f"{part}: {len(getattr(config, part))}" for part in _COUNTED)
    click.echo(f"{config_file.path} is valid ({counts})")
    passed, live = True, dict[str, list[str]]()
    listed = {name: api.tools for name, api in rest.items()}
    if connect:
        import trio

        passed, listed = trio.run(_connect, config, rest)
        live = {name: [tool.name for tool in tools] for name, tools in listed.items()}
        passed &= _report_unmatched(config, live)
        passed &= trio.run(_try_provider, config)
    _report_exposure(config, listed)
    if against:
        from gateway.cli.check_against import read_old, report

        passed &= not report(against, read_old(against, loaded.config, config), config, live)
    if not passed:
        sys.exit(1)


def _with_state(loaded: "LoadedConfig") -> "tuple[Config, dict[str, RestApi]]":
    """The config as `serve` would run it. Raises if the file is valid but conflicts with the database."""
    from gateway.rest.compile import compile_rest

    config, state = loaded.config, loaded.config.state
    if not state.exists():
        return config, compile_rest(loaded)

    from gateway.auth.keys import keys_of_file
    from gateway.reload.merge import ConfigMerger, stored_console
    from gateway.store import console, encryption, keys
    from gateway.store.db import Database

    with Database(state, migrate=False) as database:
        if database.query(console.names):  # only then is the master key needed
            sealer = database.transact(encryption.open_sealer, state, os.environ)
            merger = ConfigMerger(os.environ, database, sealer)
            with closing(merger.uploads):
                merged = merger.merge(loaded, database.query(stored_console, sealer))
            config, rest = merged.config, merged.rest
            for (section, name), entry in merged.console.items():
                if entry.problems:
                    text = f"warning: the console's {section}.{name} would not be served: {entry.problem_summary}"
                    click.echo(printable(text), err=True)
        else:
            rest = compile_rest(loaded)
        if problems := database.query(keys.conflicts, keys_of_file(config), config.key_groups):
            raise ConfigError(problems)
    return config, rest


class _ProgramOutput(logging.Filter):
    """Collects the last lines that each stdio server printed, already redacted, and passes only warnings on."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_LAST_LINES))

    def filter(self, record: logging.LogRecord) -> bool:
        if server := getattr(record, PROGRAM_OUTPUT, None):
            self.lines[server].append(record.getMessage())
        # Each server's state is printed at the end.
        return record.levelno >= logging.WARNING and not hasattr(record, UPSTREAM_STATUS)


async def _connect(config: "Config", rest: "dict[str, RestApi]") -> "tuple[bool, dict[str, list[Tool]]]":
    """Whether every upstream answered, and their tools."""
    import trio

    from gateway import logs
    from gateway.fleet.fleet import Fleet

    logs.configure(level="info")
    logging.getLogger("gateway").addFilter(output := _ProgramOutput())
    fleet = Fleet()
    async with trio.open_nursery() as nursery:
        await nursery.start(fleet.run, config, rest)
        for upstream in fleet.upstreams.values():
            upstream.wake()
        for upstream in fleet.upstreams.values():
            await upstream.settled.wait()
            if upstream.connector.endpoint is None and not upstream.tried.is_set():
                click.echo(f"{upstream.name}: still starting; waiting for up to its timeout_secs", err=True)
                await upstream.tried.wait()
        async with trio.open_nursery() as checks:
            for upstream in fleet.upstreams.values():
                checks.start_soon(upstream.health.check_now)
        for name in config.upstreams:
            click.echo(printable(f"{name}: {_describe(fleet.upstreams.get(name))}"))
            if name in fleet.upstreams and fleet.upstreams[name].problem:
                for line in output.lines[name]:
                    click.echo(printable(f"  {line}"), err=True)
        listed = {name: up for name, up in fleet.upstreams.items() if not _only_needs_account(up)}
        reached = not any(upstream.problem for upstream in listed.values())
        live = {name: up.tools for name, up in listed.items() if up.tools is not None}
        fleet.stop()
    return reached, live


def _report_unmatched(config: "Config", live: dict[str, list[str]]) -> bool:
    """Names each pattern that matches no tool. False if one of them leaves an approval without effect."""
    from gateway.catalog.unmatched import KnownTools

    known = KnownTools(config, live)
    # A server's own line has named its other entries.
    found = [
        (f"servers.{name}", unmatched, known.describe(unmatched, name))
        for name in config.servers
        for unmatched in known.unmatched_in_server(name)
        if unmatched.skips_approval
    ]
    found += [
        (f"key_groups.{name}", unmatched, known.describe(unmatched))
        for name, group in config.key_groups.items()
        for unmatched in known.unmatched_in_group(group)
    ]
    for owner, unmatched, text in found:
        level = "error" if unmatched.skips_approval else "warning"
        click.echo(printable(f"{level}: {owner}.{unmatched.field}: {text}"), err=True)
    return not any(unmatched.skips_approval for _, unmatched, _ in found)


def _report_exposure(config: "Config", listed: "dict[str, list[Tool]]") -> None:
    from gateway.analysis.exposure import exposures

    for name, exposure in exposures(config, listed):
        for level, text in exposure.findings():
            click.echo(printable(f"{level}: key group {name} {text}"), err=True)
    for name, server in config.servers.items():
        if server.approve_writes and not server.pin_tools and server.connection_type != "rest_bridge":
            text = "approve_writes trusts its readOnlyHint, which it can change unless you set pin_tools"
            click.echo(f"note: server {name}: {text}.", err=True)


def _only_needs_account(upstream: "Upstream") -> bool:
    return upstream.needs_account and not upstream.health.problem


def _describe(upstream: "Upstream | None") -> str:
    from gateway.fleet.fleet import describe
    from gateway.upstream.rest import RestConnector

    if upstream is None:
        return "disabled"
    # A refresh from here could cost the running gateway its token, so no stored account is used.
    if _only_needs_account(upstream):
        return "answers, but lists its tools only to an account, and `check` uses none"
    if upstream.problem and upstream.settings.credential and upstream.connector.endpoint is None:
        return f"{describe(upstream)} (`check` starts it with no token in {upstream.settings.credential.env})"
    is_refused = isinstance(upstream.connector, RestConnector) and upstream.connector.probe_status == 401
    if is_refused and not upstream.settings.credential:
        # No failure, since its operations may take credentials that its bare address does not.
        return f"{describe(upstream)}; but a HEAD of its address got HTTP 401, so check its credentials"
    return describe(upstream)


async def _try_provider(config: "Config") -> bool:
    if config.sign_in is None:
        return True

    from gateway.sign_in.errors import ProviderUnavailable
    from gateway.sign_in.provider import Provider

    redirect_uri = f"{config.public_url}/oauth/callback"
    try:
        await Provider(config.sign_in, config.proxy).check(redirect_uri)
    except ProviderUnavailable as failure:
        click.echo(printable(f"sign_in: {config.sign_in.issuer} {failure.cause}"))
        return False
    click.echo(
        printable(f"sign_in: {config.sign_in.issuer} answers; it must allow the redirect URI {redirect_uri}")
    )
    return True
