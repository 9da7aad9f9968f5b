"""Approval rows. Every change of state is one conditional UPDATE, drawn from the policy's table."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from gateway.policy.approval import OPEN, SPENT, TRANSITIONS, Approver, ApproverLists, Event, State
from gateway.policy.labels import Deliveries, Delivery
from gateway.store import events
from gateway.store.connection import placeholders
from gateway.store.db import Connection

MAX_UNDELIVERED_BYTES_PER_KEY = 64 * 1024 * 1024


@dataclass(frozen=True)
class Approval:
    """One row of `approvals`, without its encrypted columns."""

    id: str
    state: State
    approver: Approver
    key_id: str
    key_name: str
    session_id: str | None
    tool: str
    fingerprint: str
    binding: str
    process: str
    created_at: float
    changed_at: float
    expires_at: float
    held_until: float
    ttl_secs: float
    decided_by: str | None = None
    reason: str | None = None
    undelivered: int = 0  # 1 while the caller has yet to learn the outcome
    approvers: ApproverLists = ()
    person_id: str | None = None  # who made the call, also if they did so with a key in the playground
    client: str | None = None
    decider_id: str | None = None  # set if a person decided it in the console
    deliveries: Deliveries = ()  # what its caller had read, if a rule with `after` asked for it
    approved_by: str | None = None  # set if it was withdrawn; `decided_by` is then who withdrew it
    checked_at: float | None = None  # when someone looked into its unknown outcome
    checked_by: str | None = None
    check_note: str | None = None

    @property
    def person_name(self) -> str | None:
        """Set if the call was made in a person's own name."""
        return self.key_name if self.person_id == self.key_id else None


_FIELDS = [field.name for field in fields(Approval)]
# The column of `undelivered` is named `untold`.
_COLUMNS = ", ".join(_FIELDS).replace("undelivered", "untold")
_AUDIT_EVENTS: dict[Event, str] = {
    "approve": "approval_approved",
    "reject": "approval_rejected",
    "withdraw": "approval_withdrawn",
    "expire": "approval_expired",
    "void": "approval_voided",
    "claim": "approval_claimed",
    "succeed": "approval_succeeded",
    "fail": "approval_failed",
    "lose": "approval_outcome_unknown",
}
_CHECKED = {None: "", True: " AND checked_at IS NOT NULL", False: " AND checked_at IS NULL"}


def _in_clause(values: Collection[object]) -> str:
    return f"IN ({placeholders(values)})"


def _select(db: Connection, condition: str, *values: Any) -> list[Approval]:
    def approval(row: Sequence[Any]) -> Approval:
        columns = dict(zip(_FIELDS, row, strict=True))
        deliveries = tuple(Delivery(*each) for each in json.loads(columns.pop("deliveries") or "[]"))
        return Approval(approvers=_decode_lists(columns.pop("approvers")), deliveries=deliveries, **columns)

    return [
        approval(row) for row in db.execute(f"SELECT {_COLUMNS} FROM approvals WHERE {condition}", values)
    ]


def _encode_lists(lists: ApproverLists) -> str | None:
    return json.dumps(lists) if lists else None


def _decode_lists(text: str | None) -> ApproverLists:
    return tuple(map(tuple, json.loads(text))) if text else ()


def _transition(
    db: Connection, event: Event, now: float, condition: str, values: Sequence[Any], **columns: Any
) -> int:
    sources, target = TRANSITIONS[event]
    changes = {"state": target, "changed_at": now, **columns}
    if events.are_wanted(db):
        for approval in _select(db, f"state {_in_clause(sources)} AND {condition}", *sources, *values):
            # In a form or a chat the caller decides, and `decided_by` then says only which of the two it was.
            is_own = columns.get("decided_by") == approval.approver != "console" and not columns["decider_id"]
            who = _caller_of(approval) if is_own else {}
            _record_event(db, _AUDIT_EVENTS[event], approval, reason=columns.get("reason"), **who)
    return db.execute(
        f"UPDATE approvals SET {', '.join(f'{column} = ?' for column in changes)}"
        f" WHERE state {_in_clause(sources)} AND {condition}",
        (*changes.values(), *sources, *values),
    ).rowcount


def _record_event(db: Connection, event: str, approval: Approval, **fields: Any) -> None:
    events.record(
        db,
        event,
        approval_id=approval.id,
        approver=approval.approver,
        key=approval.key_name,
        person=approval.person_name,
        person_id=approval.person_id,
        client=approval.client,
        server=approval.tool.partition(".")[0],
        tool=approval.tool,
        **fields,
    )


def _caller_of(approval: Approval) -> dict[str, str]:
    return {"by": approval.key_name} | ({"by_id": approval.person_id} if approval.person_id else {})


def get(db: Connection, approval_id: str) -> Approval | None:
    return next(iter(_select(db, "id = ?", approval_id)), None)


def sealed_call(db: Connection, approval_id: str) -> str:
    return str(db.execute("SELECT sealed FROM approvals WHERE id = ?", (approval_id,)).fetchone()[0])


def sealed_error(db: Connection, approval_id: str) -> str | None:
    row = db.execute("SELECT sealed_error FROM approvals WHERE id = ?", (approval_id,)).fetchone()
    return str(row[0]) if row[0] else None


def newest(
    db: Connection, states: Collection[str], limit: int, before: float, checked: bool | None = None
) -> list[Approval]:
    condition = (
        f"state {_in_clause(states)} AND created_at < ?{_CHECKED[checked]} ORDER BY created_at DESC LIMIT ?"
    )
    return _select(db, condition, *states, before, limit)


def lists_in_use(db: Connection, states: Collection[str]) -> list[ApproverLists]:
    query = (
        f"SELECT DISTINCT approvers FROM approvals WHERE state {_in_clause(states)} AND approvers IS NOT NULL"
    )
    return [_decode_lists(row[0]) for row in db.execute(query, tuple(states))]


def newest_for(
    db: Connection,
    states: Collection[str],
    limit: int,
    before: float,
    lists: Collection[ApproverLists],
    person_id: str,
    checked: bool | None = None,
) -> list[Approval]:
    """Like `newest`, but only those that ask one of `lists`, and not this person's own."""
    if not lists:
        return []
    condition = (
        f"state {_in_clause(states)} AND created_at < ?{_CHECKED[checked]} AND approvers {_in_clause(lists)}"
        " AND COALESCE(person_id, '') <> ? ORDER BY created_at DESC LIMIT ?"
    )
    return _select(db, condition, *states, before, *map(_encode_lists, lists), person_id, limit)


def unfinished(db: Connection) -> list[Approval]:
    return _select(db, f"state {_in_clause(OPEN)} OR state = 'claimed'", *OPEN)


def owners(db: Connection) -> set[str]:
    """The processes that have something unfinished."""
    query = f"SELECT DISTINCT process FROM approvals WHERE state {_in_clause(OPEN)} OR state = 'claimed'"
    return {row[0] for row in db.execute(query, OPEN)}


def count_open(db: Connection, key_id: str) -> int:
    query = f"SELECT COUNT(*) FROM approvals WHERE state {_in_clause(OPEN)} AND key_id = ?"
    return int(db.execute(query, (*OPEN, key_id)).fetchone()[0])


def live_duplicates(db: Connection, fingerprint: str, now: float) -> list[Approval]:
    """Approvals of the same call that are open or running, or whose outcome is still undelivered."""
    live = f"state = 'claimed' OR ((untold = 1 OR state {_in_clause(OPEN)}) AND expires_at > ?)"
    return _select(db, f"fingerprint = ? AND ({live}) ORDER BY created_at", fingerprint, *OPEN, now)


def last_sent_duplicate(db: Connection, fingerprint: str) -> Approval | None:
    condition = f"fingerprint = ? AND state {_in_clause(SPENT)} ORDER BY created_at DESC LIMIT 1"
    return next(iter(_select(db, condition, fingerprint, *SPENT)), None)


def insert(db: Connection, approval: Approval, sealed: str) -> None:
    deliveries = json.dumps(approval.deliveries) if approval.deliveries else None
    encoded = {"approvers": _encode_lists(approval.approvers), "deliveries": deliveries}
    values = (*(vars(approval) | encoded).values(), sealed)
    db.execute(f"INSERT INTO approvals ({_COLUMNS}, sealed) VALUES ({placeholders(values)})", values)
    _record_event(db, "approval_requested", approval, **_caller_of(approval))


def hold(db: Connection, approval_id: str, until: float) -> None:
    db.execute("UPDATE approvals SET held_until = ? WHERE id = ?", (until, approval_id))


def pass_to_console(
    db: Connection, approval_id: str, session_id: str | None, held_secs: float, now: float
) -> bool:
    """Makes an unanswered `user` approval a `console` one, with its whole lifetime ahead."""
    updated = db.execute(
        "UPDATE approvals SET approver = 'console', session_id = ?, held_until = ?, changed_at = ?,"
        " expires_at = ? + ttl_secs WHERE id = ? AND state = 'pending' AND approver = 'user' AND expires_at > ?",
        (session_id, now + held_secs, now, now, approval_id, now),
    )
    return bool(updated.rowcount)


def answer(db: Connection, approval_id: str, approve: bool, approver: Approver, now: float) -> None:
    """The caller's own decision. It does not count if the approval has passed to the console meanwhile."""
    if (approval := get(db, approval_id)) and approval.approver == approver:
        decide(db, approval_id, approve, approver, now)


def decide(
    db: Connection,
    approval_id: str,
    approve: bool,
    by: str,
    now: float,
    decider_id: str | None = None,
    reason: str | None = None,
) -> bool:
    approval = get(db, approval_id)
    if approval is None:
        return False
    # An elicited answer is used at once, so its expiry is not extended.
    expires_at = approval.expires_at if approval.approver == "user" else now + approval.ttl_secs
    undelivered = int(approval.approver == "console" and not approve)
    columns = {
        "decided_by": by,
        "decider_id": decider_id,
        "reason": reason,
        "expires_at": expires_at,
        "untold": undelivered,
    }
    event: Event = "approve" if approve else "reject"
    if approval.state == "approved" and not approve:
        event, columns["approved_by"] = "withdraw", approval.decided_by
    return bool(_transition(db, event, now, "id = ? AND expires_at > ?", (approval_id, now), **columns))


def mark_checked(db: Connection, approval_id: str, by: str, note: str | None, now: float) -> bool:
    """Records, once, that someone has looked into an unknown outcome. The state stays `unknown`."""
    updated = db.execute(
        "UPDATE approvals SET checked_at = ?, checked_by = ?, check_note = ?"
        " WHERE id = ? AND state = 'unknown' AND checked_at IS NULL",
        (now, by, note, approval_id),
    )
    if updated.rowcount and (approval := get(db, approval_id)):
        _record_event(db, "approval_checked", approval, reason=note)
    return bool(updated.rowcount)


def claim(db: Connection, approval_id: str, binding: str, process: str, now: float) -> bool:
    """Marks an approved call as running. It returns True at most once for an approval."""
    void_for_blocked(db, now, approval_id)
    condition = (
        "id = ? AND binding = ? AND expires_at > ? AND key_id NOT IN (SELECT digest FROM revoked_keys)"
    )
    return bool(_transition(db, "claim", now, condition, (approval_id, binding, now), process=process))


def finish(
    db: Connection,
    approval_id: str,
    event: Event,
    undelivered: str | None,
    now: float,
    sealed_error: str | None = None,
) -> None:
    _transition(db, event, now, "id = ?", (approval_id,), sealed_error=sealed_error)
    if undelivered is not None:
        has_room = _undelivered_bytes_beside(db, approval_id) < MAX_UNDELIVERED_BYTES_PER_KEY
        db.execute(
            "UPDATE approvals SET untold = 1, sealed_result = ?, expires_at = ? + ttl_secs WHERE id = ?",
            (undelivered if has_room else None, now, approval_id),
        )


def _undelivered_bytes_beside(db: Connection, approval_id: str) -> int:
    """The size of the results that are kept for the same key's other approvals."""
    query = (
        "SELECT COALESCE(SUM(LENGTH(sealed_result)), 0) FROM approvals"
        " WHERE untold = 1 AND id <> ? AND key_id = (SELECT key_id FROM approvals WHERE id = ?)"
    )
    return int(db.execute(query, (approval_id, approval_id)).fetchone()[0])


def replace_sealed_calls(db: Connection, sealed_by_id: Mapping[str, str]) -> None:
    """Only for approvals that have ended. What an administrator approved and the gateway sent stays whole."""
    db.executemany(
        f"UPDATE approvals SET sealed = ? WHERE id = ? AND state <> 'claimed' AND state NOT {_in_clause(OPEN)}"
        f" AND NOT (approver = 'console' AND state {_in_clause(SPENT)})",
        [(sealed, approval_id, *OPEN, *SPENT) for approval_id, sealed in sealed_by_id.items()],
    )


def collect(db: Connection, approval_id: str, now: float) -> tuple[bool, str | None]:
    """Takes the undelivered outcome: whether there was one, and its stored result. Only one caller gets it."""
    condition = "id = ? AND untold = 1 AND expires_at > ?"
    row = db.execute(f"SELECT sealed_result FROM approvals WHERE {condition}", (approval_id, now)).fetchone()
    updated = db.execute(
        f"UPDATE approvals SET untold = 0, sealed_result = NULL WHERE {condition}", (approval_id, now)
    )
    return (True, row[0]) if updated.rowcount else (False, None)


def void(db: Connection, approval_id: str, reason: str, now: float) -> None:
    _transition(db, "void", now, "id = ?", (approval_id,), reason=reason)


def void_all(db: Connection, reasons: Mapping[str, str], now: float) -> None:
    for approval_id, reason in reasons.items():
        void(db, approval_id, reason, now)


def void_for_key(db: Connection, key_id: str, now: float) -> None:
    _transition(db, "void", now, "key_id = ?", (key_id,), reason="its key no longer works")


def void_for_blocked(db: Connection, now: float, approval_id: str | None = None) -> None:
    """Void what a blocked person asked for or approved: this one approval, or else all."""
    scope, values = ("id = ? AND ", [approval_id]) if approval_id else ("", [])
    for column, reason in (("person_id", "its caller is blocked"), ("decider_id", "its approver is blocked")):
        blocked = f"EXISTS (SELECT 1 FROM people WHERE people.id = approvals.{column} AND blocked = 1)"
        _transition(db, "void", now, scope + blocked, values, reason=reason)


def expire(db: Connection, now: float) -> None:
    _transition(db, "expire", now, "expires_at <= ?", (now,))
    db.execute(
        "UPDATE approvals SET untold = 0, sealed_result = NULL WHERE untold = 1 AND expires_at <= ?", (now,)
    )


def has_expired_undelivered(db: Connection, now: float) -> bool:
    return bool(db.execute("SELECT 1 FROM approvals WHERE untold = 1 AND expires_at <= ?", (now,)).fetchone())


def void_for_process(db: Connection, process: str, now: float) -> None:
    _transition(db, "void", now, "process = ?", (process,), reason="the gateway stopped")


def clean_up_process(db: Connection, process: str, now: float) -> None:
    """Clean up after a dead process: void its open approvals, and mark its running calls' outcomes unknown."""
    void_for_process(db, process, now)
    for approval in _select(db, "state = 'claimed' AND process = ?", process):
        columns = {
            "untold": 1,
            "expires_at": now + approval.ttl_secs,
            "reason": "the gateway stopped meanwhile",
        }
        _transition(db, "lose", now, "id = ?", (approval.id,), **columns)
