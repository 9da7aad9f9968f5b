"""The labelled content that each key or person has been given."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gateway.policy.labels import Delivery
from gateway.store import events
from gateway.store.connection import MAX_PARAMETERS, Connection, batches, insert_rows, placeholders


class LabelRow(NamedTuple):
    """One row of `labels`."""

    holder: str
    label: str
    source: str
    name: str
    delivered_at: float
    covers_until: float
    write_id: str

    @property
    def delivery(self) -> Delivery:
        return Delivery(self.label, self.source, self.delivered_at)


_COLUMNS = ", ".join(LabelRow._fields)
# Another process may have covered a longer time, so `covers_until` never goes back.
_UPSERT = (
    "ON CONFLICT (holder, label, source) DO UPDATE SET name = excluded.name, write_id = excluded.write_id,"
    " delivered_at = excluded.delivered_at, covers_until = CASE WHEN excluded.covers_until > labels.covers_until"
    " THEN excluded.covers_until ELSE labels.covers_until END"
)


def save(db: Connection, rows: Iterable[LabelRow], prune_before: float | None) -> None:
    insert_rows(db, "labels", LabelRow._fields, {row[:3]: row for row in rows}.values(), _UPSERT)
    if prune_before is not None:
        db.execute("DELETE FROM labels WHERE covers_until <= ?", (prune_before,))


def of_holder(db: Connection, holder: str, since: float) -> list[LabelRow]:
    query = f"SELECT {_COLUMNS} FROM labels WHERE holder = ? AND covers_until > ?"
    return [LabelRow(*row) for row in db.execute(query, (holder, since))]


def by_holder(db: Connection, holders: Collection[str]) -> dict[str, list[LabelRow]]:
    """With the rows that have ended, and are not pruned yet."""
    found: dict[str, list[LabelRow]] = {holder: [] for holder in holders}
    for some in batches(holders, MAX_PARAMETERS):
        query = f"SELECT {_COLUMNS} FROM labels WHERE holder IN ({placeholders(some)})"
        for row in db.execute(query, some).fetchall():
            found[row[0]].append(LabelRow(*row))
    return found


def of_newest_holders(db: Connection, since: float, limit: int, name_contains: str) -> list[LabelRow]:
    """The rows of the `limit` holders that were given something last."""
    pattern = "%" + "".join(f"!{c}" if c in "!%_" else c for c in name_contains) + "%"
    query = (
        f"SELECT {_COLUMNS} FROM labels WHERE covers_until > ? AND holder IN (SELECT holder FROM labels"
        " WHERE covers_until > ? AND LOWER(name) LIKE LOWER(?) ESCAPE '!'"
        " GROUP BY holder ORDER BY MAX(delivered_at) DESC LIMIT ?)"
    )
    return [LabelRow(*row) for row in db.execute(query, (since, since, pattern, limit))]


def remove_unchanged(db: Connection, rows: Sequence[LabelRow]) -> None:
    """Clears these rows of one holder. A row that has been written again since it was read stays."""
    events.record(db, "labels_cleared", key=rows[0].name, labels=sorted({row.label for row in rows}))
    db.executemany(
        "DELETE FROM labels WHERE holder = ? AND label = ? AND source = ? AND write_id = ?",
        [(row.holder, row.label, row.source, row.write_id) for row in rows],
    )
