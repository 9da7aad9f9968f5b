"""Small tools for waiting and cancelling, on top of trio."""

import math
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import trio


def next_tick(secs: float) -> float:
    """When a poll with this period is next due: on a multiple of it, but never much sooner than a period from now.

    Polls then wake the event loop together. A wake-up costs an idle process more than the work that it does.
    """
    now = trio.current_time()
    return max((now // secs + 1) * secs, now + 0.8 * secs)


class CancelEvent:
    """An event that also cancels blocks of code when it is set, so waiting on several things needs no tasks."""

    __slots__ = ("_is_set", "_scopes")

    def __init__(self) -> None:
        self._is_set = False
        self._scopes: set[trio.CancelScope] = set()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def cancels(self) -> Iterator[trio.CancelScope]:
        """A block that is cancelled as soon as the event is set."""
        with trio.CancelScope() as scope:
            if self._is_set:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.remove(scope)

    async def wait(self) -> None:
        with self.cancels():
            await trio.sleep_forever()


class Backoff:
    """Doubling delays, jittered so that many gateways do not return at the same moment."""

    def __init__(self, first_secs: float, longest_secs: float) -> None:
        self._first = self._next = first_secs
        self._longest = longest_secs

    def next_delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay * random.uniform(0.6, 1)

    def reset(self) -> None:
        self._next = self._first


class SharedDeadline:
    """A deadline that can be imposed later on many blocks at once, as at shutdown."""

    def __init__(self) -> None:
        self._deadline = math.inf
        self._scopes: set[trio.CancelScope] = set()

    def expire_after(self, seconds: float) -> None:
        self._deadline = min(self._deadline, trio.current_time() + seconds)
        for scope in self._scopes:
            scope.deadline = min(scope.deadline, self._deadline)

    def move_on_at(self, deadline: float) -> AbstractContextManager[trio.CancelScope]:
        """Like `trio.move_on_at`, but it ends no later than the shared deadline."""
        return _ListedScope(trio.CancelScope(deadline=min(deadline, self._deadline)), self._scopes)


class _ListedScope:
    """A cancel scope that is in `scopes` during its block. Every call has one, and a generator would cost more."""

    __slots__ = ("_scope", "_scopes")

    def __init__(self, scope: trio.CancelScope, scopes: set[trio.CancelScope]) -> None:
        self._scope, self._scopes = scope, scopes

    def __enter__(self) -> trio.CancelScope:
        self._scopes.add(self._scope)
        return self._scope.__enter__()

    def __exit__(self, *error: Any) -> bool:
        self._scopes.remove(self._scope)
        return self._scope.__exit__(*error)
