"""The tool calls of one run. Each is a request of its own through the pipeline, as the run's caller."""

import json
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import trio

from gateway import logs
from gateway.calls.authorize import UnknownTool
from gateway.calls.buffers import Buffers
from gateway.calls.builtin_tools import CallTool
from gateway.calls.encoding import with_public_uris
from gateway.calls.outcome import Outcome
from gateway.calls.pipeline import CallPipeline
from gateway.calls.request import Request
from gateway.code_mode.history import PastCall, beginning_of
from gateway.code_mode.messages import Kind, Options
from gateway.code_mode.runners import Runner, RunnerLost
from gateway.config.model import Limits
from gateway.errors import CallFailure, FailureCode, RpcError
from gateway.observability.audit import AuditEntry
from gateway.offload import large_json, pool
from gateway.pacing import LARGE_MESSAGE_BYTES, take_turn
from gateway.protocol import client_requests, jsonrpc, translate
from gateway.protocol.jsonrpc import Json
from gateway.results.text import text_in

AT_ONCE = 8
_MAX_ROUNDS = 10  # of `input_required`, for one call
_MAX_QUESTIONS = 16  # in one round
_MAX_ERROR_BYTES = 16 * 1024
_SKIPPED = b"The call was not made, since another failed."


class TooManyCalls(Exception):
    """The code asked for more than `limits.max_code_calls`."""


class Failed(NamedTuple):
    """A call that failed, and the message of the exception that the code got for it."""

    tool: str
    arguments: str  # their beginning, if it waits for approval
    outcome: Outcome
    message: str


class ToolCalls:
    """Makes the calls that code asks for, and remembers what became of them."""

    def __init__(self, pipeline: CallPipeline, request: Request, limits: Limits) -> None:
        self._pipeline, self._request, self._limits = pipeline, request, limits
        self._asked = 0
        self.ran: list[PastCall] = []
        self.sources: set[str] = set()  # the tools whose replies the code has seen
        self.untrusted = False  # whether any of those was marked as a third party's text
        self.pending: list[Failed] = []  # any one of these ends the run
        self.failed: list[Failed] = []  # of the latest set of calls

    async def make(self, runner: Runner, message: bytes) -> None:
        """Answers a CALLS message, but for calls whose approval is pending. Raises TooManyCalls, RunnerLost."""
        self._asked += message.count(b"\n")
        if self._asked > self._limits.max_code_calls:
            raise TooManyCalls
        first, *lines = message.split(b"\n")
        options, queue = Options(*json.loads(first)), enumerate(lines)
        self.failed = []
        skipped: list[int] = []

        async def work() -> None:
            for number, line in queue:
                if self.pending or (self.failed and not options.past_failures):
                    skipped.append(number)
                    continue
                # Its room is given up once the runner has the result, so calls cannot block each other.
                with self._request.buffers.for_nested_call() as buffers:
                    kind, body = await self._answer(line, buffers, options.raw)
                    if not self.pending:
                        await runner.write(kind, body, number)

        if len(lines) == 1:
            await work()
        else:
            try:
                async with trio.open_nursery() as nursery:
                    for _ in range(min(AT_ONCE, len(lines))):
                        nursery.start_soon(work)
            except* RunnerLost:
                raise RunnerLost from None
        for number in () if self.pending else skipped:
            await runner.write(Kind.ERROR, _SKIPPED, number)

    async def _answer(self, line: bytes, buffers: Buffers, raw: bool) -> tuple[Kind, bytes]:
        name = "call"
        arguments: Json = {}
        try:
            await buffers.admit_parsed(line)
            name, arguments = await self._read(line)
            outcome = await self._call(name, arguments, buffers)
        except CallFailure as failure:
            outcome = Outcome.of_failure(failure)
        except RpcError as error:
            detail = f" {beginning_of(jsonrpc.encode(error.data), _MAX_ERROR_BYTES)}" if error.data else ""
            code: FailureCode = "invalid_arguments" if isinstance(error, UnknownTool) else "upstream_error"
            outcome = Outcome.of_failure(CallFailure(code, error.message + detail))
        if outcome.status != "ok":
            name = logs.printable(name[:200])
            message = f"{name} failed ({outcome.status}): {_text_of(outcome.result)}"
            if outcome.status == "approval_pending":
                self.pending.append(Failed(name, beginning_of(jsonrpc.encode(arguments)), outcome, message))
            else:
                self.failed.append(Failed(name, "", outcome, message))
            return Kind.ERROR, message.encode(errors="replace")
        result = outcome.result
        if buffers.reply.size > LARGE_MESSAGE_BYTES:
            await take_turn(buffers.reply.size)  # the pipeline has just encoded it too
        if raw:
            result = with_public_uris(self._request, outcome.server, result, self._pipeline.fleet)
        elif result.get("structuredContent") is not None:
            result = {"structuredContent": result["structuredContent"]}
        return Kind.RESULT, jsonrpc.encode(result)

    async def _read(self, line: bytes) -> tuple[str, Json]:
        try:
            message = await large_json.decode_message(
                self._request.principal.id, line, self._limits.max_json_depth
            )
        except (ValueError, pool.JobFailed) as error:
            raise CallFailure("invalid_arguments", f"The arguments cannot be read: {error}.") from None
        match message:
            case {"params": {"name": str(name), "arguments": dict(arguments)}}:
                return name, arguments
        raise CallFailure("invalid_arguments", "A call takes a name and an object of arguments.")

    async def _call(self, name: str, arguments: Json, buffers: Buffers) -> Outcome:
        """Plays a modern client's part in `input_required`. The real one would send the whole code again."""
        continuation: Json = {}
        for _ in range(_MAX_ROUNDS):
            outcome = await self._call_once(name, arguments, buffers, continuation)
            if outcome.status != "input_required":
                return outcome
            with self._request.audit.awaiting_approval() if outcome.approval else nullcontext():
                continuation = await self._ask(outcome.result)
        raise CallFailure("upstream_error", f"The server asked for input {_MAX_ROUNDS} times over.")

    async def _call_once(self, name: str, arguments: Json, buffers: Buffers, continuation: Json) -> Outcome:
        outer = self._request
        # Progress is left out, since the figures of several calls would not add up to one series.
        meta = {key: value for key, value in jsonrpc.meta_of(outer.params).items() if key != "progressToken"}
        params = {"name": outer.params["name"], "_meta": meta, **continuation}
        entry = AuditEntry(parent=logs.request_id.get())
        request = replace(outer, params=params, buffers=buffers, audit=entry)
        try:
            outcome = (await self._pipeline.call(request, name, arguments)).outcome
            self.sources.update(outcome.sources)
            self.untrusted |= translate.UNTRUSTED in jsonrpc.meta_of(outcome.result)
            return outcome
        finally:
            outer.audit.approval_secs += entry.approval_secs
            # An approval can give a call the result of an earlier one, which ran though this sent nothing.
            has_ended = entry.outcome in ("ok", "tool_error", "outcome_unknown")
            if entry.server and (has_ended or request.may_have_run):
                self.sources.add(entry.tool)
                if entry.outcome != "input_required":
                    self._remember(name, entry)

    def _remember(self, name: str, entry: AuditEntry) -> None:
        exposed = self._pipeline.fleet.view(self._request.principal, self._request.owner).find(entry.tool)
        hints = exposed.tool.definition.get("annotations", {}) if exposed else {}
        read_only = bool(hints.get("readOnlyHint")) and entry.approval_id is None
        arguments = "" if read_only else beginning_of(jsonrpc.encode(entry.arguments))
        if name == CallTool.name:  # the entry has the arguments of the tool that it stands for
            name = entry.tool
        self.ran.append(PastCall(name, arguments, read_only, entry.outcome))

    async def _ask(self, result: Json) -> Json:
        ask, questions = self._request.ask, result.get("inputRequests") or {}
        answers = {}
        if not isinstance(questions, dict) or len(questions) > _MAX_QUESTIONS:
            raise _cannot_ask()
        for key, question in questions.items():
            if not isinstance(question, dict):
                raise _cannot_ask()
            method, params = question.get("method"), question.get("params", {})
            if not (ask and isinstance(method, str) and isinstance(params, dict)):
                raise _cannot_ask()
            if not client_requests.can_be_asked(self._request.capabilities, method, params):
                raise _cannot_ask()
            answers[key] = await ask(method, params)
        state = {"requestState": result["requestState"]} if "requestState" in result else {}
        return state | ({"inputResponses": answers} if answers else {})


def _cannot_ask() -> CallFailure:
    return CallFailure("upstream_error", "The server asked for input that this client cannot give.")


def _text_of(result: Json) -> str:
    """A failure's text. What is folded, or not text, is shown as JSON."""
    parts = []
    for block in result["content"] or [result.get("structuredContent")]:
        text = text_in(block)
        parts.append(
            jsonrpc.encode(block) if text is None else text[:_MAX_ERROR_BYTES].encode(errors="replace")
        )
    return beginning_of(b"\n".join(parts), _MAX_ERROR_BYTES)
