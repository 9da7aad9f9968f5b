"""The state in a SQLite file."""

import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import trio

from gateway.errors import StateError
from gateway.store import locks, schema
from gateway.store.connection import Connection, Cursor, encodable
from gateway.store.sqlite_changes import WriteWatcher

T = TypeVar("T")

_POLL_SECS = 0.025
_EAGER_POLL_SECS = 0.005
_IDLE_WAL_BYTES = 16 * 1024 * 1024  # else the log keeps the size of the largest burst


class SqliteConnection:
    """A `Connection` to a SQLite file."""

    def __init__(self, path: Path, busy_secs: float) -> None:
        self.raw = sqlite3.connect(path, timeout=busy_secs, isolation_level=None, check_same_thread=False)

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Cursor:
        try:
            return self.raw.execute(sql, values)
        except UnicodeEncodeError:  # raised on binding, before the statement runs
            return self.raw.execute(sql, [*map(encodable, values)])

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        self.raw.executemany(sql, ([*map(encodable, row)] for row in rows))

    def define(self, statement: str) -> None:
        self.raw.execute(statement)

    def schema_version(self) -> int | None:
        # One statement, so that another process's first transaction is seen whole or not at all.
        version, application, has_tables = self.raw.execute(
            "SELECT user_version, application_id, EXISTS (SELECT 1 FROM sqlite_master)"
            " FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        return None if has_tables and application != schema.APPLICATION_ID else int(version)

    def set_schema_version(self, version: int) -> None:
        self.raw.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        self.raw.execute(f"PRAGMA user_version = {version}")

    def stamp(self) -> tuple[int, str | None]:
        [(version,)] = self.raw.execute("PRAGMA user_version")
        salt = self.raw.execute(schema.SALT_QUERY).fetchone()
        return version, salt and salt[0]

    def lift_time_limits(self) -> None:
        """SQLite has no time limits to lift."""

    def notify(self) -> None:
        """Nothing to do: on SQLite, waiting processes poll."""

    def set_busy_timeout(self, secs: float) -> None:
        self.raw.execute(f"PRAGMA busy_timeout = {max(0, round(secs * 1000))}")

    def transaction(self, begin: str, operation: Callable[[Connection], T]) -> T:
        self.raw.execute(begin)
        with self.raw:
            return operation(self)


def _switch_to_wal(db: Connection, busy_secs: float) -> None:
    """SQLite does not wait for this lock, which processes that start together on a new file all want."""
    deadline = time.monotonic() + busy_secs
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(_POLL_SECS)


class Sqlite:
    """The SQLite engine: one writing connection and a pool of read-only ones, in WAL mode."""

    def __init__(self, path: Path, busy_secs: float) -> None:
        self._path = path
        self._busy_secs = busy_secs
        self._writer: SqliteConnection | None = None
        self._writing = threading.Lock()  # an abandoned write may still run when the process closes the state
        self._was_locked = False
        self._readers: list[SqliteConnection] = []
        self._writes = WriteWatcher(path)

    def _open_writer(self) -> SqliteConnection:
        if self._writer is None:
            self._writer = SqliteConnection(self._path, self._busy_secs)
        return self._writer

    def open(self, *, migrate: bool) -> None:
        os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
        writer = self._open_writer()
        current = schema.is_current(writer)
        _switch_to_wal(writer, self._busy_secs)
        writer.execute("PRAGMA synchronous = FULL")
        writer.execute(f"PRAGMA journal_size_limit = {_IDLE_WAL_BYTES}")
        if not current and (migrate or not writer.schema_version()):
            writer.transaction("BEGIN IMMEDIATE", self._upgrade)

    def _upgrade(self, db: Connection) -> None:
        schema.refuse_if_served(db, lambda: locks.is_served(self._path))
        schema.upgrade(db)

    def run(self, operation: Callable[[Connection], T], *, writes: bool, asked_at: float) -> T:
        if writes:
            with self._writing:
                return self._write(operation, asked_at)
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = SqliteConnection(self._path, self._busy_secs)
            reader.execute("PRAGMA query_only = ON")
        try:
            return reader.transaction("BEGIN", operation)
        finally:
            self._readers.append(reader)

    def _write(self, operation: Callable[[Connection], T], asked_at: float) -> T:
        """After a write has timed out, those behind it wait only for what is left of their own time.

        Time spent behind writes that succeed does not count, so that a long queue alone fails no one.
        """
        writer = self._open_writer()
        if self._was_locked:
            writer.set_busy_timeout(asked_at + self._busy_secs - time.monotonic())
        try:
            writer.raw.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            self._was_locked |= error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            raise
        with writer.raw:
            if self._was_locked:
                self._was_locked = False
                writer.set_busy_timeout(self._busy_secs)
            return operation(writer)

    def explain(self, error: Exception) -> str | None:
        return str(error) if isinstance(error, sqlite3.Error) else None

    async def wait_for_notification(self, *, eager: bool) -> None:
        if eager:
            await trio.sleep(_EAGER_POLL_SECS)
        else:
            await self._writes.wait(_POLL_SECS)

    def copy_to(self, target: Path) -> None:
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
                draft = Path(folder, target.name)
                draft.touch(0o600)
                with closing(sqlite3.connect(draft)) as copy:
                    self._open_writer().raw.backup(copy)
                    copy.execute("PRAGMA journal_mode = DELETE")
                draft.replace(target)
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"cannot write {target}: {getattr(error, 'strerror', None) or error}") from error

    def close(self) -> None:
        self._writes.close()
        with self._writing:
            for connection in (*self._readers, self._writer):
                if connection:
                    connection.raw.close()
