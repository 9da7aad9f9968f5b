"""Starting a stdio server's child processes, and logging their output."""

import logging
import math
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import trio

from gateway.concurrency import Backoff
from gateway.config.model import Server
from gateway.errors import UpstreamFailure
from gateway.logs import PROGRAM_OUTPUT
from gateway.net import http_client
from gateway.net.proxy import variables_for_program
from gateway.policy.rate_limit import TokenBucket
from gateway.shortage import shortage_behind
from gateway.upstream.account import Account
from gateway.upstream.echoed_credentials import CredentialMask, named_arguments
from gateway.upstream.mcp.transports.watchdog import watchdog
from gateway.upstream.redaction import Redactor

log = logging.getLogger("gateway")

LOG_LINE_BYTES = 2000
_LOG_LINES_PER_SECOND = 50
_INHERITED = ("PATH", "HOME", "LANG", "LANGUAGE", "TMPDIR", "TMP", "TEMP")
_STABLE_SECS = 10
_FORGET_CRASHES_SECS = 600
_EMBEDDED_CREDENTIAL = re.compile(r"(?:://|^)[^/:@\s]*:(?!//)([^/\s]+)@|\b(?:Bearer|Basic) +(\S+)")


@dataclass
class _Restarts:
    backoff: Backoff = field(default_factory=lambda: Backoff(0.1, 10))
    not_before: float = -math.inf


class ProcessLauncher:
    """Starts a server's child processes, with backoff after a crash, and logs their redacted output."""

    def __init__(self, name: str, settings: Server, account: Account | None = None) -> None:
        self._account = account
        self._name = name
        self._settings = settings
        self._environment = {name: value.get_secret_value() for name, value in settings.env.items()}
        own = {name.lower() for name in self._environment}  # programs read either spelling
        self._network = {
            k: v for k, v in variables_for_program(settings.proxy).items() if k.lower() not in own
        }
        self._arguments = [argument.get_secret_value() for argument in settings.args]
        self._redactor = self._make_redactor()
        given = [*self._network.items(), *self._environment.items(), *named_arguments(self._arguments)]
        self.mask = CredentialMask(given, lambda: account.recent if account else ())
        # By principal, so that one key's crashes delay no other. The shared child's is under None.
        self._restarts: dict[str | None, _Restarts] = {}
        self._log_rate = TokenBucket(10 * _LOG_LINES_PER_SECOND, _LOG_LINES_PER_SECOND, trio.current_time())

    def _make_redactor(self, account_secret: str = "") -> Redactor:
        given = {name: value for name, value in self._network.items() if "@" in value} | self._environment
        secrets = enumerate([("token", account_secret), *_possible_secrets(given, self._arguments)])
        return Redactor({f"{n} {name}": value for n, (name, value) in secrets}, http_client.Url())

    async def start(self, principal_id: str | None) -> trio.Process:
        """The caller must remove the child from the watchdog once its process group has ended."""
        await trio.sleep_until(self._restarts.get(principal_id, _Restarts()).not_before)
        inherited = {k: v for k, v in os.environ.items() if k in _INHERITED or k.startswith("LC_")}
        if self._account and (credential := self._settings.credential) and credential.env:
            self._environment[credential.env] = secret = await self._account.secret()
            self._redactor = self._make_redactor(secret)
        assert self._settings.command is not None
        try:
            await trio.to_thread.run_sync(watchdog.start)
            with trio.CancelScope(shield=True):  # so that cancellation cannot leak a child
                child = await trio.lowlevel.open_process(
                    [self._settings.command, *self._arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=inherited | self._network | self._environment,
                    cwd=self._settings.cwd,
                    start_new_session=True,  # its own process group, so that its children can be ended too
                )
                watchdog.add(child.pid)
        except OSError as error:
            text = f"could not be started ({error.filename}: {error.strerror})"
            raise shortage_behind(error) or UpstreamFailure("unavailable", text, may_have_run=False) from None
        return child

    def crashed(self, principal_id: str | None, lived_secs: float) -> None:
        now = trio.current_time()
        self._restarts = {
            owner: kept
            for owner, kept in self._restarts.items()
            if kept.not_before > now - _FORGET_CRASHES_SECS
        }
        restarts = self._restarts.setdefault(principal_id, _Restarts())
        if lived_secs > _STABLE_SECS:
            restarts.backoff.reset()
        restarts.not_before = now + restarts.backoff.next_delay()

    def can_log(self) -> bool:
        return not self._log_rate.wait_for(1, trio.current_time())

    def log_line(self, stream: str, line: bytes) -> None:
        if line.strip() and self.can_log():
            self._log_rate.take(1, trio.current_time())
            text = line[:LOG_LINE_BYTES].decode(errors="replace").rstrip()
            log.info(
                "server %s %s: %s",
                self._name,
                stream,
                self._redactor.text(text, cut=len(line) > LOG_LINE_BYTES),
                extra={PROGRAM_OUTPUT: self._name},
            )


def _possible_secrets(environment: Mapping[str, str], arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each value that a program is given, under a name that tells how likely it is to be a secret."""
    named = list(environment.items())
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if not argument.startswith(("-", "/", "./")):  # errors about flags and paths must stay readable
            named.append((before if before.startswith("-") else "argument", argument))
        elif before.startswith("-") and not argument.startswith("--"):
            named.append((before, argument))
        if "=" in argument:
            named.append(argument.partition("=")[::2])
    for name, value in named:
        for line in value.splitlines():  # the log takes a line at a time
            yield name, line.strip()
        for password, token in _EMBEDDED_CREDENTIAL.findall(value):
            yield from (("password", form) for form in (password, unquote(password), token))
