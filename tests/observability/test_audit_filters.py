"""Finding calls by their outcome and their server."""

from tests.admin.test_admin_objects import api
from tests.support.gateways import config_for
from tests.support.waiting import eventually


async def test_failed_selects_what_the_overview_counts_and_a_held_tool_has_its_server(
    start_gateway, upstream
):
    upstream.add_tool("write")
    server = upstream.entry(pin_tools=True, tools={"write": {"approval": "required", "approver": "console"}})
    gateway = await start_gateway(config_for({"mock": server}, approvals={"wait_secs": 0}))
    client = await gateway.connect()
    await client.call("mock.echo", {"text": "a"})
    upstream.add_tool("added")
    await eventually(lambda: upstream.listeners)
    await upstream.announce_new_tools()
    await eventually(lambda: gateway.items("mcp-servers/mock/tool-changes"))
    for name in ("mock.write", "mock.added", "mock__added", "mock.missing"):
        await client.request("tools/call", {"name": name, "arguments": {}})

    await gateway.audited(5)
    failed = await gateway.items("calls", outcome="failed")
    assert {call["tool"]: call["server"] for call in failed} == {
        "mock.added": "mock",
        "mock__added": "mock",
        "mock.missing": None,
    }
    assert (await api(gateway, "GET /overview"))["totals"]["errors"] == len(failed)
    assert len((await api(gateway, "GET /calls.csv?outcome=failed")).splitlines()) == 1 + len(failed)

    for route in ("calls", "calls.csv"):
        refusal = await gateway.admin_get(f"/console/api/{route}", outcome="error")
        assert refusal.status_code == 400 and "policy_denied" in refusal.text
