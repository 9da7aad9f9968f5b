"""Makes one call with progress in a session, through the Python SDK 1.x or 2.x. Arguments: URL KEY TOOL"""

import asyncio
import json
import sys
from importlib import import_module, metadata

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

httpx = import_module("httpx" if metadata.version("mcp").startswith("1.") else "httpx2")


async def ignore(progress, total, message):
    pass


async def main(url, key, tool):
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30) as http,
        streamable_http_client(url, http_client=http) as (read, write, *_),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        result = await session.call_tool(tool, {"text": "whole"}, progress_callback=ignore)
    print(json.dumps([result.content[0].text]))


asyncio.run(main(*sys.argv[1:]))
