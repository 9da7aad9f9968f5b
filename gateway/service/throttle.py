"""One upstream's rate and concurrency limits. They belong to its name, so a reload cannot double them."""

import math

import trio

from gateway.config.model import Upstream
from gateway.errors import CallFailure
from gateway.policy.buckets import Allowance, tokens_in
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json


class Throttle:
    def __init__(self, name: str, settings: Upstream) -> None:
        self._name = name
        self._rate = settings.rate_limit
        self._concurrency = settings.max_concurrency or math.inf
        self._allowances: dict[str | None, Allowance] = {}
        self._slots: dict[str, trio.CapacityLimiter] = {}

    def reconfigure(self, settings: Upstream) -> None:
        if settings.rate_limit != self._rate:
            self._rate, self._allowances = settings.rate_limit, {}
        self._concurrency = settings.max_concurrency or math.inf
        for slots in self._slots.values():
            slots.total_tokens = self._concurrency

    @property
    def queued(self) -> int:
        return sum(slots.statistics().tasks_waiting for slots in self._slots.values())

    def check_rate(self, key_id: str, arguments: Json) -> None:
        if self._rate is None:
            return
        tokens = tokens_in(len(jsonrpc.encode(arguments))) if self._rate.tokens_per_minute else 0
        wait = self._allowance(key_id).admit(tokens, trio.current_time())
        if wait == math.inf:
            text = f"The arguments are larger than a whole minute's allowance for {self._name}. Send less."
            raise CallFailure("rate_limited", f"{text} The call did not run.")
        if wait:
            wait = math.ceil(wait * 1000) / 1000
            text = f"{self._name} is at its rate limit, so the call did not run. Try again in {wait:g} s."
            raise CallFailure("rate_limited", text, retry_after_secs=wait)

    def charge(self, key_id: str, result: Json) -> None:
        if self._rate and self._rate.tokens_per_minute:
            self._allowance(key_id).charge(tokens_in(len(jsonrpc.encode(result))), trio.current_time())

    def _allowance(self, key_id: str) -> Allowance:
        rate = self._rate
        assert rate is not None
        owner = key_id if rate.scope == "key" else None
        if owner not in self._allowances:
            self._allowances[owner] = Allowance(
                rate.requests_per_second, rate.tokens_per_minute, trio.current_time()
            )
        return self._allowances[owner]

    def slots(self, key_id: str) -> trio.CapacityLimiter | None:
        """Waiters are served in order. Take a slot before the next await, or `tidy` may drop the limiter."""
        if self._concurrency == math.inf:
            return None
        if key_id not in self._slots:
            self._slots[key_id] = trio.CapacityLimiter(self._concurrency)
        return self._slots[key_id]

    def tidy(self) -> None:
        """Forget the keys that are no different from new ones."""
        now = trio.current_time()
        self._slots = {key: slots for key, slots in self._slots.items() if slots.borrowed_tokens}
        self._allowances = {key: left for key, left in self._allowances.items() if not left.is_full(now)}
