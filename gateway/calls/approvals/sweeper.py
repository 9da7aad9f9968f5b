"""Ends the approvals that may no longer run, and wakes the requests that wait for a decision."""

import logging
import time
from dataclasses import dataclass
from typing import NoReturn

import trio

from gateway.auth.authenticator import Authenticator
from gateway.calls.approvals import messages, views
from gateway.calls.approvals.execute import ApprovalExecutor
from gateway.calls.approvals.repository import ApprovalRepository
from gateway.calls.client_sessions import ClientSessions
from gateway.errors import StateError
from gateway.fleet.fleet import Fleet
from gateway.policy.approval import OPEN, approver_lists
from gateway.store import approvals
from gateway.store.approvals import Approval
from gateway.upstream.connector import Owner

log = logging.getLogger("gateway")

_BUSY_SECS = 0.2
_QUIET_SECS = 5
_NEVER_SENT = "The state failed just before the call was to be sent. The call did not run."


@dataclass(frozen=True)
class ApprovalSweeper:
    """The background task that keeps approval rows in step with time, the config and their callers."""

    repository: ApprovalRepository
    executor: ApprovalExecutor
    authenticator: Authenticator
    sessions: ClientSessions
    fleet: Fleet
    draining: trio.Event

    async def run(self) -> NoReturn:
        """While the state fails, it logs that once and keeps trying."""
        failing = False
        while True:
            try:
                busy, failing = await self._sweep(), False
            except StateError as error:
                if not failing:
                    log.error("approvals cannot be kept up to date: %s", error)
                busy = failing = True
            # It also polls, because a decision from a shell or another process wakes no one here.
            with trio.move_on_after(_BUSY_SECS if busy else _QUIET_SECS):
                await self.repository.wait_for_change()

    async def _sweep(self) -> bool:
        """Returns whether any approval is unfinished."""
        repository, executor = self.repository, self.executor
        # The read comes first, so that waiting requests are woken even while nothing can be written.
        unfinished, now = await repository.poll(), time.time()
        await repository.write_voids()
        own = [approval for approval in unfinished if approval.process == repository.process]
        for approval in own:
            # The claim was committed but reported as failed, so the call was never sent.
            if approval.state == "claimed" and not executor.is_in_progress(approval.id):
                why = views.seal_error(repository.sealer, approval.id, _NEVER_SENT)
                await repository.change(approvals.finish, approval.id, "fail", None, now, why)
        overdue = any(approval.state in OPEN and approval.expires_at <= now for approval in unfinished)
        if overdue or await repository.database.read(approvals.has_expired_undelivered, now):
            await repository.change(approvals.expire, now)
        for approval in own:
            if approval.state in OPEN and (reason := self._void_reason(approval)):
                await repository.void(approval.id, reason)
        await repository.truncate_ended(unfinished)
        # Last, since a large result may not fit on a disk that takes all the rest.
        for approval_id in list(executor.unrecorded):
            await executor.record_again(approval_id)
        return bool(unfinished)

    def _void_reason(self, approval: Approval) -> str | None:
        """Why an open approval can no longer be used."""
        if self.draining.is_set():
            return "the gateway stopped"
        groups = self.authenticator.groups_of(approval.key_id)
        if not groups:
            return "its key no longer works"
        if approval.session_id and not self.sessions.get(approval.session_id, approval.key_id):
            return "its session ended"
        clients = [Owner(approval.key_id, approval.session_id, direct) for direct in (False, True)]
        offers = (self.fleet.catalog_for(client, group).view(group) for group in groups for client in clients)
        found = list(filter(None, (view.find(approval.tool) for view in offers)))
        if not found:
            return "the call is no longer allowed"
        exposed = found[0]
        # Which rules match is not worked out here, so a list that a new rule adds is found at the claim.
        by_rules = approver_lists(rule.approvers for each in found for rule in each.all_rules())
        by_tool = set(exposed.tool.approvers)
        if not by_tool <= set(approval.approvers) <= by_tool.union(by_rules):
            return messages.APPROVERS_CHANGED
        digest = self.repository.tool_digest(exposed.tool, self.fleet.upstreams[exposed.tool.server].address)
        return None if approval.binding.startswith(digest) else "the tool has changed"
