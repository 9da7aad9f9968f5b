"""A client's request, freed of its transport."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from gateway.protocol import revisions
from gateway.protocol.jsonrpc import Json, RequestId
from gateway.service.audit import Trail
from gateway.service.keyring import Caller
from gateway.service.sessions import ClientSession
from gateway.service.tripwire import Tripwire


class Client(Protocol):
    """The way back to the sender while a request runs."""

    gone: Tripwire

    @property
    def streams(self) -> bool:
        """Whether it can be sent anything before the response."""

    def send(self, message: bytes) -> None: ...

    def notify(self, message: Json) -> None:
        """Never waits. A client that cannot keep up, or takes no stream, misses the message."""


@dataclass(slots=True)
class Request:
    id: RequestId
    method: str
    params: Json
    revision: str
    capabilities: Json
    caller: Caller
    session: ClientSession | None
    headers: Mapping[str, str]
    client: Client
    trail: Trail = field(default_factory=Trail)

    @property
    def is_modern(self) -> bool:
        return self.revision == revisions.MODERN
