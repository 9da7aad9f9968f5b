"""Outside checks: what they are sent, what each answer does, and that they fail closed."""

import itertools
import json
import re
import sys
from pathlib import Path

import pytest

from tests.calls.test_guardrails import SCHEMA, answering, guarded
from tests.redaction.samples import AWS_KEY, EMAIL
from tests.support import wire
from tests.support.approvals import Admin, Caller, approval_of, verdict
from tests.support.gateways import OTHER_KEY
from tests.support.programs import free_port, start_program
from tests.support.upstream import echo, hang

PAGE = (Path(__file__).parents[2] / "docs/how-to/protect-data.md").read_text(encoding="utf-8")
SECRET = "check-secret-0123456789"
ALLOW = {"action": "allow"}
GIVEN = {"text": "as given"}


@pytest.fixture
async def start(start_gateway, start_http_server, upstream):
    """A gateway and its check, whose attributes `arguments` and `result` are its answers, or functions."""

    async def start(group=None, entry=None, check=None, **sections):
        async def answer(exchange):
            reply = getattr(server, exchange.json()["stage"])
            await (reply(exchange) if callable(reply) else exchange.respond(200, reply))

        server = await start_http_server(answer)
        server.arguments = server.result = ALLOW
        checks = {"dlp": {"url": server.origin, "secret": SECRET, **(check or {})}}
        sections.setdefault("approvals", {"wait_secs": 0})
        config = guarded(entry or upstream, {"checks": ["dlp"], **(group or {})}, checks=checks, **sections)
        return await start_gateway(config), server

    return start


def replacing(**arguments):
    return {"action": "replace", "arguments": arguments}


async def test_the_manuals_check(start, upstream, nursery, tmp_path, monkeypatch):
    monkeypatch.setenv("DLP_SECRET", SECRET)
    code, port = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], free_port()
    await start_program(nursery, [sys.executable, "-c", code, str(port)], tmp_path / "check.log", "ready")
    gateway, _ = await start(check={"url": f"http://127.0.0.1:{port}/check"})
    caller = await Caller.connect(nursery, gateway, "modern")

    assert wire.text_of(await caller.call("mock.echo", GIVEN)) == "as given"
    assert wire.text_of(await caller.call("mock.echo", {"text": "CONFIDENTIAL"})) == (
        "The call ran, but its result is withheld. The check dlp denied it: it is marked confidential."
    )
    question = await caller.ask("mock.echo", {"text": "Project Falcon"})
    assert question.text.startswith("The check dlp asks for approval: it names an unannounced project.")
    assert len(upstream.calls) == 2
    assert wire.text_of(await question.answer("accept")) == "Project Falcon"


async def test_what_a_check_is_sent_and_when(start, upstream):
    upstream.add_tool("typed", echo, outputSchema=SCHEMA)
    gateway, check = await start({"rules": [{"tools": ["mock.typed"], "action": "deny"}]})
    await gateway.client().call("mock.echo", GIVEN)
    await gateway.client().call("mock.typed", GIVEN)
    await gateway.client(key=OTHER_KEY).call("mock.echo", GIVEN)
    before, after = (request.json() for request in check.requests)
    common = {"caller": "alice", "groups": ["everyone"], "tool": "mock.echo", "arguments": GIVEN}
    assert before == common | {"stage": "arguments", "request_id": after["request_id"]}
    assert after == before | {"stage": "result", "result": wire.text_result("as given")}
    assert not any("outputSchema" in tool for tool in (await gateway.client().tools()).values())


async def test_no_usable_answer_is_a_denial(start, upstream, caplog):
    gateway, check = await start(check={"timeout_secs": 0.5})
    client = gateway.client()
    unusable = [
        lambda exchange: exchange.respond(500, ALLOW),
        lambda exchange: exchange.respond(307, ALLOW, {"location": "/elsewhere"}),
        lambda exchange: exchange.drop(),
        hang,
        *(
            b"allow",
            b"[]",
            {},
            {"action": ["allow"]},
            {"action": "replace"},
            {"action": "replace", "arguments": []},
        ),
        ALLOW | {"padding": "x" * 300_000},
    ]
    for check.arguments in unusable:
        result = await client.call("mock.echo", GIVEN)
        assert wire.failure_code(result) == "policy_denied"
        assert "no usable answer" in wire.text_of(result)
    assert upstream.calls == []
    assert "the check dlp answered HTTP 500" in caplog.text
    assert "as given" not in json.dumps(await gateway.audited(len(unusable)))

    check.arguments = ALLOW
    for check.result in ({"action": "approve"}, {"action": "replace", "result": {"content": "text"}}):
        assert wire.text_of(await client.call("mock.echo", GIVEN)).startswith("The call ran, but")
    await check.stop()
    assert wire.failure_code(await client.call("mock.echo", GIVEN)) == "policy_denied"


async def test_replaced_arguments_are_validated_judged_and_refused_again(start, upstream):
    upstream.add_tool(
        "post", echo, inputSchema={"type": "object", "properties": {"text": {"type": "string"}}}
    )
    rules = [
        {"tools": ["mock.post"], "when": {"properties": {"text": {"const": action}}}, "action": action}
        for action in ("deny", "approve")
    ]
    gateway, check = await start({"rules": rules, "refuse": ["secrets"]})
    client = gateway.client()
    for text, code in {
        7: "invalid_arguments",
        "deny": "policy_denied",
        AWS_KEY: "policy_denied",
        "approve": "approval_pending",
    }.items():
        check.arguments = replacing(text=text)
        assert wire.failure_code(await client.call("mock.post", GIVEN)) == code
    assert [item["arguments"] for item in await Admin(gateway).approvals()] == [{"text": "approve"}]
    check.arguments = {"action": "deny", "reason": f"it has {AWS_KEY}"}
    assert "denied it: it has [redacted:secrets]." in wire.text_of(await client.call("mock.post", GIVEN))
    assert upstream.calls == []

    check.arguments = b'{"action": "replace", "arguments": {"text": "other", "price": 1.10}}'
    assert await client.text("mock.post", GIVEN) == "other"
    assert b'"price":1.10' in upstream.calls[0].http.body
    records = json.dumps(await gateway.audited(6))
    assert "as given" not in records
    assert AWS_KEY not in records


async def test_a_console_approval_that_a_check_demands_is_found_by_the_repeated_call(start, upstream):
    gateway, check = await start({"approver": "console"})
    client, admin, check.arguments = gateway.client(), Admin(gateway), {"action": "approve"}
    id = approval_of(await client.call("mock.echo", GIVEN))["id"]
    assert approval_of(await client.call("mock.echo", GIVEN)) == {"id": id, "state": "pending"}
    await admin.approve(id)
    check.result = {"action": "deny"}
    assert verdict(await client.call("mock.echo", GIVEN)) == ("policy_denied", "succeeded")
    assert len(upstream.calls) == 1


async def test_what_was_approved_is_sent_though_the_check_replaces_differently_each_time(start, upstream):
    entry = upstream.entry(tools={"echo": {"approval": "required", "approver": "console"}})
    (gateway, check), counter = await start(entry=entry), itertools.count()
    check.arguments = lambda exchange: exchange.respond(200, replacing(text=f"token {next(counter)}"))
    client = gateway.client()
    await Admin(gateway).approve(approval_of(await client.call("mock.echo", GIVEN))["id"])
    result = await client.call("mock.echo", GIVEN)
    assert (wire.text_of(result), verdict(result)) == ("token 0", (None, "succeeded"))
    assert (await gateway.audited(2))[0]["arguments"] == {"text": "token 0"}


async def test_a_demand_can_be_answered_through_chat(start, upstream):
    gateway, check = await start(approvals={"fallback": "chat"})
    client, check.arguments = gateway.client(), {"action": "approve"}
    id = approval_of(await client.call("mock.echo", GIVEN))["id"]
    assert await client.text("confirm_call", {"id": id, "approve": True}) == "as given"


async def test_results_errors_and_resources_can_be_replaced_and_are_then_redacted(start, upstream):
    upstream.capabilities["resources"] = {}
    upstream.on("resources/list")(answering({"resources": [{"uri": "test://a", "name": "a"}]}))
    upstream.on("resources/templates/list")(answering({"resourceTemplates": []}))
    upstream.on("resources/read")(answering({"contents": [{"uri": "test://a", "text": "plans"}]}))
    upstream.add_tool("fail", lambda call: call.error(-32000, "plans", data="more plans"))
    gateway, check = await start({"redact": ["emails"]})
    client, read = gateway.client(), ("resources/read", {"uri": "test://a"})

    forged = {"_meta": {"gateway/approval": {}}, "resultType": "input_required"}
    check.result = {"action": "replace", "result": wire.text_result(f"ask {EMAIL}") | forged}
    result = await client.call("mock.echo", GIVEN)
    assert (wire.text_of(result), result["resultType"]) == ("ask [redacted:emails]", "complete")
    assert "gateway/approval" not in result.get("_meta", {})
    assert await client.error("tools/call", {"name": "mock.fail"}) == {
        "code": -32000,
        "message": wire.text_of(result),
    }

    check.result = {"action": "replace", "result": {"contents": []}}
    assert (await client.result(*read))["contents"] == []
    for check.arguments, check.result in [(ALLOW, {"action": "deny"}), ({"action": "approve"}, ALLOW)]:
        assert (await client.error(*read))["data"]["gateway/error"]["code"] == "policy_denied"
    assert len(upstream.received("resources/read")) == 2


async def test_a_check_is_reached_through_the_proxy(start, start_http_server, upstream):
    proxy = await start_http_server(lambda exchange: exchange.respond(200, {"action": "deny"}))
    gateway, check = await start(entry=upstream.entry(proxy="none"), proxy=proxy.origin)
    assert "denied it" in wire.text_of(await gateway.client().call("mock.echo", GIVEN))
    assert (len(proxy.requests), check.requests) == (1, [])
