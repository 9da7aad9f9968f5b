"""Follows a task that a server has begun, in either wire format."""

from contextlib import suppress
from dataclasses import dataclass

import trio

from gateway.errors import RpcError, UpstreamFailure
from gateway.net import http_client
from gateway.protocol import jsonrpc, tasks
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import TaskRequest, UpstreamTask
from gateway.upstream.mcp.client import McpClient
from gateway.upstream.mcp.input_required import collect_answers
from gateway.upstream.mcp.session import UpstreamRequest

# Polls begin early and slow down to the server's interval, so that a quick task is not held up by it.
_FIRST_POLL_SECS = 0.05
_LONGEST_POLL_SECS = 10
_MAX_FAILED_POLLS = 3
_MAX_QUESTIONS = 100
_FORGOTTEN = (
    "The server no longer knows this task. Its outcome is unknown, so check before you repeat the call."
)


def task_in(result: Json, call: UpstreamRequest) -> tuple[UpstreamTask, Json] | None:
    """The task that a `tools/call` began, if it did, and what the server says about it."""
    is_legacy = call.sent_as_task and isinstance(result.get("task"), dict)
    if not is_legacy and result.get("resultType") != "task":
        return None
    fields = result["task"] if is_legacy else result
    return _read(fields, is_legacy), _status_message(fields)


@dataclass(frozen=True)
class TaskClient:
    """Asks a server about one task, with the headers, size limit and callbacks of `call`."""

    client: McpClient
    call: UpstreamRequest
    task_id: str
    is_legacy: bool

    async def send(self, request: TaskRequest) -> tuple[UpstreamTask | None, Json]:
        """As `get`. The answer to an update or a cancellation says nothing, so the task is still at work."""
        if request.method == tasks.GET:
            return await self.get()
        if request.method == tasks.RESULT:
            return None, await self._request(tasks.RESULT)
        await (self.cancel() if request.method == tasks.CANCEL else self.update(request.answers or {}))
        return UpstreamTask(self.task_id, "working", self.is_legacy), {}

    async def get(self) -> tuple[UpstreamTask | None, Json]:
        """The task with its status message and questions, or else None with the tool's result.

        An RpcError is how the task ended. After an UpstreamFailure it may still be running.
        """
        try:
            fields = await self._request(tasks.GET)
        except RpcError as error:
            if error.code in (jsonrpc.INVALID_PARAMS, jsonrpc.METHOD_NOT_FOUND):
                data = {"gateway/error": {"code": "outcome_unknown"}}
                raise RpcError(jsonrpc.INTERNAL_ERROR, _FORGOTTEN, data) from None
            raise _failure(f"answered {tasks.GET} with error {error.code}") from None
        task = _read(fields, self.is_legacy)
        if task.status not in ("completed", "failed"):
            asked = fields.get("inputRequests") if task.status == "input_required" else None
            return task, _status_message(fields) | ({"inputRequests": asked} if asked else {})
        if self.is_legacy:
            return None, await self._request(tasks.RESULT)
        if task.status == "failed":
            raise _error_in(fields)
        if not isinstance(fields.get("result"), dict):
            raise RpcError(jsonrpc.INTERNAL_ERROR, "The server completed the task, but gave no result.")
        return None, fields["result"]

    async def update(self, answers: Json) -> None:
        await self._request(tasks.UPDATE, inputResponses=answers)

    async def cancel(self) -> None:
        try:
            await self._request(tasks.CANCEL)
        except RpcError as error:
            if error.code != jsonrpc.INVALID_PARAMS:  # which means that it has ended, or is forgotten
                raise

    async def abandon(self) -> None:
        with suppress(RpcError, UpstreamFailure), http_client.ungated():
            await self.cancel()

    async def wait(self, task: UpstreamTask) -> Json:
        """The tool's result, for a caller that cannot be given the task. It is asked the task's questions."""
        pause, failures, answered = _FIRST_POLL_SECS, 0, set[str]()
        while True:
            await trio.sleep(pause)
            pause = max(_FIRST_POLL_SECS, min(2 * pause, task.poll_ms / 1000, _LONGEST_POLL_SECS))
            try:
                found, content = await self.get()
            except UpstreamFailure as failure:
                failures += 1
                if failures > _MAX_FAILED_POLLS or failure.code == "result_too_large":
                    raise
                continue
            if found is None:
                return content
            task, failures = found, 0
            if task.status == "cancelled":
                raise _failure("cancelled the task in which the call ran")
            if task.status == "input_required" and self.is_legacy:
                return await self._request(tasks.RESULT)
            if await self._answer(content.get("inputRequests", {}), answered):
                pause = _FIRST_POLL_SECS

    async def _answer(self, asked: object, answered: set[str]) -> bool:
        """A server may list a question again after it was answered. Returns whether any was new."""
        if not isinstance(asked, dict):
            raise http_client.bad_response("sent malformed input requests")
        if new := {key: question for key, question in asked.items() if key not in answered}:
            answered.update(new)
            if len(answered) > _MAX_QUESTIONS:
                raise _failure(f"asked more than {_MAX_QUESTIONS} questions")
            assert self.call.callbacks is not None
            await self.update(await collect_answers(self.call.callbacks, new))
        return bool(new)

    async def _request(self, method: str, **params: Json) -> Json:
        call = self.call
        headers = {name: value for name, value in call.headers.items() if not _describes_arguments(name)}
        request = UpstreamRequest(
            method, {"taskId": self.task_id, **params}, call.limit, headers, call.callbacks
        )
        request.allows_task = True
        return await self.client.request(request)


def _describes_arguments(header: str) -> bool:
    return header.lower().startswith("mcp-param-")


def _read(fields: Json, is_legacy: bool) -> UpstreamTask:
    if (task := tasks.read_task(fields, is_legacy)) is None:
        raise http_client.bad_response("sent a task without a usable id and status")
    return task


def _status_message(fields: Json) -> Json:
    message = fields.get("statusMessage")
    return {"statusMessage": message} if isinstance(message, str) and message else {}


def _error_in(fields: Json) -> RpcError:
    error = fields.get("error")
    if isinstance(error, dict) and type(error.get("code")) is int and isinstance(error.get("message"), str):
        return RpcError(error["code"], error["message"], error.get("data"))
    return RpcError(jsonrpc.INTERNAL_ERROR, _status_message(fields).get("statusMessage", "The task failed."))


def _failure(text: str) -> UpstreamFailure:
    return UpstreamFailure("upstream_error", text, may_have_run=True, fault=False)
