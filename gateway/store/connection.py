"""The interface that both engines give to store functions, whose SQL has `?` for each value, and no other `?`."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

# Older SQLite takes 999 values in a statement.
MAX_PARAMETERS = 900


class Cursor(Protocol):
    """The result of a statement."""

    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """A database connection inside a transaction, on either engine."""

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Cursor: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None: ...

    def define(self, statement: str) -> None:
        """Run a statement that makes or alters a table, written with SQLite's types."""

    def schema_version(self) -> int | None:
        """0 for an empty database, and None for another program's."""

    def set_schema_version(self, version: int) -> None: ...

    def stamp(self) -> tuple[int, str | None]:
        """The schema's version and the master key's salt, as this transaction found them."""

    def lift_time_limits(self) -> None:
        """For the rest of this transaction, which may rewrite whole tables."""

    def notify(self) -> None: ...


class Engine(Protocol):
    """A database backend: SQLite or PostgreSQL."""

    def open(self, *, migrate: bool) -> None:
        """Connect, and create the schema. An older one is upgraded if `migrate` is set."""

    def run(self, operation: Callable[[Connection], T], *, writes: bool, asked_at: float) -> T:
        """One transaction. `asked_at` is the monotonic time at which it began to wait for its turn."""

    def explain(self, error: Exception) -> str | None:
        """The cause in words, if the error is the database's."""

    async def wait_for_notification(self, *, eager: bool) -> None: ...

    def close(self) -> None: ...


def encodable(value: Any) -> Any:
    """JSON can carry lone surrogates, which UTF-8 cannot; they are stored as escapes."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    return value


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def placeholders(values: Sized) -> str:
    """`?, ?, ?`, with one for each value."""
    return ", ".join("?" * len(values))


def insert_rows(
    db: Connection, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]], ending: str = ""
) -> None:
    """Many rows to a statement, since each statement has to take the GIL back from the event loop."""
    row = f"({placeholders(columns)})"
    for batch in batches(rows, MAX_PARAMETERS // len(columns)):
        db.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES {', '.join([row] * len(batch))} {ending}",
            tuple(chain.from_iterable(batch)),
        )
