"""Waiting for a condition, instead of for a length of time."""

import inspect

import trio

PATIENCE_SECS = 10


async def eventually(condition, within=PATIENCE_SECS):
    """Returns the first true value of `condition`, a function that may be async."""
    with trio.move_on_after(within):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await trio.sleep(0.01)
    raise AssertionError(f"still false after {within} s: {inspect.getsource(condition).strip()}")


async def together(*coroutines):
    """Runs coroutines at the same time and returns their results in order."""
    results = [None] * len(coroutines)

    async def run(index):
        results[index] = await coroutines[index]

    async with trio.open_nursery() as nursery:
        for index in range(len(coroutines)):
            nursery.start_soon(run, index)
    return results
