"""One session with an MCP server: its transport, negotiated revision and capabilities."""

import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field

import trio

from gateway.errors import RpcError, UpstreamFailure
from gateway.net import http_client
from gateway.protocol import extensions, jsonrpc, modern, revisions, tasks
from gateway.protocol.jsonrpc import Json
from gateway.upstream.background import BackgroundTasks, best_effort
from gateway.upstream.callbacks import ClientCallbacks, Recipient
from gateway.upstream.mcp.session_loss import Refusal
from gateway.upstream.mcp.transports import base
from gateway.upstream.mcp.transports.base import ErrorResponse, InvalidResponse, RequestRejected, Transport

PROBE = "ping"
_LEGACY_TASK_TTL_MS = 86_400_000  # asked of the server, which might otherwise keep a task for ever

_request_ids = itertools.count(1)
_LOSS_CHECK_SECS = 2
_MAX_PENDING_ANSWERS = 16
_MAX_SERVER_REQUESTS = 1000
_FORWARDED_NOTIFICATIONS = ("notifications/message", "notifications/elicitation/complete")


@dataclass(slots=True, eq=False)
class UpstreamRequest:
    """A request for an upstream, in no particular revision."""

    method: str
    params: Json = field(default_factory=dict)
    limit: int = base.MAX_LISTING_BYTES
    headers: Mapping[str, str] = field(default_factory=dict)
    callbacks: ClientCallbacks | None = None
    # `inputResponses` and `requestState`, which only a modern server is sent.
    continuation: Json = field(default_factory=dict)
    once: bool = False
    allows_task: bool = False  # whether a modern server may answer with a task
    wants_task: bool = False  # whether a legacy server is asked to run it as a task, if it has tasks
    sent_as_task: bool = False
    # Run just before sending, on the session that will carry it. It may raise an UpstreamFailure.
    check: Callable[["McpSession"], Awaitable[None]] | None = None
    # True from the moment that the request may have had an effect; read after a time-out.
    sent: bool = False
    # True once the server has sent anything about it before its response, and so has begun to run it.
    begun: bool = False


@dataclass(slots=True)
class ToolCache:
    """The tool definitions that a session last listed."""

    tools: dict[str, Json] = field(default_factory=dict)
    lock: trio.Lock = field(default_factory=trio.Lock)


class McpSession:
    """A session with an MCP server. It never reconnects or retries; McpClient does."""

    def __init__(
        self,
        tasks: BackgroundTasks,
        on_notification: Callable[[Json], None],
        recipient: Callable[[], Recipient | None],
    ) -> None:
        """`recipient` returns the client for a message that belongs to no call, if that is unambiguous."""
        self.transport: Transport
        self.revision = ""
        self.server_info: Json = {}
        self.lacks_apps = False  # whether its handshake left out the MCP Apps extension
        self.log_level: str | None = None
        self.tool_cache = ToolCache()
        self.dropped = trio.Event()
        self._tasks = tasks
        self._on_notification = on_notification
        self._recipient = recipient
        self._server_requests: dict[object, trio.CancelScope] = {}
        self._last_status = 200  # of the latest reply

    @property
    def is_modern(self) -> bool:
        return self.revision == revisions.MODERN

    def offers(self, capability: str, part: str | None = None) -> bool:
        offered = self.server_info.get("capabilities")
        declared = offered.get(capability) if isinstance(offered, dict) else None
        return isinstance(declared, dict) and (part is None or declared.get(part) is True)

    @property
    def offers_tasks(self) -> bool:
        offered = self.server_info.get("capabilities")
        if self.is_modern:
            return isinstance(offered, dict) and extensions.declares(offered, extensions.TASKS)
        return tasks.offers_legacy_calls(offered)

    def forget_tools(self) -> None:
        """Replace the cache, so that a listing still in flight writes to the discarded one."""
        self.tool_cache = ToolCache()

    async def discover(self) -> None:
        """Negotiate the modern revision, or raise RequestRejected."""
        self.revision = revisions.MODERN
        try:
            await self._handshake(UpstreamRequest("server/discover"))
        except RequestRejected as rejection:
            data = rejection.error.get("data")
            supported = data.get("supported") if isinstance(data, dict) else None
            if not isinstance(supported, list) or revisions.MODERN not in supported:
                raise
            await self._handshake(UpstreamRequest("server/discover"))  # it has named a revision that we speak
        versions = self.server_info.get("supportedVersions")
        if not isinstance(versions, list) or revisions.MODERN not in versions:
            raise RequestRejected(f"does not list revision {revisions.MODERN}")

    async def initialize(self, capabilities: Json) -> None:
        """Negotiate a legacy revision, or raise RequestRejected."""
        self.revision = revisions.NEWEST_LEGACY
        self.lacks_apps = not extensions.declares(capabilities, extensions.APPS)
        params = {
            "protocolVersion": self.revision,
            "capabilities": capabilities,
            "clientInfo": revisions.IMPLEMENTATION,
        }
        await self._handshake(UpstreamRequest("initialize", params))
        offered = self.server_info.get("protocolVersion")
        if offered not in (*revisions.LEGACY, revisions.PRERELEASE):
            ours = ", ".join(revisions.SUPPORTED)
            raise RequestRejected(f"speaks revision {str(offered)[:20]!r}, while the gateway speaks {ours}")
        self.revision = offered
        self.transport.set_revision(offered)
        try:
            await self.transport.send(jsonrpc.notification("notifications/initialized"))
        except ErrorResponse as failure:  # some servers answer any notification with an error
            if not failure.may_be_unknown_method:
                raise
        except RequestRejected as rejection:
            if rejection.explained:
                raise

    async def _handshake(self, request: UpstreamRequest) -> None:
        try:
            with http_client.ungated():
                self.server_info = await self._exchange(request)
        except RpcError as error:
            raise RequestRejected(f"refused {request.method} with error {error.code}") from None
        except InvalidResponse as failure:
            raise RequestRejected(str(failure)) from None

    async def request(self, request: UpstreamRequest) -> Json:
        """Send once. Returns the result; raises the server's RpcError, or an UpstreamFailure.

        That is RequestRejected if the session turns out to be lost.
        """
        try:
            result = await self._exchange(request)
        except (RpcError, ErrorResponse) as error:
            if (refusal := _refusal_of(error)) is None or (
                later := await self._confirm_loss(refusal)
            ) is None:
                raise
            lost = RequestRejected("had lost its session with the gateway")
            lost.may_have_run = request.sent = (
                request.sent
                and request.method == "tools/call"
                and (request.begun or not refusal.precedes_running(later))
            )
            raise lost from None
        self._last_status = 200
        return result

    async def _confirm_loss(self, refusal: Refusal) -> Refusal | None:
        """The refusal of a harmless request, if those are refused alike. After a tool's own error they are not."""
        is_repeated, self._last_status = refusal.status == self._last_status, refusal.status
        if self.transport.is_process or not refusal.is_suspect(is_repeated):
            return None
        if not refusal.names_session and not self.transport.has_session:
            return None
        # A ping is cheaper, but some servers answer it without a session, and some refuse it in any.
        methods = ["tools/list"] if refusal.names_session else [PROBE, "tools/list"]
        with trio.move_on_after(_LOSS_CHECK_SECS), http_client.ungated():
            for method in methods:
                if (later := await self._refusal_to(method)) is None or not later.is_like(refusal):
                    return None
            return later
        return None

    async def _refusal_to(self, method: str) -> Refusal | None:
        try:
            await self._exchange(UpstreamRequest(method))
        except (RpcError, UpstreamFailure) as error:
            return _refusal_of(error)
        return None

    async def _exchange(self, request: UpstreamRequest) -> Json:
        request_id, method, params = next(_request_ids), request.method, request.params
        headers, callbacks = request.headers, request.callbacks
        if callbacks and callbacks.wants_progress:
            params = {**params, "_meta": {**jsonrpc.meta_of(params), "progressToken": request_id}}
        if self.is_modern:
            method = "server/discover" if method == PROBE else method  # this revision has no ping
            headers = {**headers, **modern.request_headers(method, params)}
            capabilities, log_level = (
                (callbacks.capabilities, callbacks.log_level)
                if callbacks
                else (extensions.FOR_ALL_CALLERS, None)
            )
            if (request.allows_task or not callbacks) and self.offers_tasks:
                capabilities = tasks.declared_in(capabilities)
            params = modern.request_params(params | request.continuation, capabilities, log_level)
        request.sent_as_task = request.wants_task and not self.is_modern and self.offers_tasks
        if request.sent_as_task:
            params = {**params, "task": {"ttl": _LEGACY_TASK_TTL_MS}}

        async def listener(message: Json) -> None:
            request.begun = True
            if message["method"] != "notifications/progress":
                self._dispatch(message, callbacks)
            elif callbacks and jsonrpc.params_of(message).get("progressToken") == request_id:
                callbacks.notify(message["method"], message["params"])

        request.sent = True
        try:
            reply = await self.transport.request(
                jsonrpc.request(request_id, method, params), headers, request.limit, listener
            )
        except UpstreamFailure as failure:
            request.sent = failure.may_have_run
            raise
        except trio.Cancelled:
            if method != "initialize":
                self._cancel(request_id)
            raise
        return _checked_result(reply, request)

    def _cancel(self, request_id: int) -> None:
        # A modern HTTP server sees the stream close. Any other needs a notification.
        if not self.is_modern or self.transport.is_process:
            cancel = jsonrpc.notification("notifications/cancelled", {"requestId": request_id})
            self._tasks.start_best_effort(self.transport.send, cancel)

    async def handle_unsolicited(self, message: Json) -> None:
        self._dispatch(message, self._recipient())

    def _dispatch(self, message: Json, recipient: Recipient | None) -> None:
        method, params = message["method"], jsonrpc.params_of(message)
        if "id" in message:
            self._handle_request(message, recipient)
        elif method in _FORWARDED_NOTIFICATIONS:
            if recipient:
                recipient.notify(method, params)
        elif method == "notifications/cancelled":
            if jsonrpc.is_id(params.get("requestId")) and (
                scope := self._server_requests.get(params["requestId"])
            ):
                scope.cancel()
        else:
            self._on_notification(message)

    def _handle_request(self, message: Json, recipient: Recipient | None) -> None:
        request_id, is_ping = message["id"], message["method"] == "ping"
        if recipient and not is_ping and len(self._server_requests) < _MAX_SERVER_REQUESTS:
            if request_id not in self._server_requests:
                self._server_requests[request_id] = self._tasks.start(
                    self._forward_request, message, recipient
                )
        elif self._tasks.best_effort_pending < _MAX_PENDING_ANSWERS:
            error = RpcError(
                jsonrpc.METHOD_NOT_FOUND, "The gateway cannot tell which client this request is for"
            )
            answer = (
                jsonrpc.response(request_id, {}) if is_ping else jsonrpc.error_response(request_id, error)
            )
            self._tasks.start_best_effort(self.transport.send, answer)

    async def _forward_request(self, message: Json, recipient: Recipient) -> None:
        try:
            answer = jsonrpc.response(
                message["id"], await recipient.ask(message["method"], jsonrpc.params_of(message))
            )
        except RpcError as error:
            answer = jsonrpc.error_response(message["id"], error)
        finally:
            del self._server_requests[message["id"]]
        await best_effort(self.transport.send, answer, timeout_secs=10)

    async def listen(self, opened: Callable[[], None]) -> None:
        """Receive the server's notifications until their stream ends."""
        if self.is_modern:
            await self.subscribe((), self._on_notification, opened)
        else:
            await self.transport.listen(self.handle_unsolicited, opened)

    async def subscribe(
        self, uris: Collection[str], deliver: Callable[[Json], None], opened: Callable[[], None]
    ) -> None:
        """Receive a modern server's list changes, and updates to the given resources."""

        async def listener(message: Json) -> None:
            if message["method"] == "notifications/subscriptions/acknowledged":
                opened()
            else:
                deliver(message)

        wanted: Json = {
            f"{kind}ListChanged": True for kind in modern.LISTS if self.offers(kind, "listChanged")
        }
        params = {"notifications": wanted | ({"resourceSubscriptions": list(uris)} if uris else {})}
        request_id, method = next(_request_ids), "subscriptions/listen"
        message = jsonrpc.request(request_id, method, modern.request_params(params, {}, None))
        try:
            reply = await self.transport.request(
                message, modern.request_headers(method, params), base.MAX_LISTING_BYTES, listener
            )
        except trio.Cancelled:
            self._cancel(request_id)
            raise
        if "error" in reply:
            raise RequestRejected("offers no subscriptions")


def _refusal_of(error: RpcError | UpstreamFailure) -> Refusal | None:
    if isinstance(error, RpcError):
        return base.refusal_in(200, b"", {"code": error.code, "message": error.message})
    return error.refusal if isinstance(error, ErrorResponse) else None


def _checked_result(reply: Json, request: UpstreamRequest) -> Json:
    error, callbacks = reply.get("error"), request.callbacks
    # These are about our own request to the server, and would mislead the caller.
    if error is not None and error["code"] in base.HOP_ERRORS:
        raise RequestRejected(f"refused the gateway's request with error {error['code']}", error)
    if error is not None and error["code"] == jsonrpc.MISSING_CAPABILITY:
        if callbacks and callbacks.handles_input_required:
            raise RpcError(error["code"], error["message"], error.get("data"), status=400)
        text = "needs a capability that this client has not declared"
        raise UpstreamFailure("upstream_error", text, may_have_run=True, fault=False)
    result = jsonrpc.result_of(reply)
    if result.get("resultType") == "task" and request.method == "tools/call" and request.allows_task:
        return result
    if result.get("resultType", "complete") != "complete" and not (
        callbacks and modern.asks_for_input(result)
    ):
        raise http_client.bad_response("answered with a kind of result that the gateway does not relay")
    return result
