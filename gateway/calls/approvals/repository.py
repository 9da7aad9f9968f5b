"""Reads and writes approval rows, and tracks the requests of this process that wait on them."""

import json
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Concatenate, ParamSpec, TypeVar

import trio

from gateway.auth.principal import Principal
from gateway.calls.approvals import messages, views
from gateway.calls.authorize import AuthorizedCall
from gateway.calls.outcome import ApprovalRef, Outcome
from gateway.calls.request import Request
from gateway.catalog.tool import Tool
from gateway.concurrency import CancelEvent
from gateway.errors import CallFailure, RpcError, StateError
from gateway.offload import large_json, pool
from gateway.policy.approval import OPEN, Approver
from gateway.policy.quotas import DailyQuota
from gateway.protocol import jsonrpc
from gateway.store import approvals
from gateway.store.approvals import Approval
from gateway.store.db import Connection, Database
from gateway.store.encryption import Sealer

log = logging.getLogger("gateway")

P = ParamSpec("P")
T = TypeVar("T")

MAX_OPEN_PER_KEY = 100
MAX_ARGUMENT_BYTES = 1024 * 1024
# Approvals come before the rate limit, and a key can end its own, so a quota bounds what they leave behind.
MAX_KEPT_BYTES_PER_DAY = 16 * 1024 * 1024
_ALWAYS_KEPT_BYTES = 2048
# In a binding: what outside checks made of the call. They are not asked again when it is approved.
DEMANDED = ":demanded"
REPLACED = ":replaced"


@contextmanager
def failing_closed() -> Iterator[None]:
    """Refuse a call whose approval cannot be read or written."""
    try:
        yield
    except StateError as error:
        log.error("an approval failed: %s", error)
        text = "The gateway cannot record approvals just now, so nothing was sent for this request."
        raise CallFailure("unavailable", text) from None


@dataclass(eq=False)
class Waiters:
    """The requests of this process that wait on one approval."""

    count: int = 0
    decided: CancelEvent = field(default_factory=CancelEvent)
    ended: CancelEvent = field(default_factory=CancelEvent)
    probed_at: float = 0  # when a waiter last checked that the state can be written
    ending: Outcome | RpcError | None = None  # set by the request that ran the call


class ApprovalRepository:
    """The approval rows, as this process uses them."""

    def __init__(self, database: Database, sealer: Sealer, process: str) -> None:
        self.database = database
        self.sealer = sealer
        self.process = process
        self.pending = 0
        self._waiters: dict[str, Waiters] = {}
        self._changed = trio.Event()
        self._to_void: dict[str, str] = {}
        self._quota = DailyQuota(MAX_KEPT_BYTES_PER_DAY)
        self._to_truncate: dict[str, str] = {}  # by approval id: the sealed subject to keep once it has ended

    def fingerprint(self, principal: Principal, call: AuthorizedCall) -> str:
        """Equal for identical calls by the same principal, even if a check replaces their arguments differently."""
        arguments = call.arguments if call.replaced_arguments is None else call.replaced_arguments
        raw_sizes = []

        def digest_of(raw: jsonrpc.RawJson) -> list[object]:
            raw_sizes.append(len(raw.text))
            return [
                math.nan,
                self.sealer.inner_digest(raw.text),
            ]  # no caller can send NaN, so none can imitate this

        canonical = json.dumps(
            [principal.id, call.tool.dotted, arguments, call.headers],
            sort_keys=True,
            ensure_ascii=False,
            default=digest_of,
        )
        encoded = canonical.encode(errors="backslashreplace")
        replacement = 0 if arguments is call.arguments else len(jsonrpc.encode(call.arguments))
        if max(len(encoded) + sum(raw_sizes), replacement) > MAX_ARGUMENT_BYTES:
            text = f"A call that needs approval takes at most {MAX_ARGUMENT_BYTES} bytes of arguments."
            raise CallFailure("invalid_arguments", text)
        return self.sealer.digest(encoded)

    def binding(self, call: AuthorizedCall) -> str:
        """Changes if the tool, its endpoint, its approvers or the account do, which voids an open approval."""
        headers = self.sealer.digest(json.dumps(call.headers, sort_keys=True).encode())
        binding = f"{self.tool_digest(call.tool, call.upstream.address)}:{call.approver}:{headers}"
        if call.approvers:
            binding += f":{self.sealer.digest(json.dumps(call.approvers).encode())}"
        if call.demand is not None:
            binding += DEMANDED
        if call.replaced_arguments is not None:
            binding += REPLACED
        return f"{binding}@{call.account.id}" if call.account else binding

    def tool_digest(self, tool: Tool, address: str) -> str:
        parts = [tool.definition, repr(tool.operation), address, tool.approver]
        return self.sealer.digest(json.dumps(parts, sort_keys=True).encode())

    def draft(
        self,
        principal: Principal,
        call: AuthorizedCall,
        approver: Approver,
        session_id: str | None,
        held_secs: float,
        ttl: float,
    ) -> Approval:
        now = time.time()
        return Approval(
            id=f"apr_{secrets.token_hex(8)}",
            state="pending",
            approver=approver,
            key_id=principal.id,
            key_name=principal.name,
            session_id=session_id,
            tool=call.tool.dotted,
            fingerprint=self.fingerprint(principal, call),
            binding=self.binding(call),
            process=self.process,
            created_at=now,
            changed_at=now,
            expires_at=now + ttl,
            held_until=now + held_secs,
            ttl_secs=ttl,
            approvers=call.approvers,
            person_id=principal.id if principal.kind == "person" else principal.used_by,
            client=principal.client,
            deliveries=call.deliveries,
        )

    def open_or_join(self, db: Connection, draft: Approval, call: AuthorizedCall) -> Approval:
        """An earlier approval that concerns this very call, or else the draft, now stored."""
        now = time.time()
        duplicates = approvals.live_duplicates(db, draft.fingerprint, now)
        duplicates.sort(key=lambda duplicate: (duplicate.state in OPEN, duplicate.state == "pending"))
        for duplicate in duplicates:
            if duplicate.state not in OPEN:
                return duplicate
            if change := messages.what_changed(duplicate, draft.binding, call.approvers, call.deliveries):
                approvals.void(db, duplicate.id, change, now)
            elif _may_join(draft, duplicate):
                approvals.hold(db, duplicate.id, draft.held_until)
                return duplicate
        if approvals.count_open(db, draft.key_id) >= MAX_OPEN_PER_KEY:
            text = (
                f"This key already has {MAX_OPEN_PER_KEY} calls waiting for approval. The call did not run."
            )
            raise CallFailure("rate_limited", text, retry_after_secs=30)
        operation, upstream = call.tool.operation, call.upstream
        route = (operation.method, operation.path) if operation else ()
        target = messages.target(upstream.name, upstream.origin, *route)
        earlier = approvals.last_sent_duplicate(db, draft.fingerprint)
        notes = " ".join(filter(None, (call.demand, messages.warning(earlier))))
        subject = views.Subject(draft.tool, call.arguments, target, notes or None)
        draft = replace(draft, expires_at=now + draft.ttl_secs)
        sealed = subject.seal(self.sealer, draft.id)
        approvals.insert(db, draft, sealed)
        if len(sealed) > _ALWAYS_KEPT_BYTES and not self._quota.spend(draft.key_id, len(sealed), now):
            self._to_truncate[draft.id] = subject.truncated().seal(self.sealer, draft.id)
        return draft

    async def truncate_ended(self, unfinished: list[Approval]) -> None:
        """Cut the arguments of the ended approvals that were opened over their key's quota."""
        if self._to_truncate.copy().keys() - {approval.id for approval in unfinished}:
            for approval_id in await self.database.write(self._truncate_ended):
                del self._to_truncate[approval_id]

    def _truncate_ended(self, db: Connection) -> list[str]:
        """Reads the unfinished approvals again, since one may have been opened meanwhile."""
        unfinished = {approval.id for approval in approvals.unfinished(db)}
        ended = {id: sealed for id, sealed in self._to_truncate.items() if id not in unfinished}
        approvals.replace_sealed_calls(db, ended)
        return list(ended)

    async def subject(self, approval_id: str) -> views.Subject:
        sealed = await self.database.read(approvals.sealed_call, approval_id)
        opened = self.sealer.open(sealed, f"approvals/{approval_id}")
        return views.Subject(**(await _decode_stored(b'{"params":%b}' % opened))["params"])

    async def question(self, approval: Approval) -> str:
        return (await self.subject(approval.id)).question(messages.why(approval.deliveries, time.time()))

    async def current(self, approval_id: str) -> Approval:
        return await self.database.read(views.existing, approval_id)

    async def change(
        self, operation: Callable[Concatenate[Connection, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T:
        """Write, even for a request that is being cancelled, and let the waiting requests know."""
        with trio.CancelScope(shield=True):
            await self.write_voids()
            result = await self.database.write(operation, *a, **k)
        self.wake()
        return result

    async def void(self, approval_id: str, reason: str) -> None:
        """If the state does not take it now, it is written ahead of this process's next change."""
        self._to_void.setdefault(approval_id, reason)
        try:
            with trio.CancelScope(shield=True):
                await self.write_voids()
        finally:
            self.wake()

    async def write_voids(self) -> None:
        if reasons := dict(self._to_void):
            await self.database.write(approvals.void_all, reasons, time.time())
            for approval_id in reasons:
                self._to_void.pop(approval_id, None)

    @contextmanager
    def waiting_on(self, approval_id: str) -> Iterator[Waiters]:
        waiters = self._waiters.setdefault(approval_id, Waiters())
        waiters.count += 1
        self.wake()
        try:
            yield waiters
        finally:
            waiters.count -= 1
            if not waiters.count:
                del self._waiters[approval_id]

    @asynccontextmanager
    async def waiting_or_voiding(self, request: Request, approval_id: str) -> AsyncIterator[Waiters]:
        """Like `waiting_on`, but the approval is voided if the last request that waits on it goes away."""
        request.audit.approval_id = approval_id
        with self.waiting_on(approval_id) as waiters:
            answered = False
            try:
                yield waiters
                answered = not request.client.gone.is_set()
            finally:
                if not answered and waiters.count == 1:
                    await self._void_abandoned(approval_id)

    async def _void_abandoned(self, approval_id: str) -> None:
        """A request that the state has just failed does not wait for it again: the sweeper writes the void."""
        self._to_void.setdefault(approval_id, "its caller went away")
        if not self.database.writes_fail:
            with trio.CancelScope(shield=True), suppress(StateError):
                await self.write_voids()
        self.wake()

    def seal_ending(self, approval_id: str, ending: Outcome | RpcError) -> str:
        """The stored form is a JSON-RPC response without its envelope."""
        if isinstance(ending, RpcError):
            reply = {"error": jsonrpc.error_response(None, ending)["error"]}
        else:
            reply = {"result": ending.tagged_result()}
        return self.sealer.seal(jsonrpc.encode(reply), f"approvals/{approval_id}/result")

    async def open_ending(self, approval: Approval, sealed: str) -> Outcome:
        """The stored form has the status only in `_meta`. Raises the RpcError, if that is how the call ended."""
        result = jsonrpc.result_of(
            await _decode_stored(self.sealer.open(sealed, f"approvals/{approval.id}/result"))
        )
        meta = jsonrpc.meta_of(result)
        status = (
            meta["gateway/error"]["code"] if "gateway/error" in meta else Outcome.of_result(result).status
        )
        return Outcome(
            status, result, approval.tool.partition(".")[0], ApprovalRef(**meta["gateway/approval"])
        )

    def wake(self) -> None:
        """Have the sweeper look at the approvals now."""
        self._changed.set()

    async def wait_for_change(self) -> None:
        await self._changed.wait()
        self._changed = trio.Event()

    async def poll(self) -> list[Approval]:
        """Wake the requests whose approvals have moved on. One read serves them all."""
        waiting = dict(self._waiters)
        unfinished = await self.database.read(approvals.unfinished)
        states = {approval.id: approval.state for approval in unfinished}
        self.pending = sum(state == "pending" for state in states.values())
        for approval_id, waiters in waiting.items():
            if states.get(approval_id) != "pending":
                waiters.decided.set()
            if approval_id not in states:
                waiters.ended.set()
        return unfinished


def _may_join(draft: Approval, earlier: Approval) -> bool:
    """Each form is a question of its own, but a call whose form was dismissed finds its approval again."""
    approver = "console" if draft.approver == "user" else draft.approver
    return earlier.approver == approver and earlier.session_id in (None, draft.session_id)


async def _decode_stored(data: bytes) -> jsonrpc.Json:
    try:
        message: jsonrpc.Json = await large_json.decode_message("approvals", data, max_depth=600)
    except (pool.JobFailed, ValueError) as error:
        raise StateError(f"a stored call or result cannot be read: {error}") from None
    return message
