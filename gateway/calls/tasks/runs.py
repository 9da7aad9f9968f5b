"""Work on a task that goes on between its caller's requests."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace

import trio

from gateway.calls.recording import Recorder
from gateway.calls.request import Request
from gateway.calls.tasks.repository import TaskRepository
from gateway.calls.tasks.task import Ending, Task
from gateway.concurrency import Backoff, CancelEvent
from gateway.errors import StateError
from gateway.observability.audit import AuditEntry
from gateway.protocol import translate
from gateway.protocol.jsonrpc import Json

log = logging.getLogger("gateway")


class Run:
    """Acts as the client of a call, whose real client polls. It is never gone."""

    streams = False

    def __init__(self, first: Request, task: Task) -> None:
        self.gone = CancelEvent()
        self.cancelled = CancelEvent()
        self.ended = CancelEvent()
        self.changed = trio.Event()
        self.message = task.subject.message
        self.questions: Json = {}
        self._answers: dict[str, trio.MemorySendChannel[Json]] = {}
        self.request = replace(
            first,
            params={"_meta": translate.foreign_meta(first.params)},
            capabilities=task.subject.capabilities,
            client=self,
            buffers=first.buffers.detach(),
            ask=self.ask,
            audit=AuditEntry(
                task.subject.tool, task.subject.tool.partition(".")[0], approval_id=task.approval_id
            ),
            origins=dict(first.origins),
            task=task,
        )

    def send(self, message: bytes) -> None:
        """A modern client is sent no requests."""

    def notify(self, message: Json) -> None:
        """The request whose stream could have carried it has been answered."""

    async def ask(self, method: str, params: Json) -> Json:
        key = f"input-{secrets.token_hex(8)}"
        self._answers[key], answers = trio.open_memory_channel[Json](1)
        self.questions[key] = {"method": method, "params": params}
        self.changed.set()
        try:
            return await answers.receive()
        finally:
            self.questions.pop(key, None)
            del self._answers[key]

    def answer(self, answers: Json) -> None:
        for key in [key for key in self.questions if isinstance(answers.get(key), dict)]:
            del self.questions[key]
            self._answers[key].send_nowait(answers[key])


# Gives the task's ending, or None if a server goes on with it.
Work = Callable[[Run], Awaitable[Ending | None]]


class Runs:
    """The runs of this process. Each leaves one audit record, unless its work clears the entry's `tool`."""

    def __init__(self, repository: TaskRepository, recorder: Recorder) -> None:
        self._repository = repository
        self._recorder = recorder
        self._runs: dict[str, Run] = {}

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    def of(self, task: Task) -> Run | None:
        return self._runs.get(task.id)

    def start(self, request: Request, task: Task, work: Work) -> Run:
        """The run takes over the bytes that `request` holds of its caller's budget."""
        run = self._runs[task.id] = Run(request, task)
        self._nursery.start_soon(self._run, run, task, work)
        return run

    async def finish(self) -> None:
        """At shutdown, wait for the endings to be stored."""
        while self._runs:
            await next(iter(self._runs.values())).ended.wait()

    async def _run(self, run: Run, task: Task, work: Work) -> None:
        request = run.request
        try:
            with request.buffers:
                with self._recorder.recording(request, only_if_sent=True):
                    ending = await work(run)
                if ending:
                    request.buffers.reply.set(len(ending.content))
                    await self._store(request, task, ending)
        except Exception:
            log.exception("a task failed inside the gateway")
        finally:
            del self._runs[task.id]
            run.changed.set()
            run.ended.set()

    async def _store(self, request: Request, task: Task, ending: Ending) -> None:
        """The call may not be repeated, so its ending waits here for as long as the state fails."""
        backoff = Backoff(0.2, 5)
        while True:
            try:
                await self._repository.end(request, task, ending)
                return
            except StateError as error:
                log.error("the ending of a task is not stored yet: %s", error)
            await trio.sleep(backoff.next_delay())
