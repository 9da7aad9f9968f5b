"""A client's request, whatever its transport."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gateway.auth.principal import Principal
from gateway.calls.buffers import Buffers
from gateway.calls.checks import OutsideCheck
from gateway.calls.client_sessions import Client, ClientSession
from gateway.calls.outcome import Outcome, Reply
from gateway.calls.tasks.task import Task
from gateway.observability.audit import AuditEntry
from gateway.policy.labels import Labels
from gateway.protocol import extensions, revisions
from gateway.protocol.jsonrpc import Json, RequestId
from gateway.upstream.connector import Owner

if TYPE_CHECKING:
    from gateway.calls.detection import Detection

Ask = Callable[[str, Json], Awaitable[Json]]


@dataclass(slots=True)
class Request:
    """One JSON-RPC request, with who sent it and the way back to them."""

    id: RequestId
    method: str
    params: Json
    revision: str
    capabilities: Json
    principal: Principal
    session: ClientSession | None
    headers: Mapping[str, str]
    client: Client
    buffers: Buffers
    ask: Ask | None = None  # set for a modern client, which is asked through `input_required`
    audit: AuditEntry = field(default_factory=AuditEntry)
    may_have_run: bool = False  # whether an upstream may have acted on it, however it ended
    # The sources of what the reply may hold, with their labels. Calls made by code share those of their run.
    origins: dict[str, Labels] = field(default_factory=dict)
    # What applies to all that comes back. Set when the call is sent.
    redaction: "Detection | None" = None
    refusal: "Detection | None" = None  # for the answers to a server's questions
    result_checks: tuple[OutsideCheck, ...] = ()
    progress_sent: int = 0  # the gateway's own notifications, while the call was held for approval
    takes_task: bool = False  # whether it may be answered with a task
    task: Task | None = None  # set once its task is stored
    from_view: bool = False  # it named its tool as only an MCP Apps view does
    is_modern: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_modern = self.revision == revisions.MODERN

    @property
    def is_from_host(self) -> bool:
        """Whether its client can show MCP Apps."""
        return extensions.declares(self.capabilities, extensions.APPS)

    @property
    def declares_tasks(self) -> bool:
        return self.is_modern and extensions.declares(self.capabilities, extensions.TASKS)

    @property
    def is_nested(self) -> bool:
        """Whether code made it, inside `run_code`."""
        return self.audit.parent is not None

    @property
    def owner(self) -> Owner:
        return Owner(
            self.principal.id,
            self.session.id if self.session else None,
            self.is_modern and bool(self.principal.server),
        )

    def conclude(self, outcome: Outcome, encoded: bytes) -> Reply:
        """Complete the audit entry with what the caller is told."""
        self.audit.outcome, self.audit.result = outcome.status, encoded
        if outcome.approval:
            self.audit.approval_id = outcome.approval.id
        return Reply(outcome, encoded)


Handler = Callable[[Request], Awaitable[Json | bytes]]
