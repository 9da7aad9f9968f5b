"""A `console` approval as a task."""

import pytest

from gateway.calls.approvals.flow import ApprovalFlow
from tests.support import wire
from tests.support.approvals import Admin, approval_of, verdict
from tests.support.gateways import ADMIN_TOKEN, config_for
from tests.support.labels import DENY, held, labelled
from tests.support.tasks import TaskClient, TaskServer, question
from tests.support.upstream import Gate, hang
from tests.support.waiting import Background, eventually

CONSOLE = {"approval": "required", "approver": "console"}


def guarded(upstream, **sections):
    return config_for({"mock": upstream.entry(tools={"*": CONSOLE})}, admin_token=ADMIN_TOKEN, **sections)


async def begin(client, name="mock.echo", **arguments):
    """The ids of the task and of its approval."""
    created = await client.call(name, arguments)
    assert created["resultType"] == "task", created
    return created["taskId"], approval_of(created)["id"]


async def failure_of(client, task):
    ended = await client.until(task)
    assert ended["status"] == "failed", ended
    data = ended["error"]["data"]
    return data["gateway/error"]["code"], data["gateway/approval"]["state"]


async def test_an_approved_call_runs_once_without_its_caller(start_nodes, upstream):
    gateway = await start_nodes(guarded(upstream))
    client, admin = TaskClient(gateway), Admin(gateway)
    task, approval = await begin(client, text="go")
    assert await begin(client, text="go") == (task, approval)
    for _ in range(2):
        assert approval in (await client.get(task))["statusMessage"]
    assert [item["caller_waiting"] for item in await admin.approvals()] == [True]
    assert not upstream.calls
    await admin.approve(approval)
    await admin.wait_for(approval, "succeeded")
    for _ in range(2):
        result = (await client.until(task))["result"]
        assert (wire.text_of(result), verdict(result)) == ("go", (None, "succeeded"))
    assert len(upstream.calls) == 1
    records = await gateway.audited(3)
    assert sorted(record["outcome"] for record in records) == ["approval_pending", "approval_pending", "ok"]
    assert {record["approval_id"] for record in records} == {approval}

    task, approval = await begin(client, text="no")
    await admin.reject(approval)
    assert verdict((await client.until(task))["result"]) == ("approval_rejected", "rejected")
    for text in "ab":  # cancelled through each node
        task, approval = await begin(client, text=text)
        await client.cancel(task)
        assert await admin.approve(approval) == 409
        assert await failure_of(client, task) == ("approval_invalid", "voided")
    assert len(upstream.calls) == 1


async def test_it_waits_out_a_pause_and_can_be_withdrawn(start_gateway, upstream):
    gateway = await start_gateway(guarded(upstream))
    client, admin = TaskClient(gateway), Admin(gateway)
    kept, withdrawn = await begin(client, text="kept"), await begin(client, text="withdrawn")
    health = gateway.running.services.fleet.upstreams["mock"].health
    health.problem = "is down"
    for task, approval in (kept, withdrawn):
        await admin.approve(approval)

        async def is_held_up(task=task):
            return "cannot be sent yet" in (await client.get(task))["statusMessage"]

        await eventually(is_held_up)
    await admin.reject(withdrawn[1])
    assert await failure_of(client, withdrawn[0]) == ("approval_rejected", "rejected")
    health.problem = None
    assert wire.text_of((await client.until(kept[0]))["result"]) == "kept"
    assert len(upstream.calls) == 1


async def test_the_call_is_judged_again(start_gateway, start_upstream):
    web, mail = await start_upstream(tools=["fetch"]), await start_upstream(tools=["send"])
    fields = {"mail_fields": {"tools": {"send": CONSOLE | {"labels": ["private"]}}}}
    gateway = await start_gateway(labelled(web, mail, DENY, **fields))
    client, admin = TaskClient(gateway), Admin(gateway)
    task, approval = await begin(client, "mail.send")
    await admin.approve(approval)
    await admin.wait_for(approval, "succeeded")
    assert await held(gateway) == {}  # nothing has been delivered yet
    await client.until(task)
    assert await held(gateway) == {"alice": {"private": ["mail.send"]}}

    (task, approval), (other, _) = await begin(client, "mail.send"), await begin(client, "mail.send", to="x")
    await client.text("web.fetch")
    await admin.approve(approval)
    assert await failure_of(client, task) == ("approval_invalid", "voided")
    await gateway.reload(labelled(web, mail, DENY, acl={"allowed_tools": ["web.*"]}, **fields))
    assert await failure_of(client, other) == ("approval_invalid", "voided")
    assert len(mail.calls) == 1


async def test_revocation_and_a_restart_void_it_but_a_running_call_ends(start_gateway, upstream, nursery):
    upstream.add_tool("slow", gate := Gate())
    config = guarded(upstream, limits={"drain_secs": 5})
    gateway = await start_gateway(config)
    client, admin = TaskClient(gateway), Admin(gateway)
    revoked, approval = await begin(client, text="revoked")
    await gateway.reload(config | {"access_keys": {"bob": config["access_keys"]["bob"]}})
    await admin.wait_for(approval, "voided")
    await gateway.reload(config)
    assert await failure_of(client, revoked) == ("approval_invalid", "voided")

    (pending, _), (running, approval) = await begin(client), await begin(client, "mock.slow", text="late")
    await admin.approve(approval)
    await eventually(lambda: upstream.calls)
    gateway.running.stop()
    await eventually(lambda: gateway.running.services.admin.approvals.pending == 0)
    gate.open()
    await gateway.stop()
    client = TaskClient(await start_gateway(config))
    assert await failure_of(client, pending) == ("approval_invalid", "voided")
    assert wire.text_of((await client.get(running))["result"]) == "late"
    assert len(upstream.calls) == 1


async def test_a_killed_gateway_never_sends_again(spawn_gateway, start_gateway, upstream):
    upstream.add_tool("slow", hang)
    gateway = await spawn_gateway(guarded(upstream))
    client = TaskClient(gateway)
    (pending, _), (running, approval) = await begin(client), await begin(client, "mock.slow")
    await Admin(gateway).approve(approval)
    await eventually(lambda: upstream.calls)
    gateway.process.kill()
    await gateway.wait()
    client = TaskClient(await start_gateway(guarded(upstream)))
    assert await failure_of(client, pending) == ("approval_invalid", "voided")
    assert await failure_of(client, running) == ("outcome_unknown", "unknown")
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("kind", ["modern-json", "legacy-events"])
async def test_an_approved_call_may_ask_or_become_the_servers_task(start_gateway, start_upstream, kind):
    server = TaskServer(await start_upstream(kind))

    @server.upstream.tool("asks")
    async def asks(call):
        if not server.is_modern:
            await call.ask(**question("Sure?"))
        elif "inputResponses" not in call.params:
            return {"resultType": "input_required", "inputRequests": {"why": question("Sure?")}}
        return wire.text_result("answered")

    gateway = await start_gateway(guarded(server.upstream))
    client, admin = TaskClient(gateway), Admin(gateway)
    (asking, first), (task, second) = await begin(client, "mock.asks"), await begin(client, "mock.job")
    await admin.approve(first)
    assert await client.answer(asking) == "Sure?"
    assert wire.text_of((await client.until(asking))["result"]) == "answered"
    await admin.approve(second)
    await admin.wait_for(second, "succeeded")
    await gateway.stop()
    (await server.job()).complete(wire.text_result("done"))
    client = TaskClient(await start_gateway(guarded(server.upstream)))
    assert wire.text_of((await client.until(task))["result"]) == "done"


async def test_an_identical_call_is_not_given_a_task_as_its_result(
    start_gateway, start_upstream, nursery, monkeypatch
):
    server, proceed = TaskServer(await start_upstream("modern-json")), ApprovalFlow._proceed

    async def proceed_second(*arguments):
        waiters = arguments[-1]
        await eventually(lambda: waiters.ending and waiters.count == 1)
        return await proceed(*arguments)

    monkeypatch.setattr(ApprovalFlow, "_proceed", proceed_second)
    gateway = await start_gateway(guarded(server.upstream))
    client, admin = TaskClient(gateway), Admin(gateway)
    task, approval = await begin(client, "mock.job")
    repeat = Background(nursery, (await gateway.connect("legacy")).call, "mock.job")
    await eventually(lambda: gateway.running.services.admin.approvals._waiters[approval].count == 2)
    await admin.approve(approval)
    assert verdict(await repeat.result()) == ("outcome_unknown", "succeeded")
    (await server.job()).complete(wire.text_result("done"))
    assert wire.text_of((await client.until(task))["result"]) == "done"
    assert len(server.upstream.calls) == 1


async def test_a_waiting_call_counts_against_its_callers_limits(start_gateway, upstream):
    limits = {"max_tasks_per_key": 1}
    gateway = await start_gateway(guarded(upstream, limits=limits, approvals={"wait_secs": 0}))
    client, budget = TaskClient(gateway), gateway.running.services.mcp.budgets.requests
    task, _ = await begin(client, text="x" * 100_000)
    assert budget.total > 100_000
    assert verdict(await client.call("mock.echo")) == ("approval_pending", "pending")
    await client.cancel(task)
    await eventually(lambda: budget.total == 0)


async def test_a_person_is_rechecked_while_their_task_waits(start_company, upstream):
    entry = upstream.entry(tools={"*": CONSOLE})
    company = await start_company({"mock": entry}, sign_in={"access_token_secs": 1})
    admin, approvals = Admin(company.gateway), {}
    for account in ("ann", "lee"):
        client = TaskClient(company.gateway, token := (await company.signed_in(account)).token)
        _, approvals[account] = await begin(client, text=account)
    del company.provider.accounts["ann"]
    await admin.wait_for(approvals["ann"], "voided")

    async def has_expired():
        return await company.status(token) == 401

    await eventually(has_expired)
    await admin.approve(approvals["lee"])
    await admin.wait_for(approvals["lee"], "succeeded")
    assert [call.arguments for call in upstream.calls] == [{"text": "lee"}]


async def test_stopping_voids_a_task_whose_approval_another_node_opened(start_nodes, upstream):
    nodes = await start_nodes(guarded(upstream, approvals={"wait_secs": 0}))
    opened = approval_of(await (await nodes.first.connect()).call("mock.echo"))["id"]
    task, approval = await begin(TaskClient(nodes.second))
    assert approval == opened
    nodes.second.running.stop()
    await Admin(nodes.first).wait_for(approval, "voided")
    assert await failure_of(TaskClient(nodes.first), task) == ("approval_invalid", "voided")
