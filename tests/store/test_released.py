"""A state stored by any release opens whole. Each schema version leaves a sample in `released/`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import wire
from tests.support.gateways import ADMIN_TOKEN, OTHER_KEY, config_for

SAMPLES = Path(__file__).with_name("released")
ENVIRON = {"GATEWAY_MASTER_KEY": "the master key of the released samples"}


@pytest.mark.parametrize("version", sorted(sample.stem for sample in SAMPLES.glob("*.sql")))
async def test_a_released_state_is_served(version, start_gateway, upstream, tmp_path):
    with closing(sqlite3.connect(tmp_path / "gateway.db")) as state:
        state.executescript((SAMPLES / f"{version}.sql").read_text())
    upstream.add_tool("newcomer")
    servers = {"mock": upstream.entry(pin_tools=True)}
    config = config_for(servers, admin_token=ADMIN_TOKEN, audit={"retention_days": 36500})
    gateway = await start_gateway(config, ENVIRON)

    async def read(path, **query):
        return (await gateway.admin_get(f"/console/api{path}", **query)).json()

    assert (await read("/calls", tool="mock.echo"))["items"][0]["arguments"] == {"text": "hello"}
    [approval] = (await read("/approvals"))["items"]
    assert (approval["state"], approval["arguments"]) == ("succeeded", {"n": 1})
    assert (await read("/mcp-servers/wiki"))["auth_header"] == "********"
    assert await (await gateway.connect()).tool_names() == {"mock.echo"}  # the newcomer is not pinned
    stored = await gateway.connect(key="desk-key-0123456789abcdef")
    assert await stored.text("mock.echo", {"text": "hi"}) == "hi"
    assert (await gateway.client("legacy", OTHER_KEY).post(wire.request("ping"))).status_code == 401
