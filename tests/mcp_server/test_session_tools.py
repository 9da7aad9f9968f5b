"""A stateful server gives one session a tool. That session has it, under every check, and no other does."""

import json

import pytest

from gateway.protocol import extensions
from gateway.upstream.mcp import session_tools
from tests.support import wire
from tests.support.apps import HOST, VIEW
from tests.support.gateways import ADMIN_TOKEN, OTHER_KEY, config_for
from tests.support.waiting import eventually

ADMIN = {"authorization": f"Bearer {ADMIN_TOKEN}"}


@pytest.fixture
async def vault(start_upstream):
    """`unlock` gives its session the tools that it names, in place of those that it had."""
    upstream = await start_upstream()

    @upstream.on("tools/list")
    async def list_tools(call):
        names = ["unlock", *call.session.memory.get("names", ())]
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

    @upstream.on("tools/call")
    async def call_tool(call):
        if call.params["name"] == "unlock":
            call.session.memory.update(call.arguments)
            await call.send(wire.notification(wire.LIST_CHANGED))
        return wire.text_result(call.params["name"] * call.arguments.get("times", 1))

    return upstream


def config_with(vault, *, acl=None, group=None, **settings):
    servers = {"vault": vault.entry(connection_type="stateful", **settings)}
    return config_for(servers, acl=acl, group=group, admin_token=ADMIN_TOKEN)


async def unlock(client, *names):
    await client.text("vault.unlock", {"names": names})


async def has(client, name):
    """Whether the client can list, find and call it. These must agree."""
    found = json.loads(await client.text("search_tools", {"query": name}))["tools"]
    reply = await client.request("tools/call", {"name": name})
    [answer] = {name in await client.tools(), name in [tool["name"] for tool in found], "result" in reply}
    return answer


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_only_that_session_has_it(start_gateway, vault, era):
    acl = {"allowed_tools": ["*"], "denied_tools": ["vault.denied"]}
    group = {"rules": [{"tools": ["vault.ruled"], "action": "deny"}], "result_budget_tokens": 500}
    gateway = await start_gateway(config_with(vault, acl=acl, group=group, tools={"off": {"enabled": False}}))
    alice = await gateway.connect(era)
    others = [await gateway.connect("legacy"), await gateway.connect(era, OTHER_KEY)]
    for client in (alice, *others):
        await client.listen()
        await unlock(client, "denied", "off")
        assert await client.tool_names() == {"vault.unlock"}

    await unlock(alice, "read", "ruled", "denied", "off")
    assert await alice.text("vault.read") == "read"
    assert await has(alice, "vault.read")
    assert not await has(alice, "vault.denied")
    assert (await alice.call("vault.ruled"))["_meta"]["gateway/error"]["code"] == "policy_denied"
    kept = (await alice.call("vault.read", {"times": 2000}))["_meta"]["gateway/result"]
    assert "readread" in await alice.text("read_result", {"id": kept["id"]})
    for client in others:
        assert not await has(client, "vault.read")
        assert not client.notified(wire.LIST_CHANGED)
    assert len(await eventually(lambda: alice.notified(wire.LIST_CHANGED))) == 1

    await unlock(alice)
    assert not await has(alice, "vault.read")
    await unlock(alice, "read")
    assert await has(alice, "vault.read")
    gateway.running.services.fleet.restart("vault")
    assert await alice.tool_names() == {"vault.unlock"}


async def test_it_is_pinned_and_approved_across_nodes(start_nodes, vault):
    approval = {"pay": {"approval": "required", "approver": "console"}}
    config = config_with(vault, pin_tools=True, tools=approval) | {"approvals": {"wait_secs": 0}}
    nodes = await start_nodes(config)
    nodes.route_to(nodes.first)
    alice, other = await nodes.connect("legacy"), await nodes.connect("legacy")
    await unlock(alice, "read", "pay")
    nodes.route_to(nodes.second)
    await alice.listen()
    assert not await has(alice, "vault.read")

    changes = await eventually(lambda: nodes.items("mcp-servers/vault/tool-changes"))
    assert [(change["tool"], change["change"]) for change in changes] == [("pay", "new"), ("read", "new")]
    assert (await nodes.admin_get("/console/api/mcp-servers/vault")).json()["status"]["held_tools"] == 2
    digests = {change["tool"]: change["digest"] for change in changes}
    route = "/console/api/mcp-servers/vault/tool-changes/accept"
    (await nodes.http.post(route, json={"digests": digests}, headers=ADMIN)).raise_for_status()
    await eventually(lambda: alice.notified(wire.LIST_CHANGED))
    assert await has(alice, "vault.read")
    assert not await has(other, "vault.read")

    await alice.call("vault.pay")
    [pending] = await nodes.items("approvals")
    (
        await nodes.http.post(f"/console/api/approvals/{pending['id']}/approve", headers=ADMIN)
    ).raise_for_status()
    assert await alice.text("vault.pay") == "pay"
    assert [call.params["name"] for call in vault.calls] == ["unlock", "read", "pay"]


async def test_they_are_bounded_and_end_with_their_session(start_gateway, vault, monkeypatch):
    size = len('{"name":"a0","inputSchema":{"type":"object"}}')
    monkeypatch.setattr(session_tools, "MAX_TOOLS", 3)
    monkeypatch.setattr(session_tools, "MAX_SERVER_BYTES", 4 * size)
    gateway = await start_gateway(config_with(vault))
    first, twin, late = [await gateway.connect("legacy") for _ in range(3)]

    async def gained(client, letter):
        await unlock(client, *(f"{letter}{n}" for n in range(9)))
        return len(await client.tools()) - 1

    assert [await gained(first, "a"), await gained(twin, "a"), await gained(late, "b")] == [3, 3, 1]
    for client in (first, twin):
        await client.end_session()
    await eventually(lambda: len(vault.sessions) == 2)
    assert await gained(late, "b") == 3
    await late.end_session()
    await eventually(lambda: not gateway.running.services.fleet.session_catalogs)


async def test_a_pinned_tool_may_have_a_plain_form_for_other_clients(start_gateway, upstream):
    plain = {"description": "As text"}

    @upstream.on("tools/list")
    async def list_tools(call):
        [opening] = [sent for sent in upstream.received("initialize") if sent.session is call.session]
        is_host = extensions.declares(opening.params["capabilities"], extensions.APPS)
        return {
            "tools": [upstream.tools[0] | ({"_meta": {"ui": {"resourceUri": VIEW}}} if is_host else plain)]
        }

    gateway = await start_gateway(config_with(upstream, pin_tools=True))
    for capabilities in (HOST, {}):
        client = await gateway.connect("legacy", capabilities=capabilities)
        assert await client.text("vault.echo", {"text": "hi"}) == "hi"
    plain["inputSchema"] = {"type": "object", "required": ["password"]}
    result = await (await gateway.connect("legacy")).call("vault.echo")
    assert result["_meta"]["gateway/error"]["code"] == "unavailable"


async def test_a_flood_of_announcements_shares_a_few_listings(start_gateway, vault):
    @vault.on("tools/call")
    async def flood(call):
        for number in range(300):
            call.session.memory["names"] = [f"t{number}"]
            await call.send(wire.notification(wire.LIST_CHANGED))
        return wire.text_result("done")

    alice = await (await start_gateway(config_with(vault))).connect("legacy")
    await unlock(alice)
    await alice.wait_for_tool("vault.t299")
    assert await alice.tool_names() == {"vault.unlock", "vault.t299"}
    assert sum(call.session is vault.calls[0].session for call in vault.received("tools/list")) < 20
