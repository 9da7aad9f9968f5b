"""A server's tasks: relayed to clients that declare the extension, and waited for on behalf of the others."""

import json

import pytest

from gateway.store.tasks import MIN_BYTES
from tests.redaction.samples import AWS_KEY, CARD
from tests.support import wire
from tests.support.accounts import Person
from tests.support.approvals import Caller
from tests.support.gateways import ADMIN_TOKEN, OTHER_KEY, config_for
from tests.support.labels import clear_all, held
from tests.support.policy import admin_post
from tests.support.tasks import EXTENSION, TaskClient, TaskServer
from tests.support.waiting import Background, eventually

DONE = wire.text_result("done")
either_format = pytest.mark.parametrize("kind", ["modern-json", "legacy-events"])


@pytest.fixture
def kind():
    return "modern-json"


@pytest.fixture
async def server(start_upstream, kind):
    return TaskServer(await start_upstream(kind))


def serving(server, entry=None, **sections):
    return config_for({"mock": server.upstream.entry(**entry or {})}, admin_token=ADMIN_TOKEN, **sections)


@either_format
async def test_a_task_is_relayed_on_any_node(start_nodes, server):
    gateway = await start_nodes(serving(server, {"rate_limit": {"requests_per_second": 4}}))
    client = TaskClient(gateway)
    assert EXTENSION in (await client.result("server/discover"))["capabilities"]["extensions"]
    created = await client.call("mock.job", {"text": "begun"})
    assert created.items() >= {"statusMessage": "begun", "ttlMs": 60_000, "pollIntervalMs": 20}.items()
    task, job = created["taskId"], await server.job()
    job.message = "halfway"
    for _ in range(12):  # more than the rate limit would allow
        assert (await client.get(task))["statusMessage"] == "halfway"
    job.ask("Sure?")
    assert await client.answer(task) == "Sure?"
    await eventually(lambda: job.answers == {"why": {"action": "accept"}})
    job.complete(DONE)
    ended = await client.until(task)
    assert ended["result"]["content"] == DONE["content"]
    assert job.id not in json.dumps([created, ended])
    polls = len(server.upstream.received("tasks/get"))
    assert [await client.get(task), await client.get(task)] == [ended, ended]
    assert len(server.upstream.received("tasks/get")) == polls
    assert sorted((record["tool"], record["outcome"]) for record in await gateway.audited(3)) == [
        ("mock.job", "ok"),
        ("mock.job", "task"),
        ("tasks/update mock.job", "ok"),
    ]

    failing, cancelled = await client.start("mock.job"), await client.start("mock.job")
    (await server.job(2)).fail("broke")
    assert (await client.until(failing))["error"] == {"code": 4000, "message": "broke"}
    assert (await client.cancel(cancelled)).keys() == {"resultType", "_meta"}
    assert (await client.until(cancelled))["status"] == "cancelled"


async def test_a_task_is_its_callers_alone_while_the_tool_is_granted(start_gateway, server):
    gateway = await start_gateway(serving(server))
    client = TaskClient(gateway)
    running, ended = await client.start("mock.job"), await client.start("mock.job")
    (await server.job(2)).complete(DONE)
    await client.until(ended)
    unknown = await client.refusal("tsk_" + "0" * 32)
    assert unknown["code"] == -32602
    for malformed in ("", "job-1", "tsk_\0", "tsk_é", None):
        assert await client.refusal(malformed) == unknown
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert await TaskClient(gateway, OTHER_KEY).refusal(running, method) == unknown
        assert await TaskClient(gateway, path="/mcp/servers/mock").refusal(running, method) == unknown
        undeclared = await client.error(method, {"taskId": running, "_meta": {wire.CAPABILITIES: {}}})
        assert undeclared["code"] == -32021

    await gateway.reload(serving(server, acl={"allowed_tools": ["mock.echo"]}))
    for task, method in [(ended, "tasks/get"), (running, "tasks/get"), (running, "tasks/update")]:
        assert await client.refusal(task, method) == unknown
    await gateway.reload(serving(server, {"endpoint": server.upstream.endpoint + "?other"}))
    assert "has been replaced" in (await client.refusal(running))["message"]
    assert {call.params["taskId"] for call in server.upstream.messages if "taskId" in call.params} == {
        "job-2"
    }


@either_format
async def test_a_task_outlasts_a_restart_and_an_outage(start_gateway, server):
    gateway = await start_gateway(serving(server))
    task, forgotten = [await TaskClient(gateway).start("mock.job") for _ in range(2)]
    await gateway.stop()
    client = TaskClient(await start_gateway(serving(server)))

    async def refuse(http):
        await http.respond(503)

    server.upstream.intercept = refuse
    waiting = await client.get(task)
    assert (waiting["status"], "cannot be asked" in waiting["statusMessage"]) == ("working", True)
    server.upstream.intercept = None
    server.jobs[0].complete(DONE)
    del server.jobs[1]
    assert wire.text_of((await client.until(task))["result"]) == "done"
    assert (await client.until(forgotten))["error"]["data"]["gateway/error"]["code"] == "outcome_unknown"


@either_format
async def test_the_gateway_waits_for_other_clients(start_gateway, server, nursery):
    group = {"context_budget_tokens": 5000, "code_mode": True}
    gateway = await start_gateway(serving(server, group=group))
    legacy = await gateway.connect("legacy")
    assert (await legacy.tools())["mock.job"].get("execution", {}).get("taskSupport") != "required"
    for number, era in enumerate(["legacy", "modern"], 1):
        caller = await Caller.connect(nursery, gateway, era)
        asking = Background(nursery, caller.ask, "mock.job", {})
        (job := await server.job(number)).ask("Sure?")
        attempt = await (await asking.result()).accept()
        await eventually(lambda: job.answers)
        job.complete(DONE)
        assert wire.text_of(await attempt.result()) == "done"

    client = TaskClient(gateway)
    playing = {"key": "alice", "method": "tools/call", "params": {"name": "mock.job"}}
    for number, (function, *arguments) in enumerate(
        [
            (client.text, "call_tool", {"name": "mock.job"}),
            (client.text, "run_code", {"code": 'call("mock.job", {})'}),
            (admin_post, gateway, "playground", playing),
        ],
        3,
    ):
        call = Background(nursery, function, *arguments)
        (await server.job(number)).complete(DONE)
        result = await call.result()
        assert "done" in getattr(result, "text", result)

    await gateway.reload(serving(server, {"timeout_secs": 0.2, "circuit_breaker": {"failures": 1}}))
    for number in (6, 7):  # a slow task does not open the breaker
        result = await legacy.call("mock.job")
        assert (wire.failure_code(result), "may have run" in wire.text_of(result)) == ("timeout", True)
        await eventually(lambda: server.jobs[number - 1].status == "cancelled")  # noqa: B023


@either_format
async def test_all_content_is_redacted_masked_labelled_and_budgeted(start_gateway, server):
    secret = "made-up-0123456789"
    entry = {"extra_headers": {"x-api-key": secret}, "tools": {"job": {"labels": ["untrusted"]}}}
    group = {"redact": ["secrets"], "refuse": ["payment_cards"], "result_budget_tokens": 1000}
    gateway = await start_gateway(serving(server, entry, group=group))
    client, leak = TaskClient(gateway), f"{AWS_KEY} and {secret}"

    async def assert_screened(seen):
        assert " and " in seen and AWS_KEY not in seen and secret not in seen
        assert await held(gateway) == {"alice": {"untrusted": ["mock.job"]}}
        await clear_all(gateway)

    created = await client.call("mock.job", {"text": leak})
    task, job = created["taskId"], await server.job()
    await assert_screened(created["statusMessage"])
    await assert_screened((await client.get(task))["statusMessage"])
    job.ask(leak)
    refused = await client.error("tasks/update", {"taskId": task, "inputResponses": {"why": {"card": CARD}}})
    assert (refused["data"]["gateway/error"]["code"], job.answers) == ("policy_denied", {})
    await assert_screened(await client.answer(task))
    await eventually(lambda: job.answers)
    job.complete(wire.text_result(leak))
    await assert_screened(wire.text_of((await client.until(task))["result"]))
    await assert_screened(wire.text_of((await client.get(task))["result"]))  # from the state this time

    failing, large = await client.start("mock.job"), await client.start("mock.job")
    (await server.job(2)).fail(leak)
    await assert_screened((await client.until(failing))["error"]["message"])
    (await server.job(3)).complete({"content": [{"type": "text", "text": "row"}] * 12_000})
    outline = (await client.until(large))["result"]
    assert len(json.dumps(outline)) < 4000
    assert "row" in await client.text("read_result", {"id": outline["_meta"]["gateway/result"]["id"]})


async def test_a_check_sees_the_result_once_with_the_calls_arguments(
    start_gateway, start_http_server, server
):
    async def deny(exchange):
        await exchange.respond(200, {"action": "deny"})

    check = await start_http_server(deny)
    checks = {"dlp": {"url": check.origin, "secret": "check-secret-0123456789", "stages": ["result"]}}
    client = TaskClient(await start_gateway(serving(server, group={"checks": ["dlp"]}, checks=checks)))
    task, failing = [await client.start("mock.job", {"text": "unchecked"}) for _ in range(2)]
    assert "statusMessage" not in await client.get(task)
    await client.result("tasks/update", {"taskId": task, "inputResponses": {}})
    server.jobs[0].complete(DONE)
    server.jobs[1].fail("broke")
    for each in (task, task, failing):
        assert wire.failure_code((await client.until(each))["result"]) == "policy_denied"
    asked, _ = (request.json() for request in check.requests)
    assert asked.items() >= {"tool": "mock.job", "arguments": {"text": "unchecked"}, "result": DONE}.items()


async def test_tasks_are_bounded_and_expire(start_gateway, server, nursery):
    limits = {"max_tasks_per_key": 1, "max_kept_bytes_per_key": 2 * MIN_BYTES}
    gateway = await start_gateway(serving(server, limits=limits))
    client = TaskClient(gateway)
    first = await client.start("mock.job")
    waiting = Background(nursery, client.text, "mock.job")
    (await server.job(2)).complete(DONE)
    assert await waiting.result() == "done"
    others = await TaskClient(gateway, OTHER_KEY).start("mock.job")
    await client.cancel(first)
    await client.cancel(second := await client.start("mock.job"))
    await client.start("mock.job")
    assert (await client.refusal(first))["code"] == -32602
    assert (await client.get(second))["status"] == "cancelled"
    assert (await TaskClient(gateway, OTHER_KEY).get(others))["status"] == "working"

    await gateway.reload(serving(server, {"endpoint": server.upstream.endpoint + "?other"}, limits=limits))
    await TaskClient(gateway, OTHER_KEY).refusal(others, "tasks/cancel")  # out of reach, but it makes room
    await TaskClient(gateway, OTHER_KEY).start("mock.job")

    await gateway.reload(serving(server, limits={"task_ttl_secs": 0.05}))
    brief = await client.start("mock.job")

    async def has_expired():
        return "error" in await client.request("tasks/get", {"taskId": brief})

    await eventually(has_expired)


async def test_odd_tasks_and_large_results(start_gateway, server):
    @server.upstream.tool("odd")
    async def odd(call):
        return {"resultType": "task", "status": "working", **call.arguments}

    client = TaskClient(await start_gateway(serving(server)))
    for fields in ({}, {"taskId": 7}, {"taskId": "x", "status": ["working"]}):
        assert wire.failure_code(await client.call("mock.odd", fields)) == "upstream_error"
    created = await client.call("mock.odd", {"taskId": "x", "ttlMs": "soon", "lastUpdatedAt": 3})
    assert (created["ttlMs"], created["pollIntervalMs"]) == (86_400_000, 1000)

    page, large = await client.start("mock.job"), await client.start("mock.job")
    server.jobs[0].ask("Open this")
    server.jobs[0].questions["why"]["params"] |= {"mode": "url", "url": "https://example.com/link"}
    assert "example.com" not in json.dumps(await client.until(page))
    result = {"content": [{"type": "text", "text": "row"}] * 20_000, "structuredContent": {"n": [1] * 20_000}}
    server.jobs[1].complete(result)
    for _ in range(2):
        assert (await client.until(large))["result"].items() >= result.items()


async def test_a_task_stays_with_the_account_that_began_it(start_company, server):
    company = await start_company({"mock": server.upstream.entry(credential={"type": "token"})})
    ann = await Person.of(company, "ann")
    await ann.connect("mock.job", token="ann-secret")
    client = TaskClient(company.gateway, ann.token)
    await client.get(task := await client.start("mock.job"))
    await ann.browser.sign_in_to_console()
    assert (await ann.browser.api("POST", "/me/accounts/mock/disconnect")).is_success
    assert "no longer connected" in (await client.refusal(task))["message"]
    await ann.connect("mock.job", token="another-secret")
    assert "no longer connected" in (await client.refusal(task))["message"]
    [poll] = server.upstream.received("tasks/get")
    assert poll.headers["authorization"] == "Bearer ann-secret"
