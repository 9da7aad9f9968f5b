"""What the supervisor needs from any kind of upstream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gateway.protocol.jsonrpc import Json
from gateway.tools.definitions import Tool


class Owner(NamedTuple):
    """Whose call this is. A stateful upstream gives each owner a session of its own."""

    key_id: str
    session_id: str | None


@dataclass(slots=True)
class ToolCall:
    tool: Tool
    arguments: Json
    meta: Json
    owner: Owner
    on_progress: Callable[[Json], None] | None = None
    # Kept true by the connector whenever the upstream may have acted; read after a time-out.
    may_have_run: bool = False
    once: bool = False  # not to be sent again, even after a plain refusal
    status: int | None = None  # of a REST response


class Connector(Protocol):
    @property
    def detail(self) -> str:
        """A few words on how the upstream is spoken to."""

    @property
    def origin(self) -> str: ...

    async def list_tools(self) -> list[Tool]: ...

    async def prepare(self, call: ToolCall) -> None:
        """Make sure of whatever a call that has only one chance will need."""

    async def call(self, call: ToolCall) -> Json: ...

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        """End what is held for owners who have gone."""

    async def tidy(self) -> None:
        """Close what has been idle for too long."""

    async def close(self) -> None: ...
