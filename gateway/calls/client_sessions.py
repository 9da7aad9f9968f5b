"""Sessions of legacy clients. Each is bound to the key that opened it."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import trio

from gateway.auth.principal import Principal
from gateway.calls.buffers import Buffers
from gateway.concurrency import CancelEvent
from gateway.config.model import Limits
from gateway.errors import RpcError
from gateway.fleet.fleet import Fleet
from gateway.protocol import jsonrpc, revisions
from gateway.protocol.jsonrpc import Json, RequestId
from gateway.upstream.connector import Owner


class Client(Protocol):
    """A way to reach a client: the stream of one request, or of a session."""

    @property
    def gone(self) -> CancelEvent:
        """Set when its connection ends. A client that then resumes its stream has a new one."""

    @property
    def streams(self) -> bool:
        """Whether it can be sent anything before the response."""

    def send(self, message: bytes) -> None: ...

    def notify(self, message: Json) -> None:
        """Never waits. A client that cannot keep up, or takes no stream, misses the message."""


@dataclass(eq=False)
class ClientSession:
    """A legacy client's session: what was agreed, its streams, and its requests in flight."""

    id: str
    principal_id: str
    last_used: float
    revision: str = revisions.ASSUMED
    capabilities: Json = field(default_factory=dict)
    initialized: bool = False
    # Takes the messages that the client posts, if the session is an HTTP+SSE stream.
    inbox: Callable[[object, Principal, Mapping[str, str], Buffers], None] | None = None
    # Tells the other processes, if the session is one that they serve too.
    broadcast: Callable[..., None] | None = None
    public_id: str = ""  # with several processes, the id that its client holds
    used: bool = False  # since its last use was written to the state
    ended: CancelEvent = field(default_factory=CancelEvent)
    streams: list[Client] = field(default_factory=list)
    log_level: str = "debug"
    subscriptions: dict[str, trio.CancelScope] = field(default_factory=dict)
    _in_flight: dict[trio.CancelScope, RequestId] = field(default_factory=dict)
    _questions: dict[object, "trio.MemorySendChannel[Json]"] = field(default_factory=dict)

    @property
    def busy(self) -> bool:
        return bool(self._in_flight or self.streams)

    def initialize(self, revision: str, capabilities: Json) -> None:
        self.revision, self.capabilities, self.initialized = revision, capabilities, True

    def notify(self, message: Json) -> None:
        if self.streams and self.initialized:
            self.streams[-1].notify(message)
        elif self.broadcast:
            self.broadcast(for_client=message)

    @contextmanager
    def running(self, request_id: RequestId) -> Iterator[trio.CancelScope]:
        """A scope for one request, which the client's cancellation or the session's end cancels."""
        with trio.CancelScope() as scope:
            self._in_flight[scope] = request_id
            if self.ended.is_set():
                scope.cancel()
            try:
                yield scope
            finally:
                del self._in_flight[scope]
                self.last_used = trio.current_time()

    async def ask(self, send: Callable[[bytes], None], method: str, params: Json) -> Json:
        """Put a request to the client on a stream of its own, and wait for the answer that it posts."""
        question_id = f"gateway-{secrets.token_hex(12)}"
        self._questions[question_id], answers = trio.open_memory_channel[Json](1)
        try:
            send(jsonrpc.encode(jsonrpc.request(question_id, method, params)))
            return jsonrpc.result_of(await answers.receive())
        finally:
            if self._questions.pop(question_id, None):
                send(
                    jsonrpc.encode(
                        jsonrpc.notification("notifications/cancelled", {"requestId": question_id})
                    )
                )

    def take_answer(self, response: Json) -> bool:
        if waiting := self._questions.pop(jsonrpc.id_of(response), None):
            waiting.send_nowait(response)
        return waiting is not None

    def cancel(self, request_id: object) -> bool:
        scopes = [scope for scope, running_id in self._in_flight.items() if running_id == request_id]
        for scope in scopes:
            scope.cancel()
        return bool(scopes)

    def end(self) -> None:
        self.ended.set()
        for scope in self._in_flight:
            scope.cancel()


class ClientSessions:
    """This process's sessions, by principal. Ending one also ends its upstream sessions."""

    def __init__(self, limits: Callable[[], Limits], fleet: Fleet) -> None:
        self.limits = limits
        self._fleet = fleet
        self.on_eviction: Callable[[ClientSession], None] = lambda _: None
        self._by_key: dict[str, dict[str, ClientSession]] = {}
        self._count = 0

    def __iter__(self) -> Iterator[ClientSession]:
        return iter([session for own in self._by_key.values() for session in own.values()])

    def __len__(self) -> int:
        return self._count

    def open(self, principal_id: str, session_id: str | None = None) -> ClientSession:
        """At a limit, an idle session makes room: many clients never close theirs."""
        own = self._by_key.get(principal_id, {})
        if len(own) >= self.limits().max_sessions_per_key or self._count >= self.limits().max_sessions:
            # Room is taken from another key only if that key holds more.
            full = len(own) >= self.limits().max_sessions_per_key
            candidates = own if full else max(own, *self._by_key.values(), key=len)
            idle = [session for session in candidates.values() if not session.busy]
            if not idle:
                text = "Too many open sessions (limits.max_sessions, limits.max_sessions_per_key); close some"
                raise RpcError(jsonrpc.INTERNAL_ERROR, text, status=429)
            evicted = min(idle, key=lambda session: session.last_used)
            self.end(evicted)
            self.on_eviction(evicted)
        session = ClientSession(session_id or secrets.token_urlsafe(24), principal_id, trio.current_time())
        self._by_key.setdefault(principal_id, {})[session.id] = session
        self._count += 1
        return session

    def get(self, session_id: str, principal_id: str) -> ClientSession | None:
        return self._by_key.get(principal_id, {}).get(session_id)

    def handle(self, session: ClientSession, message: Json) -> bool:
        """Act on a client's notification or response. False if another process may have to."""
        method = message.get("method")
        if method is None:
            return session.take_answer(message)
        if method == "notifications/cancelled":
            return session.cancel(jsonrpc.params_of(message).get("requestId"))
        if method == "notifications/roots/list_changed":
            self._fleet.notify(Owner(session.principal_id, session.id), method)
            return False
        return True

    def find(self, session_id: str, principal_id: str) -> ClientSession:
        """Another key's session looks like none at all."""
        session = self._by_key.get(principal_id, {}).get(session_id)
        if session is None:
            raise session_not_found()
        session.last_used, session.used = trio.current_time(), True
        return session

    def end(self, session: ClientSession) -> None:
        own = self._by_key.get(session.principal_id, {})
        if own.pop(session.id, None) is None:
            return
        if not own:
            del self._by_key[session.principal_id]
        self._count -= 1
        session.end()
        self._fleet.release(Owner(session.principal_id, session.id).is_same_client)

    def sweep(self, is_live_key: Callable[[str], object]) -> None:
        cutoff = trio.current_time() - self.limits().session_idle_secs
        for principal_id, own in list(self._by_key.items()):
            live = is_live_key(principal_id)
            for session in list(own.values()):
                if not live or (session.last_used <= cutoff and not session.busy):
                    self.end(session)


def session_not_found() -> RpcError:
    return RpcError(jsonrpc.SESSION_NOT_FOUND, "Session not found; send initialize again", status=404)
