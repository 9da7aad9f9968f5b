"""Decides which requests are traced, before the SDK is asked for anything."""

import random
import time

from gateway.observability.otlp_settings import Sampling
from gateway.policy.rate_limit import TokenBucket

# Of the requests that are traced only because their caller asked, in one process.
CALLERS_BURST, CALLERS_PER_SECOND = 100, 10


class Sampler:
    """It draws lots, where the SDK's sampler goes by the trace id, which a caller can choose."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling
        self._allowance = TokenBucket(CALLERS_BURST, CALLERS_PER_SECOND, time.monotonic())

    def takes(self, traceparent: str | None) -> bool:
        is_drawn = random.random() < self.sampling.share
        if traceparent is None or not self.sampling.follows_caller:
            return is_drawn
        is_asked_for = bool(int(traceparent[-2:], 16) & 1)
        if is_drawn or not is_asked_for:
            return is_asked_for
        if self._allowance.wait_for(1, now := time.monotonic()):
            return False
        self._allowance.take(1, now)
        return True
