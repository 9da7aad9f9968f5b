from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Tripwire:
    """An event that also cancels the blocks it guards, so that waiting on several things needs no tasks."""

    __slots__ = ("_scopes", "tripped")

    def __init__(self) -> None:
        self.tripped = False
        self._scopes: set[trio.CancelScope] = set()

    def trip(self) -> None:
        self.tripped = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def guard(self) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as scope:
            if self.tripped:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.remove(scope)

    async def wait(self) -> None:
        with self.guard():
            await trio.sleep_forever()
