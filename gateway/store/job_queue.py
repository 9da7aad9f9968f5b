"""Threads that work through a queue of blocking jobs by themselves."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

import trio
from trio.lowlevel import Abort

T = TypeVar("T")


class JobQueue:
    """Runs jobs in the order of asking.

    `trio.to_thread` with a limiter starts a job only after the event loop has seen the last one end. That is one
    job for each turn of the loop, so a flood of ordinary calls would starve every call that needs the state.
    """

    def __init__(self, name: str, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, name)

    async def run(self, job: Callable[[], T], *, abandon_on_cancel: bool = False) -> T:
        """Cancelling drops a job that has not begun. One that has is waited for, or else abandoned."""
        await trio.lowlevel.checkpoint_if_cancelled()
        task, token, waiting = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token(), True
        future = self._executor.submit(copy_context().run, job)

        def wake() -> None:
            if waiting:
                trio.lowlevel.reschedule(task)

        def on_done(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(wake)

        def on_cancel(_: object) -> Abort:
            nonlocal waiting
            waiting = not (future.cancel() or abandon_on_cancel)
            return Abort.FAILED if waiting else Abort.SUCCEEDED

        future.add_done_callback(on_done)
        await trio.lowlevel.wait_task_rescheduled(on_cancel)
        return future.result()

    def close(self) -> None:
        self._executor.shutdown(wait=False)
