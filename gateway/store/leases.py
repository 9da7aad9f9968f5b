"""Which processes are serving this state.

On one host, a process holds a file lock, which is released when it exits. Across hosts it renews a lease.
"""

import fcntl
import time
from contextlib import ExitStack
from pathlib import Path

from gateway.store import approvals, locks
from gateway.store.db import Connection

LEASE_SECS = 10


class Lease:
    """This process's proof to the others that it is alive, and its means to check theirs."""

    def __init__(self, process: str, state_file: Path | None) -> None:
        self.process = process
        self._state_file = state_file
        self._held = ExitStack()

    @property
    def needs_renewal(self) -> bool:
        return self._state_file is None

    def enter(self, db: Connection) -> None:
        if path := self._lock_file(self.process):
            path.touch(0o600)
            fcntl.flock(self._held.enter_context(path.open("wb")), fcntl.LOCK_EX)
        self.renew(db)

    def _lock_file(self, process: str) -> Path | None:
        return self._state_file and locks.lock_file(self._state_file, process)

    def renew(self, db: Connection) -> None:
        db.execute(
            "INSERT INTO processes (id, renewed_at) VALUES (?, ?)"
            " ON CONFLICT (id) DO UPDATE SET renewed_at = excluded.renewed_at",
            (self.process, time.time()),
        )

    def liveness(self, db: Connection) -> tuple[frozenset[str], frozenset[str]]:
        """The live processes, and the dead ones that still have rows to clean up."""
        seen = {row[0]: row[1] for row in db.execute("SELECT id, renewed_at FROM processes WHERE id <> '/'")}
        alive = {self.process, *(process for process, at in seen.items() if self._is_alive(process, at))}
        return frozenset(alive), frozenset((seen.keys() | approvals.owners(db)) - alive)

    def _is_alive(self, process: str, seen_at: float) -> bool:
        if (path := self._lock_file(process)) is None:
            return seen_at > time.time() - LEASE_SECS
        return locks.is_held(path)

    def reap(self, db: Connection, process: str) -> None:
        approvals.clean_up_process(db, process, time.time())
        # Its rows in `homes` stay, so that the clients whose upstream sessions it owned are told of the loss.
        db.execute("DELETE FROM slots WHERE process = ?", (process,))
        db.execute("DELETE FROM processes WHERE id = ?", (process,))
        if path := self._lock_file(process):
            path.unlink(missing_ok=True)

    def reap_dead(self, db: Connection) -> None:
        for process in self.liveness(db)[1]:
            self.reap(db, process)

    def close(self) -> None:
        self._held.close()
        if path := self._lock_file(self.process):
            path.unlink(missing_ok=True)
