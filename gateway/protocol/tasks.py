"""The tasks extension (SEP-2663), and the tasks of revision 2025-11-25, which it replaces."""

from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from gateway.errors import RpcError
from gateway.protocol import jsonrpc
from gateway.protocol.extensions import TASKS
from gateway.protocol.jsonrpc import Json

GET, UPDATE, CANCEL = METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
RESULT = (
    "tasks/result"  # only in 2025-11-25. It waits for the end, and carries the task's questions meanwhile.
)
DEFAULT_POLL_MS = 1000

Status = Literal["working", "input_required", "completed", "failed", "cancelled"]

_MAX_ID_LENGTH = 4096
_MAX_MS = 10**12


class UpstreamTask(NamedTuple):
    """A server's own account of a task, without any of its content."""

    id: str
    status: Status
    is_legacy: bool
    poll_ms: int = DEFAULT_POLL_MS
    ttl_ms: int | None = None
    updated_at: float | None = None


class TaskRequest(NamedTuple):
    """A request about a task that a server has begun."""

    method: str
    task_id: str  # the server's
    is_legacy: bool
    answers: Json | None = None
    wait_secs: float | None = None  # in place of the server's `timeout_secs`


def declared_in(capabilities: Json) -> Json:
    return {**capabilities, "extensions": {**capabilities.get("extensions", {}), TASKS: {}}}


def not_declared() -> RpcError:
    text = f"This request needs the extension {TASKS} among the client's capabilities"
    return RpcError(jsonrpc.MISSING_CAPABILITY, text, {"requiredCapabilities": declared_in({})}, status=400)


def legacy_support(definition: Json) -> object:
    """Whether a tool of 2025-11-25 runs as a task: `required`, `optional`, or anything else for no."""
    return definition.get("execution", {}).get("taskSupport")


def offers_legacy_calls(capabilities: object) -> bool:
    for name in ("tasks", "requests", "tools", "call"):
        capabilities = capabilities.get(name) if isinstance(capabilities, dict) else None
    return isinstance(capabilities, dict)


def read_task(fields: Json, is_legacy: bool) -> UpstreamTask | None:
    """None if it has no usable id or status. Any other field that is malformed counts as absent."""
    task_id, status = fields.get("taskId"), fields.get("status")
    if not isinstance(task_id, str) or not 0 < len(task_id) <= _MAX_ID_LENGTH:
        return None
    if status not in get_args(Status):
        return None
    poll, ttl = ("pollInterval", "ttl") if is_legacy else ("pollIntervalMs", "ttlMs")
    updated_at = None
    with suppress(TypeError, ValueError, OverflowError):
        updated_at = datetime.fromisoformat(fields.get("lastUpdatedAt", "")).timestamp()
    poll_ms = _milliseconds(fields.get(poll)) or DEFAULT_POLL_MS
    return UpstreamTask(
        task_id, fields["status"], is_legacy, poll_ms, _milliseconds(fields.get(ttl)), updated_at
    )


def _milliseconds(value: object) -> int | None:
    if isinstance(value, jsonrpc.Number):
        value = float(value.text)
    return int(value) if isinstance(value, int | float) and 1 < value < _MAX_MS else None
