"""Uses a gateway through the Python SDK 1.x, over each transport. Arguments: URL KEY SERVER..."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession, McpError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


async def use_server(session, server):
    steps = []

    async def on_progress(progress, total, message):
        steps.append(progress)

    added = await session.call_tool(f"{server}.add", {"a": 2, "b": 3})
    await session.call_tool(f"{server}.count", {"to": 2}, progress_callback=on_progress)
    failed = await session.call_tool(f"{server}.fail", {})
    return {"sum": added.structuredContent["result"], "progress": steps, "failed": failed.isError}


async def use_gateway(transport, servers):
    async with transport as (read, write, *_), ClientSession(read, write) as session:
        report = {"version": (await session.initialize()).protocolVersion}
        report["tools"] = [tool.name for tool in (await session.list_tools()).tools]
        report["servers"] = {server: await use_server(session, server) for server in servers}
        try:
            await session.call_tool("no.such_tool", {})
        except McpError as refusal:
            report["unknown_tool"] = refusal.error.code
        return report


async def main(url, key, *servers):
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=30) as http:
        reports = {
            "streamable": await use_gateway(streamable_http_client(f"{url}/mcp", http_client=http), servers),
            "sse": await use_gateway(sse_client(f"{url}/mcp/sse", headers), servers),
        }
    print(json.dumps(reports))


asyncio.run(main(*sys.argv[1:]))
