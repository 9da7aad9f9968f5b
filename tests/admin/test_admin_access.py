"""Logging in, bad input, and the admin API's reports."""

import csv
import io
import json
import re
import time

import pytest
import trio

from gateway.auth import login_throttle
from gateway.store import audit
from gateway.web.quart_app import build_site
from tests.admin.test_admin_objects import OPENAPI, api, faults
from tests.support.gateways import KEY, config_for


async def test_a_login_cookie_needs_its_csrf_token_and_ends(gateway, upstream):
    http = gateway.http

    async def log_in():
        response = await http.post("/console/api/session", json={"token": gateway.admin_token})
        assert {"HttpOnly", "SameSite=Strict"} <= set(response.headers["set-cookie"].split("; "))
        return {"x-csrf-token": response.json()["csrf"]}

    assert (await http.get("/console/api/session")).status_code == 401
    assert (await http.post("/console/api/session", json={"token": KEY})).status_code == 401
    csrf = await log_in()
    assert (await http.get("/console/api/session")).json()["csrf"] == csrf["x-csrf-token"]
    for headers, status in (({}, 403), ({"x-csrf-token": "wrong"}, 403), (csrf, 201)):
        assert (await http.put("/console/api/key-groups/g", json={}, headers=headers)).status_code == status
    cookie = {"cookie": f"gateway_console={http.cookies['gateway_console']}"}
    assert (await http.delete("/console/api/session", headers=csrf)).status_code == 204
    assert (await http.get("/console/api/session", headers=cookie)).status_code == 401

    await log_in()
    await gateway.reload(config_for({"mock": upstream}, admin_token="another-token-0123456789"))
    assert (await http.get("/console/api/session")).status_code == 401


async def test_every_route_is_described_and_closed_to_access_keys(gateway):
    paths = (await api(gateway, "GET /openapi.json"))["paths"]
    described = {(method.upper(), f"/console/api{path}") for path in paths for method in paths[path]}
    served = {
        (method, re.sub(r"<(?:[^<>]*:)?(\w+)>", r"{\1}", rule.rule))
        for rule in build_site(
            gateway.running.services.admin, gateway.running.services.oauth
        ).url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
        if rule.rule.startswith("/console/api")
    }
    assert described == served
    for method, path in described - {("POST", "/console/api/session")}:
        url = re.sub(r"\{\w+\}", "1", path)
        response = await gateway.http.request(method, url, headers={"authorization": f"Bearer {KEY}"})
        assert response.status_code == (200 if path.endswith("login-options") else 401), path


async def test_wrong_tokens_are_slowed_and_the_right_one_still_gets_in(gateway, monkeypatch):
    monkeypatch.setattr(login_throttle, "GAP_SECS", 0.2)
    monkeypatch.setattr(login_throttle, "MOST_WAITING", 1)
    statuses = []

    async def mistype(number):
        if number % 2:
            response = await gateway.http.post("/console/api/session", json={"token": f"wrong-{number}"})
        else:
            response = await gateway.http.get("/metrics", headers={"authorization": f"Bearer wrong-{number}"})
        statuses.append(response.status_code)

    async with trio.open_nursery() as nursery:
        for number in range(30):
            nursery.start_soon(mistype, number)
    assert set(statuses) == {401, 429}
    await trio.sleep(0.2)
    await api(gateway, "GET /session")


async def test_the_brake_is_by_address_and_bounded(autojump_clock):
    throttle = login_throttle.LoginThrottle()
    for number in range(login_throttle.FREE_FAILURES + 20):
        await throttle.attempt(f"2001:db8::{number:x}", lambda: False)
    assert trio.current_time() == pytest.approx(20 * login_throttle.GAP_SECS)
    for number in range(login_throttle.MAX_ADDRESSES + 5):
        await throttle.attempt(f"host-{number}", lambda: False)
    assert trio.current_time() == pytest.approx(20 * login_throttle.GAP_SECS)
    assert len(throttle._clear_at) == login_throttle.MAX_ADDRESSES


async def test_bad_bodies_get_a_clear_refusal(start_gateway):
    gateway = await start_gateway(config_for(limits={"max_request_bytes": 300_000}))
    headers = {"authorization": f"Bearer {gateway.admin_token}"}
    for content, status, cause in [
        (b"{", 400, "not usable JSON"),
        (b"[]", 400, "JSON object"),
        (b"\xff", 400, "UTF-8"),
        (b"[" * 100_000, 400, "nested"),
        (b'{"name": "a", "description": "\\ud800"}', 400, "surrogate"),
        (b'{"name": "a", "max_name_length": NaN}', 400, "out of range"),
        (b" " * 300_001, 413, "limit"),
    ]:
        response = await gateway.http.post("/console/api/key-groups", content=content, headers=headers)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), cause
    large = {"filename": "../a.json", "content": json.dumps(OPENAPI) + " " * 300_001}
    assert (await api(gateway, "POST /documents", large))["title"] == "Pets"
    assert (
        "Swagger"
        in (await faults(gateway, "POST /documents", {"filename": "a", "content": "swagger: 1"}))["content"]
    )


async def test_trials_save_nothing(gateway, upstream):
    trial = await api(gateway, "POST /test-connection", upstream.entry() | {"defer_loading": True})
    assert (trial["ok"], [tool["name"] for tool in trial["tools"]]) == (True, ["echo"])
    trial = await api(gateway, "POST /test-connection", {"endpoint": f"{gateway.url}/mcp"})
    assert (trial["ok"], "401" in trial["reason"]) == (False, True)

    preview = await api(gateway, "POST /preview", {"mcp_tool_acl": {"allowed_tools": ["*"]}})
    sent = (await api(gateway, "POST /playground", {"key": "alice", "method": "tools/list"}))["result"][
        "tools"
    ]
    assert preview["tokens"] == -(
        -len(json.dumps(sent, separators=(",", ":"), ensure_ascii=False).encode()) // 4
    )
    [tool] = (await api(gateway, "POST /preview", {"mcp_tool_acl": {"denied_tools": ["*.echo"]}}))["tools"]
    assert (tool["allowed"], tool["field"], tool["pattern"]) == (False, "denied_tools", "*.echo")
    assert len(await gateway.items("revisions")) == 1


async def test_the_playground_is_audited_and_csv_cells_are_inert(gateway):
    for name in ("mock.echo", "=1+1", " @x", "a;=1"):
        await api(
            gateway, "POST /playground", {"key": "alice", "method": "tools/call", "params": {"name": name}}
        )
    await gateway.audited(4)
    rows = list(csv.DictReader(io.StringIO(await api(gateway, "GET /calls.csv"))))
    assert [row["tool"] for row in rows] == ["a;=1", "' @x", "'=1+1", "mock.echo"]
    assert {row["key"] for row in rows} == {"alice (playground)"}
    assert (await api(gateway, "GET /access-keys/alice"))["last_used_at"] is None


async def test_the_overview_and_the_export_add_up(gateway):
    now, database = time.time(), gateway.running.services.database

    def call(age, outcome, ms):
        return audit.CallRecord(now - age, "r", "alice", "mock", "mock.echo", outcome, ms, 0, 0, None, None)

    await database.write(audit.append, [call(0, "ok", 10)] * 1000 + [call(7200, "ok", 1)])
    await database.write(audit.append, [call(0, "ok", 10)] * 800 + [call(120, "timeout", 500)] * 200)
    overview = await api(gateway, "GET /overview")
    assert overview["totals"] == {"calls": 2000, "errors": 200, "mean_ms": 59, "p95_ms": 500}
    assert [point["calls"] for point in overview["series"] if point["calls"]] == [200, 1800]
    assert [(server["name"], server["errors"]) for server in overview["servers"]] == [("mock", 200)]
    for span in ("24h", "7d"):
        assert (await api(gateway, f"GET /overview?range={span}"))["totals"]["calls"] == 2001
    assert len((await api(gateway, "GET /calls.csv?outcome=ok")).splitlines()) == 1802
