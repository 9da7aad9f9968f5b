"""What the admin API says of an upstream is true, in one process and in several, and so is its timeline."""

import pytest

from gateway.store import timeline
from gateway.store.db import Database
from gateway.upstream.evidence import Evidence
from tests.support.gateways import config_for
from tests.support.services import outcome
from tests.support.waiting import eventually

STAYS_OPEN = {"failures": 1, "cooldown_secs": 600}


@pytest.fixture(autouse=True)
def quick_writes(monkeypatch):
    monkeypatch.setattr("gateway.fleet.timeline._WRITE_GAP_SECS", 0.01)


def route_of(service):
    return "apis/svc" if service.section == "apis" else "mcp-servers/svc"


async def post(gateway, path, **body):
    headers = {"authorization": f"Bearer {gateway.admin_token}"}
    return await gateway.http.post(f"/console/api/{path}", json=body, headers=headers)


async def status_of(gateway, route):
    return (await gateway.admin_get(f"/console/api/{route}")).json()["status"]


async def states_of(gateway, route, *kinds):
    events = await gateway.items(f"{route}/timeline")
    return [event["state"] for event in reversed(events) if event["kind"] in kinds]


async def test_a_refused_or_failed_call_shows_at_once(start_gateway, service, caplog):
    caplog.set_level("INFO", "gateway")
    gateway, route = await start_gateway(service.config()), route_of(service)
    client = await gateway.connect()

    async def after_a_call():
        await outcome(client)
        status = await status_of(gateway, route)
        await gateway.items(f"{route}/timeline")
        return status["state"], status["reason"]

    is_mcp = hasattr(service, "sessions")
    assert (await status_of(gateway, route))["state"] == (first := "healthy" if is_mcp else "unchecked")
    assert f"server svc: {first}, " in caplog.text
    assert await after_a_call() == ("healthy", None)
    for status in (401, 403, 500):
        service.answer_with(status)
        state, reason = await after_a_call()
        assert state == "failing" and f"HTTP {status}" in reason
        service.script = None
        assert await after_a_call() == ("healthy", None)
    assert "HTTP 500" in (await status_of(gateway, route))["last_failure"]["reason"]
    await service.stop()
    assert (await after_a_call())[0] == "failing"
    [summary] = (await gateway.admin_get("/console/api/overview")).json()["servers"]
    assert summary["status"]["state"] == "failing"
    assert await states_of(gateway, route, "health") == ["healthy", "failing"] * 4


async def test_an_old_answer_or_an_open_health_path_proves_nothing(start_gateway, start_service, monkeypatch):
    service = await start_service("api")
    gateway = await start_gateway(service.config())
    client = await gateway.connect()
    await outcome(client)
    monkeypatch.setattr("gateway.fleet.reports.FRESH_SECS", 0)
    status = await status_of(gateway, "apis/svc")
    assert status["state"] == "unchecked" and status["last_answer_at"]

    await gateway.reload(service.config(health_check={"path": "/health", "interval_secs": 0.02}))
    service.answer_with(401)
    await outcome(client)
    checks = len(service.health_checks)
    await eventually(lambda: len(service.health_checks) > checks + 1)
    assert (await status_of(gateway, "apis/svc"))["state"] == "failing"


@pytest.mark.parametrize(
    ("refused", "later", "failing"),
    [(False, "reached", False), (False, "served", False), (True, "reached", True), (True, "served", False)],
)
def test_evidence_reads_the_same_in_one_process_and_from_two(refused, later, failing):
    alone, first, second, merged = Evidence(), Evidence(), Evidence(), Evidence()
    for evidence in (alone, first):
        evidence.failed("it broke", refused=refused)
    for evidence in (alone, second):
        getattr(evidence, later)()
    for evidence in (second, first):
        merged.merge(evidence.as_json())
    assert alone.failing == merged.failing == failing


async def test_any_node_tells_what_one_has_seen(start_nodes, start_service):
    service, route = await start_service("api"), "apis/svc"
    nodes = await start_nodes(service.config(circuit_breaker={"failures": 2, "cooldown_secs": 600}))
    first, second = nodes.first, nodes.second
    at_first, at_second = await first.connect(), await second.connect()

    service.answer_with(401)
    await outcome(at_first)
    assert (await status_of(second, route))["state"] == "failing"
    await eventually(lambda: second.services.fleet.upstreams["svc"].evidence.failing)
    service.script = None
    await outcome(at_second)
    assert (await status_of(first, route))["state"] == "healthy"
    assert await states_of(second, route, "health") == ["failing", "healthy"]

    service.answer_with(500)
    await outcome(at_first), await outcome(at_first)
    status = await status_of(second, route)
    assert (status["state"], status["breaker"]) == ("circuit_open", "open") and "1 of 2" in status["reason"]
    await first.stop()

    async def is_closed():
        return await states_of(second, route, "breaker") == ["open", "closed"]

    await eventually(is_closed)


async def test_the_timeline_says_who_and_why_and_does_not_end_on_open(start_gateway, start_service):
    service, route = await start_service("bridge"), "mcp-servers/svc"
    config = service.config(circuit_breaker=STAYS_OPEN)
    gateway = await start_gateway(config)
    for _ in range(2):
        await post(gateway, f"{route}/pause", reason="upgrade\nat noon")
    assert (await post(gateway, f"{route}/resume", reason=["x"])).status_code == 400
    await post(gateway, f"{route}/resume")
    assert [(e["state"], e["by"], e["reason"]) for e in await gateway.items(f"{route}/timeline")] == [
        ("resumed", "console", ""),
        ("paused", "console", "upgrade\\nat noon"),
    ]

    service.answer_with(500)
    client = await gateway.connect()
    await outcome(client)
    assert (await post(gateway, f"{route}/restart")).json()["status"]["breaker"] == "closed"
    await outcome(client)
    await gateway.stop()
    again = await start_gateway(config)
    again.admin_token = gateway.admin_token
    assert await states_of(again, route, "breaker") == ["open", "closed"] * 2
    assert (await states_of(again, route, "health"))[-2:] == ["failing", "reset"]
    assert (await again.items(f"{route}/breaker-history"))[0]["state"] == "closed"


async def test_a_new_server_does_not_inherit_a_timeline(start_gateway, upstream):
    gateway = await start_gateway(config_for())
    for _ in range(2):
        await post(gateway, "mcp-servers", name="a", **upstream.entry())
        assert await states_of(gateway, "mcp-servers/a", "pause", "health") == ["healthy"]
        await post(gateway, "mcp-servers/a/pause")
        headers = {"authorization": f"Bearer {gateway.admin_token}"}
        await gateway.http.delete("/console/api/mcp-servers/a", headers=headers)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_timeline_is_bounded_for_each_kind(engine, tmp_path, request):
    from gateway.config.database_url import PostgresUrl

    state = (
        tmp_path / "db" if engine == "sqlite" else PostgresUrl(str(request.getfixturevalue("postgres_url")))
    )
    with Database(state) as database:
        first = database.transact(timeline.request_restart, "a", "ann", "", 0)
        flaps = [timeline.Event(n, "a", "health", "failing", "", None, "gone") for n in range(1, 1011)]
        database.transact(timeline.append, flaps)
        kept = database.query(timeline.newest, "a", 5000)
        assert [event.at for event in kept] == [*range(1010, 10, -1), 0]
        [ending] = database.query(timeline.endings_due, 2000)
        assert (ending.at, ending.state) == (2000, "reset")
        assert database.query(timeline.restart_requests) == {"a": (first, 0)}
        assert database.query(timeline.restart_outcomes, "a", first) == []
