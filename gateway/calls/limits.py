"""The limits that a call must pass before it is sent."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext

import trio

from gateway.auth.principal import Principal
from gateway.calls.authorize import AuthorizedCall, ResourceRequest
from gateway.calls.buffers import LIMIT_NAMES
from gateway.calls.byte_budget import ByteBudget
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.concurrency import SharedDeadline
from gateway.config.model import Limits
from gateway.errors import CallFailure
from gateway.fleet.fleet import Fleet
from gateway.fleet.limits import Slot


class _Counted:
    """Counts a caller's call during its block. Every call has one, and a generator would cost more."""

    __slots__ = ("_caller", "_counts")

    def __init__(self, counts: dict[str, int], caller: str) -> None:
        self._counts, self._caller = counts, caller

    def __enter__(self) -> None:
        self._counts[self._caller] = self._counts.get(self._caller, 0) + 1

    def __exit__(self, *_: object) -> None:
        if (others := self._counts.pop(self._caller) - 1) > 0:
            self._counts[self._caller] = others


class CallLimits:
    """Applies a caller's limit on calls in flight, and an upstream's rate and concurrency limits."""

    def __init__(
        self, fleet: Fleet, settings: Callable[[], Limits], replies: ByteBudget, shutdown: SharedDeadline
    ) -> None:
        self._fleet = fleet
        self._settings = settings
        self._replies = replies
        self._shutdown = shutdown
        self._in_flight: dict[str, int] = {}

    def in_flight(self, principal: Principal) -> AbstractContextManager[None]:
        if self._in_flight.get(principal.id, 0) >= (most := self._settings().max_calls_per_key):
            text = f"This key already has {most} calls in flight (limits.max_calls_per_key). The call did not run."
            raise CallFailure("rate_limited", text, retry_after_secs=1)
        if self._replies.is_exhausted(principal.id):
            text = f"This key has too many unread replies ({LIMIT_NAMES}). The call did not run."
            raise CallFailure("rate_limited", text, retry_after_secs=1)
        return _Counted(self._in_flight, principal.id)

    async def admit(
        self, request: Request, call: AuthorizedCall | ResourceRequest
    ) -> AbstractAsyncContextManager[float]:
        """Refuses a call, or gives a block that holds its place under `max_concurrency`, and yields its deadline."""
        upstream, limits = call.upstream, self._fleet.limits[call.upstream.name]
        deadline = trio.current_time() + upstream.settings.timeout_secs  # the queue counts against it
        self._fleet.refuse_if_paused(upstream.name)
        upstream.health.raise_if_unavailable()
        if call.task:  # its call was counted, and polls would use up the limits
            return nullcontext(trio.current_time() + call.task.wait_secs if call.task.wait_secs else deadline)
        await limits.check_rate(request.principal.id, call.arguments)
        slot = limits.slot(request.principal.id)
        return self._holding(slot, upstream.name, deadline) if slot else nullcontext(deadline)

    @asynccontextmanager
    async def _holding(self, slot: Slot, server: str, deadline: float) -> AsyncIterator[float]:
        try:
            if not slot.take_if_free():
                await self._wait_for(slot, server, deadline)
            yield deadline
        finally:
            await slot.release()

    async def charge(
        self, request: Request, call: AuthorizedCall | ResourceRequest, outcome: Outcome
    ) -> None:
        """Count the result against `tokens_per_minute`, unless a reload has removed the upstream meanwhile."""
        if not outcome.task and (limits := self._fleet.limits.get(call.upstream.name)):
            await limits.charge(request.principal.id, outcome.result)

    async def _wait_for(self, slot: Slot, server: str, deadline: float) -> None:
        with self._shutdown.move_on_at(deadline):
            await slot.take()
            return
        text = f"Time ran out while this key's other calls to {server} went first (max_concurrency)."
        raise CallFailure("timeout", f"{text} The call did not run.")
