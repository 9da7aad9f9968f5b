"""A secret in a file is rotated with no restart, and stays a secret."""

import sys

import pytest

from gateway.store import revisions
from tests.support.gateways import KEY, config_for
from tests.support.waiting import eventually

NEW_KEY = "rotated-key-0123456789abcdef"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("gateway.reload.watcher._POLL_SECS", 0.02)


def mount(folder, version, **secrets):
    """Updates a folder as the kubelet does: each file is a link through `..data`, which is swapped."""
    (folder / version).mkdir()
    for name, text in secrets.items():
        (folder / version / name).write_text(f"{text}\n")
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version)
    (folder / "..next").replace(folder / "..data")


async def test_every_node_follows_a_swapped_link(start_nodes, upstream, tmp_path, caplog):
    mount(tmp_path, "v1", token="hush-one", key=KEY)
    config = config_for({"mock": upstream.entry(auth_header="Bearer ${file:token}")})
    config["access_keys"]["alice"]["key"] = "${file:key}"
    nodes = await start_nodes(config)
    mount(tmp_path, "v2", token="hush-two", key=NEW_KEY)

    for node in (nodes.first, nodes.second):
        manager = node.services.config_manager
        await eventually(lambda m=manager: "two" in m.config.servers["mock"].auth_header.get_secret_value())
        await (await node.connect(key=NEW_KEY)).call("mock.echo")
        assert upstream.calls[-1].headers["authorization"] == "Bearer hush-two"
        refused = await node.http.post("/mcp", json={}, headers={"authorization": f"Bearer {KEY}"})
        assert refused.status_code == 401

    events = await nodes.first.items("mcp-servers/mock/timeline")
    assert "reconnected" in [event["state"] for event in events]
    number, stored = await nodes.first.services.database.read(revisions.latest, manager.sealer)
    shown = [await nodes.admin_get(f"/console/api/{path}") for path in ("mcp-servers", "revisions/1")]
    assert number == 1 and all("Bearer ${file:token}" in reply.text for reply in shown)
    assert "hush" not in str([stored, *(reply.text for reply in shown), caplog.text])


async def test_an_empty_or_half_written_file_leaves_the_old_secret(start_gateway, upstream, tmp_path):
    token = tmp_path / "token"
    token.write_text("hush-one\n")
    gateway = await start_gateway(config_for({"mock": upstream.entry(auth_header="Bearer ${file:token}")}))
    manager, client = gateway.running.services.config_manager, await gateway.connect()

    async def sent():
        await client.call("mock.echo")
        return upstream.calls[-1].headers["authorization"]

    token.write_text("")
    await eventually(lambda: "is empty" in (manager.failure or ""))
    assert await sent() == "Bearer hush-one"
    with token.open("w") as writer:
        print("hush-", end="", file=writer, flush=True)
        if sys.platform == "linux":
            await eventually(lambda: "still being written" in manager.failure)
            assert await sent() == "Bearer hush-one"
        print("two", file=writer)
    await eventually(lambda: manager.failure is None)
    assert await sent() == "Bearer hush-two"


async def test_the_console_cannot_read_a_file(gateway, upstream, tmp_path):
    (tmp_path / "token").write_text("hush")
    headers = {"authorization": f"Bearer {gateway.admin_token}"}
    for name in ("token", "missing"):
        reference = f"${{file:{name}}}"
        for method, path, body in [
            ("PUT", "mcp-servers/a", upstream.entry(auth_header=reference)),
            ("PUT", "mcp-servers/a", upstream.entry(tools={"echo": {"description": reference}})),
            ("POST", "test-connection", {"endpoint": f"{upstream.endpoint}?{reference}"}),
            ("POST", "preview", {"mcp_tool_acl": {"allowed_tools": [reference]}}),
        ]:
            reply = await gateway.http.request(method, f"/console/api/{path}", json=body, headers=headers)
            assert reply.status_code == 400 and "only the config file may read a file" in reply.text
