"""Uses an approval: claim it, let the call be sent once, and record how it ended."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace

import trio

from gateway.calls.approvals import messages, views
from gateway.calls.approvals.repository import DEMANDED, REPLACED, ApprovalRepository, Waiters, failing_closed
from gateway.calls.authorize import AuthorizedCall, Authorizer, ResourceRequest, UnknownTool
from gateway.calls.outcome import ApprovalRef, CallEnded, Outcome, Status
from gateway.calls.request import Request
from gateway.errors import CallFailure, RpcError, StateError
from gateway.policy.approval import OPEN, TRANSITIONS, Event, State
from gateway.policy.labels import NO_LABELS
from gateway.protocol.jsonrpc import Json
from gateway.store import approvals
from gateway.store.approvals import Approval

log = logging.getLogger("gateway")

_WAIT_FOR_DUPLICATE_SECS = 300
_PROBE_SECS = 1
_RUNS_AS_TASK = (
    "An identical call was sent, and its server runs it as a task, which will have the result. "
    "Nothing was sent again. Check before you repeat it."
)
_NO_APPROVAL = nullcontext()
_ENDINGS: dict[State, Event] = {"succeeded": "succeed", "failed": "fail"}


class _NotClaimed(Exception):
    """The approval is void or expired, another request has claimed it, or the caller has left."""


@dataclass(slots=True)
class ApprovedCall:
    """One request's use of an approval, inside `ApprovalExecutor.using_approval`."""

    executor: "ApprovalExecutor"
    request: Request
    approval: Approval
    arguments: Json
    claimed: bool = False
    began_task: bool = False
    event: Event = "lose"  # what is recorded if the call is interrupted before its end is known
    ending: Outcome | RpcError | None = None

    async def claim(self) -> None:
        """The last step before sending. It succeeds for at most one request, on any process."""
        self.claimed = await self.executor.claim(self.request, self.approval, self.arguments)
        if not self.claimed:
            raise _NotClaimed

    def finish(self, outcome: Outcome, status: Status) -> Outcome:
        """Note how the claimed call ended. Returns the outcome with the approval's final state.

        `status` is from before any check, since a call whose result is withheld has run all the same.
        """
        self.event = (
            "succeed" if status in ("ok", "task") else "lose" if status == "outcome_unknown" else "fail"
        )
        reference = ApprovalRef(self.approval.id, TRANSITIONS[self.event][1])
        self.ending = outcome = replace(outcome, approval=reference)
        if outcome.task:  # it has no result yet for an identical call to share or pick up
            self.began_task = True
            self.ending = Outcome.of_failure(CallFailure("outcome_unknown", _RUNS_AS_TASK), reference)
        return outcome


class ApprovalExecutor:
    """Makes sure that an approved call runs at most once, and that its caller can learn how it ended."""

    def __init__(self, repository: ApprovalRepository, authorizer: Authorizer) -> None:
        self._repository = repository
        self._authorizer = authorizer
        # Endings that could not be written, with the sealed reply and error if any. The sweeper tries again.
        self.unrecorded: dict[str, tuple[Event, str | None, str | None]] = {}
        self._running: list[str] = []

    def is_in_progress(self, approval_id: str) -> bool:
        return approval_id in self._running or approval_id in self.unrecorded

    def using_approval(
        self, request: Request, call: AuthorizedCall | ResourceRequest
    ) -> AbstractAsyncContextManager[ApprovedCall | None]:
        """Surrounds the sending of a call, and records in its approval how the block ended."""
        if call.approval is None:
            return _NO_APPROVAL
        return self._using(ApprovedCall(self, request, call.approval, call.arguments))

    @asynccontextmanager
    async def _using(self, call: ApprovedCall) -> AsyncIterator[ApprovedCall]:
        request, approval = call.request, call.approval
        with failing_closed():
            async with self._repository.waiting_or_voiding(request, approval.id) as waiters:
                self._running.append(approval.id)
                try:
                    yield call
                    return
                except _NotClaimed:
                    outcome = await self.outcome(request, approval.id, waiters)
                except CallFailure as failure:
                    if call.claimed:
                        outcome = call.finish(Outcome.of_failure(failure), failure.code)
                    else:
                        outcome = await self._not_sent(approval, failure)
                except RpcError as error:
                    call.event, call.ending = "fail", error
                    raise
                finally:
                    try:
                        if call.claimed:
                            waiters.ending = call.ending
                            await self._record(call)
                    finally:
                        self._running.remove(approval.id)
                        if approval.id in self.unrecorded:
                            waiters.ended.set()
        raise CallEnded(outcome)

    async def revalidate(
        self, request: Request, approval: Approval, arguments: Json
    ) -> AuthorizedCall | None:
        """The approved call under the present config. If that is not what was approved, it is voided."""
        given = None
        if (
            REPLACED in approval.binding
        ):  # a check may answer each repeat differently, so send what was approved
            given, arguments = arguments, (await self._repository.subject(approval.id)).arguments
            request.audit.arguments = arguments
        try:
            call = await self._authorizer.authorize_anew(request, approval.tool, arguments, approval)
        except (CallFailure, UnknownTool) as refusal:
            is_undecided = isinstance(refusal, CallFailure) and refusal.code == "unavailable"
            reason = (
                "the call could not be checked again" if is_undecided else "the call is no longer allowed"
            )
        else:
            call.replaced_arguments = given
            if DEMANDED in approval.binding:
                call = self._authorizer.demand_approval(request, call, "")
            binding = self._repository.binding(call)
            if (change := messages.what_changed(approval, binding, call.approvers, call.deliveries)) is None:
                return replace(call, approval=approval)
            reason = change
        await self._repository.void(approval.id, reason)
        return None

    async def claim(self, request: Request, approval: Approval, arguments: Json) -> bool:
        if not await self.revalidate(request, approval, arguments) or _has_left(request):
            return False
        process, now = self._repository.process, time.time()
        return await self._repository.change(approvals.claim, approval.id, approval.binding, process, now)

    async def _not_sent(self, approval: Approval, failure: CallFailure) -> Outcome:
        """After a limit or an outage the approval stays for another try, unless a form gave it for one."""
        if approval.approver == "user":
            await self._repository.void(approval.id, "its call could not be sent")
        state = (await self._repository.current(approval.id)).state
        return Outcome.of_failure(failure, ApprovalRef(approval.id, state))

    async def _record(self, call: ApprovedCall) -> None:
        """If the caller has left, the reply is kept for it. It may leave during the write, hence the loop."""
        approval_id = call.approval.id
        why = None if call.began_task else messages.why_failed(call.ending)
        sealed_error = why and views.seal_error(self._repository.sealer, approval_id, why)
        while True:
            kept = None
            if call.ending and _has_left(call.request):
                kept = self._repository.seal_ending(approval_id, call.ending)
            try:
                await self._repository.change(
                    approvals.finish, approval_id, call.event, kept, time.time(), sealed_error
                )
            except StateError as error:
                log.error("the outcome of approval %s is not recorded yet: %s", approval_id, error)
                self.unrecorded[approval_id] = call.event, kept, sealed_error
                return
            if kept or not call.ending or not _has_left(call.request):
                return

    async def keep_withheld(self, outcome: Outcome) -> bool:
        """Keep an approved call's result that could not be delivered, as for a caller that has left."""
        if outcome.task or not (outcome.server and outcome.approval and outcome.approval.state in _ENDINGS):
            return False
        approval_id, state = outcome.approval
        event, _, sealed_error = self.unrecorded.get(approval_id, (_ENDINGS[state], None, None))
        self.unrecorded[approval_id] = event, self._repository.seal_ending(approval_id, outcome), sealed_error
        try:
            await self.record_again(approval_id)
        except StateError:
            self._repository.wake()
        return True

    async def record_again(self, approval_id: str) -> None:
        """Write an ending that could not be written before. Raises StateError."""
        if unrecorded := self.unrecorded.get(approval_id):
            event, kept, sealed_error = unrecorded
            await self._repository.change(
                approvals.finish, approval_id, event, kept, time.time(), sealed_error
            )
            self.unrecorded.pop(approval_id, None)

    async def outcome(self, request: Request, approval_id: str, waiters: Waiters) -> Outcome:
        """The answer for a request that cannot run this approval's call itself."""
        try:
            if outcome := await self.undelivered_outcome(request, approval_id, waiters):
                return outcome
        except StateError:
            if not waiters.ending:
                raise
        approval = await self._repository.current(approval_id)
        if waiters.ending and approval.approver == "console":
            return _deliver(request, approval, waiters.ending)  # identical calls share the result
        return messages.not_run(approval, first_report=False)

    async def undelivered_outcome(
        self, request: Request, approval_id: str, waiters: Waiters
    ) -> Outcome | None:
        """Wait for a running call to end, and take its outcome if no caller has had it yet."""
        approval = await self._repository.current(approval_id)
        if approval.state in OPEN:
            await self._repository.change(approvals.expire, time.time())
            return None
        with request.client.gone.cancels(), trio.move_on_after(_WAIT_FOR_DUPLICATE_SECS) as waiting:
            if approval.state == "claimed":
                await self._wait_for_end(approval_id, waiters)
        if _has_left(request):
            return None
        if waiting.cancelled_caught:
            return messages.not_run(approval, first_report=False)
        event, kept, sealed_error = self.unrecorded.get(approval_id, ("lose", None, None))
        if kept:
            self.unrecorded[approval_id] = event, None, sealed_error
            return await self._deliver_kept(request, approval, kept)
        await self.record_again(approval_id)
        undelivered, sealed = await self._repository.change(approvals.collect, approval_id, time.time())
        if sealed:
            return await self._deliver_kept(request, approval, sealed)
        if undelivered:
            return messages.not_run(await self._repository.current(approval_id), first_report=True)
        return None

    async def _deliver_kept(self, request: Request, approval: Approval, sealed: str) -> Outcome:
        request.origins.setdefault(approval.tool, NO_LABELS)
        return await self._repository.open_ending(approval, sealed)

    async def _wait_for_end(self, approval_id: str, waiters: Waiters) -> None:
        """Raises StateError if the call runs in another process, and the state could not take its ending."""
        while not waiters.ended.is_set() and approval_id not in self.unrecorded:
            with trio.move_on_after(_PROBE_SECS):
                await waiters.ended.wait()
                return
            if not self.is_in_progress(approval_id) and time.time() - waiters.probed_at >= _PROBE_SECS:
                now = time.time()
                earlier, waiters.probed_at = waiters.probed_at, now
                try:
                    await self._repository.database.write(approvals.hold, approval_id, now)
                except StateError:
                    waiters.probed_at = earlier  # so that the other waiters find out too
                    raise


def _deliver(request: Request, approval: Approval, ending: Outcome | RpcError) -> Outcome:
    request.origins.setdefault(approval.tool, NO_LABELS)
    if isinstance(ending, RpcError):
        raise RpcError(ending.code, ending.message, ending.data)
    return ending


def _has_left(request: Request) -> bool:
    cancelled = trio.current_effective_deadline() == float("-inf")
    return cancelled or request.client.gone.is_set()
