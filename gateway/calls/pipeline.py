"""The one path of every tool call, whatever its transport, revision or kind of upstream.

A step ends a call early by raising: CallFailure or CallEnded give the caller a result, and RpcError a
JSON-RPC error.
"""

from dataclasses import dataclass

from gateway.calls import builtin_tools
from gateway.calls.accounts import AccountStep, elicit_link
from gateway.calls.approvals.execute import ApprovalExecutor, ApprovedCall
from gateway.calls.approvals.flow import ApprovalFlow
from gateway.calls.authorize import Authorizer
from gateway.calls.builtin_tools import BuiltinServices
from gateway.calls.dispatch import Dispatcher
from gateway.calls.encoding import encode_tool_outcome
from gateway.calls.guardrails import Call, Guardrails
from gateway.calls.labels import LabelStep
from gateway.calls.limits import CallLimits
from gateway.calls.outcome import CallEnded, Outcome, Reply
from gateway.calls.recording import Recorder
from gateway.calls.request import Request
from gateway.calls.result_budget import ResultBudget
from gateway.errors import CallFailure, RpcError
from gateway.fleet.fleet import Fleet
from gateway.protocol.jsonrpc import Json


@dataclass(frozen=True)
class CallPipeline:
    """The steps of a call, in the order in which they run."""

    fleet: Fleet
    builtins: BuiltinServices
    authorizer: Authorizer
    guardrails: Guardrails
    accounts: AccountStep
    approvals: ApprovalFlow
    executor: ApprovalExecutor
    limits: CallLimits
    dispatcher: Dispatcher
    budget: ResultBudget
    labels: LabelStep
    recorder: Recorder

    async def call(self, request: Request, name: str, arguments: Json) -> Reply:
        """Run a tool for `request.principal`. However the call ends, it leaves one audit record."""
        with self.recorder.recording(request):
            try:
                with self.limits.in_flight(request.principal):
                    outcome = await self._run(request, name, arguments)
            except CallFailure as failure:
                outcome = Outcome.of_failure(failure)
            except CallEnded as ended:
                outcome = ended.outcome
            except RpcError as error:
                error = await self.budget.apply_to_error(request, error)
                await self.labels.record_or_raise(request.principal, request.origins)
                raise error from None
            if outcome.url:
                elicit_link(request, outcome)
            if budget := self.budget.of(request):
                outcome = await self.budget.apply(request, outcome, budget)  # an outline, if it is too large
            outcome = await self.labels.record(request, outcome, self.executor.keep_withheld)
            return request.conclude(outcome, encode_tool_outcome(request, outcome, self.fleet))

    async def _run(self, request: Request, name: str, arguments: Json) -> Outcome:
        await self.guardrails.refuse(request, name, arguments)  # the detectors in `refuse`
        builtin, name, arguments = builtin_tools.resolve(request, self.fleet, name, arguments)
        if builtin:
            answer = await builtin.run(self.builtins, request, arguments)
            return answer if isinstance(answer, Outcome) else await self.send(request, answer)
        request.takes_task = request.declares_tasks and name == request.params["name"]  # not in a built-in
        tool = await self.authorizer.find(request, name)  # the ACL
        call = await self.authorizer.authorize(request, tool, name, arguments)  # the schema, then the rules
        call = await self.guardrails.check_arguments(request, call)  # outside checks, which may replace them
        await self.accounts.attach(request, call)  # before anyone is asked about a call that could not run
        call = await self.approvals.obtain(request, call)  # asks a person, if the call needs one
        return await self.send(request, call)

    async def send(self, request: Request, call: Call) -> Outcome:
        """The second half of a call, which requests for prompts and resources share."""
        if not call.approval:  # an approved call's result would be kept
            await self.labels.record_ahead(request, call.source)
        async with self.executor.using_approval(request, call) as approved:  # None if it needs no approval
            try:
                outcome = await self._send_once(request, call, approved)
            except RpcError as error:
                raise await self.guardrails.screen_error(request, call, error) from None
            await self.limits.charge(request, call, outcome)
            shown = await self.guardrails.screen(request, call, outcome)  # checks, then redaction
            return approved.finish(shown, outcome.status) if approved else shown

    async def _send_once(self, request: Request, call: Call, approved: ApprovedCall | None) -> Outcome:
        if approved:  # it may have been asked for before its group had `refuse`
            await self.guardrails.refuse(request, call.label, call.arguments)
        async with await self.limits.admit(request, call) as deadline:  # pause, health, rate, slots
            call = await self.authorizer.reauthorize(request, call)  # the config or labels may have changed
            self.accounts.reattach(request, call)  # and so may the account
            self.guardrails.attach(request)
            with self.dispatcher.attempt(request, call, deadline) as attempt:  # breaker and time-out
                if approved:
                    await attempt.prepare()
                    await approved.claim()  # succeeds once, so the call is never sent twice
                return await attempt.send()
