"""Keeps tasks in the state, sealed, so that any process can answer for them."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NoReturn

import trio

from gateway.calls.authorize import AuthorizedCall
from gateway.calls.request import Request
from gateway.calls.tasks.task import Ending, Subject, Task, could_be_id, new_id, unknown_task
from gateway.config.model import Limits
from gateway.errors import StateError
from gateway.offload import large_json, pool
from gateway.policy.labels import Labels
from gateway.protocol import client_requests, jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import UpstreamTask
from gateway.store import tasks
from gateway.store.db import Database
from gateway.store.encryption import Sealer
from gateway.store.tasks import Quotas, TaskRow
from gateway.upstream.account import Account
from gateway.upstream.upstream import Upstream

log = logging.getLogger("gateway")

_CHUNK_BYTES = 256 * 1024  # sealing one holds the GIL for under a millisecond
_PRUNE_SECS = 60


class TaskRepository:
    """The tasks of all callers. Its methods raise StateError, except `keep`."""

    def __init__(
        self, database: Database, sealer: Sealer, process: str, limits: Callable[[], Limits]
    ) -> None:
        self.process = process
        self._database = database
        self._sealer = sealer
        self._limits = limits
        self._threads = trio.CapacityLimiter(2)

    def subject(self, request: Request, tool: str, upstream: Upstream, account: Account | None) -> Subject:
        return Subject(
            tool,
            request.principal.server,
            client_requests.relayable(request.capabilities),
            self._sealer.digest(upstream.address.encode(errors="replace")),
            account.id if account and upstream.is_per_person else None,
            request.from_view,
        )

    async def keep(self, request: Request, call: AuthorizedCall, labels: Labels, began: UpstreamTask) -> bool:
        """Store a server's task as `request.task`. If that cannot be done, the call must wait for the task."""
        upstream = call.upstream
        subject = replace(
            self.subject(request, call.tool.dotted, upstream, call.account),
            upstream_id=began.id,
            is_legacy=began.is_legacy,
            poll_ms=began.poll_ms,
            origins={call.source: sorted(labels)},
        )
        try:
            if request.task:  # it has waited for approval until now
                task = replace(request.task, process=None, updated_at=time.time(), subject=subject)
                if is_kept := await self.update(task):
                    request.task = task
                return is_kept
            # Another process would ask in another session, or ask its own copy of a program.
            is_local = began.is_legacy or upstream.stateful or upstream.connector.endpoint is None
            task = self.draft(request, subject, new_id(self.process if is_local else None), began.ttl_ms)
            task = replace(task, approval_id=call.approval.id if call.approval else None)
            request.task = await self.add(task, call.arguments)
        except StateError as error:
            log.error("a task is not stored, so its call waits for it: %s", error)
            return False
        return request.task is not None

    def draft(self, request: Request, subject: Subject, task_id: str, ttl_ms: int | None = None) -> Task:
        now, ttl = time.time(), self._limits().task_ttl_secs
        expires_at = now + (min(ttl, ttl_ms / 1000) if ttl_ms else ttl)
        return Task(task_id, request.principal.id, "working", None, None, now, now, expires_at, 0, subject)

    async def add(self, task: Task, arguments: Json) -> Task | None:
        """None if its caller has no room for another."""
        sealed = await self._seal(jsonrpc.encode(arguments), f"tasks/{task.id}/arguments")
        task = replace(task, stored_bytes=max(len(sealed), tasks.MIN_BYTES))
        return (
            task if await self._database.write(tasks.add, self._row(task), sealed, self._quotas()) else None
        )

    async def update(self, task: Task) -> bool:
        return await self._database.write(tasks.update, self._row(task))

    async def end(self, request: Request, task: Task, ending: Ending) -> Task | None:
        """The ended task, with the sources of what `request` obtained. None if it had ended already."""
        sealed = await self._seal(ending.content, f"tasks/{task.id}/ending")
        origins = {source: sorted(labels) for source, labels in request.origins.items()}
        task = replace(
            task,
            state=ending.state,
            process=None,
            updated_at=time.time(),
            stored_bytes=max(len(sealed), tasks.MIN_BYTES),
            subject=replace(task.subject, origins=origins),
        )
        return (
            task if await self._database.write(tasks.end, self._row(task), sealed, self._quotas()) else None
        )

    async def find(self, request: Request, task_id: object) -> Task:
        """The caller's own task, on the endpoint where it began. Raises RpcError for any other."""
        if could_be_id(task_id) and (
            row := await self._database.read(tasks.get, str(task_id), request.principal.id, time.time())
        ):
            task = self._task(row)
            if task.subject.endpoint == request.principal.server:
                return task
        raise unknown_task()

    async def waiting_for(self, request: Request, approval_id: str) -> Task | None:
        rows = await self._database.read(tasks.waiting_for, request.principal.id, approval_id, time.time())
        found = map(self._task, rows)
        return next((task for task in found if task.subject.endpoint == request.principal.server), None)

    async def arguments(self, task: Task) -> Json:
        """Empty if the task has ended meanwhile."""
        sealed = await self._database.read(tasks.sealed_content, task.id, has_ended=False)
        encoded = await self._open(sealed, f"tasks/{task.id}/arguments") if sealed else b"{}"
        try:
            message = await large_json.decode_message(
                task.owner, b'{"params":{"arguments":%b}}' % encoded, 600
            )
        except (pool.JobFailed, ValueError) as error:
            raise StateError(f"the arguments of a task cannot be read: {error}") from None
        arguments: Json = message["params"]["arguments"]
        return arguments

    async def ending(self, task: Task) -> Ending:
        if (sealed := await self._database.read(tasks.sealed_content, task.id, has_ended=True)) is None:
            raise unknown_task()
        return Ending(task.state, await self._open(sealed, f"tasks/{task.id}/ending"))

    async def run(self) -> NoReturn:
        """Deletes what has expired. After a failure it tries again in the next round."""
        while True:
            await trio.sleep(_PRUNE_SECS)
            try:
                while await self._database.read(tasks.expired, time.time()):
                    await self._database.write(tasks.prune, time.time())
            except StateError as error:
                log.debug("expired tasks are not deleted yet: %s", error)

    def _quotas(self) -> Quotas:
        limits = self._limits()
        return Quotas(limits.max_tasks_per_key, limits.max_kept_bytes_per_key, limits.max_kept_bytes)

    def _row(self, task: Task) -> TaskRow:
        sealed = self._sealer.seal(jsonrpc.encode(asdict(task.subject)), f"tasks/{task.id}/{task.owner}")
        return TaskRow(**{name: getattr(task, name) for name in TaskRow._fields[:-1]}, sealed=sealed)

    def _task(self, row: TaskRow) -> Task:
        subject = jsonrpc.decode_own(self._sealer.open(row.sealed, f"tasks/{row.id}/{row.owner}"))
        return Task(*row[:-1], Subject(**subject))

    async def _seal(self, content: bytes, place: str) -> str:
        def seal_all() -> str:
            starts = enumerate(range(0, len(content) or 1, _CHUNK_BYTES))
            return " ".join(
                self._sealer.seal(content[at : at + _CHUNK_BYTES], f"{place}/{n}") for n, at in starts
            )

        if len(content) <= _CHUNK_BYTES:
            return seal_all()
        return await trio.to_thread.run_sync(seal_all, limiter=self._threads)

    async def _open(self, sealed: str, place: str) -> bytes:
        def open_all() -> bytes:
            return b"".join(
                self._sealer.open(chunk, f"{place}/{n}") for n, chunk in enumerate(sealed.split(" "))
            )

        if len(sealed) <= _CHUNK_BYTES:
            return open_all()
        return await trio.to_thread.run_sync(open_all, limiter=self._threads)
