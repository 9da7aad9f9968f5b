"""A legacy client whose stream is cut gets the rest by GET with `Last-Event-ID`."""

import contextlib
import functools
import json

import pytest
import trio

from gateway.mcp_server import replay
from tests.support import peers, wire
from tests.support.approvals import GUARDED, Admin, approval_config, verdict
from tests.support.gateways import KEY, OTHER_KEY, config_for
from tests.support.upstream import Gate, echo
from tests.support.waiting import Background, eventually


def events_in(text):
    """Each whole event's fields, as a dict."""
    blocks = [[line.partition(": ")[::2] for line in block.splitlines()] for block in text.split("\n\n")[:-1]]
    return [event for block in blocks if (event := {name: value for name, value in block if name})]


def messages_in(response):
    assert response.status_code == 200, response.text
    return [json.loads(event["data"]) for event in events_in(response.text) if event["data"]]


async def read_and_cut(client, method, until, **options):
    """The events up to the first that holds the text `until`, after which the connection is closed."""
    options["headers"] = client.headers | options.get("headers", {})
    async with client.http.stream(method, client.path, **options) as response:
        text = ""
        async with contextlib.aclosing(response.aiter_text()) as chunks:
            async for chunk in chunks:
                text += chunk
                if until in text and "\n\n" in text.partition(until)[2]:
                    return events_in(text)
    raise AssertionError(text)


async def call_and_cut(client, tool, until="notifications/progress", text="whole"):
    params = {"name": tool, "arguments": {"text": text}, "_meta": {"progressToken": "p"}}
    return await read_and_cut(client, "POST", until, json=client.message("tools/call", params, "call"))


async def resume(client, event_id):
    return await client.http.get(client.path, headers=client.headers | {"last-event-id": event_id})


def add_slow_tool(upstream, name="slow"):
    gate = Gate()

    @upstream.tool(name)
    async def slow(call):
        await call.progress(1)
        result = await gate(call)
        await call.progress(2)
        return result

    return gate


def is_lost(response):
    [message] = messages_in(response)
    return message["id"] == "call" and "may have run" in message["error"]["message"]


def kept_streams(gateway):
    return list(gateway.running.services.mcp.replays._logs.values())


@pytest.mark.parametrize("version", ["2025-11-25", "2025-06-18"])
async def test_the_rest_goes_to_its_own_session_until_it_expires(start_gateway, upstream, version):
    gate = add_slow_tool(upstream)
    gateway = await start_gateway(config_for({"mock": upstream}))
    server, client = gateway.running.services.mcp, await gateway.connect("legacy", version=version)
    await client.text("mock.echo")
    assert not kept_streams(gateway)  # it was answered as JSON

    *priming, progress = await call_and_cut(client, "mock.slow")
    assert [(each["data"], each["retry"]) for each in priming] == [("", "1000")] * (version == "2025-11-25")
    for key in (KEY, OTHER_KEY):
        assert is_lost(await resume(await gateway.connect("legacy", key), progress["id"]))
    gate.open()
    rest = await resume(client, progress["id"])
    second, reply = messages_in(rest)
    assert (second["params"]["progress"], wire.text_of(reply["result"])) == (2, "whole")
    assert version == "2025-11-25" or all('"jsonrpc"' in block for block in rest.text.split("\n\n")[:-1])
    assert messages_in(await resume(client, progress["id"])) == [second, reply]
    assert (await resume(client, events_in(rest.text)[-1]["id"])).status_code == 204
    assert len(upstream.calls) == 2

    await eventually(lambda: server.replays._ended)
    assert server.budgets.replies.total > 0
    server.replays.sweep(trio.current_time() + replay.KEEP_SECS)
    await eventually(lambda: server.budgets.replies.total == 0)
    assert is_lost(await resume(client, progress["id"]))


async def test_a_cancelled_call_is_not_polled_for_ever(start_gateway, upstream):
    add_slow_tool(upstream)
    gateway = await start_gateway(config_for({"mock": upstream}))
    client = await gateway.connect("legacy")
    last = (await call_and_cut(client, "mock.slow"))[-1]["id"]
    await client.notify("notifications/cancelled", {"requestId": "call"})
    await eventually(lambda: kept_streams(gateway)[0].ended.is_set())
    assert (await resume(client, last)).status_code == 204


async def test_a_silent_call_becomes_resumable_with_its_first_keep_alive(
    start_gateway, upstream, monkeypatch
):
    monkeypatch.setattr("gateway.web.mcp.event_stream.KEEP_ALIVE_SECS", 0.05)
    monkeypatch.setattr("gateway.web.http.server._SWEEP_SECS", 0.05)
    upstream.add_tool("silent", gate := Gate())
    client = await (await start_gateway(config_for({"mock": upstream}))).connect("legacy")
    [priming] = await call_and_cut(client, "mock.silent", until="retry")
    gate.open()
    assert wire.text_of(messages_in(await resume(client, priming["id"]))[-1]["result"]) == "whole"


async def test_older_streams_give_way_within_the_callers_budget(start_gateway, upstream):
    gates = [add_slow_tool(upstream, f"slow{number}") for number in range(4)]
    limits = {"max_buffered_bytes_per_key": 2 * 1024 * 1024}
    gateway = await start_gateway(config_for({"mock": upstream}, limits=limits))
    client, server, ids = await gateway.connect("legacy"), gateway.running.services.mcp, []
    for number, size in enumerate((200_000, 200_000, 200_000, 600_000)):
        ids.append((await call_and_cut(client, f"mock.slow{number}", text="x" * size))[-1]["id"])
        log = kept_streams(gateway)[-1]
        await eventually(log.reader.gone.is_set)
        gates[number].open()
        await eventually(log.ended.is_set)
    await eventually(lambda: 400_000 < server.budgets.replies.total <= 512 * 1024)
    for number in (1, 2):
        assert len(wire.text_of(messages_in(await resume(client, ids[number]))[-1]["result"])) == 200_000
    assert is_lost(await resume(client, ids[0])) and is_lost(await resume(client, ids[3]))


async def test_a_cut_voids_an_approval_but_not_a_claimed_call(nursery, start_gateway, upstream):
    gate = add_slow_tool(upstream, "console")
    gateway = await start_gateway(approval_config({"mock": upstream.entry(tools=GUARDED)}))
    client, admin = await gateway.connect("legacy"), Admin(gateway)
    last = (await call_and_cut(client, "mock.console"))[-1]["id"]
    assert verdict(messages_in(await resume(client, last))[-1]["result"]) == ("approval_invalid", "voided")
    assert list((await admin.states()).values()) == ["voided"] and not upstream.calls

    cut = Background(nursery, call_and_cut, client, "mock.console", '"progress":2')
    await admin.approve(await admin.pending_id())
    last = (await cut.result())[-1]["id"]
    gate.open()
    assert verdict(messages_in(await resume(client, last))[-1]["result"]) == (None, "succeeded")
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("path", ["first first", "first second", "second first"])
async def test_any_node_resumes_and_the_client_can_be_asked_again(nursery, start_nodes, upstream, path):
    """The upstream's session is on the first node. `path` has the nodes that take the POST and the GET."""
    gate = Gate()

    @upstream.tool("ask")
    async def ask(call):
        await call.progress(1)
        await gate(call)

        async def ask_once():  # it fails until the node that holds the call has heard of the client's return
            return (await call.ask("roots/list", {})).get("result")

        answer = await eventually(ask_once)
        return wire.text_result(answer["roots"][0]["uri"])

    nodes = await start_nodes(config_for({"mock": upstream.entry(connection_type="stateful")}))
    posts, gets = (getattr(nodes, name) for name in path.split())
    nodes.route_to(nodes.first)
    client = await nodes.connect("legacy", capabilities={"roots": {}})
    stranger = await nodes.connect("legacy")
    await client.text("mock.echo")
    changed = await client.post(client.message("ping"), {"mcp-session-id": client.session_id + "-TAMPERED"})
    assert changed.status_code == 404
    nodes.route_to(posts)
    last = (await call_and_cut(client, "mock.ask"))[-1]["id"]
    nodes.route_to(gets)
    assert is_lost(await resume(stranger, last))

    async def read_rest():
        async with client.http.stream(
            "GET", "/mcp", headers=client.headers | {"last-event-id": last}
        ) as rest:
            gate.open()
            return await client.read_replies(rest)

    rest = Background(nursery, read_rest)

    async def answer_until_done():
        while client.notifications:
            if (message := client.notifications.pop())["method"] == "roots/list":
                roots = {"roots": [{"uri": "file:///a"}]}
                await client.post({"jsonrpc": "2.0", "id": message["id"], "result": roots})
        return rest.done.is_set()

    await eventually(answer_until_done)
    assert [wire.text_of(reply["result"]) for reply in await rest.result()] == ["file:///a"]
    assert len(upstream.calls) == 2


async def test_a_stream_whose_node_has_stopped_ends_in_an_error(start_nodes, upstream):
    add_slow_tool(upstream)
    nodes = await start_nodes(config_for({"mock": upstream}))
    nodes.route_to(nodes.first)
    client = await nodes.connect("legacy")
    last = (await call_and_cut(client, "mock.slow"))[-1]["id"]
    await nodes.first.stop()
    nodes.route_to(nodes.second)
    assert is_lost(await resume(client, last))
    assert len(upstream.calls) == 1


async def test_a_client_takes_over_from_a_connection_that_seems_open(start_gateway, upstream):
    gate = add_slow_tool(upstream)
    client = await (await start_gateway(config_for({"mock": upstream}))).connect("legacy")
    params = {"name": "mock.slow", "arguments": {"text": "whole"}, "_meta": {"progressToken": "p"}}
    message = client.message("tools/call", params)
    async with (
        client.http.stream("POST", "/mcp", json=message, headers=client.headers) as first,
        contextlib.aclosing(first.aiter_text()) as chunks,
    ):
        text = await anext(chunks)
        headers = client.headers | {"last-event-id": events_in(text)[0]["id"]}
        async with client.http.stream("GET", "/mcp", headers=headers) as second:
            gate.open()
            [reply] = await client.read_replies(second)
        text += "".join([chunk async for chunk in chunks])
    assert wire.text_of(reply["result"]) == "whole" and "whole" not in text
    assert [each["progress"] for each in client.notified("notifications/progress")] == [1, 2]


async def test_a_list_change_between_two_session_streams_is_announced(gateway, upstream):
    client = await gateway.connect("legacy")
    [first] = await read_and_cut(client, "GET", "retry")
    [second] = await read_and_cut(client, "GET", "retry", headers={"last-event-id": first["id"]})
    assert second["id"] != first["id"]
    upstream.add_tool("new")
    await upstream.announce_new_tools()
    await client.wait_for_tool("mock.new")
    missed, _ = await read_and_cut(client, "GET", "retry", headers={"last-event-id": second["id"]})
    assert json.loads(missed["data"])["method"] == wire.LIST_CHANGED


@pytest.mark.parametrize("sdk", ["typescript", "python1", "python2"])
async def test_official_clients_get_their_result_after_a_cut(
    nursery, start_gateway, upstream, monkeypatch, sdk
):
    monkeypatch.setattr("gateway.protocol.sse.RETRY_MILLISECONDS", 20)
    resumed = []

    @upstream.tool("slow")
    async def slow(call):
        await call.progress(1)
        await eventually(lambda: len(resumed) >= len(upstream.calls))
        return await echo(call)

    async def copy(source, sink, scope):
        with contextlib.suppress(trio.BrokenResourceError):
            async for chunk in source:
                await sink.send_all(chunk)
                if b"last-event-id" in chunk.lower():
                    resumed.append(chunk)
                if b"notifications/progress" in chunk:
                    await trio.sleep(0.1)  # Node discards what it has not read when a connection breaks
                    break
        scope.cancel()

    async def cut_after_progress(caller):
        async with (
            await trio.open_tcp_stream("127.0.0.1", gateway.port) as server,
            trio.open_nursery() as both,
        ):
            both.start_soon(copy, caller, server, both.cancel_scope)
            both.start_soon(copy, server, caller, both.cancel_scope)

    gateway = await start_gateway(config_for({"mock": upstream}))
    [proxy] = await nursery.start(functools.partial(trio.serve_tcp, cut_after_progress, 0, host="127.0.0.1"))
    url = f"http://127.0.0.1:{proxy.socket.getsockname()[1]}/mcp"
    results = await peers.run_client(sdk, url, KEY, "mock.slow", role="resuming_client")
    assert resumed and results == ["whole"] * len(upstream.calls)
