"""A group's `redact` and `refuse`, on every way by which text comes back or goes out."""

import json

import pytest

from gateway.config.load import build_config
from gateway.errors import ConfigError
from gateway.offload import pool
from tests.redaction.samples import AWS_KEY, CARD, EMAIL, SSN
from tests.support import wire
from tests.support.approvals import ADMIN_TOKEN, Admin, Caller, approval_of
from tests.support.gateways import OTHER_KEY, config_for
from tests.support.policy import admin_post
from tests.support.questions import Answerer, ask_in_turn
from tests.support.upstream import Gate, echo
from tests.support.waiting import eventually

TEXT = f"key {AWS_KEY} of E-123456"
CLEAN = "key [redacted:secrets] of [redacted:employee_id]"
REDACT = {"redact": ["secrets", "payment_cards", "us_ssns", "emails", "employee_id"]}
SCHEMA = {"type": "object", "properties": {"card": {"type": "integer"}}}


def guarded(entry, group, **sections):
    """`KEY` has these settings, and `OTHER_KEY` has none."""
    config = config_for(
        {"mock": entry},
        group=group,
        admin_token=ADMIN_TOKEN,
        detectors={"employee_id": r"E-\d{6}"},
        audit={"arguments": True, "results": True},
        **sections,
    )
    config["key_groups"]["plain"] = {"mcp_tool_acl": {"allowed_tools": ["*"]}}
    config["access_keys"]["bob"]["group"] = "plain"
    return config


def answering(result):
    async def script(call):
        return result

    return script


async def test_results_and_errors_are_redacted_before_they_are_audited(start_gateway, upstream):
    image = {"type": "image", "mimeType": "image/png", "data": f"AAA/{AWS_KEY}/AAA"}
    resource = {"type": "resource", "resource": {"uri": "test://a", "text": SSN}}
    result = {
        "content": [{"type": "text", "text": TEXT}, image, resource],
        "structuredContent": {"card": int(CARD)},
    }
    upstream.add_tool("read", answering(result), outputSchema=SCHEMA)
    upstream.add_tool("fail", lambda call: call.error(-32000, TEXT, data={EMAIL: [SSN]}))
    gateway = await start_gateway(guarded(upstream, REDACT))
    client = await gateway.connect("legacy")

    seen = await client.call("mock.read")
    assert [seen["content"][0]["text"], seen["content"][1]] == [CLEAN, image]
    assert seen["content"][2]["resource"]["text"] == "[redacted:us_ssns]"
    assert seen["structuredContent"] == {"card": "[redacted:payment_cards]"}
    error = await client.error("tools/call", {"name": "mock.fail"})
    assert error == {"code": -32000, "message": CLEAN, "data": {"[redacted:emails]": ["[redacted:us_ssns]"]}}
    records = json.dumps(await gateway.audited(2))
    assert CLEAN in records
    assert CARD not in records

    other = await gateway.connect("legacy", OTHER_KEY)
    assert (await other.call("mock.read"))["structuredContent"] == {"card": int(CARD)}
    assert any("outputSchema" in tool for tool in (await other.tools()).values())
    for path in ("/mcp", "/mcp/servers/mock"):
        assert not any("outputSchema" in tool for tool in (await gateway.client(path=path).tools()).values())


@pytest.mark.parametrize("kind", ["legacy", "modern"])
async def test_progress_logs_and_questions_are_redacted(start_gateway, upstream, nursery, kind):
    @upstream.tool("talk")
    async def talk(call):
        await call.progress(1, message=TEXT)
        await call.progress(2, message=TEXT + " " * 70_000)
        await call.send(wire.notification("notifications/message", {"level": "error", "data": {"a": TEXT}}))
        await call.ask("elicitation/create", {"message": TEXT, "requestedSchema": SCHEMA})
        return wire.text_result("done")

    caller = await Caller.connect(nursery, await start_gateway(guarded(upstream, REDACT)), kind)
    meta = {"progressToken": "E-000001", "io.modelcontextprotocol/logLevel": "debug"}
    if kind == "legacy":
        await caller.client.result("logging/setLevel", {"level": "debug"})
        caller.start("mock.talk", {}, _meta=meta)
        [question] = await eventually(lambda: [m for m in caller.client.notifications if "id" in m])
    else:
        [question] = (await caller.call("mock.talk", {}, _meta=meta))["inputRequests"].values()
    assert question["params"]["message"] == CLEAN
    assert [message["params"] for message in caller.client.notifications if "id" not in message] == [
        {"progressToken": "E-000001", "progress": 1, "message": CLEAN},
        {"progressToken": "E-000001", "progress": 2, "message": "[withheld: too large to redact]"},
        {"level": "error", "data": {"a": CLEAN}},
    ]


async def test_a_log_message_between_calls_is_redacted(start_gateway, upstream):
    gateway = await start_gateway(guarded(upstream.entry(connection_type="stateful"), REDACT))
    client = await gateway.connect("legacy")
    await client.listen()
    await client.result("logging/setLevel", {"level": "debug"})
    await client.call("mock.echo")

    async def is_heard():
        await upstream.announce("notifications/message", level="error", data=TEXT)
        return client.notified("notifications/message")

    assert (await eventually(is_heard))[0]["data"] == CLEAN


async def test_a_modern_servers_question_is_redacted_and_can_be_answered(
    start_gateway, start_upstream, nursery
):
    upstream = await start_upstream("modern-json")

    @upstream.tool("ask")
    async def ask(call):
        form = {"method": "elicitation/create", "params": {"message": TEXT, "requestedSchema": SCHEMA}}
        asking = {"resultType": "input_required", "inputRequests": {"q": form}, "requestState": EMAIL}
        return wire.text_result("done") if call.params.get("requestState") == EMAIL else asking

    caller = await Caller.connect(nursery, await start_gateway(guarded(upstream, REDACT)), "modern")
    question = await caller.ask("mock.ask", {})
    assert question.text == CLEAN
    assert wire.text_of(await question.answer("accept")) == "done"


async def test_prompts_resources_and_completions(start_gateway, upstream):
    upstream.capabilities |= {"prompts": {}, "resources": {}, "completions": {}}
    for method, result in {
        "prompts/list": {"prompts": [{"name": "greet"}]},
        "resources/list": {"resources": [{"uri": "test://a", "name": TEXT}]},
        "resources/templates/list": {"resourceTemplates": []},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": TEXT}}]},
        "resources/read": {"contents": [{"uri": "test://a", "text": TEXT}]},
        "completion/complete": {"completion": {"values": [TEXT]}},
    }.items():
        upstream.on(method)(answering(result))
    gateway = await start_gateway(guarded(upstream, REDACT | {"refuse": ["us_ssns"]}))
    client, reference = gateway.client(), {"type": "ref/prompt", "name": "mock.greet"}
    for method, params in {
        "resources/list": {},
        "prompts/get": {"name": "mock.greet"},
        "resources/read": {"uri": "test://a"},
        "completion/complete": {"ref": reference, "argument": {"name": "a", "value": ""}},
    }.items():
        assert CLEAN in json.dumps(await client.result(method, params))
    assert TEXT in json.dumps(await gateway.client(key=OTHER_KEY).result("resources/list"))

    error = await client.error("prompts/get", {"name": "mock.greet", "arguments": {"who": SSN}})
    assert error["data"]["gateway/error"]["code"] == "policy_denied"
    assert len(upstream.received("prompts/get")) == 1
    assert SSN not in json.dumps(await gateway.audited(4))


async def test_a_subscriptions_updates_and_refusal_are_redacted(start_gateway, upstream):
    upstream.capabilities |= {"resources": {"subscribe": True}}
    upstream.on("resources/list")(answering({"resources": []}))
    upstream.on("resources/templates/list")(answering({"resourceTemplates": []}))
    upstream.on("resources/subscribe")(
        lambda call: call.reply({}) if call.params["uri"] == "test://a" else call.error(-32000, TEXT)
    )
    gateway = await start_gateway(guarded(upstream.entry(connection_type="stateful"), REDACT))
    client = await gateway.connect("legacy", path="/mcp/servers/mock")
    await client.listen()
    assert (await client.error("resources/subscribe", {"uri": "test://b"}))["message"] == CLEAN
    await client.result("resources/subscribe", {"uri": "test://a"})

    async def is_heard():
        await upstream.announce("notifications/resources/updated", uri="test://a", title=TEXT)
        return client.notified("notifications/resources/updated")

    assert (await eventually(is_heard))[0] == {"uri": "test://a", "title": CLEAN}


async def test_large_results_kept_results_and_code(start_gateway, upstream, monkeypatch):
    rows = [{"n": n, "to": EMAIL if n % 1000 == 0 else "nobody"} for n in range(6000)]
    upstream.add_tool("rows", answering(wire.text_result(json.dumps(rows), structuredContent={"rows": rows})))
    upstream.add_tool("read", answering(wire.text_result(TEXT)))
    group = REDACT | {"result_budget_tokens": 500, "code_mode": True}
    client = (await start_gateway(guarded(upstream, group))).client()

    kept = (await client.call("mock.rows"))["_meta"]["gateway/result"]["id"]
    assert await client.text("read_result", {"id": kept, "query": "rows[5000].to"}) == '"[redacted:emails]"'
    assert json.loads(await client.text("run_code", {"code": "call('mock.read', {})[::-1]"})) == CLEAN[::-1]
    assert await client.text("run_code", {"code": "'ann' + '@example.com'"}) == '"[redacted:emails]"'

    refused = await client.call("run_code", {"code": "print('ann' + '@example.com')\ncall('mock.none', {})"})
    assert wire.failure_code(refused) == "invalid_arguments"
    assert "Printed:\n[redacted:emails]" in wire.text_of(refused)

    async def out_of_time(*_):
        raise pool.LimitExceeded("needs more than the limit of 2 s of CPU time")

    upstream.add_tool("read", answering(wire.text_result(TEXT + " " * 70_000)))
    monkeypatch.setattr(pool, "run", out_of_time)
    withheld = await client.call("mock.read")
    assert wire.failure_code(withheld) == "policy_denied"
    assert wire.text_of(withheld).startswith("The call ran, but its result is withheld")


async def test_deep_nesting_is_scanned_or_refused(start_gateway, upstream):
    def nested(depth):
        return json.loads("[" * depth + json.dumps(EMAIL) + "]" * depth)

    upstream.add_tool("deep", answering({"content": [], "structuredContent": {"a": nested(390)}}))
    config = guarded(upstream, REDACT | {"refuse": ["emails"]}, limits={"max_json_depth": 500})
    client = (await start_gateway(config)).client()
    assert "[redacted:emails]" in json.dumps(await client.call("mock.deep"))
    assert wire.failure_code(await client.call("mock.echo", {"a": nested(495)})) == "policy_denied"


async def test_an_approved_result_is_redacted_before_it_is_kept(start_gateway, upstream, nursery):
    upstream.add_tool("write", gate := Gate())
    entry = upstream.entry(tools={"write": {"approval": "required", "approver": "console"}})
    gateway = await start_gateway(guarded(entry, REDACT))
    admin, caller = Admin(gateway), await Caller.connect(nursery, gateway, "modern")
    attempt = caller.start("mock.write", {"text": TEXT})
    await admin.approve(id := await admin.pending_id())
    await eventually(lambda: upstream.calls)
    await attempt.drop()
    await gateway.is_ready()
    gate.open()
    await admin.wait_for(id, "succeeded")
    result = await caller.call("mock.write", {"text": TEXT})
    assert (wire.text_of(result), approval_of(result)["id"], len(upstream.calls)) == (CLEAN, id, 1)


async def test_refused_arguments_are_not_sent_recorded_or_put_to_anyone(start_gateway, upstream):
    upstream.add_tool("write", echo)
    entry = upstream.entry(tools={"write": {"approval": "required", "approver": "console"}})
    group = {"refuse": ["secrets", "payment_cards"], "context_budget_tokens": 4000, "code_mode": True}
    gateway = await start_gateway(guarded(entry, group))
    client = gateway.client()
    calls = [
        ("mock.write", {"text": TEXT}),
        ("mock.echo", {"deep": [{AWS_KEY: 1}]}),
        ("mock.echo", {"card": int(CARD)}),
        ("mock.echo", {"text": json.dumps(TEXT).replace("AKIA", "\\u0041KIA")}),
        ("mock.echo", {"rows": [*range(20_000), TEXT]}),
        ("mock.missing", {"text": TEXT}),
        ("call_tool", {"name": "mock.echo", "arguments": {"text": TEXT}}),
        ("call_tool", {"malformed": TEXT}),
        ("run_code", {"code": f"call('mock.echo', {{'text': '{AWS_KEY[:2]}' + '{AWS_KEY[2:]}'}})"}),
    ]
    for name, arguments in calls:
        assert wire.failure_code(await client.call(name, arguments)) == "policy_denied", name
    assert (upstream.calls, await Admin(gateway).approvals()) == ([], [])
    records = await gateway.audited(len(calls) + 1)
    assert (records[-1]["server"], records[-1]["tool"]) == ("mock", "mock.write")
    assert records[-1]["arguments"] == {"text": "key [redacted:secrets] of E-123456"}
    assert AWS_KEY not in json.dumps(records)
    assert await client.text("mock.echo", {"text": EMAIL}) == EMAIL


@pytest.mark.parametrize("kind", ["legacy-events", "modern-json"])
async def test_meta_and_answers_are_refused(start_gateway, start_upstream, kind):
    upstream = await start_upstream(kind)
    upstream.add_tool("ask", ask_in_turn)
    config = guarded(upstream, {"refuse": ["secrets", "employee_id"]})
    config["detectors"]["employee_id"] = r"\d{6}"
    gateway = await start_gateway(config)
    client = gateway.client()
    assert wire.failure_code(await client.call("mock.echo", meta={"note": AWS_KEY})) == "policy_denied"
    assert upstream.calls == []
    unsent = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "progressToken": 123456}
    assert await client.text("mock.echo", {"text": "hi"}, meta=unsent) == "hi"

    caller = await Answerer.connect(gateway, "modern")
    params = {"name": "mock.ask", "arguments": {"methods": ["elicitation/create"]}}
    for text, is_sent in (("plain-answer", True), (AWS_KEY, False)):
        asked = (await caller.round(params, None))["result"]
        answers = {key: {"action": "accept", "content": {"a": text}} for key in asked["inputRequests"]}
        again = params | {"requestState": asked["requestState"], "inputResponses": answers}
        reply = json.dumps(await caller.client.request("tools/call", again))
        refusal = "may not send (secrets)" if kind == "modern-json" else "refused"
        assert (text in reply, refusal in reply) == (is_sent, not is_sent)


async def test_a_call_has_the_settings_of_when_it_is_sent(start_gateway, upstream, nursery):
    upstream.add_tool("slow", gate := Gate())
    entry = upstream.entry(tools={"echo": {"approval": "required", "approver": "chat"}})
    gateway = await start_gateway(guarded(entry, REDACT))
    caller = await Caller.connect(nursery, gateway, "modern")
    id = approval_of(await caller.call("mock.echo", {"text": TEXT}))["id"]
    sent = caller.start("mock.slow", {"text": TEXT})
    await eventually(lambda: upstream.calls)
    await gateway.reload(guarded(entry, {"refuse": ["secrets"]}))
    gate.open()
    assert wire.text_of(await sent.result()) == CLEAN
    assert wire.failure_code(await caller.confirm(id).result()) == "policy_denied"
    assert len(upstream.calls) == 1


async def test_a_persons_groups_add_up(start_company, upstream, provider):
    everything = {"mcp_tool_acl": {"allowed_tools": ["*"]}}
    upstream.add_tool("read", answering(wire.text_result(f"{SSN} {EMAIL}")), outputSchema=SCHEMA)
    groups = {"a": everything | {"redact": ["emails"]}, "b": {"redact": ["us_ssns"], "refuse": ["secrets"]}}
    company = await start_company(
        {"mock": upstream},
        sign_in={"groups": {"*": "a", f"email:{EMAIL}": "b"}},
        key_groups=groups,
        access_keys={},
    )
    client = (await company.signed_in()).mcp()
    assert await client.text("mock.read") == "[redacted:us_ssns] [redacted:emails]"
    assert wire.failure_code(await client.call("mock.echo", {"text": TEXT})) == "policy_denied"


async def test_a_group_of_the_console_can_name_the_files_detectors(start_gateway, upstream):
    gateway = await start_gateway(guarded(upstream, {}))
    refused = await admin_post(gateway, "key-groups", {"name": "new", "redact": ["employee"]})
    assert "did you mean 'employee_id'?" in refused.text
    made = await admin_post(gateway, "key-groups", {"name": "new", "redact": ["employee_id"]})
    assert made.status_code == 201, made.text
    assert (await admin_post(gateway, "preview", {"redact": ["employee_id"]})).status_code == 200


def test_mistakes_in_the_config_are_named(tmp_path):
    document = {
        "detectors": {"secrets": "a", "ahead": "a(?=b)"},
        "key_groups": {"g": {"refuse": ["email"], "checks": ["dlp"]}},
    }
    with pytest.raises(ConfigError) as raised:
        build_config(document, tmp_path, {})
    for part in ("a built-in detector has", "not an RE2 pattern", "did you mean 'emails'?", "no check 'dlp'"):
        assert part in str(raised.value)
