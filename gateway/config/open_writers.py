"""Finds out whether a program has a file open for writing. Only Linux can tell.

A read lease is exact, but only the file's owner may take one. For other files, inotify tells of a write that no
close has followed, if the file was being watched by then.
"""

import ctypes
import fcntl
import os
import signal
import struct
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

# From inotify(7).
_MODIFY, _CLOSE_WRITE, _MOVED_TO, _DELETE, _OVERFLOW, _EXCL_UNLINK = 0x2, 0x8, 0x80, 0x200, 0x4000, 0x4000000
_MASK = _MODIFY | _CLOSE_WRITE | _MOVED_TO | _DELETE | _EXCL_UNLINK
_EVENT = struct.Struct("iIII")
# These refuse a lease whenever the server has granted none, whether or not anyone writes.
_NETWORK_FILE_SYSTEMS = {"nfs", "nfs4", "cifs", "smb3"}


class WriteTracker:
    """Follows the writes to a set of files with inotify. Where there is none, it knows of no write."""

    def __init__(self) -> None:
        self.refused: set[Path] = set()  # the files that were not read because of a writer
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1
        self._watches: dict[int, str] = {}
        self._files: set[str] = set()
        self._open: set[str] = set()
        self._lock = threading.Lock()

    def watch(self, paths: Iterable[Path]) -> bool:
        """Returns whether all are watched.

        The folder tells of a file that is made anew, and the file of writes through a bind mount.
        """
        with self._lock:
            if self._descriptor < 0 and sys.platform == "linux":
                self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._descriptor < 0:
                return False
            self._read_events()
            self._files = set(map(os.path.realpath, paths))
            watches = {
                self._libc.inotify_add_watch(self._descriptor, os.fsencode(name), _MASK): name
                for name in self._files | set(map(os.path.dirname, self._files))
            }
            for outdated in self._watches.keys() - watches.keys():
                self._libc.inotify_rm_watch(self._descriptor, outdated)
            self._watches = {number: name for number, name in watches.items() if number >= 0}
            self._open &= self._files
            return -1 not in watches

    def catch_up(self) -> None:
        """Call this or `watch` often, or the kernel drops events."""
        with self._lock:
            if self._descriptor >= 0:
                self._read_events()

    def has_writer(self, path: Path) -> bool:
        self.catch_up()
        with self._lock:
            return os.path.realpath(path) in self._open

    def _read_events(self) -> None:
        with suppress(BlockingIOError):
            while events := os.read(self._descriptor, 65536):
                offset = 0
                while offset < len(events):
                    watch, mask, _, length = _EVENT.unpack_from(events, offset)
                    offset += _EVENT.size + length
                    self._note(watch, mask, os.fsdecode(events[offset - length : offset].rstrip(b"\0")))

    def _note(self, watch: int, mask: int, name: str) -> None:
        watched = self._watches.get(watch, "")
        file = os.path.join(watched, name) if name else watched
        if mask & _OVERFLOW:  # a close may be among the lost events
            self._open.clear()
        elif mask & _MODIFY and file in self._files:
            self._open.add(file)
        else:
            self._open.discard(file)

    def close(self) -> None:
        with self._lock:
            if self._descriptor >= 0:
                os.close(self._descriptor)
            self._descriptor, self._watches = -1, {}


# Set during a reload, for all the files that it reads.
write_tracker: ContextVar[WriteTracker | None] = ContextVar("write_tracker", default=None)


def has_writer(path: Path, descriptor: int) -> bool:
    """`descriptor` is the file, open for reading. False if it cannot be known."""
    if (refused := _lease_is_refused(descriptor)) is not None:
        return refused
    tracker = write_tracker.get()
    return tracker is not None and tracker.has_writer(path)


def _lease_is_refused(descriptor: int) -> bool | None:
    """None if a lease says nothing about this file."""
    if sys.platform != "linux":
        return None
    try:
        # A writer that arrives during the lease raises a signal, and the default one would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return None if _is_on_network(descriptor) else True
    except OSError:
        return None
    return False


def _is_on_network(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for fields in map(str.split, mounts):
            if fields[2] == f"{os.major(device)}:{os.minor(device)}":
                return fields[fields.index("-") + 1] in _NETWORK_FILE_SYSTEMS
    return False
