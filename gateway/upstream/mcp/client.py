"""An MCP client that reconnects when its server restarts or drops the session."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

import trio

from gateway.errors import RpcError, UpstreamFailure, before_the_call
from gateway.protocol import jsonrpc, modern
from gateway.protocol.jsonrpc import Json
from gateway.shortage import LocalShortage
from gateway.upstream.account import Account
from gateway.upstream.background import BackgroundTasks, best_effort
from gateway.upstream.callbacks import Recipient
from gateway.upstream.credentials import TokenRejected
from gateway.upstream.mcp.negotiation import Negotiator
from gateway.upstream.mcp.session import PROBE, McpSession, UpstreamRequest
from gateway.upstream.mcp.subscriptions import NotificationStream, Subscribers
from gateway.upstream.mcp.transports.base import ErrorResponse, RequestRejected

_HUNG_SECS = 3


@dataclass(frozen=True)
class ClientOptions:
    """Who an McpClient serves, and what it declares to the server."""

    capabilities: Json = field(default_factory=dict)
    owned: bool = False  # by one key
    one_client: bool = False  # and by one client session of that key
    prefers_modern: bool = False
    principal_id: str | None = None  # of that key
    account: Account | None = None  # a person's own
    # Given a session that has announced new tools or has been dropped, and one that may have missed that.
    on_tools_changed: Callable[[McpSession], None] = lambda _: None
    on_stream_gap: Callable[[McpSession], None] = lambda _: None


class _InUse:
    """Every call has one, and a generator would cost more."""

    __slots__ = ("_client",)

    def __init__(self, client: "McpClient") -> None:
        self._client = client

    def __enter__(self) -> None:
        self._client.in_use += 1

    def __exit__(self, *_: object) -> None:
        self._client.in_use -= 1
        self._client.last_used = trio.current_time()


class McpClient:
    """A reconnecting MCP client. It connects on first use, and keeps a notification stream open."""

    def __init__(
        self,
        negotiator: Negotiator,
        tasks: BackgroundTasks,
        on_change: Callable[[], None],
        options: ClientOptions,
    ) -> None:
        self.last_used = trio.current_time()
        self.in_use = 0
        self.current: McpSession | None = None
        self._negotiator = negotiator
        self._tasks = tasks
        self._on_change = on_change
        self._options = options
        self._closed = False
        self._in_flight: dict[McpSession, list[UpstreamRequest]] = {}
        self._between_calls: Recipient | None = None
        self._subscribers = Subscribers(tasks, self._send)
        self._stream_scope = trio.CancelScope()
        self._subscription_scopes: set[trio.CancelScope] = set()
        self._connecting = trio.Lock()
        self._connect_failure: UpstreamFailure | None = None

    def keep_alive(self) -> AbstractContextManager[None]:
        """Keep the client from counting as idle during the block."""
        return _InUse(self)

    async def request(self, request: UpstreamRequest) -> Json:
        """Send a request. Retry once, and only if the server clearly rejected it without running it."""
        with self.keep_alive():
            try:
                return await self._send(self.current or await self.connect(), request)
            except (RequestRejected, TokenRejected) as rejection:
                if (
                    request.once
                    or rejection.may_have_run
                    or (
                        request.callbacks
                        and isinstance(rejection, RequestRejected)
                        and not rejection.explained
                    )
                ):
                    raise
                return await self._send(await self.connect(), request)

    async def probe(self) -> None:
        """A harmless request. Any JSON-RPC answer shows that the server is up and knows this session."""
        with suppress(RpcError):
            try:
                await self.request(UpstreamRequest(PROBE))
            except ErrorResponse as failure:  # few clients ping, so not every server can answer one
                if not failure.may_be_unknown_method:
                    raise
                await self.request(UpstreamRequest("tools/list"))

    async def _send(self, session: McpSession, request: UpstreamRequest) -> Json:
        self._in_flight.setdefault(session, []).append(request)
        try:
            if self._options.one_client and request.callbacks:
                self._between_calls = request.callbacks.between_calls
            if self._options.owned and request.callbacks and not session.is_modern:
                await self._set_log_level(session, request.callbacks.log_level)
            if request.check:
                await request.check(session)
            if account := self._options.account:
                await account.secret()  # if a refresh takes too long, the request has not been sent
            return await session.request(request)
        except RequestRejected:
            self._drop(session)
            self._on_change()
            raise
        except trio.Cancelled:
            if session.transport.is_process:
                self._tasks.start(self._drop_if_hung, session)
            raise
        finally:
            self._in_flight[session].remove(request)
            if not self._in_flight[session]:
                del self._in_flight[session]
                if session is not self.current:
                    self._tasks.start_best_effort(session.transport.close)

    async def _set_log_level(self, session: McpSession, level: str | None) -> None:
        if level not in (None, session.log_level) and session.offers("logging"):
            session.log_level = level
            with before_the_call(), suppress(RpcError):
                await session.request(UpstreamRequest("logging/setLevel", {"level": level}))

    async def _drop_if_hung(self, session: McpSession) -> None:
        """End a child process that does not answer a ping, so that the next call starts a new one."""
        with trio.move_on_after(_HUNG_SECS), suppress(RpcError, UpstreamFailure):
            await session.request(UpstreamRequest(PROBE))
            return
        self._drop(session)
        if session not in self._in_flight:  # or else its last request closes it
            await session.transport.close()

    async def connect(self) -> McpSession:
        """Return the current session, or open one. Concurrent callers share one handshake, or its failure."""
        if self.current is not None:
            return self.current
        if self._closed:
            raise _ended()
        earlier_failure = self._connect_failure
        async with self._connecting:
            if self.current is not None:
                return self.current
            if (failure := self._connect_failure) is not None and failure is not earlier_failure:
                if isinstance(failure, LocalShortage):
                    raise LocalShortage(failure.lacking)
                shared = UpstreamFailure(failure.code, str(failure), may_have_run=False, fault=failure.fault)
                shared.url = failure.url
                raise TokenRejected(shared) if isinstance(failure, TokenRejected) else shared
            try:
                options = self._options
                session = await self._negotiator.connect(
                    self._new_session, options.capabilities, options.prefers_modern, options.principal_id
                )
            except UpstreamFailure as failure:
                if self._options.account:  # the cause may lie in this account; health checks find the rest
                    failure.fault = False
                self._connect_failure = failure
                raise
            if self._closed:
                self._tasks.start_best_effort(session.transport.close)
                raise _ended()
            if not self._options.owned:  # a cookie set during one caller's call must not go with another's
                session.transport.freeze_cookies()
            self.current = session
            if self._needs_stream(session):
                stream = NotificationStream(session, self._on_stream_gap)
                self._stream_scope = self._tasks.start(self._tasks.run_with_restarts, stream.run)
                await stream.wait_until_open()
            return session

    def _new_session(self) -> McpSession:
        return McpSession(self._tasks, self._handle_notification, self._recipient)

    def _needs_stream(self, session: McpSession) -> bool:
        if self._options.owned:
            return not session.is_modern
        announces = any(session.offers(kind, "listChanged") for kind in modern.LISTS)
        return announces or (
            not session.is_modern
            and (session.offers("resources", "subscribe") or session.transport.is_process)
        )

    def _recipient(self) -> Recipient | None:
        """The client for a message that belongs to no call. None if it is ambiguous."""
        callers = (
            [sent.callbacks for calls in self._in_flight.values() for sent in calls if sent.callbacks]
            if self._options.owned
            else []
        )
        if len(callers) == 1 or (callers and self._options.one_client):
            return callers[-1]
        return self._between_calls

    def _handle_notification(self, message: Json) -> None:
        if message["method"].endswith("/list_changed"):
            self._invalidate_tools()
            self._on_change()
            if self.current and message["method"] == "notifications/tools/list_changed":
                self._options.on_tools_changed(self.current)
        self._subscribers.deliver(message)

    async def subscribe(
        self, uris: Collection[str], deliver: Callable[[Json], None], opened: Callable[[], None]
    ) -> None:
        """Subscribe to `uris` and deliver the server's notifications. Returns when the session is lost."""
        with self.keep_alive(), trio.CancelScope() as scope:
            self._subscription_scopes.add(scope)
            try:
                await self._subscribe(uris, deliver, opened)
            except TokenRejected:
                await self._subscribe(uris, deliver, opened)
            finally:
                self._subscription_scopes.remove(scope)

    async def _subscribe(
        self, uris: Collection[str], deliver: Callable[[Json], None], opened: Callable[[], None]
    ) -> None:
        session = await self.connect()
        if session.is_modern:
            await session.subscribe(uris, deliver, opened)
        else:
            await self._subscribers.subscribe(session, uris, deliver, opened)

    def notify(self, method: str) -> None:
        """Forward a roots change. Only if roots were declared: a notified server would ask for them."""
        session = self.current
        if (
            session
            and not session.is_modern
            and "roots" in self._options.capabilities
            and self._tasks.best_effort_pending < 100
        ):
            self._tasks.start_best_effort(session.transport.send, jsonrpc.notification(method))

    def _invalidate_tools(self) -> None:
        if self.current:
            self.current.forget_tools()

    def _on_stream_gap(self) -> None:
        self._invalidate_tools()
        if self.current:
            self._options.on_stream_gap(self.current)
        if not self._options.owned:
            self._on_change()
        elif self._subscribers:
            self._tasks.start_best_effort(self.probe)

    def reconnect(self) -> None:
        """Drop the session, so that the next request opens a new one."""
        if session := self.current:
            self._drop(session)
            if session not in self._in_flight:
                self._tasks.start_best_effort(session.transport.close)

    def _drop(self, session: McpSession) -> None:
        session.dropped.set()
        if session is self.current:
            self.current = None
            self._stream_scope.cancel()
            self._options.on_tools_changed(session)

    async def close(self) -> None:
        """End the session now, or when its last request does."""
        self._closed = True
        for scope in self._subscription_scopes:  # a modern server's stream would outlive the session
            scope.cancel()
        if session := self.current:
            self._drop(session)
            if session not in self._in_flight:
                await best_effort(session.transport.close)


def _ended() -> UpstreamFailure:
    return UpstreamFailure("unavailable", "has had this session ended", may_have_run=False, fault=False)
