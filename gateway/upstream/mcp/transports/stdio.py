"""The stdio transport: a child process, with a line of JSON for each message."""

import math
import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress

import trio

from gateway.errors import UpstreamFailure
from gateway.net import http_client
from gateway.pacing import STREAM_SHARE, Pacer
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.upstream.background import BackgroundTasks
from gateway.upstream.mcp.transports import base
from gateway.upstream.mcp.transports.base import Listener
from gateway.upstream.mcp.transports.multiplexed import MultiplexedTransport
from gateway.upstream.mcp.transports.process import LOG_LINE_BYTES, ProcessLauncher
from gateway.upstream.mcp.transports.watchdog import watchdog

_GRACE_SECS = 0.5
_QUIET_SECS = 0.05
_LAST_LINES_SECS = 2
# About what a read from a pipe costs. The pacer cannot measure it, since other tasks run meanwhile.
_READ_SECS = 0.0001
# An object, or a batch of them. .NET and PowerShell write a byte order mark first.
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:\[\s*+)?\{")


class StdioTransport(MultiplexedTransport):
    """A child process, spoken to over its stdin and stdout."""

    is_process = True

    def __init__(
        self,
        launcher: ProcessLauncher,
        principal_id: str | None,
        max_result_bytes: int,
        unsolicited: Listener,
    ) -> None:
        super().__init__(unsolicited)
        self._launcher = launcher
        self._principal_id = principal_id
        self._limit = max(max_result_bytes, base.MAX_LISTING_BYTES)
        self._outbox, self._unsent = trio.open_memory_channel[bytes](0)
        self._started = trio.Event()
        self._reaped = trio.Event()
        self._failure: UpstreamFailure | None = None
        self._closing = trio.CancelScope()
        self._idle_since = -math.inf  # of the task that reads stdout

    async def open(self, tasks: BackgroundTasks) -> None:
        tasks.start(self._run, tasks.children)
        await self._started.wait()
        if self._failure:
            raise self._failure

    def set_revision(self, revision: str) -> None:
        """There are no headers to carry it."""

    def freeze_cookies(self) -> None:
        """There are none."""

    async def send(self, message: Json, headers: Mapping[str, str] | None = None) -> None:
        # One task writes, because a write cancelled halfway would corrupt every later message.
        try:
            await self._outbox.send(jsonrpc.encode(message) + b"\n")
        except trio.BrokenResourceError:
            raise self._failure or base.RequestRejected("had exited") from None

    async def close(self) -> None:
        self._closing.cancel()
        await self._reaped.wait()

    async def _run(self, children: set[int]) -> None:
        try:
            with self._closing:
                await self._supervise(await self._launcher.start(self._principal_id), children)
        except UpstreamFailure as failure:
            self._failure = failure
        finally:
            self._end(self._failure or http_client.bad_response("was stopped"))
            self._unsent.close()
            self._started.set()
            self._reaped.set()

    async def _supervise(self, child: trio.Process, children: set[int]) -> None:
        assert child.stdin and child.stdout and child.stderr
        began = trio.current_time()
        children.add(child.pid)
        try:
            self._started.set()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, child.stdin)
                nursery.start_soon(self._read_stderr, child.stderr)
                nursery.start_soon(self._stop_reading_after_exit, child, nursery.cancel_scope)
                await self._read_stdout(child.stdout)
                await self._stop_reading_after_exit(child, nursery.cancel_scope, _GRACE_SECS)
            self._launcher.crashed(self._principal_id, trio.current_time() - began)
            self._failure = http_client.bad_response(
                f"{_describe_exit(child.returncode)}; the gateway's log has what it printed"
            )
            self._end(self._failure)
        finally:
            with trio.CancelScope(shield=True):
                await _end_process_group(child)
                watchdog.remove(child.pid)
                children.discard(child.pid)

    async def _stop_reading_after_exit(
        self, child: trio.Process, scope: trio.CancelScope, timeout_secs: float = math.inf
    ) -> None:
        """A grandchild can hold the pipes open, so their end is not waited for."""
        with trio.move_on_after(timeout_secs):
            await child.wait()
        with trio.move_on_after(_LAST_LINES_SECS):
            await trio.sleep(_QUIET_SECS)
            while True:  # a reply may be behind lines that the pacer holds back
                if trio.current_time() >= self._idle_since + _QUIET_SECS:
                    break
                await trio.sleep(_QUIET_SECS)
        scope.cancel()

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError):
            async for line in self._unsent:
                await stdin.send_all(line)

    async def _read_stdout(self, stream: trio.abc.ReceiveStream) -> None:
        lines = _LineBuffer(self._limit)
        async for chunk in stream:
            self._pacer.restart()
            self._idle_since = math.inf
            for line in lines.feed(chunk):
                await self._handle_stdout(line)
                await self._pacer.pace()
            if len(lines.partial) > self._limit:
                await self._pacer.pace(_READ_SECS)
            self._idle_since = trio.current_time()
        if lines.partial:
            await self._handle_stdout(bytes(lines.partial))

    async def _handle_stdout(self, line: bytes) -> None:
        if len(line) > self._limit:
            self._fail_request(line, base.too_large(self._limit))
        # A program's debugging output may quote an id, and must not be taken for a broken reply.
        elif not (
            _JSON_START.match(line)
            and b'"jsonrpc"' in line
            and await self._deliver(self._launcher.mask(line))
        ):
            self._launcher.log_line("printed something that is not JSON-RPC", line)

    async def _read_stderr(self, stream: trio.abc.ReceiveStream) -> None:
        lines, pacer = _LineBuffer(2 * LOG_LINE_BYTES), Pacer(STREAM_SHARE)
        async for chunk in stream:
            pacer.restart()
            if self._launcher.can_log():
                for line in lines.feed(chunk):
                    self._launcher.log_line("stderr", line)
                    await pacer.pace()
                    if not self._launcher.can_log():
                        break
            else:  # dropped whole, so that a talkative child is not held up
                lines.skip(chunk)
            await pacer.pace(_READ_SECS)
        self._launcher.log_line("stderr", bytes(lines.partial))


class _LineBuffer:
    """Of a line longer than `limit`, only the start and the end are kept, which is where an id would be."""

    def __init__(self, limit: int) -> None:
        self.partial = bytearray()
        self._limit = limit

    def feed(self, chunk: bytes | bytearray) -> list[bytes]:
        *complete, rest = bytes(chunk).split(b"\n")
        if complete and self.partial:
            complete[0] = b"".join((self.partial, complete[0]))
            self.partial.clear()
        self.partial += rest
        del self.partial[self._limit + 1 : -100]
        return complete

    def skip(self, chunk: bytes | bytearray) -> None:
        """Like `feed`, but discards the complete lines."""
        self.feed(chunk[max(0, chunk.rfind(b"\n")) :])


async def _end_process_group(child: trio.Process) -> None:
    assert child.stdin and child.stdout and child.stderr
    await child.stdin.aclose()
    with trio.move_on_after(_GRACE_SECS):
        await child.wait()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)
        # A launcher dies at once; the server that it started needs its own time to finish.
        with trio.move_on_after(_GRACE_SECS):
            await child.wait()
            while True:
                os.killpg(child.pid, 0)
                await trio.sleep(0.02)
        os.killpg(child.pid, signal.SIGKILL)
    await child.wait()
    await child.stdout.aclose()
    await child.stderr.aclose()


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
