"""`run_code` calls tools as its caller, and always says what ran."""

import json
import sys

import pytest
import trio

from gateway.protocol import jsonrpc
from tests.support import wire
from tests.support.approvals import ADMIN_TOKEN, GUARDED, KINDS, Admin, Caller, add_guarded_tools, approval_of
from tests.support.gateways import OTHER_KEY, config_for
from tests.support.upstream import Gate
from tests.support.waiting import eventually


async def give_back(call):
    return call.arguments["result"]


@pytest.fixture
async def upstream(start_upstream):
    upstream = await start_upstream()
    upstream.add_tool("give", give_back, annotations={"readOnlyHint": True})
    upstream.add_tool("write")
    upstream.add_tool("hidden")
    add_guarded_tools(upstream)
    return upstream


def with_code(upstream, group=None, **sections):
    return config_for(
        {"mock": upstream.entry(tools=GUARDED)},
        acl={"allowed_tools": ["*"], "denied_tools": ["mock.hidden"]},
        group={"code_mode": True} | (group or {}),
        admin_token=ADMIN_TOKEN,
        **sections,
    )


@pytest.fixture
async def gateway(start_gateway, upstream):
    return await start_gateway(with_code(upstream))


async def run(client, code):
    return await client.call("run_code", {"code": code})


async def value_of(client, code):
    result = await run(client, code)
    assert not result.get("isError"), result
    return json.loads(result["content"][0]["text"])


def names_called(upstream):
    return [call.params["name"] for call in upstream.calls]


async def test_a_call_gives_structured_content_else_json_else_text(gateway):
    client = await gateway.connect()
    results = [
        wire.text_result("ignored", structuredContent={"big": 2**70, "text": "é😀\n"}),
        wire.text_result("[1, 2.5, null]"),
        wire.text_result("plain"),
    ]
    code = f"[call('mock.give', {{'result': r}}) for r in {results!r}]"
    assert await value_of(client, code) == [{"big": 2**70, "text": "é😀\n"}, [1, 2.5, None], "plain"]
    result = await run(client, "print('hello')\nx = 1")
    assert [block["text"] for block in result["content"]] == ["null", "Printed:\nhello\n"]
    assert "NameError" in wire.text_of(await run(client, "x"))


async def test_the_example_and_the_modules_of_the_description_work(gateway, upstream):
    async def issues(call):
        return wire.text_result(json.dumps([{"title": f"page {call.arguments['page']}", "body": "x"}]))

    upstream.add_tool("issues", issues)
    await upstream.announce_new_tools()
    client = await gateway.connect()
    await client.wait_for_tool("mock.issues")
    [tool] = [tool for tool in (await client.result("tools/list"))["tools"] if tool["name"] == "run_code"]
    _, *example, last = tool["description"].replace("git.", "mock.").splitlines()
    assert await value_of(client, "\n".join(example)) == ["page 1"]
    assert await value_of(client, f"import {last.removeprefix('Has ').partition('.')[0]}") is None


async def test_it_is_off_by_default_and_on_the_route_of_one_server(start_gateway, upstream):
    gateway = await start_gateway(config_for({"mock": upstream}))
    call = {"name": "run_code", "arguments": {"code": "1"}}
    assert "Unknown tool" in (await (await gateway.connect()).error("tools/call", call))["message"]
    await gateway.reload(with_code(upstream))
    assert await value_of(await gateway.connect(), "1") == 1
    one_server = await gateway.connect(path="/mcp/servers/mock")
    assert "Unknown tool" in (await one_server.error("tools/call", call))["message"]


async def test_the_acl_and_rules_hold_and_each_call_is_audited_under_its_run(start_gateway, upstream):
    rules = [{"tools": ["mock.write"], "action": "deny"}]
    gateway = await start_gateway(with_code(upstream, {"rules": rules}))
    client = await gateway.connect()
    calls = "[('mock.echo', {'text': 'a'}), ('mock.hidden',), ('mock.write',), ('run_code', {'code': '1'})]"
    told = await value_of(client, f"call_many({calls}, return_exceptions=True)")
    assert told[0] == "a"
    assert "Unknown tool" in told[1]
    assert "policy_denied" in told[2]
    assert "cannot call run_code" in told[3]
    assert names_called(upstream) == ["echo"]
    parent, *children = await gateway.audited(5)
    assert (parent["tool"], parent["outcome"], parent["parent"]) == ("run_code", "ok", None)
    assert {(c["key"], c["parent"]) for c in children} == {("alice", parent["request_id"])}
    assert {c["outcome"] for c in children} == {"ok", "denied", "policy_denied", "invalid_arguments"}
    assert await gateway.items("calls", parent=parent["request_id"]) == children
    assert wire.failure_code(await run(client, "call('mock.write')")) == "policy_denied"


async def test_code_has_no_files_network_or_environment(gateway, tmp_path):
    client, secret = await gateway.connect(), tmp_path / "secret"
    secret.write_text("very private")
    for code in (
        f"open({str(secret)!r}).read()",
        f"from pathlib import Path\nPath({str(secret)!r}).read_text()",
        "import socket",
        "import subprocess",
        "import os\nos.environ['PATH']",
    ):
        result = await run(client, code)
        assert wire.failure_code(result) == "code_error", result
        assert "very private" not in wire.text_of(result)


async def test_a_failure_gives_its_line_and_the_calls_that_ran(gateway):
    client = await gateway.connect()
    code = "call('mock.write', {'n': 1})\ncall('mock.give', {'result': {'content': []}})\nprint('so far')\n{}['key']"
    result = await run(client, code)
    text = wire.text_of(result)
    assert wire.failure_code(result) == "code_error"
    assert "KeyError" in text
    assert "line 4: {}['key']" in text
    assert '- mock.write {"n":1}: succeeded' in text
    assert "Read-only calls that ran: mock.give." in text
    assert "so far" in text
    text = wire.text_of(await run(client, "x = 1\nif x"))
    assert "SyntaxError" in text
    assert "line 2" in text
    assert "No tool call ran." in text
    failing = wire.text_result("no such ticket", isError=True)
    assert "no such ticket" in wire.text_of(
        await run(client, f"call('mock.give', {{'result': {failing!r}}})")
    )


async def test_a_long_cause_does_not_push_the_writes_out_of_an_outline(start_gateway, upstream):
    client = await (await start_gateway(with_code(upstream, {"result_budget_tokens": 500}))).connect()
    result = await run(client, "call('mock.write')\nraise ValueError('e' * 3000)")
    assert "gateway/result" in result["_meta"]
    assert "- mock.write {}: succeeded" in wire.text_of(result)
    assert "ValueError: eee" in wire.text_of(result)


async def test_the_usual_mistakes_of_a_model_work_or_say_what_to_write(gateway):
    client = await gateway.connect()
    assert await value_of(client, "```python\nx = 1\nx + 1\n```\n") == 2
    assert "line 3: 1 / 0" in wire.text_of(await run(client, "```\nx = 1\n1 / 0\n```"))
    for code in (
        "await call('mock.write')",
        "import asyncio\nawait asyncio.gather(call('mock.write'), call('mock.write'))",
        "call('mock.echo', text='a')",
    ):
        assert "Write call(name, {...})" in wire.text_of(await run(client, code))
    assert "Write call" not in wire.text_of(await run(client, "1 + 'a'"))


async def test_call_many_sends_its_calls_at_once_and_keeps_their_order(gateway, upstream):
    arrived, all_there = [], trio.Event()

    async def meet(call):
        arrived.append(call)
        if len(arrived) == 8:
            all_there.set()
        await all_there.wait()
        return wire.text_result(str(call.arguments["n"]))

    upstream.add_tool("give", meet)
    code = "call_many([('mock.give', {'n': n}) for n in range(20)])"
    assert await value_of(await gateway.connect(), code) == list(range(20))


@pytest.mark.parametrize(
    ("limit", "value", "code"),
    [
        ("code_compute_secs", 0.3, "while True:\n    pass"),
        ("code_compute_secs", 0.3, "import time\nwhile True:\n    time.sleep(0.1)"),
        ("code_timeout_secs", 3, "call('mock.write', {'hang': True})"),
        ("max_code_memory_bytes", 2**25, "x = 'a' * 10**10"),
        ("max_code_memory_bytes", 2**25, "x = []\nwhile True:\n    x.append('a' * 10**5 + str(len(x)))"),
        ("max_code_output_bytes", 1000, "x = ['a']\nfor _ in range(12):\n    x = [x, x]\nx"),
        ("max_code_calls", 3, "while True:\n    call('mock.echo', {'text': 'a'})"),
    ],
)
async def test_a_limit_stops_the_code_by_name_and_the_next_run_works(
    start_gateway, upstream, limit, value, code
):
    async def write(call):
        if call.arguments:
            await trio.sleep_forever()
        return wire.text_result("written")

    upstream.add_tool("write", write)
    client = await (await start_gateway(with_code(upstream, limits={limit: value}))).connect()
    result = await run(client, f"call('mock.write')\n{code}")
    assert wire.failure_code(result) == ("timeout" if limit.endswith("_secs") else "code_error")
    assert f"(limits.{limit})" in wire.text_of(result)
    assert "- mock.write {}: succeeded" in wire.text_of(result)
    assert ('{"hang":true}: may have run' in wire.text_of(result)) == ("hang" in code)
    assert await value_of(client, "1 + 1") == 2


async def test_results_of_call_many_that_pass_the_memory_limit_stop_the_code(start_gateway, upstream):
    async def large(call):
        return wire.text_result("x" * 2**21)

    upstream.add_tool("give", large)
    gateway = await start_gateway(with_code(upstream, limits={"max_code_memory_bytes": 2**24}))
    result = await run(await gateway.connect(), "call('mock.write')\ncall_many([('mock.give',)] * 60)")
    assert "(limits.max_code_memory_bytes)" in wire.text_of(result)
    assert "- mock.write {}: succeeded" in wire.text_of(result)


async def test_one_callers_runs_leave_room_for_anothers(start_gateway, upstream, nursery):
    upstream.add_tool("write", gate := Gate())
    gateway = await start_gateway(
        with_code(upstream, limits={"max_code_runs": 2, "max_code_runs_per_key": 1})
    )
    alice = await Caller.connect(nursery, gateway, "modern")
    attempts = [alice.start("run_code", {"code": "call('mock.write')"}) for _ in range(3)]
    await eventually(lambda: upstream.calls)
    assert await value_of(await gateway.connect(key=OTHER_KEY), "1") == 1
    assert len(upstream.calls) == 1
    gate.open()
    assert [(await attempt.result()).get("isError") for attempt in attempts] == [None] * 3


async def test_a_caller_who_leaves_ends_the_run(gateway, upstream, nursery):
    upstream.add_tool("write", Gate())
    caller = await Caller.connect(nursery, gateway, "modern")
    attempt = caller.start("run_code", {"code": "call('mock.write')\ncall('mock.echo', {'text': 'a'})"})
    await eventually(lambda: upstream.calls)
    await attempt.drop()
    assert [record["outcome"] for record in await gateway.audited(2)] == ["cancelled", "cancelled"]
    assert names_called(upstream) == ["write"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_form_is_shown_in_the_middle_of_a_run_which_is_not_repeated(gateway, upstream, nursery, kind):
    caller = await Caller.connect(nursery, gateway, kind)
    arguments = {"code": "call('mock.write')\ncall('mock.user', {'text': 'yes'})"}
    question = await caller.ask("run_code", arguments)
    assert "mock.user" in question.text
    assert wire.text_of(await question.answer("accept")) == '"yes"'
    assert names_called(upstream) == ["write", "user"]
    result = await (await caller.ask("run_code", arguments)).answer("decline")
    assert wire.failure_code(result) == "approval_rejected"
    assert names_called(upstream) == ["write", "user", "write"]


async def test_a_console_approval_lets_the_code_go_on(gateway, nursery):
    caller, admin = await Caller.connect(nursery, gateway, "legacy"), Admin(gateway)
    attempt = caller.start("run_code", {"code": "call('mock.console', {'text': 'a'}) + 'b'"})
    await admin.approve(await admin.pending_id())
    assert wire.text_of(await attempt.result()) == '"ab"'


@pytest.mark.parametrize("approver", ["console", "chat"])
async def test_a_pending_approval_ends_the_run_and_cannot_be_caught(start_gateway, upstream, approver):
    gateway = await start_gateway(with_code(upstream, approvals={"wait_secs": 0.05}))
    client = await gateway.connect()
    guarded = f"call('mock.{approver}', {{'text': 'a'}})"
    result = await run(client, f"call('mock.write')\ntry:\n    {guarded}\nfinally:\n    call('mock.write')")
    assert wire.failure_code(result) == "approval_pending"
    assert "- mock.write {}: succeeded" in wire.text_of(result)
    assert names_called(upstream) == ["write"]
    if approver == "chat":
        assert await client.text("confirm_call", {"id": approval_of(result)["id"], "approve": True}) == "a"
    else:
        await Admin(gateway).approve(approval_of(result)["id"])
        assert await value_of(client, guarded) == "a"
    assert names_called(upstream) == ["write", approver]


async def test_the_reply_tells_the_call_that_waits_from_those_that_ran(start_gateway, upstream):
    config = with_code(upstream, {"context_budget_tokens": 5000}, approvals={"wait_secs": 0.05})
    code = "call('call_tool', {'name': 'mock.write', 'arguments': {'n': 1}})\ncall('mock.console', {'text': 'a' * 3})"
    text = wire.text_of(await run(await (await start_gateway(config)).connect(), code))
    assert '- mock.write {"n":1}: succeeded' in text
    assert 'mock.console {"text":"aaa"}: The call has not run' in text


async def test_code_gets_whole_results_and_its_own_reply_has_the_budget(start_gateway, upstream):
    async def many(call):
        return wire.text_result(json.dumps(list(range(20_000))))

    upstream.add_tool("give", many)
    gateway = await start_gateway(config := with_code(upstream, {"result_budget_tokens": 500}))
    client = await gateway.connect()
    assert await value_of(client, "len(call('mock.give'))") == 20_000
    await gateway.audited(2)
    overview = (await gateway.admin_get("/console/api/overview")).json()
    [largest] = overview["largest_tools"]
    assert (largest["tool"], largest["results"]) == ("mock.give", 1)
    assert 32_000 < overview["saved_tokens"] < largest["tokens"] == largest["saved_tokens"] < 33_000

    reading = {
        "id": (await run(client, "call('mock.give')"))["_meta"]["gateway/result"]["id"],
        "query": "[-1]",
    }
    assert await client.text("read_result", reading) == "19999"
    config["key_groups"]["everyone"]["mcp_tool_acl"]["denied_tools"].append("mock.give")
    await gateway.reload(config)
    assert wire.failure_code(await client.call("read_result", reading)) == "policy_denied"


async def test_the_reply_is_marked_untrusted_if_a_result_was(start_gateway, start_http_server):
    api = await start_http_server(lambda http: http.respond(200, {"id": 7}))
    operation = {"operation_id": "get", "description": "Gets.", "method": "GET", "path": "/"}
    entry = {
        "endpoint": api.origin,
        "connection_type": "rest_bridge",
        "extra_config": {"operations": [operation]},
    }
    client = await (await start_gateway(config_for({"api": entry}, group={"code_mode": True}))).connect()
    for code in ("call('api.get')", "raise ValueError(str(call('api.get')))"):
        assert (await run(client, code))["_meta"]["gateway/untrusted"] is True
    assert "gateway/untrusted" not in (await run(client, "1"))["_meta"]


async def test_search_gives_signatures_of_allowed_tools(start_gateway, upstream):
    properties = {
        "state": {"enum": ["open", "closed"]},
        "labels": {"type": "array", "items": {"$ref": "#/$defs/a%20label"}},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"a label": {"type": "string"}}}
    upstream.add_tool(
        "tickets",
        description="Lists hidden tickets. They come newest first.",
        inputSchema=schema | {"required": ["state"]},
        outputSchema={"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]},
    )
    client = await (await start_gateway(with_code(upstream, {"result_budget_tokens": 500}))).connect()
    assert await value_of(client, "search('hidden')") == [
        'mock.tickets {state: "open"|"closed", labels?: [str]} -> {count: int}  # Lists hidden tickets.'
    ]


async def test_the_sandbox_is_not_loaded_into_the_gateway(gateway):
    assert await value_of(await gateway.connect(), "1") == 1
    assert "pydantic_monty" not in sys.modules


async def test_all_built_in_tools_fit_a_context_budget_of_600(start_gateway, upstream):
    group = {"context_budget_tokens": 600, "result_budget_tokens": 500}
    config = with_code(upstream, group)
    config["servers"] |= {f"a-server-with-a-long-name-{n}": upstream.entry() for n in range(10)}
    listed = (await (await (await start_gateway(config)).connect()).result("tools/list"))["tools"]
    assert [tool["name"] for tool in listed[:5]] == [
        "search_tools",
        "call_tool",
        "confirm_call",
        "read_result",
        "run_code",
    ]
    assert len(jsonrpc.encode(listed)) <= 600 * 4


async def test_code_that_ends_with_no_value_says_what_ran(gateway):
    value, note = (await run(await gateway.connect(), "result = call('mock.write')"))["content"]
    assert value["text"] == "null"
    assert "- mock.write {}: succeeded" in note["text"]
