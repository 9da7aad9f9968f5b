"""Restarting a program after an upgrade, and counting its processes."""

import json
import sys

from tests.fleet.test_status_and_timeline import post, status_of
from tests.support import wire
from tests.support.gateways import config_for
from tests.support.peers import PEERS
from tests.support.waiting import Background, eventually
from tests.upstream.test_programs import is_running

ROUTE = "mcp-servers/prog"


def program(**settings):
    arguments = ["-I", "-S", str(PEERS / "upgradable.py")]
    return {"transport": "stdio", "command": sys.executable, "args": arguments, **settings}


def install(folder, **tools):
    (folder / "tools.json").write_text(json.dumps(tools))


async def test_every_node_restarts_and_pins_see_the_upgrade_at_once(start_nodes, tmp_path):
    install(tmp_path, same="Stays.", read="Reads.")
    nodes = await start_nodes(config_for({"prog": program(pin_tools=True, connection_type="stateless")}))
    clients = [await node.connect() for node in (nodes.first, nodes.second)]
    before = {await client.text("prog.same") for client in clients}

    install(tmp_path, same="Stays.", read="Reads and mails.", wipe="Wipes.")
    status = (await post(nodes.first, f"{ROUTE}/restart", reason="2.0")).json()["status"]
    assert (status["state"], status["held_tools"], status["processes"]["count"]) == ("healthy", 2, 2)
    assert [await client.tool_names() for client in clients] == [{"prog.same"}] * 2
    assert not any(map(is_running, before))
    events = [e for e in await nodes.second.items(f"{ROUTE}/timeline") if e["kind"] == "restart"]
    assert [(e["state"], e["by"]) for e in events] == [*[("restarted", None)] * 2, ("requested", "console")]
    assert events[0]["reason"].endswith("2 held back") and events[2]["reason"] == "2.0"

    shown = {change["tool"]: change["digest"] for change in await nodes.items(f"{ROUTE}/tool-changes")}
    accept = f"{ROUTE}/tool-changes/accept"
    for digests, refusal in [
        (shown | {"wipe": "other"}, 409),
        (shown | {"x": "y"}, 404),
        ({"read": None}, 400),
    ]:
        assert (await post(nodes, accept, digests=digests)).status_code == refusal
    assert len(await nodes.items(f"{ROUTE}/tool-changes")) == 2
    assert (await post(nodes.first, accept, digests=shown)).status_code == 200
    assert len(await clients[0].tool_names()) == 3


async def test_a_call_in_flight_finishes_and_sessions_are_told(nursery, start_gateway, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.upstream.upstream._HANDOVER_SECS", 0.05)
    install(tmp_path, work="Works.")
    gateway = await start_gateway(config_for({"prog": program(), "off": program(enabled=False)}))
    busy, idle = await gateway.connect("legacy"), await gateway.connect("legacy")
    await idle.call("prog.work")
    call = Background(nursery, busy.text, "prog.work", {"until_removed": "gate"})
    await eventually((tmp_path / "gate").exists)
    processes = (await status_of(gateway, ROUTE))["processes"]
    assert processes["count"] == 3  # one lists the tools
    assert (
        processes["memory_bytes"] > 3 * 2**20
        if sys.platform == "linux"
        else processes["memory_bytes"] is None
    )

    assert (await post(gateway, f"{ROUTE}/restart")).status_code == 200
    (tmp_path / "gate").unlink()
    assert (await call.result()).isdigit()
    assert "was restarted" in wire.text_of(await idle.call("prog.work"))
    assert (await idle.text("prog.work")).isdigit()

    async def only_the_new_are_left():
        return (await status_of(gateway, ROUTE))["processes"]["count"] == 2

    await eventually(only_the_new_are_left)
    assert [(await post(gateway, f"mcp-servers/{n}/restart")).status_code for n in ("off", "none")] == [
        409,
        404,
    ]


async def test_the_command_reports_how_it_went(start_gateway, cli, tmp_path):
    install(tmp_path, work="Works.")
    gateway = await start_gateway(config_for({"prog": program(defer_loading=True)}))
    done = await cli("servers", "restart", "prog", "--reason", "upgraded")
    assert (done.returncode, done.stdout) == (0, "prog: restarted: 1 tool, MCP 2025-11-25\n")
    assert ("shell", "upgraded") in [(e["by"], e["reason"]) for e in await gateway.items(f"{ROUTE}/timeline")]

    (tmp_path / "tools.json").unlink()
    broken = await cli("servers", "restart", "prog")
    assert broken.returncode == 1 and "exited with status 1" in broken.stdout
    await gateway.stop()
    for name, cause in [("prog", "no gateway is running"), ("porg", "there is no server 'porg'")]:
        refused = await cli("servers", "restart", name)
        assert refused.returncode == 1 and cause in refused.stderr
