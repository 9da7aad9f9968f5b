"""Background tasks of one upstream."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from gateway import logs
from gateway.concurrency import Backoff
from gateway.errors import UpstreamFailure

log = logging.getLogger("gateway")

_BEST_EFFORT_SECS = 2
_STABLE_SECS = 60


class BackgroundTasks:
    """An upstream's nursery. A task that fails is logged, and does not cancel the others."""

    def __init__(self, server: str) -> None:
        self.best_effort_pending = 0
        self.children: set[int] = set()  # the ids of the programs that its tasks run
        self._server = server
        self._nursery: trio.Nursery | None = None
        # After a reload, a call can reach a new upstream before `run` has begun.
        self._queued: list[tuple[Any, ...]] | None = []

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._nursery:
            try:
                for job in self._queued or ():
                    self._nursery.start_soon(self._run_logged, *job)
                self._queued = None
                task_status.started()
                await trio.sleep_forever()
            finally:
                self._nursery = None

    def start(self, work: Callable[..., Awaitable[object]], *arguments: Any) -> trio.CancelScope:
        """Returns a scope that stops the task. Once the upstream has stopped, nothing starts."""
        scope = trio.CancelScope()
        if self._nursery is not None:
            self._nursery.start_soon(self._run_logged, scope, work, arguments)
        elif self._queued is not None:
            self._queued.append((scope, work, arguments))
        return scope

    def start_best_effort(self, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Send something that no one waits for, such as a cancellation."""
        self.best_effort_pending += 1
        self.start(self._run_best_effort, work, arguments)

    async def run_with_restarts(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run a long-lived task until it returns. If it raises, log that and restart it with backoff."""
        backoff = Backoff(0.25, 5)
        while True:
            began = trio.current_time()
            try:
                return await work()
            except Exception:
                log.exception("server %s: a background task failed, and is restarted", self._server)
            if trio.current_time() - began > _STABLE_SECS:
                backoff.reset()
            await trio.sleep(backoff.next_delay())

    async def _run_best_effort(
        self, work: Callable[..., Awaitable[object]], arguments: tuple[Any, ...]
    ) -> None:
        try:
            await best_effort(work, *arguments)
        finally:
            self.best_effort_pending -= 1

    async def _run_logged(
        self, scope: trio.CancelScope, work: Callable[..., Awaitable[object]], arguments: tuple[Any, ...]
    ) -> None:
        logs.request_id.set("")  # it may outlive the request that happened to start it
        try:
            with scope:
                await work(*arguments)
        except Exception:
            log.exception("server %s: a background task failed", self._server)


async def best_effort(
    work: Callable[..., Awaitable[object]], *arguments: Any, timeout_secs: float = _BEST_EFFORT_SECS
) -> None:
    """Run `work` briefly, even if cancelled, and ignore a failure of the upstream."""
    with trio.move_on_after(timeout_secs, shield=True):
        try:
            await work(*arguments)
        except UpstreamFailure as failure:
            log.debug("an upstream missed a best-effort message: it %s", failure)
