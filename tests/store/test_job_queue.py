"""The state's threads do not wait for the event loop between jobs."""

import threading
from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from gateway.store.job_queue import JobQueue


async def test_queued_jobs_run_in_order_while_the_loop_is_busy():
    queue, gate, last, ran = JobQueue("test", 1), threading.Event(), threading.Event(), []
    async with trio.open_nursery() as nursery:
        for job in (gate.wait, *(partial(ran.append, number) for number in range(5)), last.set):
            nursery.start_soon(queue.run, job)
            await wait_all_tasks_blocked()
        gate.set()
        assert last.wait(20)  # blocks the loop
    assert ran == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("abandon", [False, True])
async def test_cancelling_drops_only_a_job_that_has_not_begun(abandon):
    queue, began, gate, seen = JobQueue("test", 1), threading.Event(), threading.Event(), []

    async def running():
        await queue.run(lambda: began.set() or gate.wait(), abandon_on_cancel=abandon)
        seen.append("waited for")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(running)
        await trio.to_thread.run_sync(began.wait)
        nursery.start_soon(queue.run, lambda: seen.append("queued"))
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
        gate.set()
    with pytest.raises(ZeroDivisionError):
        await queue.run(lambda: 1 / 0)
    assert seen == ([] if abandon else ["waited for"])
