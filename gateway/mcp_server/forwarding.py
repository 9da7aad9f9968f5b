"""Takes a request to the one process that can answer it: the owner of its upstream session or suspended call."""

import time
from collections.abc import Mapping
from contextlib import nullcontext

import trio

from gateway import logs
from gateway.auth.authenticator import Authenticator
from gateway.auth.credentials import InvalidToken
from gateway.auth.principal import Principal
from gateway.calls import builtin_tools
from gateway.calls.buffers import BufferBudgets, Buffers
from gateway.calls.encoding import encode_failure, kept_or_discarded
from gateway.calls.input_required import holder_of
from gateway.calls.prompts_resources import LIST_FIELDS, METHODS
from gateway.calls.request import Request
from gateway.calls.tasks.task import process_in
from gateway.calls.tracing import describe_outcome
from gateway.cluster.bus import MessageBus, Rpc, Undelivered, Withdrawn
from gateway.cluster.status import ProcessStatus
from gateway.concurrency import CancelEvent
from gateway.errors import CallFailure, RpcError, StateError
from gateway.fleet.fleet import Fleet
from gateway.mcp_server.methods import Methods
from gateway.mcp_server.session_tools import SessionToolRelay
from gateway.mcp_server.shared_sessions import SharedSessions
from gateway.mcp_server.tracing import forwarded_span
from gateway.observability import spans
from gateway.observability.audit import AuditEntry, AuditLog
from gateway.observability.exports import Exports
from gateway.protocol import jsonrpc, tasks
from gateway.protocol.jsonrpc import Json
from gateway.store import cluster
from gateway.store.db import Connection, Database

_MAX_CACHED_OWNERS = 20_000
_MAX_ATTEMPTS = 3
_RETURN_CHECK_SECS = 0.25
_SUBSCRIPTIONS = ("resources/subscribe", "resources/unsubscribe")


class _OwnerLost(Exception):
    """The process that owned a session's upstream state has died."""


class _NotTaken(Exception):
    """The request did not run. `stopping` names a process that is alive, but takes no new requests."""

    def __init__(self, stopping: str | None = None) -> None:
        self.stopping = stopping


class _RemoteClient:
    """A client whose connection is to another process."""

    def __init__(self, rpc: Rpc, streams: bool) -> None:
        self.gone = CancelEvent()
        self.streams = streams
        self._rpc = rpc
        rpc.on_message = self._on_connection_change

    def _on_connection_change(self, message: Json) -> None:
        if message["gone"]:
            self.gone.set()
        elif self.gone.is_set():
            self.gone = CancelEvent()

    def send(self, message: bytes) -> None:
        self._rpc.send({"send": message.decode()})

    def notify(self, message: Json) -> None:
        if self.streams and not self._rpc.congested:
            self._rpc.send({"notify": message})


class Forwarder:
    """With several processes, answers a request here or passes it to the process that owns its state."""

    def __init__(
        self,
        methods: Methods,
        fleet: Fleet,
        authenticator: Authenticator,
        shared_sessions: SharedSessions,
        database: Database,
        status: ProcessStatus,
        bus: MessageBus,
        audit: AuditLog,
        budgets: BufferBudgets,
        exports: Exports,
        session_tools: SessionToolRelay,
    ) -> None:
        self._session_tools = session_tools
        self._methods = methods
        self._fleet = fleet
        self._authenticator = authenticator
        self._shared_sessions = shared_sessions
        self._database = database
        self._members, self._draining = status.members, status.draining
        self._bus = bus
        self._audit = audit
        self._budgets = budgets
        self._exports = exports
        self._owners: dict[str, str] = {}  # the owning process, by session or principal
        self._owners_epoch = self._members.epoch

    async def answer(self, request: Request) -> tuple[int, bytes]:
        """As `Methods.answer`."""
        stopping = None
        for _ in range(_MAX_ATTEMPTS):
            try:
                return await self._answer_or_forward(request, stopping)
            except _NotTaken as refusal:
                stopping = refusal.stopping
        return self._refuse(request, "No gateway process would take this call. The call did not run.")

    async def _answer_or_forward(self, request: Request, stopping: str | None) -> tuple[int, bytes]:
        try:
            process = await self._process_for(request, stopping)
            if process != self._members.process and self._members.db_unreachable_secs:
                raise StateError
        except StateError:
            return self._refuse(request, "The gateway cannot reach its state. The call did not run.")
        except _OwnerLost:
            text = "The gateway process that held this session's state and subscriptions was lost, and they with it."
            return self._refuse(request, f"{text} The call did not run; the next one starts afresh.")
        if process == self._members.process:
            answer = await self._methods.answer(request)
            if request.method == "logging/setLevel" and request.session:
                await self._shared_sessions.share_log_level(request.session)
            return answer
        if reply := await self._forward(request, process):
            spans.current.get().set(reply.get("span", {}))
            if reply.get("cancelled") and request.session:
                request.session.cancel(request.id)
                await trio.lowlevel.checkpoint()
            return reply["status"], kept_or_discarded(request, reply["body"].encode())
        if request.method == tasks.GET:
            raise _NotTaken  # a poll is safe to repeat, and the state has the task
        return self._refuse(
            request, "The gateway process that had this call was lost. The call may have run all the same."
        )

    def _refuse(self, request: Request, text: str) -> tuple[int, bytes]:
        name, arguments = request.params.get("name", request.method), request.params.get("arguments")
        if self._fleet.view(request.principal).group.settings.refuse:
            arguments = None  # they have not been scanned
        entry = AuditEntry(
            str(name), outcome="unavailable", arguments=arguments if isinstance(arguments, dict) else None
        )
        self._audit.record_call(request.principal, entry, 0)
        request.audit.outcome = entry.outcome
        return _unavailable(request, text)

    async def _process_for(self, request: Request, stopping: str | None) -> str:
        here, session = self._members.process, request.session
        if request.is_modern and (holder := _holder_for(request.method, request.params)):
            return holder if await self._members.lives(holder) else here
        if session and not session.broadcast:
            return here
        if not self._needs_owner(request):
            return (
                self._fleet.stateful and not stopping and await self._session_tools.holder_for(request)
            ) or here
        owned = session.id if session else request.principal.id
        if self._owners_epoch != self._members.epoch or len(self._owners) > _MAX_CACHED_OWNERS:
            self._owners, self._owners_epoch = {}, self._members.epoch
        if (process := self._owners.get(owned)) and process != stopping:
            return process
        if self._members.db_unreachable_secs:
            raise StateError
        # If membership changes during the lookup, the owner may have died. The cache is then replaced, so the
        # answer goes only into the old one.
        cache = self._owners

        def claim(db: Connection) -> str:
            if session:  # an owner's row is pruned unless its session has a row
                cluster.save_sessions(db, {owned: cluster.SessionRow(time.time(), 0, None)})
            return cluster.claim_session_owner(db, owned, here, None)

        process = await self._database.write(claim)
        if process == stopping or not await self._members.lives(process):
            process = await self._database.write(cluster.claim_session_owner, owned, here, process)
            if session and process == here:
                raise _OwnerLost
        cache[owned] = process
        return process

    def _needs_owner(self, request: Request) -> bool:
        """Whether the request may use a subscription or a stateful upstream's session."""
        if request.method in _SUBSCRIPTIONS:
            return True
        stateful, server = self._fleet.stateful, request.principal.server
        if not stateful or (server and server not in stateful):
            return False
        if request.method != "tools/call":
            return request.method in METHODS or (request.method in LIST_FIELDS and server is not None)
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if not isinstance(name, str):
            return False
        view = self._fleet.view(request.principal)
        try:
            name, _ = builtin_tools.unwrap(view, name, arguments if isinstance(arguments, dict) else {})
        except CallFailure:
            return False
        if exposed := view.find(name):
            return exposed.tool.server in stateful
        return name not in builtin_tools.BY_NAME or builtin_tools.BY_NAME[name].may_call_upstream

    async def _forward(self, request: Request, process: str) -> Json | None:
        rpc, client = self._bus.new_rpc(process), request.client
        rpc.on_message = lambda message: (
            client.send(message["send"].encode()) if "send" in message else client.notify(message["notify"])
        )
        content = {
            "message": [request.id, request.method, request.params, request.revision, request.capabilities],
            **describe_sender(request.principal, request.headers, self._fleet),
            "in_session": request.session is not None,
            "streams": client.streams,
            "size": request.buffers.request.size,
            "request_id": logs.request_id.get(),
            "trace": spans.current.get().context(),
        }

        async def report_disconnect() -> None:
            while True:
                await client.gone.wait()
                rpc.send({"gone": True})
                # Resuming a stream replaces `gone`. That is rare, so poll rather than give every client an event.
                while client.gone.is_set():  # noqa: ASYNC110
                    await trio.sleep(_RETURN_CHECK_SECS)
                rpc.send({"gone": False})

        reply, withdrawn = None, False
        async with trio.open_nursery() as nursery:
            nursery.start_soon(report_disconnect)
            try:
                reply = await self._bus.ask(rpc, "request", content, acknowledged=True)
            except Undelivered as error:
                withdrawn = isinstance(error, Withdrawn)
            nursery.cancel_scope.cancel()
        if withdrawn:
            raise _NotTaken
        if reply and reply.get("closed"):
            raise _NotTaken(stopping=process)
        return reply

    async def on_forwarded_request(self, content: Json, rpc: Rpc) -> Json:
        """The bus handler for `_forward`."""
        (request_id, method, params, revision, capabilities), headers = content["message"], content["headers"]
        if self._draining.is_set() and not _holder_for(method, params):
            return {"closed": True}
        client = _RemoteClient(rpc, content["streams"])
        try:
            principal = await adopt_sender(content, self._authenticator)
            session = (
                await self._shared_sessions.find(headers["mcp-session-id"], principal.id)
                if content["in_session"]
                else None
            )
        except RpcError as error:
            return {"status": 200, "body": jsonrpc.encode(jsonrpc.error_response(request_id, error)).decode()}
        buffers = rpc.until_sent.enter_context(Buffers(self._budgets, principal.id))
        buffers.request.set(content.get("size", 0))  # the process that read it has admitted it
        request = Request(
            request_id, method, params, revision, capabilities, principal, session, headers, client, buffers
        )
        logs.request_id.set(content.get("request_id", ""))
        with (
            session.running(request_id) if session else nullcontext(),
            forwarded_span(self._exports, content.get("trace", {})) as span,
        ):
            status, body = await self._methods.answer(request)
            describe_outcome(span, request)
            return {"status": status, "body": body.decode(), "span": span.attributes}
        status, body = _unavailable(request, "The session ended. This request may have run all the same.")
        return {"status": status, "body": body.decode(), "cancelled": session and not session.ended.is_set()}


def _holder_for(method: str, params: Json) -> str | None:
    """The process that holds the task or the suspended call that a request names."""
    return (
        process_in(params.get("taskId")) if method in tasks.METHODS else holder_of(params.get("requestState"))
    )


def describe_sender(principal: Principal, headers: Mapping[str, str], fleet: Fleet) -> Json:
    """Messages pass through the state, so they carry the principal and only the headers that a call uses."""
    used = {
        name: value
        for name, value in headers.items()
        if name.startswith("mcp-") or name in ("traceparent", "tracestate") or name in fleet.forwarded_headers
    }
    return {"principal": principal.to_json(), "headers": used}


async def adopt_sender(message: Json, authenticator: Authenticator) -> Principal:
    """Checked again, so that a revocation that only this process has seen so far still counts."""
    if "principal" not in message:
        text = "The gateway's nodes run different releases. The call did not run."
        raise RpcError(jsonrpc.INTERNAL_ERROR, text, status=503)
    try:
        return await authenticator.adopt(message["principal"])
    except InvalidToken:
        raise RpcError(jsonrpc.INVALID_REQUEST, "The access key no longer works", status=401) from None


def _unavailable(request: Request, text: str) -> tuple[int, bytes]:
    return 200, encode_failure(request, CallFailure("unavailable", text))
