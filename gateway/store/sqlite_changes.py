"""Lets a process that polls a SQLite file rest while no one writes to it."""

import ctypes
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

import trio

from gateway.concurrency import next_tick

_IN_MODIFY = 0x2  # from inotify(7)
# A commit can be read only some time after its write, once it has reached the disk.
_SETTLE_SECS = 1
_LONGEST_REST_SECS = 2


class WriteWatcher:
    """Follows the writes to the file's log with inotify. Where there is none, it never rests."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._written_at = math.inf

    async def wait(self, poll_secs: float) -> None:
        """Returns within `poll_secs` of a commit by any process, and may return early."""
        if self._descriptor is None:
            self._descriptor, self._written_at = _watch(f"{self._path.resolve()}-wal"), trio.current_time()
        if self._descriptor < 0 or trio.current_time() < self._written_at + _SETTLE_SECS:
            await trio.sleep(poll_secs)
        else:
            with trio.move_on_at(next_tick(_LONGEST_REST_SECS)):
                await trio.lowlevel.wait_readable(self._descriptor)
        with suppress(OSError):
            os.read(self._descriptor, 4096)
            self._written_at = trio.current_time()

    def close(self) -> None:
        if self._descriptor is not None and self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1


def _watch(file: str) -> int:
    """A descriptor that is readable after a write to the file, or -1."""
    if sys.platform != "linux":
        return -1
    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor >= 0 and libc.inotify_add_watch(descriptor, os.fsencode(file), _IN_MODIFY) < 0:
        os.close(descriptor)
        return -1
    return descriptor
