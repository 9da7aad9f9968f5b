"""Task rows. A task ends once: every change is conditional on its not having ended."""

from typing import Literal, NamedTuple

from gateway.store.connection import Connection, placeholders

# `cancelling` is a task that its caller has cancelled, and need not ask about again.
State = Literal["working", "cancelling", "completed", "failed", "cancelled"]
UNFINISHED = ("working", "cancelling")

# Each task counts as at least this much, so the quotas bound the number of rows too.
MIN_BYTES = 16 * 1024
_ROWS_PER_PRUNE = 20
_IS_UNFINISHED = "state IN ('working', 'cancelling')"


class TaskRow(NamedTuple):
    """One row of `tasks`, without its two large columns."""

    id: str
    owner: str
    state: State
    process: str | None
    approval_id: str | None
    created_at: float
    updated_at: float
    expires_at: float
    stored_bytes: int
    sealed: str


class Quotas(NamedTuple):
    """What may be stored."""

    working_per_owner: int
    bytes_per_owner: int
    bytes_in_all: int


_COLUMNS = ", ".join(TaskRow._fields)


def get(db: Connection, task_id: str, owner: str, now: float) -> TaskRow | None:
    query = f"SELECT {_COLUMNS} FROM tasks WHERE id = ? AND owner = ? AND expires_at > ?"
    row = db.execute(query, (task_id, owner, now)).fetchone()
    return TaskRow(*row) if row else None


def waiting_for(db: Connection, owner: str, approval_id: str, now: float) -> list[TaskRow]:
    query = f"SELECT {_COLUMNS} FROM tasks WHERE owner = ? AND state = 'working' AND approval_id = ?"
    return [TaskRow(*row) for row in db.execute(f"{query} AND expires_at > ?", (owner, approval_id, now))]


def sealed_content(db: Connection, task_id: str, *, has_ended: bool) -> str | None:
    """The call's arguments until the task ends, and then its result or error."""
    query = f"SELECT sealed_content FROM tasks WHERE id = ? AND {'NOT ' if has_ended else ''}{_IS_UNFINISHED}"
    row = db.execute(query, (task_id,)).fetchone()
    return row[0] if row else None


def add(db: Connection, task: TaskRow, sealed_arguments: str, quotas: Quotas) -> bool:
    """False if there is no room for it beside the tasks that are at work, which are never deleted for room."""
    query = (
        "SELECT COUNT(*), COALESCE(SUM(stored_bytes), 0) FROM tasks"
        " WHERE owner = ? AND state = 'working' AND expires_at > ?"
    )
    count, size = db.execute(query, (task.owner, task.created_at)).fetchone()
    if count >= quotas.working_per_owner or size + task.stored_bytes > quotas.bytes_per_owner:
        return False
    query = "SELECT COALESCE(SUM(stored_bytes), 0) FROM tasks WHERE state = 'working'"
    if db.execute(query).fetchone()[0] + task.stored_bytes > quotas.bytes_in_all:
        return False
    values = (*task, sealed_arguments)
    db.execute(f"INSERT INTO tasks ({_COLUMNS}, sealed_content) VALUES ({placeholders(values)})", values)
    _make_room(db, task, quotas)
    return True


def update(db: Connection, task: TaskRow) -> bool:
    query = f"UPDATE tasks SET state = ?, process = ?, updated_at = ?, sealed = ? WHERE id = ? AND {_IS_UNFINISHED}"
    return bool(db.execute(query, (task.state, task.process, task.updated_at, task.sealed, task.id)).rowcount)


def end(db: Connection, task: TaskRow, sealed_ending: str, quotas: Quotas) -> bool:
    """False if it had ended already."""
    if not update(db, task):
        return False
    query = "UPDATE tasks SET stored_bytes = ?, sealed_content = ? WHERE id = ?"
    db.execute(query, (task.stored_bytes, sealed_ending, task.id))
    _make_room(db, task, quotas)
    return True


def _make_room(db: Connection, kept: TaskRow, quotas: Quotas) -> None:
    """Deletes the oldest tasks that are not at work: the owner's, and then those of whoever holds the most."""
    prune(db, kept.updated_at)
    sums = db.execute("SELECT owner, SUM(stored_bytes) FROM tasks GROUP BY owner")
    held = {owner: int(size) for owner, size in sums}
    while held.get(kept.owner, 0) > quotas.bytes_per_owner and (
        size := _delete_oldest(db, kept.owner, kept.id)
    ):
        held[kept.owner] -= size
    excess = sum(held.values()) - quotas.bytes_in_all
    while excess > 0 and held:
        largest = max(held, key=held.__getitem__)
        if size := _delete_oldest(db, largest, kept.id):
            held[largest] -= size
            excess -= size
        else:
            del held[largest]


def _delete_oldest(db: Connection, owner: str, spared: str) -> int:
    query = "SELECT id, stored_bytes FROM tasks WHERE owner = ? AND state <> 'working' AND id <> ?"
    if (row := db.execute(f"{query} ORDER BY updated_at LIMIT 1", (owner, spared)).fetchone()) is None:
        return 0
    db.execute("DELETE FROM tasks WHERE id = ?", (row[0],))
    return int(row[1])


def expired(db: Connection, now: float) -> list[str]:
    query = "SELECT id FROM tasks WHERE expires_at <= ? LIMIT ?"
    return [row[0] for row in db.execute(query, (now, _ROWS_PER_PRUNE))]


def prune(db: Connection, now: float) -> None:
    """Delete a batch of expired tasks."""
    for task_id in expired(db, now):
        db.execute("DELETE FROM tasks WHERE id = ?", (task_id,))
