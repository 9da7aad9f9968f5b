"""The SQLite state. Operations are plain functions of a connection; each runs as one transaction."""

import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

import trio

from gateway.errors import StateError
from gateway.store import schema

Connection = sqlite3.Connection
P = ParamSpec("P")
T = TypeVar("T")

_BUSY_SECS = 3
_POLL_SECS = 0.025
_EAGER_POLL_SECS = 0.005
_READERS = 4  # so that a slow search of the audit log does not delay a revocation


class Database:
    """One writer and a few readers. `write` and `read` use a thread; `transact` blocks, for commands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained("open"):
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._writer = self._connect()
            try:
                current = schema.is_current(self._writer)
                self._writer.execute("PRAGMA journal_mode = WAL")
                self._writer.execute("PRAGMA synchronous = FULL")
                if not current:
                    _transaction(self._writer, "BEGIN IMMEDIATE", schema.upgrade)
            except StateError as error:
                self._writer.close()
                raise StateError(f"cannot open the state {path}: {error}") from None
        self._readers: list[Connection] = []
        self._writing = trio.CapacityLimiter(1)
        self._reading = trio.CapacityLimiter(_READERS)

    def _connect(self) -> Connection:
        connection = sqlite3.connect(self.path, _BUSY_SECS, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StateError(f"cannot {verb} the state {self.path}: {cause}") from error

    def transact(self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs) -> T:
        with self._explained("write"):
            return _transaction(self._writer, "BEGIN IMMEDIATE", lambda db: operation(db, *a, **k))

    def query(self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs) -> T:
        with self._explained("read"):
            try:
                reader = self._readers.pop()
            except IndexError:
                reader = self._connect()
                reader.execute("PRAGMA query_only = ON")
            try:
                return _transaction(reader, "BEGIN", lambda db: operation(db, *a, **k))
            finally:
                self._readers.append(reader)

    async def write(
        self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T:
        """Durable on return. Once begun it is not cancelled, so the caller always learns the outcome."""
        work = partial(self.transact, operation, *a, **k)
        return await trio.to_thread.run_sync(work, limiter=self._writing)

    async def read(
        self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T:
        return await trio.to_thread.run_sync(partial(self.query, operation, *a, **k), limiter=self._reading)

    async def wait_for_ring(self, *, eager: bool) -> None:
        """Returns soon after another process calls `ring`, and perhaps at other times. SQLite is polled."""
        await trio.sleep(_EAGER_POLL_SECS if eager else _POLL_SECS)

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy. `target` appears whole or not at all."""
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
                draft = Path(folder, target.name)
                draft.touch(0o600)
                with closing(sqlite3.connect(draft)) as copy:
                    self._writer.backup(copy)
                    copy.execute("PRAGMA journal_mode = DELETE")
                draft.replace(target)
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"cannot write {target}: {getattr(error, 'strerror', None) or error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in (*self._readers, self._writer):
            connection.close()


def ring(db: Connection) -> None:
    """Wake the processes that wait in `wait_for_ring`, once this transaction commits."""


def _transaction(connection: Connection, begin: str, operation: Callable[[Connection], T]) -> T:
    connection.execute(begin)
    with connection:
        return operation(connection)
