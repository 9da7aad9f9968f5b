"""FastMCP's proxy at its fastest: one shared upstream session, JSON replies, uvloop, no keys and no log."""

import sys

import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def main(port: int, upstream: str, revision: str) -> None:
    async with Client(upstream, mode=revision) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1",
            port=port,
            json_response=True,
            show_banner=False,
            log_level="warning",
            uvicorn_config={"access_log": False, "http": "httptools"},
        )


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), *sys.argv[2:]))
