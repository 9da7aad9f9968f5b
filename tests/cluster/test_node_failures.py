"""What the other processes do when one dies, and what all do when the database is away."""

import pytest
import trio

from gateway.auth.credentials import digest_of
from gateway.errors import StateError
from gateway.store import approvals, cluster
from gateway.store.leases import Lease
from tests.support import wire
from tests.support.approvals import GUARDED, Admin, Caller, PendingCall, add_guarded_tools, approval_config
from tests.support.gateways import KEY, config_for
from tests.support.waiting import Background, eventually


async def test_a_dead_holders_slot_is_freed(nursery, start_nodes, upstream):
    nodes = await start_nodes(config_for({"mock": upstream.entry(max_concurrency=1)}))
    database = nodes.first.services.database
    holder = Lease("holder", database.file)
    await database.write(holder.enter)
    await database.write(cluster.join_queue, "ticket", f"mock/{digest_of(KEY)}", holder.process)
    call = Background(nursery, (await nodes.connect()).text, "mock.echo", {"text": "through"})
    await (await nodes.connect("legacy")).tools()
    await eventually(
        lambda: database.query(lambda db: db.execute("SELECT count(*) FROM slots").fetchone()[0]) == 2
    )
    assert upstream.calls == []
    holder.close()  # as the kernel does for a process that is killed
    assert await call.result() == "through"


@pytest.mark.parametrize("signed_for", [False, True])
async def test_a_call_passed_to_a_dead_home_runs_elsewhere_only_if_it_was_never_taken(
    nursery, start_nodes, upstream, signed_for
):
    nodes = await start_nodes(config_for({"mock": upstream.entry(connection_type="stateful")}))
    database = nodes.first.services.database
    owner = Lease("owner", database.file)
    await database.write(owner.enter)
    await database.write(cluster.claim_session_owner, digest_of(KEY), owner.process, None)

    async def messages():
        return (await database.read(cluster.messages_after, owner.process, 0))[1]

    call = Background(nursery, (await nodes.connect()).call, "mock.echo", {"text": "once"})
    [(number, _, _)] = await eventually(messages)
    if signed_for:
        assert await database.write(cluster.ack, owner.process, number)
    owner.close()
    text = wire.text_of(await call.result())
    if signed_for:
        assert "may have run" in text and upstream.calls == []
    else:
        assert text == "once" and len(upstream.calls) == 1
        assert not await database.write(cluster.ack, owner.process, number)


async def test_an_approval_whose_caller_left_while_the_state_was_away_is_voided(
    nursery, start_nodes, upstream, monkeypatch
):
    add_guarded_tools(upstream)
    nodes = await start_nodes(approval_config({"mock": upstream.entry(tools=GUARDED)}))
    admin, refused = Admin(nodes.second), []
    attempt = (await Caller.connect(nursery, nodes.first, "modern")).start("mock.console", {})
    approval_id = await admin.pending_id()

    async def refuse(operation, *arguments):
        refused.append(operation)
        raise StateError("the connection was lost")

    with monkeypatch.context() as outage:
        outage.setattr(nodes.first.services.database, "write", refuse)
        await attempt.drop()
        await eventually(lambda: approvals.void_all in refused)
    await admin.wait_for(approval_id, "voided")


async def test_a_claim_whose_commit_was_not_acknowledged_does_not_stay_running(
    nursery, start_nodes, upstream, monkeypatch
):
    add_guarded_tools(upstream)
    nodes = await start_nodes(approval_config({"mock": upstream.entry(tools=GUARDED)}))
    database, admin = nodes.first.services.database, Admin(nodes.second)
    write = database.write

    async def lose_the_claims_answer(operation, *arguments):
        result = await write(operation, *arguments)
        if operation is approvals.claim:
            raise StateError("the connection was lost")
        return result

    monkeypatch.setattr(database, "write", lose_the_claims_answer)
    waiting = await PendingCall.open(
        await Caller.connect(nursery, nodes.first, "modern"), admin, "mock.chat", {}
    )
    assert wire.failure_code(await waiting.approve()) == "unavailable"
    await admin.wait_for(waiting.id, "failed")
    assert upstream.calls == []


async def test_without_the_database_calls_go_on_for_a_while_and_approved_writes_do_not(
    postgres_server, postgres_url, nursery, start_nodes, upstream
):
    add_guarded_tools(upstream)
    limited = {"max_concurrency": 2, "rate_limit": {"requests_per_second": 1000, "tokens_per_minute": 10**6}}
    config = approval_config({"mock": upstream.entry(tools=GUARDED, **limited)})
    nodes = await start_nodes(config | {"state": postgres_url, "limits": {"state_grace_secs": 2}})
    caller, admin = await Caller.connect(nursery, nodes, "legacy"), Admin(nodes)
    ended = await nodes.connect("legacy")
    waiting = await PendingCall.open(caller, admin, "mock.chat", {"text": "write"})

    async def statuses(client):
        return {(await client.post(client.message("tools/list"))).status_code for _ in range(2)}

    async def wait_for_status(client, status):
        async def is_reached():
            return await statuses(client) == {status}

        await eventually(is_reached)

    await trio.to_thread.run_sync(postgres_server.stop)
    for client in (caller.client, await nodes.connect("legacy"), await nodes.connect()):
        for _ in range(2):
            assert await client.text("mock.echo", {"text": "on"}) == "on"
    for _ in range(2):
        assert wire.failure_code(await waiting.approve()) == "unavailable"
    assert (await ended.end_session()).status_code == 200
    await wait_for_status(caller.client, 503)
    assert not await nodes.is_ready()
    assert {call.params["name"] for call in upstream.calls} == {"echo"}

    await trio.to_thread.run_sync(postgres_server.start)
    await wait_for_status(caller.client, 200)
    await wait_for_status(ended, 404)
    assert wire.text_of(await waiting.approve()) == "write"
    assert await (await nodes.connect("sse")).text("mock.echo", {"text": "back"}) == "back"
    assert [call.params["name"] for call in upstream.calls].count("chat") == 1
