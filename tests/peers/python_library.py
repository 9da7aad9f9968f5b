"""Serves a prompt, resources and a tool that asks questions, with the installed Python SDK, 1.x or 2.x."""

import asyncio
import json
import os
import socket
import sys
import warnings
from importlib.metadata import version

import uvicorn
from mcp import types

if version("mcp").startswith("1."):
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server

warnings.filterwarnings("ignore", message=".*deprecated")
server = Server("library", log_level="CRITICAL")


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


@server.resource("notes://pages/{id}")
def page(id: str) -> str:
    return f"Page {id}"


@server.completion()
async def complete(reference, argument, context):
    return types.Completion(values=[argument.value + "0"])


@server.tool()
async def interview(ctx: Context) -> str:
    """Only the form goes on the call's own stream."""
    await ctx.error("starting")
    form = await ctx.session.elicit_form("Who?", {"type": "object", "properties": {}}, ctx.request_id)
    question = types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Well?"))
    sample = await ctx.session.create_message([question], max_tokens=5)
    roots = await ctx.session.list_roots()
    return f"{form.action} {sample.content.text} {roots.roots[0].uri}"


async def main():
    listener = socket.socket(proto=socket.IPPROTO_TCP)  # asyncio sets TCP_NODELAY only on these
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(uvicorn.Server(config).serve([listener]))
        print(json.dumps({"endpoint": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}), flush=True)
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)


asyncio.run(main())
