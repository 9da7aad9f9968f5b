"""Tunes Python's garbage collector, and the allocator under it, for a process with many long-lived connections."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from mallopt(3)
_MIB = 1024 * 1024
_NEVER = 10**6


@contextmanager
def importing() -> Iterator[None]:
    """What modules make mostly stays for good, so it is scanned once, when it is new, and never again."""
    usual = gc.get_threshold()
    gc.set_threshold(2000, _NEVER, _NEVER)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*usual)


def tune() -> None:
    """Call it once, when start-up is over, in a process that runs only the gateway.

    What exists by then mostly stays, so it is never scanned again. By default a collection starts after 700
    new objects, fewer than the calls in flight hold, and full ones soon follow that walk every open stream.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    _reuse_large_buffers()


def _reuse_large_buffers() -> None:
    """glibc would give a large result's buffers back after each call, and fault them in again for the next.

    These are the thresholds that it moves to by itself once it has seen a buffer of 12 MiB.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 12 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 24 * _MIB)


def release_free_memory() -> None:
    """glibc gives back only the top of its heap by itself. Under load, the gaps below grow by megabytes a minute."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
