"""What calls and checks have shown of an upstream. It is only displayed, and never refuses a call."""

import time
from collections.abc import Callable
from typing import NamedTuple

from gateway.errors import UpstreamFailure
from gateway.protocol.jsonrpc import Json

# With no health check, an answer says nothing after the time in which a check would have come.
FRESH_SECS = 60


class Failure(NamedTuple):
    """The latest thing that went wrong."""

    at: float
    reason: str  # a clause, such as "it answered HTTP 401"
    # A call was turned away. A check cannot disprove that, since it may need no credential.
    refused: bool


class Evidence:
    """The latest failure and the latest answers. Times are by the wall clock, so that processes can compare theirs."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        """`on_change` is called at the first answer, and when `failing` changes."""
        self.failure: Failure | None = None
        self.failing = False
        self.served_at = 0.0  # a call was accepted
        self.reached_at = 0.0  # anything was answered: a call, a listing or a check
        self._on_change = on_change

    def served(self) -> None:
        is_news = self.failing or not self.reached_at
        self.served_at = self.reached_at = time.time()
        self.failing = False
        if is_news:
            self._on_change()

    def reached(self) -> None:
        is_first, self.reached_at = not self.reached_at, time.time()
        if self.failing and self.failure and not self.failure.refused:
            self.failing = False
            self._on_change()
        elif is_first:
            self._on_change()

    def failed(self, reason: str, *, refused: bool = False) -> None:
        self.failure = Failure(time.time(), reason, refused)
        if not self.failing:
            self.failing = True
            self._on_change()

    def call_failed(self, failure: UpstreamFailure, *, own_account: bool) -> None:
        """What concerns only one person's account, or the gateway's own limits, is left out."""
        if failure.fault:
            self.failed(f"it {failure}")
        elif failure.code == "upstream_error" and not own_account:
            self.failed(f"it {failure}", refused=True)

    def as_json(self) -> Json:
        failure = self.failure and list(self.failure)
        return {"failure": failure, "served_at": self.served_at, "reached_at": self.reached_at}

    def merge(self, other: Json) -> None:
        """Add what another process has seen. `on_change` is not called, since that process reports it."""
        if other["failure"] and (self.failure is None or other["failure"][0] > self.failure.at):
            self.failure = Failure(*other["failure"])
        self.served_at = max(self.served_at, other["served_at"])
        self.reached_at = max(self.reached_at, other["reached_at"])
        if self.failure:
            self.failing = self.failure.at >= (self.served_at if self.failure.refused else self.reached_at)
