"""The interface that MCP servers and REST APIs both implement."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gateway.catalog.profile import ServerProfile
from gateway.catalog.prompts_resources import ResourceLists
from gateway.catalog.tool import Tool
from gateway.errors import UpstreamFailure
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import TaskRequest, UpstreamTask
from gateway.upstream.account import Account
from gateway.upstream.callbacks import ClientCallbacks
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.mcp.client import McpClient


class Owner(NamedTuple):
    """The key and client session behind a call. A stateful upstream gives each its own session."""

    principal_id: str
    session_id: str | None
    # A modern client on one server's own endpoint: it gets the revision that it would get without us.
    direct: bool = False
    account: Account | None = None  # a person's own, which no session or connection of another's carries

    def is_same_client(self, other: "Owner") -> bool:
        return (self.principal_id, self.session_id) == (other.principal_id, other.session_id)


@dataclass(slots=True)
class UpstreamCall:
    """One call to send to an upstream."""

    method: str
    tool: Tool | None
    arguments: Json  # of the tool, or else the request's parameters
    meta: Json
    headers: Mapping[str, str]  # the caller's, as `forward_headers` allows
    continuation: Json
    owner: Owner
    max_result_bytes: int
    callbacks: ClientCallbacks
    # Set by the connector. Not a return value, since it is read after a timeout cancels the call.
    may_have_run: bool = False
    once: bool = False  # never retried, even if the upstream clearly rejected it
    pinned: bool = False
    client: McpClient | None = None  # the one that `prepare` connected
    task: TaskRequest | None = None  # set if this asks about the task that an earlier call began
    allows_task: bool = True  # whether a modern server may answer with a task
    # Stores a task for the caller. Without it, or if it gives False, the connector waits for the task.
    keep_task: Callable[[UpstreamTask], Awaitable[bool]] | None = None
    awaits_task: bool = False  # set by the connector, like `may_have_run`


class UpstreamResponse(NamedTuple):
    """What an upstream answered to a call."""

    result: Json
    http_status: int | None = None  # REST only
    interrupted: bool = False  # the body was cut short by the upstream or a timeout, not by our size limit
    task: UpstreamTask | None = (
        None  # if it has no result; `result` then has its status message and questions
    )


class Inconclusive(UpstreamFailure):
    """A probe failure that does not show whether the upstream is healthy."""


class Connector(Protocol):
    """Sends listings, probes and calls to one upstream, in its protocol."""

    has_probe: bool  # whether `probe` is a true health check

    @property
    def endpoint(self) -> Endpoint | None: ...

    @property
    def revision(self) -> str | None:
        """The MCP revision last negotiated, if any."""

    @property
    def detail(self) -> str:
        """The protocol in use, for display."""

    @property
    def profile(self) -> ServerProfile:
        """As at the latest `list_tools`."""

    async def list_tools(self) -> list[Tool]: ...

    async def list_resources(self) -> ResourceLists: ...

    async def probe(self) -> None: ...

    async def prepare(self, call: UpstreamCall) -> None:
        """Connect and authenticate ahead of a call that cannot be retried."""

    async def call(self, call: UpstreamCall) -> UpstreamResponse: ...

    def has_session(self, owner: Owner) -> bool:
        """Whether it keeps a session for this owner alone, or has yet to tell it that one was lost."""

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        """End the sessions of the matching owners."""

    async def close_idle(self, idle_secs: float) -> None:
        """Close idle sessions and connections."""

    async def close(self) -> None: ...
