"""`tasks/get`, `tasks/update` and `tasks/cancel`."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import trio

from gateway.calls.authorize import AuthorizedCall, UnknownTool, forwarded_headers
from gateway.calls.encoding import encode_result
from gateway.calls.outcome import Outcome
from gateway.calls.pipeline import CallPipeline
from gateway.calls.request import Request
from gateway.calls.tasks import endings
from gateway.calls.tasks.approvals import ApprovalTasks
from gateway.calls.tasks.repository import TaskRepository
from gateway.calls.tasks.runs import Run, Runs
from gateway.calls.tasks.task import Ending, Task, unknown_task
from gateway.cluster.status import ProcessStatus
from gateway.errors import CallFailure, RpcError, StateError
from gateway.observability.audit import AuditEntry
from gateway.offload import pool
from gateway.policy.rate_limit import TokenBucket
from gateway.protocol import jsonrpc, tasks
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import TaskRequest

log = logging.getLogger("gateway")

# Polls do not count against a server's rate limit, which they would use up. A caller's are slowed to this rate.
_POLLS_PER_SEC = 50
_MAX_BUCKETS = 10_000
_SETTLE_SECS = 1  # for a run to get its first question, or to end once it is cancelled


class TaskMethods:
    """Answers a caller's requests about its tasks. What goes to a server passes `CallPipeline.send`."""

    def __init__(
        self,
        pipeline: CallPipeline,
        repository: TaskRepository,
        runs: Runs,
        approvals: ApprovalTasks,
        status: ProcessStatus,
    ) -> None:
        self._pipeline = pipeline
        self._repository = repository
        self._runs = runs
        self._approvals = approvals
        self._members, self._draining = status.members, status.draining
        self._buckets: dict[str, TokenBucket] = {}

    async def get(self, request: Request) -> bytes:
        """Only the poll that learns how a server's task ended leaves an audit record."""
        with self._answering(request):
            await self._pace(request)
            async with pool.turn(("task", request.principal.id, str(request.params.get("taskId"))[:100])):
                task = await self._repository.find(request, request.params.get("taskId"))
                described = await self._describe(request, task)
            await self._pipeline.labels.record_or_raise(request.principal, request.origins)
            return encode_result(request, described)

    async def update(self, request: Request) -> Json:
        with self._answering(request):
            task = await self._repository.find(request, request.params.get("taskId"))
            if not isinstance(answers := request.params.get("inputResponses"), dict):
                raise RpcError(jsonrpc.INVALID_PARAMS, "params.inputResponses must be an object")
            await self._pace(request)
            call = await self._authorize(request, task)
            with self._recording(request, task):
                await self._pipeline.guardrails.refuse(request, task.subject.tool, {"taskId": task.id})
                if run := self._runs.of(task):
                    run.answer(answers)
                elif task.subject.upstream_id and not (task.has_ended or task.subject.is_legacy):
                    await self._tell_server(request, task, call, tasks.UPDATE, answers)
            return {}

    async def cancel(self, request: Request) -> Json:
        with self._answering(request):
            task = await self._repository.find(request, request.params.get("taskId"))
            await self._pace(request)
            with self._recording(request, task):
                if task.process:
                    await self._approvals.cancel(task)
                    if run := self._runs.of(task):
                        run.cancelled.set()
                        with trio.move_on_after(_SETTLE_SECS):
                            await run.ended.wait()
                    task = await self._repository.find(request, task.id)  # a server may have taken it over
                if task.subject.upstream_id and not task.has_ended:
                    await self._cancel_at_server(request, task)
            return {}

    async def _cancel_at_server(self, request: Request, task: Task) -> None:
        """A task that its caller may no longer reach is given up too, or it would count until it expired."""
        try:
            call = await self._authorize(request, task)
        except RpcError:
            await self._give_up(task)
            raise
        await self._tell_server(request, task, call, tasks.CANCEL)
        await self._give_up(task)

    async def _give_up(self, task: Task) -> None:
        await self._repository.update(replace(task, state="cancelling"))
        if run := self._runs.of(task):
            run.cancelled.set()

    @contextmanager
    def _answering(self, request: Request) -> Iterator[None]:
        if not request.declares_tasks:
            raise tasks.not_declared()
        try:
            with self._pipeline.limits.in_flight(request.principal):
                yield
        except (CallFailure, StateError) as failure:
            code = failure.code if isinstance(failure, CallFailure) else "unavailable"
            log.debug("%s failed: %s", request.method, failure)
            text = f"The gateway cannot answer for this task just now ({code}). The task is unchanged; try again."
            if code == "policy_denied":
                text = str(failure)
            raise RpcError(jsonrpc.INTERNAL_ERROR, text, {"gateway/error": {"code": code}}) from None

    @contextmanager
    def _recording(self, request: Request, task: Task) -> Iterator[None]:
        entry = request.audit
        entry.server, entry.approval_id = task.subject.tool.partition(".")[0], task.approval_id
        entry.tool, entry.arguments = f"{request.method} {task.subject.tool}", {"taskId": task.id}
        with self._pipeline.recorder.recording(request):
            try:
                yield
            except CallFailure as failure:
                entry.outcome = failure.code
                raise
            entry.outcome = "ok"

    async def _pace(self, request: Request) -> None:
        now = trio.current_time()
        if len(self._buckets) > _MAX_BUCKETS:
            self._buckets.clear()
        if (bucket := self._buckets.get(request.principal.id)) is None:
            bucket = self._buckets[request.principal.id] = TokenBucket(
                2 * _POLLS_PER_SEC, _POLLS_PER_SEC, now
            )
        bucket.take(1, now)
        await trio.sleep(bucket.wait_for(0, now))

    async def _authorize(self, request: Request, task: Task) -> AuthorizedCall:
        """The caller must still be granted the tool, and have the same account. The rules judged the call itself."""
        subject, pipeline = task.subject, self._pipeline
        name = subject.tool.partition(".")[2] if subject.endpoint else subject.tool
        request.from_view, calling = (
            subject.from_view,
            replace(request, params={"name": name}, audit=AuditEntry()),
        )
        try:
            tool = (await pipeline.authorizer.find(calling, name)).tool
        except UnknownTool:
            raise unknown_task() from None
        if tool.dotted != subject.tool:
            raise unknown_task()
        upstream = pipeline.fleet.upstreams[tool.server]
        call = AuthorizedCall(
            tool, {}, upstream, pipeline.fleet.catalog, None, forwarded_headers(request, upstream)
        )
        with suppress(CallFailure):  # the gateway's own account may come back, and is needed only to send
            await pipeline.accounts.attach(request, call)
        present = self._repository.subject(request, subject.tool, upstream, call.account)
        if present.account != subject.account:
            raise RpcError(
                jsonrpc.INVALID_PARAMS, "The account under which this task began is no longer connected"
            )
        if present.address != subject.address and not task.has_ended:
            raise RpcError(jsonrpc.INVALID_PARAMS, "The server on which this task began has been replaced")
        return call

    async def _describe(self, request: Request, task: Task) -> Json:
        run = self._runs.of(task)
        if task.process and not run:
            if task.process != self._members.process and await self._members.lives(task.process):
                return task.describe(message=task.subject.message)
            task = await self._repository.find(
                request, task.id
            )  # its run may have ended during the first read
            if task.process:
                await self._repository.end(request, task, await self._approvals.ending_of_lost(request, task))
                task = await self._repository.find(request, task.id)
        for source, labels in task.subject.origins.items():
            self._pipeline.labels.note(request, source, frozenset(labels))
        if task.has_ended:
            return await self._describe_ended(request, task)
        if run and (task.process or task.subject.is_legacy):
            return await self._describe_run(request, task, run)
        try:
            return await self._poll(request, task, await self._authorize(request, task))
        except CallFailure as failure:
            text = f"Its server cannot be asked about the task just now ({failure.code}). It may still be running."
            return task.describe(message=text)

    async def _describe_ended(self, request: Request, task: Task) -> Json:
        if task.subject.origins:  # else it holds only the gateway's word on why the call was not sent
            await self._authorize(request, task)
        await request.buffers.admit_list(task.stored_bytes)
        return task.describe_ending(await self._repository.ending(task))

    async def _describe_run(self, request: Request, task: Task, run: Run) -> Json:
        if run.questions or task.subject.upstream_id:
            await self._authorize(request, task)
        if not run.questions:
            return task.describe(message=run.message)
        request.origins.update(run.request.origins)
        return task.describe("input_required") | {"inputRequests": dict(run.questions)}

    async def _poll(self, request: Request, task: Task, call: AuthorizedCall) -> Json:
        with self._pipeline.recorder.recording(request, only_if_sent=True):
            outcome = await self._ask_server(request, task, call, tasks.GET)
            if isinstance(outcome, RpcError) or not outcome.task or outcome.task.status == "cancelled":
                return await self._end(request, task, outcome)
        latest, content = outcome.task, outcome.result
        if latest.status == "input_required" and latest.is_legacy:
            run = self._runs.start(request, task, partial(self._carry_questions, task, call))
            with trio.move_on_after(_SETTLE_SECS):
                await run.changed.wait()
            return await self._describe_run(request, task, run)
        updated_at = min(max(latest.updated_at or 0, task.updated_at), time.time())
        task = replace(task, updated_at=updated_at, subject=replace(task.subject, poll_ms=latest.poll_ms))
        questions = {"inputRequests": content["inputRequests"]} if "inputRequests" in content else {}
        return (
            task.describe("input_required" if questions else "working", content.get("statusMessage"))
            | questions
        )

    async def _end(self, request: Request, task: Task, outcome: Outcome | RpcError) -> Json:
        entry = request.audit
        entry.server, entry.tool = task.subject.tool.partition(".")[0], task.subject.tool
        entry.arguments, entry.approval_id = {"taskId": task.id}, task.approval_id
        ending = await endings.conclude(self._pipeline, request, outcome)
        try:
            ended = await self._repository.end(request, task, ending)
        except StateError as error:  # the server still has it, for a later poll
            log.error("the ending of a task is not stored: %s", error)
            return task.describe_ending(ending)
        if ended:
            return ended.describe_ending(ending)
        entry.tool = ""  # another process was first, and has recorded it
        return await self._describe_ended(request, await self._repository.find(request, task.id))

    async def _carry_questions(self, task: Task, call: AuthorizedCall, run: Run) -> Ending | None:
        """A server of 2025-11-25 asks its questions on the stream of a `tasks/result`, which must stay open."""
        request = run.request
        tool, request.audit.tool = request.audit.tool, ""

        async def stop_at_shutdown() -> None:
            await self._draining.wait()
            run.cancelled.set()

        outcome = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_at_shutdown)
            with run.cancelled.cancels(), suppress(CallFailure, StateError):  # the next poll tries again
                outcome = await self._ask_server(
                    request, task, call, tasks.RESULT, task.expires_at - time.time()
                )
            nursery.cancel_scope.cancel()
        if outcome is None or run.cancelled.is_set():
            return None
        request.audit.tool, request.audit.arguments = tool, {"taskId": task.id}
        return await endings.conclude(self._pipeline, request, outcome)

    async def _ask_server(
        self, request: Request, task: Task, call: AuthorizedCall, method: str, wait_secs: float | None = None
    ) -> Outcome | RpcError:
        """The task's state or ending. Raises CallFailure if it could not be learnt this time."""
        assert task.subject.upstream_id is not None
        call = replace(
            call, task=TaskRequest(method, task.subject.upstream_id, task.subject.is_legacy, None, wait_secs)
        )
        self._pipeline.guardrails.attach(request)
        if request.result_checks:  # they are shown the arguments too
            if not request.buffers.request.try_set(request.buffers.request.size + task.stored_bytes):
                raise CallFailure("rate_limited", "There is no room for the arguments of the task.")
            call.arguments = await self._repository.arguments(task)
        request.may_have_run = True
        try:
            return await self._pipeline.send(request, call)
        except UnknownTool:
            raise CallFailure("unavailable", "The tool was withdrawn meanwhile.") from None
        except RpcError as error:
            return error
        except CallFailure as failure:
            is_final = failure.code == "result_too_large" and not request.buffers.starved
            if is_final or failure.code == "policy_denied":
                return Outcome.of_failure(failure)
            raise

    async def _tell_server(
        self, request: Request, task: Task, call: AuthorizedCall, method: str, answers: Json | None = None
    ) -> None:
        assert task.subject.upstream_id is not None
        call = replace(
            call, task=TaskRequest(method, task.subject.upstream_id, task.subject.is_legacy, answers)
        )
        try:
            await self._pipeline.send(request, call)
        except RpcError as error:
            error = await self._pipeline.budget.apply_to_error(request, error)
            await self._pipeline.labels.record_or_raise(request.principal, request.origins)
            raise error from None
