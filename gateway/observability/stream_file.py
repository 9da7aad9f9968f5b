"""Appends audit events to a file, a named pipe or standard output, which other workers write to as well."""

import fcntl
import os
import select
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from gateway.config.telemetry import STDOUT
from gateway.observability.event import Event
from gateway.observability.export_queue import Delivery
from gateway.pacing import Steps, run_in_slices


class StreamFile:
    """Writes in a thread, which a full pipe or a hung disk may hold for as long as it likes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None
        self._in_use = threading.Lock()
        self._mid_line = False  # whether a write broke off where it could not be undone
        self._limiter = trio.CapacityLimiter(1)  # a stuck thread takes none from the shared pool

    async def send(self, batch: list[Event]) -> Delivery:
        lines: list[bytes] = []

        def encode() -> Steps:
            for event in batch:
                lines.append(f"{event.line()}\n".encode())
                yield

        await run_in_slices(encode())
        return await trio.to_thread.run_sync(
            self._write, lines, limiter=self._limiter, abandon_on_cancel=True
        )

    async def close(self) -> None:
        if self._in_use.acquire(blocking=False):  # else an abandoned thread still has the descriptor
            self._close()

    def _close(self) -> None:
        if self._fd is not None:
            with suppress(OSError):
                os.close(self._fd)
        self._fd = None

    def _write(self, lines: list[bytes]) -> Delivery:
        sent = 0
        with self._in_use:
            try:
                fd = self._open()
                is_file = stat.S_ISREG(os.fstat(fd).st_mode)
                with _locked(fd):
                    for group in [lines] if is_file else _atomic_groups(lines):
                        self._write_whole(fd, b"".join(group), is_file)
                        sent += len(group)
            except OSError as error:
                self._close()
                return Delivery(sent, problem=f"cannot be written ({error.strerror})")
        return Delivery(sent)

    def _open(self) -> int:
        """Opens the path again if it has been renamed or deleted, as by log rotation."""
        if self._fd is not None and self._path != STDOUT:
            try:
                is_current = os.path.samestat(os.fstat(self._fd), os.stat(self._path))
            except FileNotFoundError:
                is_current = False
            if not is_current:
                self._close()
        if self._fd is None:
            # With O_NONBLOCK, a named pipe that nobody reads is an error and not a wait.
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
            self._fd = os.dup(1) if self._path == STDOUT else os.open(self._path, flags, 0o640)
        return self._fd

    def _write_whole(self, fd: int, data: bytes, is_file: bool) -> None:
        """If the disk fills up midway, what was written is taken back, so that the next try repeats nothing."""
        data, written = b"\n" * self._mid_line + data, 0
        try:
            while written < len(data):
                try:
                    written += os.write(fd, memoryview(data)[written:])
                except BlockingIOError:
                    writable = select.poll()
                    writable.register(fd, select.POLLOUT)
                    writable.poll()
        except OSError:
            if written:
                was_mid_line, self._mid_line = self._mid_line, True
                with suppress(OSError):
                    if is_file:
                        os.ftruncate(fd, os.lseek(fd, -written, os.SEEK_CUR))
                        self._mid_line = was_mid_line
            raise
        self._mid_line = False


@contextmanager
def _locked(fd: int) -> Iterator[None]:
    """A POSIX lock belongs to the process, so it also parts workers that inherited one standard output."""
    with suppress(OSError):  # not everything can be locked
        fcntl.lockf(fd, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(fd, fcntl.LOCK_UN)


def _atomic_groups(lines: list[bytes]) -> Iterator[list[bytes]]:
    """A pipe takes up to PIPE_BUF bytes in one piece, so even the log on the same pipe cannot split a line."""
    group: list[bytes] = []
    size = 0
    for line in lines:
        if group and size + len(line) > select.PIPE_BUF:
            yield group
            group, size = [], 0
        group.append(line)
        size += len(line)
    yield group
