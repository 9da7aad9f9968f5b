"""The audit log, and the pruning of all that is kept as long."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from gateway.errors import FailureCode
from gateway.store import result_sizes, traffic
from gateway.store.connection import Connection, insert_rows, placeholders
from gateway.store.result_sizes import LARGE_BYTES, ResultSize

OUTCOMES: tuple[str, ...] = (
    *(
        "ok",
        "tool_error",
        "rpc_error",
        "denied",
        "unknown_tool",
        "input_required",
        "cancelled",
        "internal_error",
    ),
    *get_args(FailureCode),
)
FAILED = "failed"  # as a filter, every outcome that the overview counts as an error

_ROWS_PER_PRUNE = 5000
# What these return is part of what other calls saved.
_READERS = ("read_result", "run_code")
_FILTERS = {
    "key": "key_name = ?",
    "person": "person_id IS NOT NULL AND key_name = ?",
    "person_id": "person_id = ?",
    "client": "client = ?",
    "address": "address = ?",
    "server": "server = ?",
    "tool": "tool = ?",
    "outcome": "outcome = ?",
    "request_id": "request_id = ?",
    "parent": "parent = ?",
    "approval_id": "approval_id = ?",
    "since": "at >= ?",
    "until": "at < ?",
    "cursor": "id < ?",
}


class CallRecord(NamedTuple):
    """One row of the audit log."""

    at: float
    request_id: str
    key_name: str
    server: str
    tool: str
    outcome: str
    duration_ms: float
    request_bytes: int
    result_bytes: int
    approval_id: str | None
    sealed: str | None
    person_id: str | None = None  # with it, `key_name` is the name that the person had then
    client: str | None = None
    address: str | None = None
    parent: str | None = None  # for a call made by code, the request id of its `run_code`
    withheld_bytes: int = 0  # by the result budget


def append(db: Connection, calls: Sequence[CallRecord]) -> None:
    insert_rows(db, "calls", CallRecord._fields, calls)
    sums = traffic.sums_of((call.at, call.server, call.outcome, call.duration_ms) for call in calls)
    insert_rows(db, "traffic", traffic.COLUMNS, sums, traffic.ON_CONFLICT_ADD)
    result_sizes.add(db, _result_sizes(calls))


def _result_sizes(calls: Sequence[CallRecord]) -> Iterator[ResultSize]:
    for call in calls:
        whole = call.result_bytes + call.withheld_bytes
        returned = whole if whole >= LARGE_BYTES and call.server else 0
        if call.tool in _READERS:
            saved = 0 if call.parent else -call.result_bytes
        else:
            saved = whole if call.parent else call.withheld_bytes
        if returned or saved:
            yield ResultSize(call.at, call.tool if returned else "", returned, saved)


def calls(db: Connection, filters: Mapping[str, Any], limit: int) -> list[tuple[int, CallRecord]]:
    clauses, values = ["1 = 1"], list[Any]()
    for name, value in filters.items():
        if (name, value) == ("outcome", FAILED):
            clauses.append(f"outcome NOT IN ({placeholders(traffic.NOT_ERRORS)})")
            values.extend(traffic.NOT_ERRORS)
        else:
            clauses.append(_FILTERS[name])
            values.append(value)
    condition = " AND ".join(clauses)
    query = (
        f"SELECT id, {', '.join(CallRecord._fields)} FROM calls WHERE {condition} ORDER BY id DESC LIMIT ?"
    )
    return [(row[0], CallRecord(*row[1:])) for row in db.execute(query, (*values, limit))]


def prune(db: Connection, before: float) -> bool:
    """Delete a batch of rows older than `before`. Returns whether more may be left."""
    old = "SELECT id FROM calls WHERE at < ? ORDER BY at LIMIT ?"
    if (
        db.execute(f"DELETE FROM calls WHERE id IN ({old})", (before, _ROWS_PER_PRUNE)).rowcount
        == _ROWS_PER_PRUNE
    ):
        return True
    traffic.prune(db, "traffic")
    traffic.prune(db, "result_sizes")
    db.execute("DELETE FROM breaker_history WHERE at < ?", (before,))
    db.execute(
        "DELETE FROM approvals WHERE changed_at < ? AND untold = 0"
        " AND (state IN ('succeeded', 'failed', 'rejected', 'expired', 'voided') OR checked_at < ?)",
        (before, before),
    )
    return False
