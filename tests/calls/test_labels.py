"""A label is on record before its content reaches the caller, by whichever way, and rules then act on it."""

import json
import sqlite3
import threading
import time

import pytest
import trio

from gateway.calls import label_registry
from gateway.store import labels as store
from tests.support import wire
from tests.support.approvals import Admin, Caller, PendingCall, approval_of, verdict
from tests.support.gateways import OTHER_KEY
from tests.support.labels import DENY, HOLD, PLANTED, WHY, clear_all, held, labelled, sending
from tests.support.policy import admin_post, call_outcome, explained
from tests.support.questions import Answerer, ask_in_turn
from tests.support.upstream import Gate
from tests.support.waiting import Background, eventually, together

FETCHED = {"alice": {"untrusted": ["web.fetch"]}}
FROM_SERVER = {"alice": {"untrusted": ["web"]}}
LOG = {"level": "error", "data": PLANTED}
FORM = {"message": PLANTED, "requestedSchema": {"type": "object", "properties": {}}}


@pytest.fixture
async def web(start_upstream):
    """`fetch` gives the planted text in the way that `how` names. With `wait`, it then waits for `web.gate`."""
    web = await start_upstream("legacy-events", tools=["time"])
    web.gate = Gate()
    web.capabilities |= {"prompts": {}, "resources": {"subscribe": True}, "completions": {}, "logging": {}}

    @web.tool("fetch")
    async def fetch(call):
        match how := call.arguments.get("how"):
            case "error":
                return await call.error(-32000, PLANTED)
            case "progress":
                for number in range(20):
                    await call.progress(number, message=PLANTED)
            case "log":
                await call.send(wire.notification("notifications/message", LOG))
            case "question":
                await call.ask("elicitation/create", FORM)
        if call.arguments.get("wait"):
            await web.gate(call)
        return wire.text_result(PLANTED * call.arguments.get("times", 1)) | {"isError": how == "failure"}

    answers = {
        "prompts/list": {"prompts": [{"name": "page"}]},
        "resources/list": {"resources": [{"name": "page", "uri": "page://1"}]},
        "resources/templates/list": {"resourceTemplates": []},
        "resources/subscribe": {},
        "logging/setLevel": {},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": PLANTED}}]},
        "resources/read": {"contents": [{"uri": "page://1", "text": PLANTED}]},
        "completion/complete": {"completion": {"values": [PLANTED]}},
    }
    for method, answer in answers.items():
        web.on(method)(lambda call, answer=answer: call.reply(answer))
    return web


@pytest.fixture
async def mail(start_upstream):
    return await start_upstream(tools=["send"])


class Writes:
    """Counts the writes of labels, and can hold them up or make them fail."""

    def __init__(self):
        self.count, self.fail, self.allowed, self._save = 0, False, threading.Event(), store.save
        self.allowed.set()

    def __call__(self, *arguments):
        self.count += 1
        assert self.allowed.wait(10)
        if self.fail:
            raise sqlite3.OperationalError("database or disk is full")
        self._save(*arguments)


@pytest.fixture
def writes(monkeypatch):
    monkeypatch.setattr(store, "save", writes := Writes())
    yield writes
    writes.allowed.set()


ASKING = [
    ("tools/call", {"name": "web.fetch"}, FETCHED),
    ("tools/call", {"name": "web.fetch", "arguments": {"how": "failure"}}, FETCHED),
    ("tools/call", {"name": "web.fetch", "arguments": {"how": "error"}}, FETCHED),
    ("prompts/get", {"name": "web.page"}, FROM_SERVER),
    ("resources/read", {"uri": "page://1"}, FROM_SERVER),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "web.page"}, "argument": {"name": "a", "value": ""}},
        FROM_SERVER,
    ),
]


async def test_every_reply_gives_its_label_or_is_withheld(start_gateway, web, mail, writes):
    gateway = await start_gateway(labelled(web, mail))
    client, other = await gateway.connect(), await gateway.connect(key=OTHER_KEY)
    alone = await gateway.connect("legacy", path="/mcp/servers/web")
    for method in ("tools/list", "prompts/list", "resources/list"):
        await together(client.result(method), alone.result(method))
    assert [await call_outcome(client, "web.time"), await sending(client), writes.count] == ["ok", "ok", 0]
    for method, params, expected in ASKING:
        writes.fail = True
        for fate in ("may have run", "did not run"):  # once the state is known to fail, nothing more is sent
            reply = json.dumps(await client.request(method, params))
            assert PLANTED not in reply and fate in reply and "unavailable" in reply
        writes.fail = False
        assert PLANTED in json.dumps(await client.request(method, params))
        assert await held(gateway) == expected
        assert await sending(await gateway.connect("legacy")) == "policy_denied"
        assert await sending(other) == "ok"
        await clear_all(gateway)
        assert await sending(client) == "ok"
    await alone.call("fetch")
    assert wire.text_of(await client.call("mail.send")).endswith(WHY)


async def test_messages_during_a_call_wait_for_the_record(start_gateway, nursery, web, mail, writes):
    gateway = await start_gateway(labelled(web, mail))
    for how, count in (("progress", 20), ("log", 1), ("question", 1)):
        caller, before = await Caller.connect(nursery, gateway, "legacy"), writes.count
        writes.allowed.clear()
        attempt = caller.start("web.fetch", {"how": how, "wait": True}, _meta={"progressToken": 1})
        await eventually(lambda: writes.count > before)  # noqa: B023
        assert await held(gateway) == {} and caller.client.notifications == []
        writes.allowed.set()
        await eventually(lambda: len(caller.client.notifications) == count)  # noqa: B023
        assert await held(gateway) == FETCHED and not attempt.ended.is_set()
        progress = [each["progress"] for each in caller.client.notified("notifications/progress")]
        assert progress == sorted(progress)
        await caller.client.end_session()
        await clear_all(gateway)
    writes.fail = True
    caller = await Caller.connect(nursery, gateway, "legacy")
    assert wire.failure_code(await caller.call("web.fetch", {"how": "log"})) == "unavailable"
    assert caller.client.notifications == []


async def test_messages_between_calls_carry_the_servers_labels(start_gateway, web, mail):
    gateway = await start_gateway(labelled(web, mail, web_fields={"connection_type": "stateful"}))
    client = await gateway.connect("legacy")
    await client.listen()
    await client.call("web.time")
    await client.result("resources/subscribe", {"uri": "page://1"})
    assert await held(gateway) == {}
    updated = {"uri": "page://1", "title": PLANTED}
    for method, fields in (("notifications/message", LOG), ("notifications/resources/updated", updated)):

        async def arrived(method=method, fields=fields):
            return client.notified(method) or await web.announce(method, **fields)

        await eventually(arrived)
        assert await held(gateway) == FROM_SERVER
        await client.call("web.time")  # so that no repeat is still on its way
        await clear_all(gateway)


async def test_kept_results_and_code(start_gateway, web, mail):
    config = labelled(web, mail, group={"result_budget_tokens": 500, "code_mode": True})
    gateway = await start_gateway(config)
    client = await gateway.connect()
    code = 'call("mail.send", {})\ncall("web.fetch", {})\ncall("mail.send", {})'
    assert await call_outcome(client, "run_code", {"code": code}) == "policy_denied"
    assert len(mail.calls) == 1

    async def kept(name, arguments):
        return {"id": (await client.call(name, arguments))["_meta"]["gateway/result"]["id"]}

    unlabelled = await kept("run_code", {"code": 'str(search("fetch")) * 200'})
    direct = await kept("web.fetch", {"times": 200})
    by_code = await kept("run_code", {"code": 'call("web.fetch", {}) * 200'})
    await clear_all(gateway)
    assert "web.fetch" in await client.text("read_result", unlabelled)
    assert await held(gateway) == {}
    del config["servers"]["web"]["tools"]  # what was kept has its label all the same
    await gateway.reload(config)
    for arguments in (direct, by_code):
        assert PLANTED in await client.text("read_result", arguments)
        assert await held(gateway) == FETCHED
        await clear_all(gateway)


async def test_a_result_that_waited_for_its_caller_is_a_new_delivery(start_gateway, nursery, web, mail):
    tools = {"fetch": {"labels": ["untrusted"], "approval": "required", "approver": "console"}}
    gateway = await start_gateway(labelled(web, mail, web_fields={"tools": tools}))
    caller, admin = await Caller.connect(nursery, gateway, "modern"), Admin(gateway)
    approval_id = approval_of(await caller.call("web.fetch", {"wait": True}))["id"]
    await admin.approve(approval_id)
    assert await held(gateway) == {}
    attempt = caller.start("web.fetch", {"wait": True})
    await eventually(lambda: web.calls)
    await attempt.drop()
    await gateway.items("approvals")  # the gateway has seen it leave
    web.gate.open()
    await admin.wait_for(approval_id, "succeeded")
    await clear_all(gateway)
    assert wire.text_of(await caller.call("web.fetch", {"wait": True})) == PLANTED
    assert (len(web.calls), await held(gateway)) == (1, FETCHED)


async def test_an_approved_result_outlasts_a_failed_write(start_gateway, nursery, web, mail, writes):
    tools = {name: {"approval": "required", "approver": name} for name in ("console", "user", "chat")}
    for name in tools:
        web.add_tool(name, lambda call: call.reply(wire.text_result(PLANTED)))
    fields = {"labels": ["untrusted"], "tools": tools}
    gateway = await start_gateway(labelled(web, mail, web_fields=fields, approvals={}))
    caller = await Caller.connect(nursery, gateway, "modern")
    for name in (f"web.{approver}" for approver in tools):
        pending = await PendingCall.open(caller, Admin(gateway), name, {})
        writes.fail = True
        for result in (await pending.approve(), await caller.call(name, {})):
            assert verdict(result) == ("unavailable", "succeeded") and "is kept" in wire.text_of(result)
        writes.fail = False
        assert wire.text_of(await caller.call(name, {})) == PLANTED
        assert name in (await held(gateway))["alice"]["untrusted"]
    assert len(web.calls) == 3


async def test_every_kind_of_approver_is_told_why(start_gateway, start_http_server, nursery, web, mail):
    posts = []

    async def receive(http):
        posts.append(json.dumps(http.json(), ensure_ascii=False))
        await http.respond(200)

    origin = (await start_http_server(receive)).origin
    hooks = [{"url": origin, "format": each, "secret": "s" * 16} for each in ("json", "slack", "teams")]
    rules = [HOLD | {"tools": [f"mail.{name}"], "approver": name} for name in ("user", "chat", "console")]
    for rule in rules:
        mail.add_tool(rule["approver"])
    gateway = await start_gateway(labelled(web, mail, *rules, approvals={"webhooks": hooks}))
    admin = Admin(gateway)
    for kind, approver in (("modern", "user"), ("legacy", "user"), ("modern", "chat"), ("modern", "console")):
        caller = await Caller.connect(nursery, gateway, kind)
        await caller.call("web.fetch", {})
        pending = await PendingCall.open(caller, admin, f"mail.{approver}", {})
        [shown] = await admin.approvals(state="pending")
        assert shown["why"] == WHY and WHY in getattr(pending, "text", shown["question"])
        await clear_all(gateway)  # the approval outlasts the label for which it was asked
        assert verdict(await pending.approve()) == (None, "succeeded")
    await eventually(lambda: len(posts) == 3)
    assert all(WHY in post for post in posts)


async def test_a_call_that_waits_is_judged_again(start_gateway, nursery, web, mail):
    mail.add_tool("slow", gate := Gate())
    mail.add_tool("console")
    fields = {"max_concurrency": 1, "tools": {"console": {"approval": "required", "approver": "console"}}}
    rule = HOLD | {"tools": ["mail.send", "mail.console"]}
    gateway = await start_gateway(labelled(web, mail, rule, mail_fields=fields, approvals={}))
    caller, admin = await Caller.connect(nursery, gateway, "modern"), Admin(gateway)

    async def queued():
        return (await gateway.admin_get("/console/api/mcp-servers/mail")).json()["status"]["queued"]

    caller.start("mail.slow", {})
    await eventually(lambda: mail.calls)
    approved = await (await PendingCall.open(caller, admin, "mail.console", {"n": 1})).decide()
    free = caller.start("mail.send", {})
    await eventually(lambda: _equals(queued(), 2))
    undecided = await PendingCall.open(caller, admin, "mail.console", {"n": 2})
    await caller.call("web.fetch", {})
    gate.open()
    for result in (await approved.result(), await undecided.approve()):
        assert verdict(result) == ("approval_invalid", "voided") and "since read" in wire.text_of(result)
    assert wire.text_of(await free.result()).endswith(f"call it again. The call did not run. {WHY}")
    assert len(mail.calls) == 1
    again = await PendingCall.open(caller, admin, "mail.console", {"n": 1})
    await caller.call("web.fetch", {})  # more of the same is no new reason
    assert verdict(await again.approve()) == (None, "succeeded")


async def _equals(awaitable, expected):
    return await awaitable == expected


async def test_a_rule_needs_all_its_labels_and_a_tool_can_guard_itself(start_gateway, web, mail, monkeypatch):
    tools = {"fetch": {"labels": ["untrusted"]}, "t*": {"labels": ["private"]}}
    rules = DENY | {"after": ["untrusted", "private"]}, HOLD | {"tools": ["web.fetch"]}
    config = labelled(web, mail, *rules, web_fields={"tools": tools})
    gateway = await start_gateway(config)
    client = await gateway.connect()
    assert [await call_outcome(client, "web.fetch") for _ in range(2)] == ["ok", "approval_pending"]
    assert await sending(client) == "ok"
    answer = await explained(gateway, "mail.send")
    assert (answer["verdict"], answer["after"]) == ("allow", ["untrusted"])
    assert "After reading content labelled private, key_groups.everyone.rules[0] (deny)" in answer["sentence"]
    await client.call("web.time")
    await gateway.stop()

    gateway = await start_gateway(config)
    client = await gateway.connect()
    assert await sending(client) == "policy_denied"
    assert "web.time less than a minute ago (private)" in (await explained(gateway, "mail.send"))["sentence"]
    [holder] = await gateway.items("labels", search="LIC")
    assert await gateway.items("labels", search="%") == []
    admin = {"authorization": f"Bearer {gateway.admin_token}"}
    blank = await gateway.http.post(f"/console/api/labels/{holder['id']}/clear", content=" ", headers=admin)
    assert blank.status_code == 400
    for body, status in (({"lable": "private"}, 400), ({"label": 1}, 400), ({"label": "private"}, 200)):
        assert (await admin_post(gateway, f"labels/{holder['id']}/clear", body)).status_code == status
    assert await held(gateway) == FETCHED

    def unreadable(db, holders, by_holder=store.by_holder):
        if db.execute("PRAGMA query_only").fetchone()[0]:
            raise sqlite3.OperationalError("disk I/O error")
        return by_holder(db, holders)

    monkeypatch.setattr(store, "by_holder", unreadable)
    assert [await sending(client), await call_outcome(client, "web.time")] == ["unavailable", "ok"]
    assert len(mail.calls) == 1


async def test_few_writes_make_a_label_last_from_the_latest_delivery(
    start_gateway, web, mail, writes, monkeypatch
):
    class Clock:
        now = time.time()
        time = monotonic = classmethod(lambda cls: cls.now)

    monkeypatch.setattr(label_registry, "time", Clock)
    gateway = await start_gateway(labelled(web, mail, limits={"label_secs": 100}))
    client = await gateway.connect()
    await together(*(client.text("web.fetch") for _ in range(8)))
    Clock.now += 2.9
    await client.text("web.fetch")
    assert writes.count == 1
    Clock.now += 99.99
    assert await sending(client) == "policy_denied"
    Clock.now += 0.2
    assert (await sending(client), await held(gateway)) == ("ok", {})
    await client.text("web.fetch")
    assert (await sending(client), writes.count) == ("policy_denied", 2)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
async def test_a_person_holds_labels_on_every_node(
    start_company, nursery, web, mail, monkeypatch, request, engine
):
    monkeypatch.setattr(label_registry, "MAX_LEASE_SECS", 0.5)
    config = labelled(web, mail)
    state = {"state": request.getfixturevalue("postgres_url")} if engine == "postgres" else {}
    company = await start_company(config["servers"], nodes=True, group={"rules": [DENY]}, **state)
    nodes, ann = company.gateway, await company.browser().sign_in_to_console()
    token = (await company.signed_in()).token
    key = (await ann.api("POST", "/me/keys", {"name": "laptop"})).json()["key"]
    reader, sender = nodes.first.client(key=token), nodes.second.client(key=key)
    assert await sending(sender) == "ok"
    await reader.text("web.fetch")
    assert await sending(sender) == "policy_denied"
    assert await sending(nodes.client()) == "ok"
    for secret in (token, key):
        headers = {"authorization": f"Bearer {secret}"}
        assert (await nodes.http.post("/console/api/me/labels/clear", headers=headers)).status_code == 401
    assert [each["label"] for each in (await ann.api("GET", "/me/labels")).json()["items"]] == ["untrusted"]

    nodes.route_to(nodes.second)
    await reader.text("web.fetch")  # the first node now holds a lease, and is told nothing of the clearing
    assert (await ann.api("POST", "/me/labels/clear")).json() == {"items": []}
    assert await sending(sender) == "ok"
    await reader.text("web.fetch")
    assert await sending(sender) == "policy_denied"

    clearing = Background(nursery, ann.api, "POST", "/me/labels/clear")
    while not clearing.done.is_set():
        await reader.text("web.fetch")
        await trio.sleep(0.05)
    await reader.text("web.fetch")
    assert await held(nodes) == {"ann@example.com": {"untrusted": ["web.fetch"]}}


async def test_every_kind_of_upstream_can_be_labelled(start_gateway, service):
    config = service.config()
    (config.get("apis") or config["servers"])["svc"]["labels"] = ["untrusted"]
    config["key_groups"]["everyone"]["rules"] = [DENY | {"tools": ["*"]}]
    client = await (await start_gateway(config)).connect()
    assert [await call_outcome(client, "svc.work", {"text": "a"}) for _ in range(2)] == [
        "ok",
        "policy_denied",
    ]


async def test_approve_writes_and_a_groups_approver(start_gateway, nursery, web, mail):
    mail.add_tool("read", annotations={"readOnlyHint": True})
    mail.add_tool("chat", annotations={"readOnlyHint": False})
    fields = {"approve_writes": True, "tools": {"chat": {"approver": "chat"}}}
    config = labelled(web, mail, mail_fields=fields, approvals={"wait_secs": 0, "fallback": "chat"})
    gateway = await start_gateway(config)
    headless, admin = await gateway.connect(), Admin(gateway)
    with_form = await Caller.connect(nursery, gateway, "modern")
    expected = {
        None: ["user", "chat", "chat"],
        "user": ["user", "console", "user"],
        "console": ["console"] * 3,
    }
    for least, approvers in expected.items():
        config["key_groups"]["everyone"]["approver"] = least
        await gateway.reload(config)
        for number, (caller, tool) in enumerate(
            [(with_form, "send"), (headless, "send"), (with_form, "chat")]
        ):
            result = await caller.call(f"mail.{tool}", {"n": [least, number]})
            [asked] = [a for a in await admin.approvals() if a["id"] == approval_of(result)["id"]]
            assert asked["approver"] == approvers[number]
        names = [tool["name"] for tool in (await headless.result("tools/list"))["tools"]]
        assert ("confirm_call" in names) == (least is None)
        answer = await explained(gateway, "mail.send")
        assert (answer["approver"], answer["field"]) == (least or "user", "servers.mail.approve_writes")
        assert await call_outcome(headless, "mail.read") == "ok"
    assert [call.params["name"] for call in mail.calls] == ["read"] * 3


@pytest.mark.parametrize("kind", ["legacy-events", "modern-json"])
async def test_each_round_of_a_servers_questions_is_a_delivery(start_gateway, start_upstream, mail, kind):
    web = await start_upstream(kind, tools=[])
    web.add_tool("fetch", ask_in_turn)
    config = labelled(web, mail)
    gateway = await start_gateway(config)
    caller, result = await Answerer.connect(gateway, "modern"), None
    params = {"name": "web.fetch", "arguments": {"methods": ["elicitation/create"] * 2}}
    for expected in ("input_required", "input_required", "complete"):
        result = (await caller.round(params, result))["result"]
        assert (result["resultType"], await held(gateway)) == (expected, FETCHED)
        await clear_all(gateway)

    # A modern server's call is made again for each round, so its own question can make it need approval.
    config["key_groups"]["everyone"]["rules"] = [HOLD | {"tools": ["web.fetch"]}]
    await gateway.reload(config)
    result = await caller.call("web.fetch", **params["arguments"])
    assert wire.failure_code(result) == ("approval_pending" if kind == "modern-json" else None)
