"""A circuit breaker. The time is always an argument."""

from collections.abc import Callable
from typing import Literal

BreakerState = Literal["closed", "open", "half_open"]


class Breaker:
    """A circuit breaker for one upstream.

    `admit` gives a call a ticket, which it passes back with its outcome. Each change of state starts a new
    ticket number, so the outcome of a call admitted before the change is ignored.
    """

    def __init__(
        self,
        threshold: int,
        cooldown_secs: float,
        on_change: Callable[[BreakerState, str], None],
        on_failure: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.threshold = threshold
        self.cooldown_secs = cooldown_secs
        self.state: BreakerState = "closed"
        self.ticket = 0
        self._on_change = on_change
        self._on_failure = on_failure
        self._failures = 0
        self._opened_at = 0.0
        self._trial_running = False

    @property
    def retry_at(self) -> float:
        return self._opened_at + self.cooldown_secs

    def refuses(self, now: float) -> bool:
        if self.state == "open" and now >= self.retry_at:
            self._transition("half_open", "the cool-down has ended")
        return self.state == "open" or self._trial_running

    def admit(self, now: float) -> int | None:
        """A ticket, or None if the call must be refused. When half open, one call at a time is the trial."""
        if self.refuses(now):
            return None
        self._trial_running = self.state == "half_open"
        return self.ticket

    def succeeded(self, ticket: int, what: str = "a trial call") -> None:
        if ticket == self.ticket:
            self._failures = 0
            if self.state == "half_open":
                self._transition("closed", f"{what} succeeded")

    def failed(self, ticket: int, reason: str, now: float) -> None:
        self._on_failure(reason)
        if ticket != self.ticket or self.state == "open":
            return
        self._failures += 1
        if self.state == "half_open":
            self._opened_at = now
            self._transition("open", f"still failing: {reason}")
        elif self._failures >= self.threshold:
            self._opened_at = now
            self._transition("open", f"{self._failures} failed in a row; the last: {reason}")

    def abandoned(self, ticket: int) -> None:
        """The call ended in a way that says nothing about the upstream."""
        if ticket == self.ticket:
            self._trial_running = False

    def _transition(self, state: BreakerState, reason: str) -> None:
        self.state, self._failures, self._trial_running = state, 0, False
        self.ticket += 1
        self._on_change(state, reason)
