"""Gets a person's answer: by elicitation, in the console, or through the model."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from gateway.auth.authenticator import Authenticator
from gateway.calls.approvals import messages
from gateway.calls.approvals.execute import ApprovalExecutor
from gateway.calls.approvals.progress import reporting_progress
from gateway.calls.approvals.repository import ApprovalRepository, Waiters, failing_closed
from gateway.calls.approvals.webhook import WebhookNotifier
from gateway.calls.authorize import AuthorizedCall
from gateway.calls.outcome import ApprovalRef, CallEnded, Outcome
from gateway.calls.request import Request
from gateway.calls.tracing import trace_approval
from gateway.config.model import Approvals
from gateway.errors import CallFailure, RpcError, StateError
from gateway.policy.approval import OPEN, Approver
from gateway.protocol import client_requests, revisions
from gateway.protocol.jsonrpc import Json
from gateway.store import approvals
from gateway.store.approvals import Approval

_STATE_PREFIX = "approval."
_STATE_CONTEXT = "request_state"
_INPUT_KEY = "approval"
_FORM_ANSWERS = ("accept", "decline", "cancel")

# The approved call, or else what its caller is told.
Answer = AuthorizedCall | Outcome
# Makes a task of a pending call, given its arguments and the approver's link. None if it cannot.
Defer = Callable[[Request, Approval, Json, str], Awaitable[Outcome | None]]


class ApprovalFlow:
    """Asks the right person about a call, and waits as long as its caller can."""

    def __init__(
        self,
        repository: ApprovalRepository,
        executor: ApprovalExecutor,
        authenticator: Authenticator,
        notifier: WebhookNotifier,
        settings: Callable[[], Approvals],
        draining: trio.Event,
        defer: Defer,
    ) -> None:
        self._defer = defer
        self._repository = repository
        self._executor = executor
        self._authenticator = authenticator
        self._notifier = notifier
        self._settings = settings
        self._draining = draining

    async def obtain(self, request: Request, call: AuthorizedCall) -> AuthorizedCall:
        """The call, with its approval if it needs one. Raises CallEnded while it is pending, or if refused."""
        state = request.params.get("requestState")
        is_answer = isinstance(state, str) and state.startswith(_STATE_PREFIX)
        if not (call.approver or is_answer):
            return call
        if call.deliveries and not is_answer:
            state = None  # it may be the server's own, whose question gave the caller the label
        self._refuse_if_stopping()
        with failing_closed():
            asking = (self._begin if state is None else self._resume)(request, call)
            return _approved(await trace_approval(asking))

    async def confirm(self, request: Request, approval_id: str, approve: bool) -> AuthorizedCall:
        """Take the answer to a `chat` approval. Returns and raises like `obtain`."""
        self._refuse_if_stopping()
        with failing_closed():
            approval = await self._find_own(request, approval_id, "chat")
            arguments = (await self._repository.subject(approval.id)).arguments
            entry = request.audit
            entry.server, entry.tool, entry.arguments = (
                approval.tool.partition(".")[0],
                approval.tool,
                arguments,
            )
            return _approved(await trace_approval(self._take_answer(request, approval, arguments, approve)))

    def _refuse_if_stopping(self) -> None:
        if self._draining.is_set():
            raise CallFailure(
                "unavailable", "The gateway is stopping. The call did not run; try again shortly."
            )

    async def _begin(self, request: Request, call: AuthorizedCall) -> Answer:
        settings, approver = self._settings(), self._approver_for(request, call)
        ttl = settings.ttl_secs
        held_secs = {"console": settings.wait_secs, "user": ttl, "chat": 0}[approver]
        session_id = _session_with_state(request, call)
        while True:
            draft = self._repository.draft(request.principal, call, approver, session_id, held_secs, ttl)
            approval = await self._repository.change(self._repository.open_or_join, draft, call)
            if approval.state in OPEN:
                break
            # The same call was decided or sent earlier. Its caller may have missed how that ended.
            with self._repository.waiting_on(approval.id) as waiters:
                if missed := await self._executor.undelivered_outcome(request, approval.id, waiters):
                    return missed
            if request.client.gone.is_set():
                return messages.not_run(approval, first_report=False)
        if approval.approver == "console":
            if approval.id == draft.id:
                self._notifier.announce(approval)
            elif approver == "user":  # its form was dismissed earlier, so it is not held as long as a form
                await self._repository.change(approvals.hold, approval.id, time.time() + settings.wait_secs)
            return await self._ask_console(request, approval, call.arguments, settings.wait_secs)
        if approver == "user" and not request.is_modern:
            return await self._ask_on_stream(request, approval, call)
        question = await self._repository.question(approval)
        if approver == "chat":
            return messages.awaiting_chat(approval, question)
        return self._input_required(approval, question)

    def _approver_for(self, request: Request, call: AuthorizedCall) -> Approver:
        approver = call.approver or "console"
        if approver == "user" and not _can_show_form(request):
            approver = "console" if call.least_approver == "user" else self._settings().fallback
        # The endpoint of a single server has no confirm_call.
        return "console" if approver == "chat" and request.principal.server else approver

    async def _ask_console(
        self, request: Request, approval: Approval, arguments: Json, secs: float
    ) -> Answer:
        async with self._repository.waiting_or_voiding(request, approval.id) as waiters:
            if approval.state == "pending":
                link = self._notifier.link_to(approval)
                if request.takes_task and (deferred := await self._defer(request, approval, arguments, link)):
                    return deferred
                status = f"Waiting for approval at {link}"
                gone = request.client.gone
                async with reporting_progress(request, status):
                    with request.audit.awaiting_approval(), gone.cancels(), trio.move_on_after(secs):
                        await waiters.decided.wait()
                if gone.is_set() and waiters.count == 1:  # now, so that a caller who resumes is told so
                    await self._repository.void(approval.id, "its caller went away")
                approval = await self._repository.current(approval.id)
            if approval.state == "pending":
                return messages.awaiting_console(approval, self._notifier.link_to(approval))
            if approval.state == "approved" and self._authenticator.needs_new_token(request.principal):
                return messages.awaiting_token(approval)
            return await self._proceed(request, approval, arguments, waiters)

    async def _ask_on_stream(self, request: Request, approval: Approval, call: AuthorizedCall) -> Answer:
        assert request.session is not None
        async with self._repository.waiting_or_voiding(request, approval.id) as waiters:
            form, action = _form(await self._repository.question(approval)), None
            async with reporting_progress(request, "Waiting for the user's approval"):
                with (
                    request.audit.awaiting_approval(),
                    suppress(RpcError),
                    request.client.gone.cancels(),
                    waiters.decided.cancels(),
                ):
                    response = await request.session.ask(request.client.send, "elicitation/create", form)
                    action = response.get("action")
            if action in _FORM_ANSWERS:
                return await self._take_form_answer(request, approval, call, action)
            await self._repository.void(approval.id, "the client gave no answer")
            return await self._executor.outcome(request, approval.id, waiters)

    def _input_required(self, approval: Approval, question: str) -> Outcome:
        form = {"method": "elicitation/create", "params": {"mode": "form", **_form(question)}}
        state = _STATE_PREFIX + self._repository.sealer.seal(approval.id.encode(), _STATE_CONTEXT)
        result = {"resultType": "input_required", "inputRequests": {_INPUT_KEY: form}, "requestState": state}
        return Outcome("input_required", result, approval=ApprovalRef(approval.id, approval.state))

    async def _resume(self, request: Request, call: AuthorizedCall) -> Answer:
        """A modern client has come back with its user's answer to `_input_required`."""
        state = str(request.params["requestState"])
        sealed = state.removeprefix(_STATE_PREFIX) if state.startswith(_STATE_PREFIX) else ""
        try:
            approval_id = self._repository.sealer.open(sealed, _STATE_CONTEXT).decode()
        except StateError:
            raise messages.no_such_approval() from None
        approval = await self._find_own(request, approval_id, "user")
        if approval.fingerprint != self._repository.fingerprint(request.principal, call):
            await self._repository.void(approval.id, "the call was changed after the question")
            return messages.not_run(await self._repository.current(approval.id), first_report=False)
        responses = request.params.get("inputResponses")
        response = responses.get(_INPUT_KEY) if isinstance(responses, dict) else None
        action = response.get("action") if isinstance(response, dict) else None
        if action in _FORM_ANSWERS:
            return await self._take_form_answer(request, approval, call, action)
        if approval.state in OPEN and approval.expires_at > time.time():
            return self._input_required(approval, await self._repository.question(approval))
        with self._repository.waiting_on(approval.id) as waiters:
            return await self._executor.outcome(request, approval.id, waiters)

    async def _find_own(self, request: Request, approval_id: str, approver: Approver) -> Approval:
        """Another caller's approval looks like none at all, and is left as it is."""
        approval = (
            await self._repository.database.read(approvals.get, approval_id)
            if approval_id.isascii()
            else None
        )
        if approval is None or (approval.key_id, approval.approver) != (request.principal.id, approver):
            raise messages.no_such_approval()
        session_id = request.session.id if request.session else None
        if approval.state in OPEN and approval.session_id not in (None, session_id):
            raise messages.no_such_approval()
        return approval

    async def _take_form_answer(
        self, request: Request, approval: Approval, call: AuthorizedCall, action: str
    ) -> Answer:
        """`cancel` is no decision: clients with no person send it. Their model must not decide either."""
        if action != "cancel":
            return await self._take_answer(request, approval, call.arguments, action == "accept")
        secs, session_id = self._settings().wait_secs, _session_with_state(request, call)
        async with self._repository.waiting_or_voiding(request, approval.id) as waiters:
            if not await self._repository.change(
                approvals.pass_to_console, approval.id, session_id, secs, time.time()
            ):
                return await self._executor.outcome(request, approval.id, waiters)
            approval = await self._repository.current(approval.id)
            self._notifier.announce(approval)
            return await self._ask_console(request, approval, call.arguments, secs)

    async def _take_answer(
        self, request: Request, approval: Approval, arguments: Json, approve: bool
    ) -> Answer:
        async with self._repository.waiting_or_voiding(request, approval.id) as waiters:
            await self._repository.change(
                approvals.answer, approval.id, approve, approval.approver, time.time()
            )
            asked, approval = approval.approver, await self._repository.current(approval.id)
            if approval.approver != asked:
                raise messages.no_such_approval()
            if not approve:
                return await self._executor.outcome(request, approval.id, waiters)
            return await self._proceed(request, approval, arguments, waiters)

    async def _proceed(
        self, request: Request, approval: Approval, arguments: Json, waiters: Waiters
    ) -> Answer:
        if approval.state == "approved":
            call = await self._executor.revalidate(request, approval, arguments)
            if call and not waiters.ending:  # else an identical call ran meanwhile, and its ending is shared
                return call
        return await self._executor.outcome(request, approval.id, waiters)


def _approved(answer: Answer) -> AuthorizedCall:
    if isinstance(answer, Outcome):
        raise CallEnded(answer)
    return answer


def _session_with_state(request: Request, call: AuthorizedCall) -> str | None:
    """The caller's session, if the upstream remembers it. The call would mean something else in another."""
    owner = request.owner
    if owner.session_id and call.upstream.stateful and call.upstream.connector.has_session(owner):
        return owner.session_id
    return None


def _form(question: str) -> Json:
    return {"message": question, "requestedSchema": {"type": "object", "properties": {}}}


def _can_show_form(request: Request) -> bool:
    if not client_requests.can_be_asked(request.capabilities, client_requests.ELICIT, {}):
        return False
    return request.is_modern or (
        request.revision >= revisions.FIRST_WITH_ELICITATION and request.client.streams
    )
