"""A client's request, freed of its transport."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from gateway.protocol import revisions
from gateway.protocol.jsonrpc import Json, RequestId
from gateway.service.audit import Trail
from gateway.service.keyring import Caller
from gateway.service.sessions import Client, ClientSession
from gateway.upstream.connector import Owner

Ask = Callable[[str, Json], Awaitable[Json]]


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
    ask: Ask | None = None  # set where the client is asked by answering its request
    trail: Trail = field(default_factory=Trail)

    @property
    def is_modern(self) -> bool:
        return self.revision == revisions.MODERN

    @property
    def owner(self) -> Owner:
        return Owner(
            self.caller.id,
            self.session.id if self.session else None,
            self.is_modern and bool(self.caller.server),
        )


Handler = Callable[[Request], Awaitable[Json | bytes]]
