"""Notices changes to the config file, and to the files that it names, by polling their metadata."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NoReturn

import trio

from gateway.concurrency import Backoff, next_tick
from gateway.config.open_writers import WriteTracker

_POLL_SECS = 0.25
# Files that never settle are read after so many polls; later if one only grows, as it does during a save.
_MAX_UNSETTLED_POLLS = 3
_MAX_GROWING_POLLS = 20

# Each file's inode, size and times, or None if it is missing.
Snapshot = dict[Path, tuple[int, ...] | None]


def snapshot(paths: Iterable[Path]) -> Snapshot:
    found: Snapshot = {}
    for path in paths:
        try:
            status = path.stat()
            found[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError:
            found[path] = None
    return found


def _grew_in_place(before: Snapshot, after: Snapshot) -> bool:
    return any(
        new and (old := before.get(path)) and new[0] == old[0] and new[1] > old[1]
        for path, new in after.items()
    )


class FileWatcher:
    """Tracks whether any of a changing set of files was modified since it was last read."""

    def __init__(self, paths: Callable[[], set[Path]]) -> None:
        self.writes = WriteTracker()
        self._paths = paths
        self._last_read: Snapshot = {}

    def mark_read(self, before: Snapshot) -> None:
        """`before` was taken before the read began, so that an edit made during the read is still noticed."""
        self._last_read = {path: before.get(path, now) for path, now in snapshot(self._paths()).items()}

    def update_paths(self) -> None:
        """Start tracking newly named files, without forgetting an unread edit to the others."""
        self.mark_read(self._last_read)

    def has_changes(self) -> bool:
        return snapshot(self._paths()) != self._last_read

    async def run(
        self,
        reload: Callable[[], Awaitable[None]],
        has_failed: Callable[[], bool],
        on_poll: Callable[[], Awaitable[bool]],
    ) -> NoReturn:
        """Call `reload` once a change looks the same at two polls, or once the files have kept changing for long.

        While `has_failed`, the reload is retried with backoff, since the cause may lie outside these files: a
        missing document, a locked database. `on_poll` runs before each poll; True from it skips the backoff.
        """
        previous, backoff, retry_at, unsettled = self._last_read, Backoff(2, 30), 0.0, 0
        watched: Snapshot = {}
        while True:
            # Renewing the watches is most of an idle poll's work, and they hold while the files stay the same.
            if previous != watched or previous.keys() != self._paths():
                watched = previous if self.writes.watch(self._paths()) else {}
            else:
                self.writes.catch_up()
            await trio.sleep_until(next_tick(_POLL_SECS))
            if await on_poll():
                retry_at = 0.0
            current = snapshot(self._paths())
            # A writer's close changes no metadata, so a file that was refused for one is tried at each poll.
            changed = current != self._last_read or bool(self.writes.refused)
            unsettled = 0 if current == previous else unsettled + 1
            patience = _MAX_GROWING_POLLS if _grew_in_place(previous, current) else _MAX_UNSETTLED_POLLS
            is_due = changed or (has_failed() and trio.current_time() >= retry_at)
            if is_due and not 0 < unsettled < patience:
                if changed:
                    backoff.reset()
                await reload()
                retry_at, unsettled = trio.current_time() + backoff.next_delay(), 0
            previous = current
