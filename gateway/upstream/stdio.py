"""The stdio transport: a child process, with a line of JSON for each message."""

import logging
import math
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio

from gateway.config.model import Server
from gateway.errors import UpstreamFailure
from gateway.policy.buckets import Bucket
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.upstream import channel, http
from gateway.upstream.channel import Listener
from gateway.upstream.duplex import DuplexChannel
from gateway.upstream.redaction import Redactor
from gateway.upstream.tasks import Backoff, Tasks

log = logging.getLogger("gateway")

_INHERITED = ("PATH", "HOME", "LANG", "LANGUAGE", "TMPDIR", "TMP", "TEMP")
_GRACE_SECS = 0.5
_STABLE_SECS = 10
_LOG_LINE_BYTES = 2000
_LOG_LINES_PER_SECOND = 50


class Program:
    """How a server's children are started, how soon after a crash, and how their words reach the log."""

    def __init__(self, name: str, settings: Server) -> None:
        self._name = name
        self._settings = settings
        self._environment = {name: value.get_secret_value() for name, value in settings.env.items()}
        self._arguments = [argument.get_secret_value() for argument in settings.args]
        after_flags = dict(zip(self._arguments, self._arguments[1:], strict=False))
        named = dict(argument.partition("=")[::2] for argument in self._arguments if "=" in argument)
        flagged = {flag: value for flag, value in (after_flags | named).items() if flag.startswith("-")}
        self._redactor = Redactor(self._environment | flagged, http.Url())
        self._backoff = Backoff(0.1, 10)
        self._not_before = -math.inf
        self._log_allowance = Bucket(10 * _LOG_LINES_PER_SECOND, _LOG_LINES_PER_SECOND, trio.current_time())

    async def start(self) -> trio.Process:
        await trio.sleep_until(self._not_before)
        inherited = {k: v for k, v in os.environ.items() if k in _INHERITED or k.startswith("LC_")}
        assert self._settings.command is not None
        try:
            with trio.CancelScope(shield=True):  # so that no child is made and then forgotten
                return await trio.lowlevel.open_process(
                    [self._settings.command, *self._arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=inherited | self._environment,
                    cwd=self._settings.cwd,
                    start_new_session=True,  # its own process group, so that its children can be ended too
                )
        except OSError as error:
            text = f"could not be started ({error.filename}: {error.strerror})"
        raise UpstreamFailure("unavailable", text, may_have_run=False)

    def crashed(self, lived_secs: float) -> None:
        if lived_secs > _STABLE_SECS:
            self._backoff.reset()
        self._not_before = trio.current_time() + self._backoff.next_delay()

    def log_line(self, stream: str, line: bytes) -> None:
        if line.strip() and not self._log_allowance.wait_for(1, trio.current_time()):
            self._log_allowance.take(1, trio.current_time())
            text = line[:_LOG_LINE_BYTES].decode(errors="replace").rstrip()
            log.info(
                "server %s %s: %s",
                self._name,
                stream,
                self._redactor.text(text, cut=len(line) > _LOG_LINE_BYTES),
            )


class StdioChannel(DuplexChannel):
    is_process = True

    def __init__(self, program: Program, max_result_bytes: int, unsolicited: Listener) -> None:
        super().__init__(unsolicited)
        self._program = program
        self._limit = max(max_result_bytes, channel.MAX_LISTING_BYTES)
        self._outbox, self._unsent = trio.open_memory_channel[bytes](0)
        self._settled = trio.Event()
        self._reaped = trio.Event()
        self._failure: UpstreamFailure | None = None
        self._closing = trio.CancelScope()

    async def open(self, tasks: Tasks) -> None:
        tasks.start(self._run)
        await self._settled.wait()
        if self._failure:
            raise self._failure

    def agree_on(self, revision: str) -> None:
        """Nothing but the messages is sent."""

    async def send(self, message: Json, headers: Mapping[str, str] | None = None) -> None:
        # One task writes, because a write cancelled halfway would spoil every later message.
        try:
            await self._outbox.send(jsonrpc.encode(message) + b"\n")
        except trio.BrokenResourceError:
            raise self._failure or channel.Refused("had exited") from None

    async def close(self) -> None:
        self._closing.cancel()
        await self._reaped.wait()

    async def _run(self) -> None:
        try:
            with self._closing:
                await self._supervise(await self._program.start())
        except UpstreamFailure as failure:
            self._failure = failure
        finally:
            self._end(self._failure or http.broken("was stopped"))
            self._unsent.close()
            self._settled.set()
            self._reaped.set()

    async def _supervise(self, child: trio.Process) -> None:
        assert child.stdin and child.stdout and child.stderr
        began = trio.current_time()
        try:
            self._settled.set()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, child.stdin)
                nursery.start_soon(_read_lines, child.stderr, 2 * _LOG_LINE_BYTES, self._take_complaint)
                nursery.start_soon(_wind_up_after, child.wait, nursery.cancel_scope)
                await _read_lines(child.stdout, self._limit, self._take_line)
                await _wind_up_after(child.wait, nursery.cancel_scope, patience=_GRACE_SECS)
            self._program.crashed(trio.current_time() - began)
            self._failure = http.broken(
                f"{_how_it_ended(child.returncode)}; the gateway's log has what it printed"
            )
            self._end(self._failure)
        finally:
            with trio.CancelScope(shield=True):
                await _end_process_group(child)

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError):
            async for line in self._unsent:
                await stdin.send_all(line)

    async def _take_line(self, line: bytes) -> None:
        if len(line) > self._limit:
            self._fail_request(line, channel.too_large(self._limit))
        elif not await self._deliver(line):
            self._program.log_line("printed something that is not JSON-RPC", line)

    async def _take_complaint(self, line: bytes) -> None:
        self._program.log_line("stderr", line)


async def _read_lines(
    stream: trio.abc.ReceiveStream, limit: int, take: Callable[[bytes], Awaitable[None]]
) -> None:
    """Of a line longer than `limit`, only the start and the end are kept, which is where an id would be."""
    line = bytearray()
    async for chunk in stream:
        *complete, rest = chunk.split(b"\n")
        for piece in complete:
            await take(bytes(line + piece))
            line.clear()
        line += rest
        del line[limit + 1 : -100]
    if line:
        await take(bytes(line))


async def _wind_up_after(
    wait: Callable[[], Awaitable[int]], scope: trio.CancelScope, patience: float = math.inf
) -> None:
    """A grandchild can hold the pipes open, so their end is not waited for."""
    with trio.move_on_after(patience):
        await wait()
    await trio.sleep(0.05)  # for the last lines
    scope.cancel()


async def _end_process_group(child: trio.Process) -> None:
    assert child.stdin and child.stdout and child.stderr
    await child.stdin.aclose()
    for number in (signal.SIGTERM, signal.SIGKILL):
        with trio.move_on_after(_GRACE_SECS):
            await child.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)
    await child.wait()
    await child.stdout.aclose()
    await child.stderr.aclose()


def _how_it_ended(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
