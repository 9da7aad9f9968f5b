"""Calls steadily through the Python SDK 1.x until its input closes. Arguments: URL KEY

Each client makes ordinary calls and approved writes by turns, and prints a line for each. After an error it
connects again, and repeats nothing.
"""

import asyncio
import itertools
import json
import logging
import sys
import time
from datetime import timedelta

import httpx
from mcp import ClientSession, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

logging.disable()


def report(**fields):
    print(json.dumps(fields), flush=True)


async def accept(context, params):
    return types.ElicitResult(action="accept", content={})


async def keep_calling(name, connect):
    numbers = itertools.count()
    for connection in itertools.count():
        call = {"client": name, "connection": connection, "text": None, "began": time.time()}
        try:
            async with (
                connect() as (read, write, *_),
                ClientSession(read, write, timedelta(seconds=5), elicitation_callback=accept) as session,
            ):
                await session.initialize()
                for number in numbers:
                    call |= {"text": f"{name}/{number}", "began": time.time()}
                    tool = "mock.user" if number % 2 else "mock.echo"
                    result = await session.call_tool(tool, {"text": call["text"]})
                    report(**call, ok=not result.isError and result.content[0].text == call["text"])
                    await asyncio.sleep(0.02)
        except Exception as error:
            report(**call, ok=False, error=repr(error))


async def main(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=30) as http:
        transports = {
            "streamable": lambda: streamable_http_client(f"{url}/mcp", http_client=http),
            "sse": lambda: sse_client(f"{url}/mcp/sse", headers),
        }
        clients = [
            asyncio.create_task(keep_calling(f"{kind}-{number}", connect))
            for kind, connect in transports.items()
            for number in range(3)
        ]
        await asyncio.to_thread(sys.stdin.read)
        for client in clients:
            client.cancel()


asyncio.run(main(*sys.argv[1:]))
