"""A call that waits for a `console` approval as a task. The task stands in for the waiting caller."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import trio

from gateway.auth.authenticator import Authenticator
from gateway.calls.approvals import messages
from gateway.calls.approvals.repository import ApprovalRepository, Waiters
from gateway.calls.authorize import UnknownTool
from gateway.calls.outcome import ApprovalRef, CallEnded, Outcome
from gateway.calls.pipeline import CallPipeline
from gateway.calls.request import Request
from gateway.calls.tasks import endings
from gateway.calls.tasks.repository import TaskRepository
from gateway.calls.tasks.runs import Run, Runs
from gateway.calls.tasks.task import Ending, Task, new_id
from gateway.errors import CallFailure, RpcError, StateError
from gateway.observability import spans
from gateway.policy.approval import OPEN, SPENT
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import CANCEL, TaskRequest
from gateway.store import approvals
from gateway.store.approvals import Approval

_CHECK_SECS = 1
# After these an approval is still unspent, and a caller would try again.
_PASSING = ("rate_limited", "circuit_open", "unavailable", "timeout")
_LONGEST_RETRY_SECS = 30


@dataclass(frozen=True)
class ApprovalTasks:
    """Holds a call until a person decides, and then sends it through the pipeline's second half."""

    pipeline: CallPipeline
    approvals: ApprovalRepository
    repository: TaskRepository
    runs: Runs
    authenticator: Authenticator
    draining: trio.Event

    async def defer(self, request: Request, approval: Approval, arguments: Json, link: str) -> Outcome | None:
        """Set `request.task`, and give the outcome of this request. None if the caller has no room for a task."""
        upstream = self.pipeline.fleet.upstreams.get(approval.tool.partition(".")[0])
        if upstream is None:
            return None
        with trio.CancelScope(shield=True):  # a stored task must get its run
            task = await self.repository.waiting_for(request, approval.id)  # an identical call's
            if task is None:
                account = self.pipeline.accounts.accounts.find(request.principal, upstream)
                subject = self.repository.subject(request, approval.tool, upstream, account)
                subject = replace(subject, message=messages.awaiting_in_task(approval, link))
                draft = self.repository.draft(request, subject, new_id(self.repository.process))
                draft = replace(draft, process=self.repository.process, approval_id=approval.id)
                if (task := await self.repository.add(draft, arguments)) is None:
                    return None
                run = self.runs.start(request, task, partial(self._work, approval.id, arguments))
                await run.changed.wait()  # until it counts among the approval's waiters
        assert task is not None
        request.task = task
        with suppress(StateError):  # only for the console, which shows whether a caller waits
            await self.approvals.change(approvals.hold, approval.id, task.expires_at)
        pending = messages.awaiting_console(approval, link)
        return replace(pending, result=pending.result | {"statusMessage": task.subject.message})

    async def cancel(self, task: Task) -> None:
        """It has no effect on a call that has been sent."""
        assert task.approval_id is not None
        await self.approvals.void(task.approval_id, "its caller cancelled the task")

    async def ending_of_lost(self, request: Request, task: Task) -> Ending:
        """For a task whose process ended before it did."""
        assert task.approval_id is not None
        await self.approvals.void(task.approval_id, "the gateway stopped")
        approval = await self.approvals.database.read(approvals.get, task.approval_id)
        if approval and approval.state not in SPENT:
            return endings.fail(request, messages.not_run(approval, first_report=True))
        text = "The gateway lost this task. Its call may have run, so check before you repeat it."
        reference = ApprovalRef(approval.id, approval.state) if approval else None
        return endings.fail(request, Outcome.of_failure(CallFailure("outcome_unknown", text), reference))

    async def _work(self, approval_id: str, arguments: Json, run: Run) -> Ending | None:
        request = run.request
        request.audit.arguments = arguments
        with self.approvals.waiting_on(approval_id) as waiters, spans.child("task"):
            run.changed.set()
            while True:
                try:
                    return await self._decide_and_send(run, approval_id, arguments, waiters)
                except StateError:
                    await trio.sleep(_CHECK_SECS)

    async def _decide_and_send(
        self, run: Run, approval_id: str, arguments: Json, waiters: Waiters
    ) -> Ending | None:
        request = run.request
        while True:
            with request.audit.awaiting_approval():
                approval = await self._decision(run, approval_id, waiters)
            run.message = "The call is approved, and is running."
            outcome = await self._send(run, approval, arguments, waiters)
            assert request.task is not None
            if request.task.subject.upstream_id:
                request.audit.outcome = "task"
                return None
            if isinstance(outcome, RpcError) or request.may_have_run:
                return await endings.conclude(self.pipeline, request, outcome)
            approval = await self.approvals.current(approval_id)
            if approval.state not in OPEN:
                break
            if outcome.status not in _PASSING:
                await self.approvals.void(approval_id, "its call could not be sent")
                return endings.fail(request, replace(outcome, approval=ApprovalRef(approval_id, "voided")))
            run.message = (
                f"The call is approved, but cannot be sent yet ({outcome.status}). It will be tried again."
            )
            pause = outcome.result["_meta"]["gateway/error"].get("retry_after_secs", _CHECK_SECS)
            with request.audit.awaiting_approval(), trio.move_on_after(min(pause, _LONGEST_RETRY_SECS)):
                await waiters.ended.wait()
        if approval.state in ("voided", "expired") or approval.approved_by:
            return endings.fail(request, messages.not_run(approval, first_report=True))
        return await endings.conclude(self.pipeline, request, outcome)

    async def _decision(self, run: Run, approval_id: str, waiters: Waiters) -> Approval:
        """The approval, once its call may be sent or never will be."""
        request, principal = run.request, run.request.principal
        assert request.task is not None
        while True:
            if not self.authenticator.refreshed(principal).group:
                await self.approvals.void(approval_id, "its caller's access has ended")
            elif self.draining.is_set():  # the sweeper voids only what this process opened
                await self.approvals.void(approval_id, "the gateway stopped")
            elif time.time() >= request.task.expires_at:
                await self.approvals.void(approval_id, "its task has expired")
            with trio.move_on_after(_CHECK_SECS):
                await waiters.decided.wait()
            if not waiters.decided.is_set():
                continue
            approval = await self.approvals.current(approval_id)
            # The provider is asked about a person in the background. A company token has to be shown again.
            if approval.state != "approved" or principal.kind == "person":
                return approval
            if not self.authenticator.needs_new_token(principal):
                return approval
            run.message = (
                "The call is approved. It runs when this task is polled with a token that has not expired."
            )
            await trio.sleep(_CHECK_SECS)

    async def _send(
        self, run: Run, approval: Approval, arguments: Json, waiters: Waiters
    ) -> Outcome | RpcError:
        request, executor = run.request, self.pipeline.executor
        try:
            if approval.state == "approved" and (
                call := await executor.revalidate(request, approval, arguments)
            ):
                outcome = await self.pipeline.send(request, call)
                assert request.task is not None
                subject = request.task.subject
                if subject.upstream_id and run.cancelled.is_set():  # while the call was on its way
                    cancel = TaskRequest(CANCEL, subject.upstream_id, subject.is_legacy)
                    await self.pipeline.send(request, replace(call, approval=None, task=cancel))
                return outcome
            return await executor.outcome(request, approval.id, waiters)
        except CallFailure as failure:
            return Outcome.of_failure(failure)
        except CallEnded as ended:
            return ended.outcome
        except UnknownTool:  # the ACL changed while the call was queued
            await self.approvals.void(approval.id, "the call is no longer allowed")
            return await executor.outcome(request, approval.id, waiters)
        except RpcError as error:
            return error
