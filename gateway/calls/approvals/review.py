"""Finds and decides approvals for someone in the console or a shell, within their rights.

Each function is one transaction, and judges a person by their row as it is in that transaction.
"""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass

from gateway.auth.people import People
from gateway.auth.principal import Principal
from gateway.calls.approvals import views
from gateway.errors import Conflict, Forbidden, NotFound, UsageError
from gateway.policy.approval import SPENT, TRANSITIONS
from gateway.policy.approval_rights import Reviewer, Right, right_of
from gateway.store import approvals, people
from gateway.store.approvals import Approval
from gateway.store.db import Connection
from gateway.store.encryption import Sealer

MAX_REASON_LENGTH = 1000
_PAGE_BYTES = 4 * 1024 * 1024
_UNQUOTED = "The call ended with an error, whose text only admins and its approvers may read."


@dataclass(frozen=True)
class Review:
    """One principal's access to the approvals. `people` is needed only if the principal is a person."""

    principal: Principal
    people: People | None = None

    def read(self, db: Connection, sealer: Sealer, approval_id: str, brief: bool = False) -> views.Entry:
        reviewer = self._reviewer(db)
        return _entry(db, sealer, reviewer, _visible(db, reviewer, approval_id), brief)

    def newest(
        self,
        db: Connection,
        sealer: Sealer,
        states: Collection[str],
        limit: int,
        after_id: str | None = None,
        *,
        brief: bool = False,
        checked: bool | None = None,
    ) -> tuple[list[views.Entry], str | None]:
        """A page, bounded in count and in size, and the id after which the next one starts.

        Brief entries leave out the call, which may be a megabyte.
        """
        reviewer = self._reviewer(db)
        before = _visible(db, reviewer, after_id).created_at if after_id else math.inf
        if reviewer.role:
            found = approvals.newest(db, states, limit + 1, before, checked)
        else:
            # The database filters, so that a page is full however many approvals are for others.
            named = [lists for lists in approvals.lists_in_use(db, states) if reviewer.is_named_by(lists)]
            found = approvals.newest_for(db, states, limit + 1, before, named, self.principal.id, checked)
        entries: list[views.Entry] = []
        size = 0
        for position, approval in enumerate(found):
            if position == limit or size > _PAGE_BYTES:
                return entries, found[position - 1].id
            if views.state_of(approval, time.time()) in states and _right(reviewer, approval) != "none":
                entries.append(_entry(db, sealer, reviewer, approval, brief))
                size += len(entries[-1].subject)
        return entries, None

    def decide(self, db: Connection, approval_id: str, approve: bool, reason: str | None = None) -> Approval:
        """An admin may reject any call, but may approve only those whose approver is `console`."""
        reviewer, now = self._reviewer(db), time.time()
        approval = _decidable(db, reviewer, approval_id)
        if approve and approval.state == "pending" and approval.approver != "console":
            raise Conflict(
                f"approval {approval_id} is for the caller's own user to give; it can only be rejected here"
            )
        name = self.principal.name
        if not approvals.decide(db, approval_id, approve, name, now, reviewer.person_id, reason):
            raise Conflict(f"approval {approval_id} is already {views.state_of(approval, now)}")
        return views.existing(db, approval_id)

    def withdraw(self, db: Connection, approval_id: str, reason: str | None = None) -> Approval:
        """Takes back an approval whose call has not been claimed. Of a claim and this, only one succeeds."""
        state = views.state_of(_decidable(db, self._reviewer(db), approval_id), time.time())
        if state in SPENT:
            raise Conflict(f"approval {approval_id} cannot be withdrawn: its call has already been sent")
        if state not in TRANSITIONS["withdraw"][0]:
            raise Conflict(f"approval {approval_id} is {state}; only an approved one can be withdrawn")
        return self.decide(db, approval_id, False, reason)

    def mark_checked(self, db: Connection, approval_id: str, note: str | None = None) -> Approval:
        approval, now = _decidable(db, self._reviewer(db), approval_id), time.time()
        if approval.checked_by:
            raise Conflict(f"approval {approval_id} was already checked by {approval.checked_by}")
        if not approvals.mark_checked(db, approval_id, self.principal.name, note, now):
            state = views.state_of(approval, now)
            raise Conflict(
                f"approval {approval_id} is {state}; only an unknown outcome can be marked as checked"
            )
        return views.existing(db, approval_id)

    def _reviewer(self, db: Connection) -> Reviewer:
        if self.principal.kind != "person":
            return Reviewer(self.principal.role)
        person = people.get(db, self.principal.id)
        if person is None or self.people is None or not self.people.is_active(person):
            raise Forbidden("Your access has ended. Sign in again.")
        return Reviewer(self.people.principal_for(person).role, person.id, person.identity.names())


def checked_reason(reason: object, field: str = "reason") -> str | None:
    """A reason or a note as it is stored, or None if it is blank. Raises UsageError."""
    if not isinstance(reason, str | None):
        raise UsageError(f"{field} must be text")
    if reason and len(reason) > MAX_REASON_LENGTH:
        raise UsageError(f"{field} must be at most {MAX_REASON_LENGTH} characters")
    if reason and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in reason):
        raise UsageError(f"{field} must be valid Unicode text, with no NUL character")
    return (reason or "").strip() or None


def _right(reviewer: Reviewer, approval: Approval) -> Right:
    return right_of(reviewer, approval.approver, approval.approvers, approval.person_id)


def _visible(db: Connection, reviewer: Reviewer, approval_id: str) -> Approval:
    """An approval that is for others looks like none at all."""
    approval = approvals.get(db, approval_id) if approval_id.isascii() else None
    if approval is None or _right(reviewer, approval) == "none":
        raise NotFound(f"there is no approval {approval_id[:100]!r}")
    return approval


def _decidable(db: Connection, reviewer: Reviewer, approval_id: str) -> Approval:
    approval = _visible(db, reviewer, approval_id)
    if _right(reviewer, approval) != "decide":
        raise Forbidden(
            "You cannot decide your own call here."
            if reviewer.is_caller(approval.person_id)
            else "An auditor may decide only the approvals whose approvers they match."
        )
    return approval


def _entry(
    db: Connection, sealer: Sealer, reviewer: Reviewer, approval: Approval, brief: bool
) -> views.Entry:
    summary = views.summary(approval, time.time()) | {
        "may_decide": _right(reviewer, approval) == "decide",
        "own": reviewer.is_caller(approval.person_id),
    }
    if approval.state in ("failed", "unknown") and (sealed := approvals.sealed_error(db, approval.id)):
        # It is part of a result: an auditor may not see those, and a caller has only its own copy.
        may_read = summary["may_decide"] or reviewer.role == "admin"
        summary["reason"] = views.open_error(sealer, approval.id, sealed) if may_read else _UNQUOTED
    if brief:
        return views.Entry(summary, b"")
    return views.Entry(
        summary, sealer.open(approvals.sealed_call(db, approval.id), f"approvals/{approval.id}")
    )
