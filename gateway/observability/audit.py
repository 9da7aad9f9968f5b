"""A record of every call, written in batches so that no call waits for the database."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

import trio

from gateway import logs
from gateway.auth.principal import Principal
from gateway.config.model import Audit
from gateway.errors import StateError
from gateway.observability.audit_stream import AuditStream
from gateway.observability.metrics import Metrics
from gateway.policy.quotas import DailyQuota, FairShare
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.store import audit
from gateway.store.audit import CallRecord
from gateway.store.db import Database
from gateway.store.encryption import Sealer

log = logging.getLogger("gateway")

# One principal can take half of each.
MAX_WAITING_RECORDS = 100_000
MAX_WAITING_BYTES = 32 * 1024 * 1024
# No rate limit bounds the calls that are refused, so a quota for each principal bounds their content.
MAX_REFUSED_BYTES_PER_DAY = 16 * 1024 * 1024
_ALWAYS_KEPT_BYTES = 1024
_REFUSALS = frozenset(
    {"unknown_tool", "denied", "policy_denied", "invalid_arguments", "rate_limited", "circuit_open"}
    | {"unavailable", "input_required", "approval_pending", "approval_rejected", "approval_invalid"}
)
# A transaction is kept short, since every other writer waits for it.
_BATCH_RECORDS = 2000
_BATCH_BYTES = 4 * 1024 * 1024
MAX_KEPT_BYTES = 64 * 1024  # of one call's arguments, and of its result
_MAX_NAME_LENGTH = 300
_FLUSH_SECS = 0.25
_REPORT_SECS = 10
_PRUNE_SECS = 60


@dataclass(slots=True)
class AuditEntry:
    """A call's audit record in the making. The steps of the call fill it in."""

    tool: str = ""
    server: str = ""
    outcome: str = "cancelled"
    arguments: Json | None = None
    approval_id: str | None = None
    result: bytes = b""
    is_builtin: bool = False
    withheld_bytes: int = 0  # by the result budget
    parent: str | None = None  # for a call made by code, the request id of its `run_code`
    approval_secs: float = 0  # spent waiting for a person's decision, which is no part of the latency

    @contextmanager
    def awaiting_approval(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.approval_secs += time.perf_counter() - began


class AuditLog:
    """Queues records, and writes them to the state a few times a second."""

    def __init__(
        self,
        database: Database,
        sealer: Sealer,
        metrics: Metrics,
        settings: Callable[[], Audit],
        stream: AuditStream,
    ) -> None:
        self.stream = stream
        self._database = database
        self._sealer = sealer
        self._metrics = metrics
        self._settings = settings
        self._calls: list[CallRecord] = []
        self._owners: list[str] = []  # the principal id of each waiting call; names are not unique
        self._record_share = FairShare(MAX_WAITING_RECORDS)
        self._content_share = FairShare(MAX_WAITING_BYTES)
        self._refused_quota = DailyQuota(MAX_REFUSED_BYTES_PER_DAY)
        self._recorded = trio.Event()
        self._batch_ready = trio.Event()
        self._shed: Counter[tuple[str, str]] = Counter()  # by what was shed and whose, until it is logged
        self._reported_at: float | None = None
        self._flushing = trio.Lock()

    @property
    def waiting(self) -> int:
        return len(self._calls)

    def record_call(self, principal: Principal, entry: AuditEntry, seconds: float) -> None:
        self._metrics.count_call(entry.server, entry.outcome, seconds)
        self._metrics.calls_by_kind[principal.kind] += 1
        log.debug(
            "%s called %s: %s in %.1f ms",
            principal.name,
            entry.tool[:_MAX_NAME_LENGTH],
            entry.outcome,
            seconds * 1000,
        )
        has_room = self._record_share.has_room(principal.id, 1)
        arguments = b"" if entry.arguments is None else jsonrpc.encode(entry.arguments)
        request_id = logs.request_id.get()
        sealed = self._sealed_content(principal, request_id, arguments, entry) if has_room else None
        record = CallRecord(
            time.time(),
            request_id,
            principal.name,
            entry.server,
            logs.printable(entry.tool[:_MAX_NAME_LENGTH]),
            entry.outcome,
            round(seconds * 1000, 2),
            len(arguments),
            len(entry.result),
            entry.approval_id,
            sealed,
            principal.id if principal.kind == "person" else None,
            principal.client,
            principal.address,
            entry.parent,
            entry.withheld_bytes,
        )
        if self.stream.queues:  # it has its own queue, and does not wait for the state
            self.stream.record_call(record)
        if not has_room:
            self._shed["are lost, as too many wait to be written", _described(principal)] += 1
            self._metrics.audit_records_lost += 1
            return
        self._record_share.take(principal.id, 1)
        if sealed:
            self._content_share.take(principal.id, len(sealed))
        if len(self._calls) >= _BATCH_RECORDS or self._content_share.total >= _BATCH_BYTES:
            self._batch_ready.set()
        self._owners.append(principal.id)
        self._calls.append(record)
        self._recorded.set()

    def _sealed_content(
        self, principal: Principal, request_id: str, arguments: bytes, entry: AuditEntry
    ) -> str | None:
        settings = self._settings()
        if not (settings.arguments or settings.results):
            return None
        parts = [(b"arguments", settings.arguments, arguments), (b"result", settings.results, entry.result)]
        members = b",".join(
            b'"%b":%b' % (name, _bounded(value)) for name, wanted, value in parts if wanted and value
        )
        if members and (reason := self._reason_to_omit(principal.id, entry, len(members))):
            self._metrics.audit_content_omitted += 1
            self._shed[f"have no arguments or result (content_omitted: {reason})", _described(principal)] += 1
            members = b'"content_omitted":"%b"' % reason.encode()
        return self._sealer.seal(b"{%b}" % members, f"calls/{request_id}")

    def _reason_to_omit(self, owner: str, entry: AuditEntry, size: int) -> str | None:
        if not self._content_share.has_room(owner, size * 4 // 3):  # it waits as base64
            return "backlog"
        if size <= _ALWAYS_KEPT_BYTES or not _was_refused(entry):
            return None
        return None if self._refused_quota.spend(owner, size, trio.current_time()) else "quota"

    def content_of(self, record: CallRecord) -> Json:
        if record.sealed is None:
            return {}
        content: Json = jsonrpc.decode_exact(
            self._sealer.open(record.sealed, f"calls/{record.request_id}"), max_depth=600
        )
        return content

    async def run(self) -> NoReturn:
        """Records that cannot be written wait for the next try, up to the limits above."""
        prune_at = log_at = 0.0
        try:
            while True:
                if not (self._calls or self._shed):
                    self._recorded = trio.Event()
                    with trio.move_on_after(max(0, min(prune_at - time.time(), _PRUNE_SECS))):
                        await self._recorded.wait()
                with trio.move_on_after(_FLUSH_SECS):
                    # After a failure it waits the whole time, however much is queued.
                    await (self._batch_ready.wait if self._reported_at is None else trio.sleep_forever)()
                self._batch_ready = trio.Event()
                await self.flush()
                if self._shed and time.time() >= log_at:
                    log_at = time.time() + _REPORT_SECS
                    self._log_shed()
                if time.time() >= prune_at and not await self._prune():
                    prune_at = time.time() + min(_PRUNE_SECS, self._settings().retention_days * 86400)
        finally:
            with trio.CancelScope(shield=True):
                await self.flush()
            self._log_shed()
            if self._calls:
                log.error("%d audit records are lost, as the state cannot be written", len(self._calls))

    async def flush(self) -> None:
        """Writes what is waiting now, or stops at the first failure."""
        async with self._flushing:
            left = len(self._calls)
            while left > 0:
                calls = self._next_batch()
                try:
                    await self._database.write(audit.append, calls)
                except StateError as error:
                    self._report_failure(error)
                    return
                left -= len(calls)
                self._dequeue(calls)
                if self._reported_at is not None:
                    self._reported_at = None
                    lost = self._metrics.audit_records_lost
                    log.warning("the audit log is written again; %d records lost", lost)

    def _next_batch(self) -> list[CallRecord]:
        calls, size = self._calls[:_BATCH_RECORDS], 0
        for count, call in enumerate(calls, 1):
            size += len(call.sealed or "")
            if size >= _BATCH_BYTES:
                return calls[:count]
        return calls

    def _dequeue(self, calls: list[CallRecord]) -> None:
        owners = self._owners[: len(calls)]
        del self._calls[: len(calls)], self._owners[: len(calls)]
        for owner, count in Counter(owners).items():
            self._record_share.release(owner, count)
        for owner, call in zip(owners, calls, strict=True):
            if call.sealed:
                self._content_share.release(owner, len(call.sealed))

    def _log_shed(self) -> None:
        for (what, whose), count in self._shed.items():
            log.warning("%d audit records of %s %s", count, logs.printable(whose), what)
        self._shed.clear()

    def _report_failure(self, error: StateError) -> None:
        self._metrics.audit_write_failures += 1
        if self._reported_at is None or trio.current_time() - self._reported_at >= _REPORT_SECS:
            self._reported_at = trio.current_time()
            counts = len(self._calls), self._metrics.audit_records_lost
            log.error("the audit log is not being written (%d records waiting, %d lost): %s", *counts, error)

    async def _prune(self) -> bool:
        try:
            return await self._database.write(
                audit.prune, time.time() - self._settings().retention_days * 86400
            )
        except StateError:
            return False  # the next flush reports it


def _described(principal: Principal) -> str:
    return f"the {'person' if principal.kind == 'person' else 'key'} {principal.name}"


def _was_refused(entry: AuditEntry) -> bool:
    """Whether the call may have ended without being counted by a rate limit."""
    if entry.outcome == "cancelled":
        return entry.approval_id is not None
    return entry.outcome in _REFUSALS or (entry.outcome == "rpc_error" and not entry.server)


def _bounded(encoded: bytes) -> bytes:
    if len(encoded) <= MAX_KEPT_BYTES:
        return encoded
    return jsonrpc.encode({"truncated": encoded[:MAX_KEPT_BYTES].decode(errors="ignore")})
