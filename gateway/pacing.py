"""Runs long work on the event loop in short slices, with pauses in which other tasks run."""

import time
from collections.abc import Iterator

import trio

# Work that yields wherever it may be interrupted, for `run_in_slices` or `run_at_once`.
Steps = Iterator[None]

# Shares of the event loop's time. All pacers with the same share divide it between them.
STREAM_SHARE = 0.25  # for input that may never end
BULK_SHARE = 0.75  # for work that ends, and that someone waits for

LARGE_MESSAGE_BYTES = 256 * 1024

_SECS_PER_BYTE = 1.5e-8  # to parse a message of long strings and encode it again
_SLICE_SECS = 0.002
_WINDOW_SECS = 1
_next_turn = trio.lowlevel.RunVar[dict[float, float]]("next_turn")
_LARGE_READS_PER_TURN = 4
_large_reads = trio.lowlevel.RunVar[trio.Semaphore]("large_reads")


class Pacer:
    """Counts one task's CPU time, and pauses it after each slice. Less than a slice a second never waits.

    A checkpoint alone would not do: a call takes many turns of the loop, and would wait a slice at each.
    """

    __slots__ = ("_counted_until", "_share", "_spent", "_window_ends")

    def __init__(self, share: float) -> None:
        self._share = share
        self._spent = 0.0
        self._window_ends = 0.0
        self._counted_until = time.thread_time()

    def restart(self) -> None:
        """Do not count the time since the last `pace`. Call it after a wait, in which other tasks ran."""
        self._counted_until = time.thread_time()

    async def pace(self, extra_secs: float = 0) -> None:
        """Count the CPU time since the last `pace` or `restart`, and pause if a slice is used up."""
        if (now := trio.current_time()) > self._window_ends:
            self._spent, self._window_ends = 0, now + _WINDOW_SECS
        before, self._counted_until = self._counted_until, time.thread_time()
        self._spent += self._counted_until - before + extra_secs
        if self._spent < _SLICE_SECS:
            return
        turns = _next_turn.get({})
        _next_turn.set(turns)
        began = max(now - self._spent, turns.get(self._share, now - self._spent))
        turns[self._share], self._spent = began + self._spent / self._share, 0
        await trio.sleep_until(turns[self._share])
        self.restart()


def run_at_once(steps: Steps) -> None:
    for _ in steps:
        pass


async def take_turn(message_bytes: int) -> None:
    """Wait before work on a large message that cannot be sliced, so that several do not run back to back."""
    await Pacer(BULK_SHARE).pace(message_bytes * _SECS_PER_BYTE)


async def join_chunks(chunks: list[bytes]) -> bytes:
    """Empties the list. Filling new memory can take as long as the parsing that follows, so it pauses in between."""
    if len(chunks) == 1:
        return chunks.pop()
    pacer, joined = Pacer(BULK_SHARE), b"".join(chunks)
    chunks.clear()
    await pacer.pace()
    return joined


async def wait_for_read_turn() -> None:
    """Wait before parsing a large read, so that a burst on many connections spreads over turns of the loop.

    It goes by size because the sender is not known until the bytes are parsed.
    """
    try:
        slots = _large_reads.get()
    except LookupError:
        _large_reads.set(slots := trio.Semaphore(_LARGE_READS_PER_TURN))
    await slots.acquire()  # it always yields, so a slot is held until the next turn
    slots.release()


async def run_in_slices(steps: Steps) -> None:
    """Work shorter than a slice runs with no checkpoint."""
    pacer, due = Pacer(BULK_SHARE), 0.0
    for _ in steps:
        if time.perf_counter() >= due:  # far cheaper than reading the CPU clock at each step
            await pacer.pace()
            due = time.perf_counter() + _SLICE_SECS / 4
