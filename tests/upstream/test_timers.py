"""Health checks, cool-downs, backoff and refresh at their default lengths, on a mock clock."""

import itertools
import math
from types import SimpleNamespace

import pytest
import trio

from gateway.catalog.profile import ServerProfile
from gateway.concurrency import next_tick
from gateway.config.model import Server
from gateway.errors import CallFailure, UpstreamFailure
from gateway.upstream import upstream as upstream_module
from gateway.upstream.connector import Inconclusive
from gateway.upstream.upstream import Upstream

DOWN = UpstreamFailure("unavailable", "refused the connection", may_have_run=False)
HANG = object()


class FakeConnector:
    """Records the time of each request. `failure` is None, an exception to raise, or `HANG`."""

    has_probe = True
    profile = ServerProfile()

    def __init__(self):
        self.failure = None
        self.tools = []
        self.probes, self.listings = [], []
        self.closed = False
        self.endpoint = SimpleNamespace(check=lambda path: self.probe())

    async def probe(self):
        await self._answer(self.probes)

    async def list_tools(self):
        await self._answer(self.listings)
        return self.tools

    async def list_resources(self):
        return None

    async def close_idle(self, idle_secs):
        pass

    async def close(self):
        self.closed = True

    async def _answer(self, times):
        times.append(trio.current_time())
        await trio.sleep(float("inf") if self.failure is HANG else 0)
        if self.failure:
            raise self.failure


class Harness:
    def __init__(self):
        self.connector = FakeConnector()
        self.breaker_changes = []

    async def prepare_tools(self, upstream, tools):
        pass

    def upstream_changed(self, upstream):
        pass

    def breaker_changed(self, upstream, state, reason):
        self.breaker_changes.append((trio.current_time(), state))

    def fail_calls(self, count):
        health = self.upstream.health
        for _ in range(count):
            health.breaker.failed(health.admit(), "it broke", trio.current_time())

    async def state_at(self, time):
        await trio.sleep_until(time)
        return self.upstream.state

    def refusal(self):
        with pytest.raises(CallFailure) as refused:
            self.upstream.health.admit()
        return refused.value.code, refused.value.retry_after_secs


def settings(**fields):
    return Server(endpoint="http://127.0.0.1:1/mcp", **fields)


@pytest.fixture
def start(nursery, monkeypatch):
    def start(failure=None, **fields):
        harness = Harness()
        harness.connector.failure = failure
        monkeypatch.setattr(upstream_module, "McpConnector", lambda *_: harness.connector)
        harness.upstream = Upstream("svc", settings(**fields), None, harness)
        nursery.start_soon(harness.upstream.run)
        return harness

    return start


async def test_two_failed_checks_mean_unhealthy_and_one_success_healthy(autojump_clock, start):
    harness = start()
    assert await harness.state_at(1) == "healthy"
    harness.connector.failure = DOWN
    assert [await harness.state_at(time) for time in (61, 66)] == ["healthy", "unhealthy"]
    assert harness.refusal()[0] == "unavailable"
    harness.connector.failure = None
    assert await harness.state_at(71) == "healthy"
    await trio.sleep_until(131)
    assert harness.connector.probes == [60, 65, 70, 130]
    assert harness.breaker_changes == []


async def test_failed_checks_that_are_not_in_a_row_change_nothing(autojump_clock, start):
    harness = start(health_check={"path": "/health", "interval_secs": 2})
    for number in range(10):
        assert await harness.state_at(number * 2 + 1) == "healthy"
        harness.connector.failure = None if number % 2 else DOWN
    assert harness.connector.probes == list(range(0, 20, 2))


async def test_a_silent_check_fails_after_its_timeout(autojump_clock, start):
    harness = start()
    await trio.sleep(1)
    harness.connector.failure = HANG
    assert [await harness.state_at(time) for time in (74, 76)] == ["healthy", "unhealthy"]
    assert "5 s" in harness.upstream.problem


async def test_each_cool_down_ends_in_one_probe_until_one_is_good(autojump_clock, start):
    harness = start(health_check={"interval_secs": 3600})
    await trio.sleep(1)
    harness.fail_calls(4)
    assert harness.upstream.state == "healthy"
    harness.fail_calls(1)
    harness.connector.failure = DOWN
    assert await harness.state_at(11) == "circuit_open"
    assert harness.refusal() == ("circuit_open", 20)
    assert await harness.state_at(60) == "circuit_open"
    harness.connector.failure = None
    assert await harness.state_at(62) == "healthy"
    assert harness.connector.probes == [31, 61]
    assert harness.breaker_changes == [
        (1, "open"),
        (31, "half_open"),
        (31, "open"),
        (61, "half_open"),
        (61, "closed"),
    ]


async def test_good_checks_do_not_shorten_the_cool_down(autojump_clock, start):
    harness = start(health_check={"interval_secs": 1})
    await trio.sleep(1)
    harness.fail_calls(5)
    assert [await harness.state_at(time) for time in (30, 32)] == ["circuit_open", "healthy"]


async def test_after_an_inconclusive_probe_one_call_decides(autojump_clock, start):
    harness = start(health_check={"interval_secs": 3600})
    await trio.sleep(1)
    harness.fail_calls(5)
    harness.connector.failure = Inconclusive("upstream_error", "answered HTTP 500", may_have_run=False)
    assert await harness.state_at(32) == "healthy"
    trial = harness.upstream.health.admit()
    assert harness.refusal()[0] == "circuit_open"
    harness.upstream.health.breaker.succeeded(trial)
    assert harness.breaker_changes[-1] == (32, "closed")


async def test_new_settings_apply_to_waits_that_have_begun(autojump_clock, start):
    harness = start(circuit_breaker={"cooldown_secs": 3600}, health_check={"interval_secs": 3600})
    await trio.sleep(1)
    harness.fail_calls(5)
    await trio.sleep(1)
    harness.upstream.reconfigure(settings(health_check={"interval_secs": 100}))
    assert await harness.state_at(103) == "healthy"
    assert harness.connector.probes == [2, 31, 102]


async def test_a_failing_listing_is_tried_again_with_capped_and_jittered_backoff(autojump_clock, start):
    harness = start(DOWN)
    assert await harness.state_at(50) == "unhealthy"
    gaps = [later - earlier for earlier, later in itertools.pairwise(harness.connector.listings)]
    assert gaps[0] < 0.5 and all(2 < gap <= 5 for gap in gaps[5:]) and len(set(gaps[5:])) > 3
    harness.connector.failure = None
    assert await harness.state_at(55.1) == "healthy"


async def test_a_silent_first_listing_is_given_five_seconds(autojump_clock, start):
    harness = start(HANG)
    await harness.upstream.settled.wait()
    assert (trio.current_time(), harness.upstream.state) == (5, "unhealthy")


async def test_a_changed_list_is_picked_up_unannounced(autojump_clock, start):
    harness = start()
    await trio.sleep(1)
    harness.connector.tools = ["new"]
    await trio.sleep_until(61)
    assert harness.upstream.tools == ["new"] and len(harness.connector.listings) == 2


async def test_a_bug_in_the_connector_is_logged_and_recovered_from(autojump_clock, start, caplog):
    harness = start(KeyError("a bug"), health_check={"path": "/health"})
    assert await harness.state_at(10) == "unhealthy"
    assert "a bug" in caplog.text
    harness.connector.failure = None
    assert await harness.state_at(20) == "healthy"


async def test_a_deferred_upstream_is_left_alone_until_woken(autojump_clock, start):
    harness = start(defer_loading=True, health_check={"path": "/health"})
    assert await harness.state_at(3600) == "deferred"
    harness.upstream.wake()
    assert await harness.state_at(3601) == "healthy"
    assert harness.connector.probes == harness.connector.listings == [3600]


async def test_a_retired_upstream_stops_polling_and_closes_after_its_last_call(autojump_clock, start):
    harness = start()
    await trio.sleep(1)
    harness.upstream.calls_in_flight += 1
    harness.upstream.retire()
    await trio.sleep(300)
    assert (harness.connector.probes, harness.connector.listings, harness.connector.closed) == (
        [],
        [0],
        False,
    )
    harness.upstream.end_call()
    await trio.sleep(1)
    assert harness.connector.closed


def break_method(monkeypatch, target, name, times=1):
    """Makes a method raise an unexpected error so many times. Returns the times of all its calls."""
    original, calls = getattr(target, name), []

    def method(*arguments):
        calls.append(trio.current_time())
        if len(calls) <= times:
            raise KeyError("a bug")
        return original(*arguments)

    monkeypatch.setattr(target, name, method)
    return calls


@pytest.mark.parametrize("method", ["list_resources", "close_idle", "upstream_changed"])
@pytest.mark.parametrize("times", [1, 3, math.inf])
async def test_listing_and_checks_go_on_after_a_bug(
    autojump_clock, start, monkeypatch, caplog, method, times
):
    harness = start()
    calls = break_method(
        monkeypatch, harness if hasattr(harness, method) else harness.connector, method, times
    )
    await trio.sleep(1)
    assert harness.upstream.tried.is_set() and harness.upstream.resources_listed.is_set()
    harness.connector.tools = ["new"]
    await trio.sleep_until(70)
    assert harness.upstream.tools == ["new"] and "a bug" in caplog.text and len(calls) > 1
    harness.connector.failure = DOWN
    assert await harness.state_at(140) == "unhealthy"


async def test_restarts_back_off_up_to_a_cap(autojump_clock, start, monkeypatch):
    calls = break_method(monkeypatch, start().connector, "close_idle", math.inf)
    await trio.sleep(60)
    gaps = [later - earlier for earlier, later in itertools.pairwise(calls)]
    assert gaps[0] <= 0.25 and len(gaps) > 10 and all(2 < gap <= 5 for gap in gaps[5:])


async def test_health_checks_restart_and_the_lost_change_is_announced(autojump_clock, start, monkeypatch):
    harness = start(health_check={"path": "/health", "interval_secs": 10})
    await trio.sleep(1)
    changes = break_method(monkeypatch, harness, "upstream_changed")
    harness.connector.failure = DOWN
    assert await harness.state_at(19) == "unhealthy"
    assert len(changes) == 2
    harness.connector.failure = None
    assert await harness.state_at(25) == "healthy"


async def test_the_breaker_probe_restarts(autojump_clock, start, monkeypatch):
    harness = start(health_check={"interval_secs": 3600})
    await trio.sleep(1)
    harness.fail_calls(5)
    break_method(monkeypatch, harness, "breaker_changed")
    assert [await harness.state_at(time) for time in (30, 32)] == ["circuit_open", "healthy"]


async def test_a_bug_in_closing_does_not_escape(autojump_clock, start, monkeypatch, caplog):
    harness = start()
    break_method(monkeypatch, harness.connector, "close")
    harness.upstream.retire()
    await trio.sleep(1)
    assert "a bug" in caplog.text


async def test_a_server_that_keeps_announcing_changes_is_listed_a_tenth_of_the_time(autojump_clock, start):
    harness = start()
    list_tools = harness.connector.list_tools

    async def slow_and_stale():
        tools = await list_tools()
        await trio.sleep(0.5)
        harness.upstream.refresh_soon()
        return tools

    harness.connector.list_tools = slow_and_stale
    await trio.sleep(100)
    listings = harness.connector.listings
    assert listings[3] == pytest.approx(1.8)  # the first few changes are taken up at once
    assert listings[-1] - listings[-2] == pytest.approx(5)


async def test_polls_fall_on_shared_ticks_and_never_come_early(autojump_clock):
    await trio.sleep(0.3)
    times = [trio.current_time()]
    for _ in range(6):
        await trio.sleep_until(next_tick(0.5))
        times.append(trio.current_time())
    assert times == pytest.approx([0.3, 0.7, 1.1, 1.5, 2, 2.5, 3])
