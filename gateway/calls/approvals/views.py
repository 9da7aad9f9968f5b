"""Approvals as they are shown, in the console or from a shell."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.calls.approvals import messages
from gateway.errors import NotFound, StateError
from gateway.offload import pool
from gateway.policy.approval import OPEN, State
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.store import approvals
from gateway.store.approvals import Approval
from gateway.store.db import Connection
from gateway.store.encryption import Sealer
from gateway.timestamps import iso

_MAX_BYTES_ON_LOOP = 32 * 1024
_TRUNCATED_BYTES = 512


@dataclass(frozen=True)
class Subject:
    """What an approval is for: the call and its target. It is stored encrypted."""

    tool: str
    arguments: Json
    target: str
    warning: str | None

    def question(self, why: str | None) -> str:
        notes = " ".join(filter(None, (why, self.warning)))
        return messages.question(self.tool, self.target, self.arguments, notes)

    def truncated(self) -> "Subject":
        """What is kept of an ended approval whose key is over its quota."""
        start = jsonrpc.encode(self.arguments)[:_TRUNCATED_BYTES].decode(errors="ignore")
        note = "Only the start of the arguments is kept, as the key was over its daily quota."
        warning = f"{self.warning} {note}" if self.warning else note
        return replace(self, arguments={"truncated": start}, warning=warning)

    def seal(self, sealer: Sealer, approval_id: str) -> str:
        return sealer.seal(jsonrpc.encode(vars(self)), f"approvals/{approval_id}")


class Entry(NamedTuple):
    """An approval to be shown. Its `Subject` is decrypted but not parsed, since it may be a megabyte."""

    summary: Json
    subject: bytes  # empty in a brief entry


def seal_error(sealer: Sealer, approval_id: str, text: str) -> str:
    """Encrypted, since it may quote the upstream."""
    return sealer.seal(text.encode(errors="replace"), f"approvals/{approval_id}/error")


def open_error(sealer: Sealer, approval_id: str, sealed: str) -> str:
    return sealer.open(sealed, f"approvals/{approval_id}/error").decode()


def state_of(approval: Approval, now: float) -> State:
    return "expired" if approval.state in OPEN and approval.expires_at <= now else approval.state


def summary(approval: Approval, now: float) -> Json:
    return {
        "id": approval.id,
        "state": state_of(approval, now),
        "key": approval.key_name,
        "tool": approval.tool,
        "person": approval.person_name,
        "client": approval.client,
        "approver": approval.approver,
        "approvers": approval.approvers,
        "caller_waiting": approval.state in OPEN and approval.held_until > now,
        "created_at": iso(approval.created_at),
        "changed_at": iso(approval.changed_at),
        "expires_at": iso(approval.expires_at) if approval.state in OPEN else None,
        "decided_by": approval.decided_by,
        "reason": approval.reason,
        "why": messages.why(approval.deliveries, now),
        "approved_by": approval.approved_by,
        "checked_at": iso(approval.checked_at),
        "checked_by": approval.checked_by,
        "check_note": approval.check_note,
    }


def describe(entry: Entry) -> Json:
    if not entry.subject:
        return entry.summary
    subject = Subject(**jsonrpc.decode_exact(entry.subject, max_depth=600))
    return {**entry.summary, **vars(subject), "question": subject.question(entry.summary["why"])}


def encode(entries: list[Entry]) -> bytes:
    """The JSON of each entry, with commas between them."""
    return b",".join(jsonrpc.encode(describe(entry)) for entry in entries)


async def encode_off_loop(owner: Hashable, entries: list[Entry]) -> bytes:
    """Large arguments go to a helper process. A thread would not do, since the parser holds the GIL."""
    if sum(len(entry.subject) for entry in entries) <= _MAX_BYTES_ON_LOOP:
        return encode(entries)
    try:
        return await pool.run(("approvals", owner), encode, entries)
    except pool.JobFailed as error:
        raise StateError(f"a stored call cannot be shown: it {error}") from None


def existing(db: Connection, approval_id: str) -> Approval:
    approval = approvals.get(db, approval_id) if approval_id.isascii() else None
    if approval is None:
        raise NotFound(f"there is no approval {approval_id[:100]!r}")
    return approval
