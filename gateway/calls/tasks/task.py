"""A task as the gateway knows it, and as its caller is shown it."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.errors import RpcError
from gateway.protocol import jsonrpc, tasks
from gateway.protocol.jsonrpc import Json
from gateway.store.tasks import UNFINISHED, State
from gateway.timestamps import iso

MAX_MESSAGE_LENGTH = 1000
_PREFIX = "tsk_"


def new_id(process: str | None) -> str:
    """An id names a process if that is the best one to answer for the task."""
    return _PREFIX + secrets.token_hex(16) + (f"_{process}" if process else "")


def could_be_id(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX) and len(value) < 100 and value.isidentifier()


def process_in(task_id: object) -> str | None:
    return str(task_id).removeprefix(_PREFIX).partition("_")[2] or None if could_be_id(task_id) else None


def unknown_task() -> RpcError:
    """Another caller's task gets this too, so that nobody learns which ids exist."""
    return RpcError(jsonrpc.INVALID_PARAMS, "Unknown task: it has expired, or is not for this caller")


@dataclass(frozen=True)
class Subject:
    """What a task is about. It is stored sealed."""

    tool: str
    endpoint: str | None  # the server in the path of the request that began it
    capabilities: Json  # what its caller could be asked then
    address: str  # a digest of where its server is
    account: str | None  # the id of the person's own, at that server
    from_view: bool  # as in `Request`
    upstream_id: str | None = None
    is_legacy: bool = False
    poll_ms: int = tasks.DEFAULT_POLL_MS
    message: str | None = None  # the gateway's own, while the call waits for approval
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in `Request`


class Ending(NamedTuple):
    """How a task ended, with its encoded result or error."""

    state: State
    content: bytes = b""


@dataclass(frozen=True)
class Task:
    """One row of `tasks`, opened."""

    id: str
    owner: str
    state: State
    process: str | None  # set while the call waits for approval, or runs, in that process
    approval_id: str | None
    created_at: float
    updated_at: float
    expires_at: float
    stored_bytes: int
    subject: Subject

    @property
    def has_ended(self) -> bool:
        return self.state not in UNFINISHED

    def describe(self, status: str = "working", message: object = None) -> Json:
        """The fields that every reply about a task has."""
        fields = {
            "taskId": self.id,
            "status": status,
            "createdAt": iso(self.created_at),
            "lastUpdatedAt": iso(self.updated_at),
            "ttlMs": round(1000 * (self.expires_at - self.created_at)),
            "pollIntervalMs": self.subject.poll_ms,
        }
        return fields | ({"statusMessage": message[:MAX_MESSAGE_LENGTH]} if isinstance(message, str) else {})

    def describe_ending(self, ending: Ending) -> Json:
        member = {"completed": "result", "failed": "error"}.get(ending.state)
        return self.describe(ending.state) | ({member: jsonrpc.RawJson(ending.content)} if member else {})
