"""After the decision: withdrawing an approval, why its call failed, and checking an unknown outcome."""

import time

import pytest
import trio

from gateway.store import audit
from tests.admin.test_admin_objects import api
from tests.calls.test_named_approvers import LEADS, ask, console, decide
from tests.support import wire
from tests.support.approvals import (
    GUARDED,
    Admin,
    Caller,
    PendingCall,
    add_guarded_tools,
    approval_config,
    approval_of,
    verdict,
)
from tests.support.gateways import run_command
from tests.support.upstream import Gate, echo

MARKER = "quota-marker-0123456789"


async def by_argument(call):
    match call.arguments["text"]:
        case "error":
            return {"content": [{"type": "text", "text": MARKER + "!" * 1000}], "isError": True}
        case "rpc":
            return await call.error(-32000, "no such order")
        case "lost":
            return await call.http.respond(502)
    return await echo(call)


@pytest.fixture
async def shop(nursery, start_gateway, upstream):
    add_guarded_tools(upstream, by_argument)
    gateway = await start_gateway(approval_config({"shop": upstream.entry(tools=GUARDED)}, wait_secs=0))
    gateway.caller = await Caller.connect(nursery, gateway, "modern")
    return gateway


async def approved(gateway, text):
    id = approval_of(await gateway.caller.call("shop.console", {"text": text}))["id"]
    await api(gateway, f"POST /approvals/{id}/approve")
    return id


async def ended(gateway, text):
    id = await approved(gateway, text)
    await gateway.caller.start("shop.console", {"text": text}).outcome()
    return await api(gateway, f"GET /approvals/{id}")


async def test_a_withdrawn_call_never_runs_and_a_sent_one_cannot_be_withdrawn(shop, upstream):
    admin = Admin(shop)
    id = await approved(shop, "a")
    item = await api(shop, f"POST /approvals/{id}/withdraw", {"reason": "Wrong customer"})
    assert (item["state"], item["approved_by"], item["decided_by"]) == ("rejected", "console", "console")
    result = await shop.caller.call("shop.console", {"text": "a"})
    assert verdict(result) == ("approval_rejected", "rejected") and "Wrong customer" in wire.text_of(result)
    assert not upstream.calls

    pending = approval_of(await shop.caller.call("shop.console", {"text": "b"}))["id"]
    assert (await admin.request("POST", f"/{pending}/withdraw")).status_code == 409

    upstream.add_tool("user", gate := Gate())
    await admin.reject(pending)
    running = await PendingCall.open(shop.caller, admin, "shop.user", {"text": "c"})
    await running.decide()
    await admin.wait_for(running.id, "claimed")
    refusal = await admin.request("POST", f"/{running.id}/withdraw")
    assert refusal.status_code == 409 and "already been sent" in refusal.text
    gate.open()


async def test_of_a_withdrawal_and_a_claim_exactly_one_wins(shop, upstream):
    for round in range(6):
        id = await approved(shop, text := f"race {round}")
        attempt = shop.caller.start("shop.console", {"text": text})
        await trio.sleep(round * 0.004)
        withdrawn = (await Admin(shop).request("POST", f"/{id}/withdraw")).status_code == 200
        await attempt.outcome()
        assert withdrawn != any(call.arguments["text"] == text for call in upstream.calls)


async def test_a_failure_gives_its_reason_and_its_audit_records(shop, tmp_path):
    failed = await ended(shop, "error")
    assert failed["reason"].startswith(f"The tool answered with an error: {MARKER}")
    assert len(failed["reason"]) < 600
    records = await shop.audited(2, approval_id=failed["id"])
    assert [record["outcome"] for record in records] == ["tool_error", "approval_pending"]
    assert "-32000: no such order" in (await ended(shop, "rpc"))["reason"]
    assert (await ended(shop, "fine"))["reason"] is None
    files = list(tmp_path.rglob("*.db*"))
    assert files and not any(MARKER.encode() in path.read_bytes() for path in files)


async def test_an_unknown_outcome_is_checked_once_and_can_then_be_pruned(shop, tmp_path):
    admin, database = Admin(shop), shop.running.services.admin.database
    first, second = await ended(shop, "lost"), await ended(shop, "lost")
    assert first["state"] == "unknown" and "HTTP 502" in first["reason"]
    command = ["approvals", "check", first["id"], "--note", "It ran.", "--config", "gateway.yaml"]
    assert (await run_command(command, tmp_path, None)).returncode == 0
    item = await api(shop, f"GET /approvals/{first['id']}")
    assert (item["state"], item["checked_by"], item["check_note"]) == ("unknown", "shell", "It ran.")
    for id in (first["id"], (await ended(shop, "fine"))["id"]):
        assert (await admin.request("POST", f"/{id}/check")).status_code == 409
    assert (await api(shop, "GET /overview"))["unknown_approvals"] == 1
    assert [item["id"] for item in await admin.approvals(state="unknown", checked="false")] == [second["id"]]

    await database.write(audit.prune, time.time() + 1)
    assert list(await admin.states()) == [second["id"]]


async def test_only_those_who_may_decide_withdraw_check_or_read_the_error(start_company, upstream):
    upstream.add_tool("merge", by_argument)
    company = await start_company(
        {"mock": upstream.entry(tools={"merge": LEADS})}, approvals={"wait_secs": 0}
    )
    client = (await company.signed_in("ann")).mcp()
    caller, auditor, lead = [await console(company, account) for account in ("ann", "sam", "lee")]
    id = await ask(client, text="lost")
    await decide(lead, id)
    assert [await decide(other, id, "withdraw") for other in (caller, auditor)] == [403, 403]
    await client.call("mock.merge", {"text": "lost"})
    assert [await decide(who, id, "check") for who in (caller, auditor, lead)] == [403, 403, 200]
    seen = [(await who.api("GET", f"/approvals/{id}")).json() for who in (caller, auditor, lead)]
    assert ["HTTP 502" in item["reason"] for item in seen] == [False, False, True]
    assert seen[0]["checked_by"] == "lee@example.com"


@pytest.mark.parametrize("approver", ["console", "user"])
async def test_latency_leaves_out_the_wait_for_a_person(
    nursery, start_gateway, upstream, monkeypatch, approver
):
    add_guarded_tools(upstream)
    gateway = await start_gateway(approval_config({"shop": upstream.entry(tools=GUARDED)}))
    caller = await Caller.connect(nursery, gateway, "legacy")
    pending = await PendingCall.open(caller, Admin(gateway), f"shop.{approver}", {"text": "a"})
    await Admin(gateway).approvals()  # a round trip, in which the call begins to wait
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 40)
    await pending.approve()
    [record] = await gateway.audited(1)
    assert record["outcome"] == "ok" and 0 < record["duration_ms"] < 20_000
    assert await gateway.metric("gateway_call_duration_seconds_sum", server="shop") < 20


async def test_a_run_of_code_leaves_out_the_waits_of_its_calls(nursery, start_gateway, upstream, monkeypatch):
    add_guarded_tools(upstream)
    config = approval_config({"shop": upstream.entry(tools=GUARDED)})
    config["key_groups"]["everyone"]["code_mode"] = True
    gateway = await start_gateway(config)
    caller, admin = await Caller.connect(nursery, gateway, "modern"), Admin(gateway)
    attempt = caller.start("run_code", {"code": "call('shop.console', {'text': 'a'})"})
    id = await admin.pending_id()
    await admin.approvals()
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 40)
    await admin.approve(id)
    await attempt.result()
    assert [(r["outcome"], r["duration_ms"] < 20_000) for r in await gateway.audited(2)] == [("ok", True)] * 2
