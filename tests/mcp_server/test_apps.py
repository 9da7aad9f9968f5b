"""MCP Apps through the gateway: views, the calls that they make, and tools that are only for them."""

import json

from gateway.protocol import extensions
from tests.support import wire
from tests.support.apps import HOST, VIEW, with_app
from tests.support.gateways import OTHER_KEY, config_for
from tests.support.waiting import eventually


def with_bob(config, *allowed, **settings):
    config["key_groups"]["few"] = {"mcp_tool_acl": {"allowed_tools": list(allowed)}, **settings}
    config["access_keys"]["bob"]["group"] = "few"
    return config


async def read(client, uri):
    [contents] = (await client.result("resources/read", {"uri": uri}))["contents"]
    assert contents["uri"] == uri
    return contents["text"]


async def is_unknown(client, name, arguments=None):
    error = await client.error("tools/call", {"name": name, "arguments": arguments or {}})
    return error["message"].startswith("Unknown tool")


async def uris(client):
    return [item["uri"] for item in (await client.result("resources/list"))["resources"]]


async def test_a_view_reaches_its_own_server(start_gateway, start_upstream):
    a = with_app(await start_upstream(), "a")
    b = with_app(await start_upstream("modern-json"), "b", lists_view=True)
    other = await start_upstream()
    other.capabilities["resources"] = {}
    gateway = await start_gateway(with_bob(config_for({"a": a, "other": other}), "b.show"))
    alice = await gateway.connect("legacy", capabilities=HOST)
    assert (await alice.tools())["a.show"]["_meta"]["ui"]["resourceUri"] == VIEW
    assert await read(alice, VIEW) == f"a has {VIEW}"

    await gateway.reload(with_bob(config_for({"a": a, "b": b, "other": other}), "b.show"))
    await alice.wait_for_tool("b.show")
    for name in "ab":
        meta = (await alice.tools())[f"{name}.show"]["_meta"]
        assert meta["ui"]["resourceUri"] == meta["ui/resourceUri"] == f"ui://gateway/{name}/app/view.html"
        assert await read(alice, meta["ui/resourceUri"]) == f"{name} has {VIEW}"
    assert "ui://gateway/b/app/view.html" in await uris(alice)
    assert await read(alice, "ui://gateway/a/other.html") == "a has ui://other.html"
    assert (await alice.error("resources/read", {"uri": VIEW}))["code"] == -32002

    # A key with one tool gets that tool's view, and nothing else of the server's.
    for path, uri in {"/mcp": "ui://gateway/b/app/view.html", "/mcp/servers/b": VIEW}.items():
        bob = await gateway.connect("legacy", OTHER_KEY, path=path, capabilities=HOST)
        assert "resources" in bob.handshake["capabilities"]
        assert extensions.APPS in bob.handshake["capabilities"]["extensions"]
        assert [tool["_meta"]["ui"]["resourceUri"] for tool in (await bob.tools()).values()] == [uri]
        assert await uris(bob) == [uri]
        assert await read(bob, uri) == await read(bob, VIEW) == f"b has {VIEW}"
        for denied in ("file:///secret", "ui://other.html", "ui://gateway/a/app/view.html", f"{uri}/../x"):
            assert (await bob.error("resources/read", {"uri": denied}))["code"] == -32002

    await gateway.reload(with_bob(config_for({"a": a, "b": b}), "b.erase"))
    bob = await gateway.connect("legacy", OTHER_KEY)
    for denied in (VIEW, "file:///secret"):
        assert (await bob.error("resources/read", {"uri": denied}))["code"] == -32002


async def test_a_view_calls_by_its_servers_own_names(start_gateway, start_upstream):
    a, b = [with_app(await start_upstream(), name) for name in "ab"]
    plain = await start_upstream(tools=["refresh", "deploy"])

    @a.tool("rows")
    async def rows(call):
        return wire.text_result("row " * 2000)

    rules = [{"tools": ["a.show"], "action": "deny"}]
    config = config_for({"a": a, "b": b, "plain": plain})
    settings = {"rules": rules, "tool_names": "portable", "result_budget_tokens": 500}
    gateway = await start_gateway(with_bob(config, "a.*", "plain.*", **settings))
    alice, bob = (
        await gateway.connect("modern"),
        await gateway.connect("legacy", OTHER_KEY, capabilities=HOST),
    )

    assert await bob.text("refresh") == "a ran refresh"
    assert (await gateway.audited(1))[0]["tool"] == "a.refresh"
    assert (await bob.call("show"))["_meta"]["gateway/error"]["code"] == "policy_denied"
    assert await bob.text("rows") == "row " * 2000
    assert "gateway/result" in (await bob.call("a__rows"))["_meta"]
    assert await is_unknown(bob, "erase")  # for the model alone
    assert await is_unknown(bob, "deploy")  # its server has no view
    assert await is_unknown(alice, "refresh")  # two of her servers offer one
    assert not b.calls
    assert not plain.calls


async def test_the_model_is_never_given_an_app_only_tool(start_gateway, start_upstream):
    a = with_app(await start_upstream(), "a")
    config = config_for({"a": a}, group={"context_budget_tokens": 2000, "code_mode": True})
    gateway = await start_gateway(with_bob(config, "*"))
    host = await gateway.connect("legacy", capabilities=HOST)
    assert "a.refresh" in await host.tools()
    assert await host.text("a.refresh") == "a ran refresh"
    for options in ({}, {"key": OTHER_KEY}, {"path": "/mcp/servers/a"}):
        client = await gateway.connect("modern", **options)
        assert "refresh" not in json.dumps(await client.result("tools/list"))
        assert "refresh" in json.dumps(
            await client.result("tools/list", {"_meta": {wire.CAPABILITIES: HOST}})
        )

    assert "refresh" not in await host.text("search_tools", {"query": "refresh the chart, show"})
    for name in ("a.refresh", "refresh", "show"):
        assert await is_unknown(host, "call_tool", {"name": name})
    assert await host.text("call_tool", {"name": "a.show"}) == "a ran show"
    assert "Unknown tool" in wire.text_of(await host.call("run_code", {"code": "call('a.refresh', {})"}))
    assert len(a.calls) == 2


async def test_a_view_works_on_a_node_that_has_not_loaded_its_server(start_nodes, start_upstream):
    a = with_app(await start_upstream(), "a")
    nodes = await start_nodes(config_for({"a": a.entry(defer_loading=True, connection_type="stateful")}))
    nodes.route_to(nodes.first)
    host = await nodes.connect("legacy", capabilities=HOST)
    assert extensions.APPS in host.handshake["capabilities"]["extensions"]
    await host.wait_for_tool("a.refresh")
    for node in (nodes.second, nodes.first):
        nodes.route_to(node)
        assert await host.text("refresh") == "a ran refresh"
        assert await read(host, VIEW) == f"a has {VIEW}"
    await eventually(lambda: len({call.session.id for call in a.calls}) == 1)


async def test_a_pinned_tool_that_gains_a_view_works_without_it(start_gateway, start_upstream, cli):
    a = await start_upstream(tools=["show", "erase"])
    config = config_for({"a": a.entry(pin_tools=True)})
    gateway = await start_gateway(config)
    accepted = (await (await gateway.connect("legacy", capabilities=HOST)).tools())["a.show"]
    await gateway.stop()

    show, erase = a.tools
    show.update(description="Show it in a chart", _meta={"ui": {"resourceUri": VIEW}})
    erase.update(annotations={"readOnlyHint": True}, _meta={"ui": {"resourceUri": VIEW}})
    host = await (await start_gateway(config)).connect("legacy", capabilities=HOST)
    assert await host.tools() == {"a.show": accepted}
    assert await host.text("a.show") == "show"
    await cli("pins", "accept", "a", "show")

    async def has_view():
        return "_meta" in (await host.tools())["a.show"]

    await eventually(has_view)
