"""Whether an upstream should get calls: its health checks, and its circuit breaker."""

import logging
import math
from collections.abc import Callable
from typing import NoReturn

import trio

from gateway.config.model import HealthCheck, UpstreamSettings
from gateway.errors import CallFailure, UpstreamFailure
from gateway.net.http_client import bad_response
from gateway.policy.breaker import Breaker, BreakerState
from gateway.shortage import LocalShortage
from gateway.upstream.connector import Connector, Inconclusive
from gateway.upstream.evidence import Evidence

log = logging.getLogger("gateway")

_FAILURES_TO_UNHEALTHY = 2
_RECHECK_SECS = 5


class Health:
    """An upstream's health checks and circuit breaker."""

    def __init__(
        self,
        name: str,
        settings: UpstreamSettings,
        connector: Connector,
        evidence: Evidence,
        on_change: Callable[[], None],
        on_breaker: Callable[[BreakerState, str], None],
    ) -> None:
        self.problem: str | None = None
        breaker = settings.circuit_breaker
        self.breaker = Breaker(breaker.failures, breaker.cooldown_secs, self._on_transition, evidence.failed)
        self.breaker_reason = ""
        self._name = name
        self._settings = settings
        self._connector = connector
        self._evidence = evidence
        self._on_change = on_change
        self._on_breaker = on_breaker
        self.silent_secs = 0.0  # spent on calls that timed out, since the last answer
        self._failed_checks = 0
        self._awaiting_trial = False
        self._check_wait = trio.CancelScope()
        self._breaker_wait = trio.CancelScope()

    def reconfigure(self, settings: UpstreamSettings) -> None:
        old, self._settings = self._settings, settings
        self.breaker.threshold = settings.circuit_breaker.failures
        self.breaker.cooldown_secs = settings.circuit_breaker.cooldown_secs
        if settings.circuit_breaker != old.circuit_breaker:
            self._breaker_wait.cancel()
        if settings.health_check != old.health_check:
            self._check_wait.cancel()

    @property
    def is_checked(self) -> bool:
        """False for a REST API with no health path."""
        return self._settings.health_check is not None or self._connector.has_probe

    @property
    def circuit_open(self) -> bool:
        return self.breaker.state != "closed" and not self._awaiting_trial

    def raise_if_unavailable(self) -> None:
        now = trio.current_time()
        if self.breaker.refuses(now):
            wait = max(1, math.ceil(self.breaker.retry_at - now))
            text = f"The server {self._name} keeps failing, so the call did not run. Try again in {wait} s."
            raise CallFailure("circuit_open", text, retry_after_secs=wait)
        if self.problem:
            text = f"The server {self._name} is unhealthy: it {self.problem}. The call did not run."
            raise CallFailure("unavailable", f"{text} Try again later.", retry_after_secs=_RECHECK_SECS)

    def admit(self) -> int:
        """Return a breaker ticket for a call, or raise CallFailure."""
        self.raise_if_unavailable()
        ticket = self.breaker.admit(trio.current_time())
        assert ticket is not None
        return ticket

    def _on_transition(self, state: BreakerState, reason: str) -> None:
        log.log(
            logging.WARNING if state == "open" else logging.INFO,
            "server %s: breaker %s: %s",
            self._name,
            state,
            reason,
        )
        self._awaiting_trial = False
        if state == "open":
            self.breaker_reason = reason
        self._breaker_wait.cancel()
        self._on_breaker(state, reason)
        self._on_change()

    async def check_loop(self) -> NoReturn:
        due = self._check.path is not None  # else the first listing is as good as a probe
        while True:
            if not self.is_checked:
                self._record_check(None)
            elif due:
                self._record_check(await self._probe())
            interval = self._check.interval_secs
            with trio.CancelScope() as self._check_wait:
                await trio.sleep(min(interval, _RECHECK_SECS) if self._failed_checks else interval)
            due = True

    async def check_now(self) -> None:
        """Check once, for `check --connect`. Listing a REST API sends no request, so it proves nothing."""
        if self._check.path or not self._connector.has_probe:
            failure = await self._probe()
            self.problem = str(failure) if failure else None

    def _record_check(self, failure: UpstreamFailure | None) -> None:
        if isinstance(failure, LocalShortage):
            return
        self._failed_checks = self._failed_checks + 1 if failure else 0
        problem = str(failure) if self._failed_checks >= _FAILURES_TO_UNHEALTHY else None
        if problem != self.problem:
            self.problem = problem
            self._on_change()

    async def breaker_probe_loop(self) -> NoReturn:
        """Probe after each cool-down: the tools are unlisted meanwhile, so no trial call may come."""
        probed = -1
        while True:
            self.breaker.refuses(trio.current_time())
            ticket = self.breaker.ticket
            if self.breaker.state == "half_open" and ticket != probed:
                probed = ticket
                await self._probe_breaker(ticket)
                continue
            with trio.CancelScope() as self._breaker_wait:
                await trio.sleep_until(self.breaker.retry_at if self.breaker.state == "open" else math.inf)

    async def _probe_breaker(self, ticket: int) -> None:
        problem = await self._probe()
        if problem is None:
            self.breaker.succeeded(ticket, "a probe")
        elif not isinstance(problem, Inconclusive | LocalShortage):
            self.breaker.failed(ticket, f"it {problem}", trio.current_time())
        elif ticket == self.breaker.ticket:
            self._awaiting_trial = True  # the tools are listed again, and a real call decides
            self._on_change()

    @property
    def _check(self) -> HealthCheck:
        return self._settings.health_check or HealthCheck()

    async def _probe(self) -> UpstreamFailure | None:
        """Run one health check, and return its failure, if any."""
        failure = await self._send_probe()
        if failure is None:
            self._evidence.reached()
        elif not isinstance(failure, LocalShortage):
            self._evidence.failed(f"it {failure}")
        return failure

    async def _send_probe(self) -> UpstreamFailure | None:
        check = self._check
        try:
            with trio.move_on_after(check.timeout_secs):
                endpoint = self._connector.endpoint
                await (endpoint.check(check.path) if endpoint and check.path else self._connector.probe())
                return None
        except UpstreamFailure as failure:
            # It is up, and people's own accounts may work although the one for checks does not.
            credential = self._settings.credential
            only_refused = not failure.fault and not isinstance(failure, LocalShortage)
            if only_refused and credential and credential.per == "person":
                return None
            return None if failure.code == "account_required" else failure
        except MemoryError:
            return LocalShortage("memory")
        except Exception:
            log.exception("server %s: a health check broke", self._name)
            return bad_response("could not be checked; the gateway's log has the cause")
        return bad_response(f"did not answer a health check within {check.timeout_secs:g} s")
