"""Calls that need input from a modern client, which can only be asked in the reply to its request.

The call is suspended here, with its upstream request still open, until the client comes back with the answers.
Between two modern peers nothing is suspended: see `request_state.py`.
"""

import itertools
import secrets
from dataclasses import dataclass, field, replace

import trio

from gateway.calls.buffers import ReplyDiscarded
from gateway.calls.labels import LabelStep
from gateway.calls.request import Handler, Request
from gateway.calls.request_state import invalid_state
from gateway.concurrency import CancelEvent
from gateway.errors import RpcError
from gateway.protocol import client_requests, jsonrpc, translate
from gateway.protocol.jsonrpc import Json

_PREFIX = "live."
_KEEP_SECS = 120  # how long a finished call waits for its client to come back


def holder_of(state: object) -> str | None:
    """The process in which this state's call is suspended."""
    return state.split(".")[1] if isinstance(state, str) and state.startswith(_PREFIX) else None


@dataclass
class _Question:
    request: Json
    answered: trio.Event = field(default_factory=trio.Event)
    answer: Json = field(default_factory=dict)


class _SuspendedCall:
    """Acts as the call's client across the real client's requests."""

    streams = False

    def __init__(self, first: Request) -> None:
        self.gone = CancelEvent()
        self.buffers = first.buffers.detach()
        self.identity = _identity(first)
        self.origins = first.origins
        self.token = ""
        self.outcome: Json | bytes | Exception | None = None
        self.collected = trio.Event()
        self._attached: Request | None = first
        self._questions: dict[str, _Question] = {}
        self._keys = (f"input-{number}" for number in itertools.count(1))
        self._changed = trio.Event()

    def send(self, message: bytes) -> None:
        """A modern client is sent no requests."""

    def notify(self, message: Json) -> None:
        if self._attached is None:
            return
        if "progressToken" in jsonrpc.params_of(message):
            token = jsonrpc.meta_of(self._attached.params).get("progressToken")
            if not jsonrpc.is_id(token):
                return
            message = {**message, "params": {**message["params"], "progressToken": token}}
        self._attached.client.notify(message)

    async def ask(self, method: str, params: Json) -> Json:
        key = next(self._keys)
        question = self._questions[key] = _Question({"method": method, "params": params})
        self._changed.set()
        try:
            await question.answered.wait()
        finally:
            self._questions.pop(key, None)
        return question.answer

    def finish(self, outcome: Json | bytes | Exception) -> None:
        """The outcome counts against the caller's budget until it is collected."""
        size = len(outcome) if isinstance(outcome, bytes) else 0
        if isinstance(outcome, RpcError):
            size = len(jsonrpc.encode(jsonrpc.error_response(None, outcome)))
        self.outcome = outcome if self.buffers.keep_reply(size) else ReplyDiscarded(size)
        self._changed.set()

    async def attach(self, request: Request) -> Json:
        """Give it this request's answers. Returns the open questions, or none once the call has ended."""
        answers = request.params.get("inputResponses")
        for key, answer in answers.items() if isinstance(answers, dict) else ():
            if isinstance(answer, dict) and (question := self._questions.pop(key, None)):
                question.answer = answer
                question.answered.set()
        self._attached = request
        try:
            while self.outcome is None and not self._questions:
                self._changed = trio.Event()
                await self._changed.wait()
        except trio.Cancelled:
            self.gone.set()
            raise
        finally:
            self._attached = None
        return (
            {key: question.request for key, question in self._questions.items()}
            if self.outcome is None
            else {}
        )


def _identity(request: Request) -> object:
    params = request.params
    return (
        request.principal.id,
        request.principal.server,
        request.method,
        params.get("name"),
        params.get("uri"),
        params.get("arguments") or {},
    )


class SuspendedCalls:
    """The calls of this process that wait for a modern client's answers."""

    def __init__(self, process: str, labels: LabelStep) -> None:
        self._labels = labels
        self._prefix = f"{_PREFIX}{process}."
        self._waiting: dict[str, _SuspendedCall] = {}

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def answer(self, request: Request, handler: Handler) -> Json | bytes:
        """Resume the call that the request names, or start `handler` so that it can be suspended."""
        state = request.params.get("requestState")
        if isinstance(state, str) and state.startswith(_PREFIX):
            call = self._waiting.get(state)
            if call is None or call.identity != _identity(request):
                raise invalid_state()
            del self._waiting[state]
        elif request.capabilities and client_requests.askable(request.capabilities):
            call = _SuspendedCall(request)
            self._nursery.start_soon(
                self._run_call,
                call,
                handler,
                replace(request, client=call, buffers=call.buffers, ask=call.ask),
            )
        else:
            return await handler(request)
        return await self._next_reply(call, request)

    async def _next_reply(self, call: _SuspendedCall, request: Request) -> Json | bytes:
        questions = await call.attach(request)
        if call.token:  # what it has for the client may have waited for minutes, and is delivered only now
            await self._labels.record_or_raise(request.principal, call.origins)
        if questions:
            call.token = self._prefix + secrets.token_urlsafe(24)
            self._waiting[call.token] = call
            return {"resultType": "input_required", "inputRequests": questions, "requestState": call.token}
        request.buffers.request.take_over(call.buffers.request)
        request.buffers.reply.take_over(call.buffers.reply)
        call.collected.set()
        if isinstance(call.outcome, RpcError) and translate.url_elicitation_answer(request.params) is False:
            raise translate.error_for(request.revision, call.outcome)  # rather than ask again
        if isinstance(call.outcome, Exception):
            raise call.outcome
        assert call.outcome is not None
        return call.outcome

    async def _run_call(self, call: _SuspendedCall, handler: Handler, request: Request) -> None:
        with call.buffers, call.gone.cancels():
            try:
                call.finish(await handler(request))
            except Exception as error:
                call.finish(error)
            with trio.move_on_after(_KEEP_SECS):
                await call.collected.wait()
        self._waiting.pop(call.token, None)
