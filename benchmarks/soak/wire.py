"""Just enough HTTP/1.1 for peers that talk only to the gateway."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any

Json = dict[str, Any]

HOST = "127.0.0.1"
MODERN = "2026-07-28"
DISCONNECTED = (OSError, asyncio.IncompleteReadError)


async def read_head(reader: asyncio.StreamReader) -> tuple[list[str], dict[str, str]]:
    """The words of the first line, and the headers."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    fields = (line.partition(":") for line in lines)
    return first.split(" "), {name.lower(): value.strip() for name, _, value in fields}


async def read_chunks(reader: asyncio.StreamReader, headers: dict[str, str]) -> AsyncIterator[bytes]:
    if "transfer-encoding" not in headers:
        yield await reader.readexactly(int(headers.get("content-length", 0)))
        return
    while size := int(await reader.readuntil(b"\r\n"), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readexactly(2)


async def read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    return b"".join([chunk async for chunk in read_chunks(reader, headers)])


async def read_events(reader: asyncio.StreamReader, headers: dict[str, str]) -> AsyncIterator[bytes]:
    """The data of each event that has any. The gateway writes it on one line."""
    unfinished = b""
    async for chunk in read_chunks(reader, headers):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data


def frame(first_line: str, headers: dict[str, str], body: bytes = b"") -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{first_line}\r\n{fields}content-length: {len(body)}\r\n\r\n".encode() + body


def encode(value: object) -> bytes:
    return json.dumps(value).encode()


def event(data: bytes, name: bytes = b"message") -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, data)
