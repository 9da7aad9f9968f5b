"""Serves the same tools in every way the installed Python SDK can, 1.x or 2.x, until its input closes."""

import asyncio
import json
import os
import socket
import sys
from importlib.metadata import version

import uvicorn

IS_SDK_1 = version("mcp").startswith("1.")
if IS_SDK_1:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


async def count(to: int, ctx: Context) -> str:
    """Counts, reporting each step as progress."""
    for step in range(1, to + 1):
        await ctx.report_progress(step, to)
    return "counted"


def fail() -> str:
    """Always fails."""
    raise ValueError("as promised")


def new_server(**settings):
    server = Server("peer", log_level="CRITICAL", **settings)
    for tool in (add, count, fail):
        server.add_tool(tool)
    return server


def streamable_app(**settings):
    if IS_SDK_1:
        return new_server(**settings).streamable_http_app()
    return new_server().streamable_http_app(**settings)


async def main():
    variants = {
        "events": (streamable_app(), "streamable_http", "/mcp"),
        "json": (streamable_app(json_response=True, stateless_http=True), "streamable_http", "/mcp"),
        "sse": (new_server().sse_app(), "sse", "/sse"),
    }
    entries = {}
    async with asyncio.TaskGroup() as tasks:
        for name, (app, transport, path) in variants.items():
            listener = socket.socket(proto=socket.IPPROTO_TCP)  # asyncio sets TCP_NODELAY only on these
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
            entries[name] = {"endpoint": endpoint, "transport": transport}
            tasks.create_task(uvicorn.Server(uvicorn.Config(app, log_level="critical")).serve([listener]))
        print(json.dumps(entries), flush=True)
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)


asyncio.run(main())
