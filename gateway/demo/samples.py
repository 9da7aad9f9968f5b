"""Serves the sample upstreams on a free loopback port, and writes a config that uses them."""

from contextlib import suppress
from pathlib import Path

import trio
import yaml

from gateway.config.load import LoadedConfig, load_config
from gateway.config.model import MIB, Address
from gateway.demo import mcp_server
from gateway.protocol import jsonrpc
from gateway.service.keyring import digest_of
from gateway.web.exchange import ClientGone, Exchange, Receive, Scope, Send
from gateway.web.server import WebServer


async def serve(task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED) -> None:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        with suppress(ClientGone):
            body = await exchange.read_body(16 * MIB)
            await exchange.respond(200, jsonrpc.encode(mcp_server.answer(jsonrpc.decode(body))))

    server = WebServer(None)
    task_status.started(await server.bind(Address(host="127.0.0.1", port=0)))
    await server.serve(app, lambda: 0)


def write_config(folder: Path, samples_url: str, key: str) -> LoadedConfig:
    config = {
        "version": 1,
        "servers": {"sample": {"description": "A sample MCP server", "endpoint": f"{samples_url}/mcp"}},
        "key_groups": {"demo": {"mcp_tool_acl": {"allowed_tools": ["*"], "denied_tools": ["*.secret_plan"]}}},
        "access_keys": {"demo": {"group": "demo", "key_sha256": digest_of(key)}},
    }
    path = folder / "gateway.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return load_config(path, {})
