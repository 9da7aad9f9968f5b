"""The state, on either engine. Operations are plain functions of a connection; each runs as one transaction."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

import trio

from gateway.config.database_url import State
from gateway.errors import StateError
from gateway.store import schema
from gateway.store.connection import Connection as Connection
from gateway.store.connection import Engine
from gateway.store.job_queue import JobQueue
from gateway.store.sqlite import Sqlite

P = ParamSpec("P")
T = TypeVar("T")

_BUSY_SECS = 3  # the wait for another process's lock on a file, counted from the asking
_READERS = 4  # so that a slow search of the audit log does not delay a revocation


class Database:
    """The gateway's database, with one writer and a few readers.

    `write` and `read` run in a thread; `transact` and `query` block.
    """

    def __init__(self, state: State, *, migrate: bool = True) -> None:
        """Without `migrate` an older schema stays as it is, for commands that need only what every version has."""
        self.state = state
        self.file = state if isinstance(state, Path) else None
        self.writes_fail = False  # whether the database refused the latest write
        self.superseded: str | None = None  # why this process may no longer use the state
        self._salt: str | None = None
        self._stopping_since = math.inf
        self._engine = _engine_for(state)
        self._writing = JobQueue("state-writer", 1)
        self._reading = JobQueue("state-reader", _READERS)
        with self._as_state_error("open", StateError):
            try:
                self._engine.open(migrate=migrate)
            except BaseException:
                self._engine.close()
                raise

    @contextmanager
    def _as_state_error(self, verb: str, *also: type[Exception]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = self._engine.explain(error)
            if isinstance(error, (OSError, *also)):
                cause = getattr(error, "strerror", None) or str(error)
            if cause is None:
                raise
            self.writes_fail |= verb == "write"
            raise StateError(f"cannot {verb} the state {self.state}: {cause}") from error

    def _run(self, operation: Callable[[Connection], T], writes: bool, asked_at: float) -> T:
        def checked(db: Connection) -> T:
            self._check_stamp(db)
            result = operation(db)
            if self._salt is None and writes and (salt := db.execute(schema.SALT_QUERY).fetchone()):
                self._salt = salt[0]  # this very write chose the master key
            return result

        with self._as_state_error("write" if writes else "read"):
            result = self._engine.run(checked, writes=writes, asked_at=min(asked_at, self._stopping_since))
        if writes:
            self.writes_fail = False
        return result

    def _check_stamp(self, db: Connection) -> None:
        """In every transaction, since a node that was frozen or cut off may have missed an upgrade or a rotation."""
        version, salt = db.stamp()
        self._salt = self._salt or salt
        if version > schema.VERSION:
            self.superseded = (
                f"a newer release has upgraded the state {self.state} to schema version {version}"
            )
        elif salt and salt != self._salt:
            self.superseded = f"the master key of the state {self.state} has been changed"
        if self.superseded:
            raise StateError(self.superseded)

    def begin_stopping(self) -> None:
        """Later operations count as asked for now, so that a shutdown waits for a stuck database only once."""
        self._stopping_since = min(self._stopping_since, time.monotonic())

    def transact(self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs) -> T:
        return self._run(lambda db: operation(db, *a, **k), True, time.monotonic())

    def query(self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs) -> T:
        return self._run(lambda db: operation(db, *a, **k), False, time.monotonic())

    async def write(
        self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T:
        """Durable on return, and not cancelled once begun.

        If PostgreSQL is lost during the commit, the write may have been made although StateError is raised.
        """
        asked_at = time.monotonic()
        return await self._writing.run(lambda: self._run(lambda db: operation(db, *a, **k), True, asked_at))

    async def read(
        self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T:
        asked_at = time.monotonic()
        return await self._reading.run(lambda: self._run(lambda db: operation(db, *a, **k), False, asked_at))

    async def run_within(self, secs: float, operation: Callable[[Connection], T], *, writes: bool) -> T:
        """Raises StateError after `secs`, and can be cancelled. Either way the operation may still be made."""
        queue, asked_at = self._writing if writes else self._reading, time.monotonic()
        with trio.move_on_after(secs):
            return await queue.run(lambda: self._run(operation, writes, asked_at), abandon_on_cancel=True)
        raise StateError(f"the state {self.state} did not answer within {secs:g} s")

    async def wait_for_notification(self, *, eager: bool) -> None:
        """Returns soon after any process calls `notify`, and may return early. For one task; never fails."""
        await self._engine.wait_for_notification(eager=eager)

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy of a SQLite state. `target` appears whole or not at all."""
        assert isinstance(self._engine, Sqlite)
        self._engine.copy_to(target)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writing.close()
        self._reading.close()
        self._engine.close()


def notify(db: Connection) -> None:
    """Wake the processes that wait in `wait_for_notification`, once this transaction commits."""
    db.notify()


def _engine_for(state: State) -> Engine:
    if isinstance(state, Path):
        return Sqlite(state, _BUSY_SECS)
    from gateway.store.postgres import Postgres

    return Postgres(state)
