"""Clients of each revision and transport. All number their requests from 1, so that ids collide."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from benchmarks.soak import wire
from benchmarks.soak.wire import Json

_MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": wire.MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Refused(Exception):
    """The gateway gave an HTTP error, or no reply."""


class Connection:
    """One HTTP connection to the gateway."""

    def __init__(self, port: int, key: str) -> None:
        self._port = port
        self._writer: asyncio.StreamWriter | None = None
        self.headers = {
            "host": f"{wire.HOST}:{port}",
            "authorization": f"Bearer {key}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        }

    async def open(self) -> "Connection":
        self.reader, self._writer = await asyncio.open_connection(wire.HOST, self._port)
        return self

    def write(self, method: str, path: str, body: bytes = b"") -> None:
        assert self._writer is not None
        self._writer.write(wire.frame(f"{method} {path} HTTP/1.1", self.headers, body))

    async def send(self, method: str, path: str, body: bytes = b"") -> dict[str, str]:
        """Returns the response's headers, and leaves its body to be read."""
        self.write(method, path, body)
        (_, status, *_), headers = await wire.read_head(self.reader)
        if int(status) >= 300:
            raise Refused(f"HTTP {status}: {(await wire.read_body(self.reader, headers))[:200]!r}")
        return headers

    async def fetch(self, method: str, path: str, body: bytes = b"") -> bytes:
        return await wire.read_body(self.reader, await self.send(method, path, body))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class Client:
    """Streamable HTTP with a handshake. `strays` counts replies to requests that this client did not make."""

    def __init__(self, port: int, key: str, revision: str) -> None:
        self.strays = 0
        self._port, self._key, self._revision = port, key, revision
        self._ids = itertools.count(1)
        self._unanswered_id: int | None = None
        self.connection = Connection(port, key)

    async def open(self) -> None:
        await self.connection.open()
        await self._initialize("/mcp")

    async def _initialize(self, path: str) -> None:
        about = {"capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}
        await self.request("initialize", {"protocolVersion": self._revision, **about})
        if self._revision >= "2025-06-18":
            self.connection.headers["mcp-protocol-version"] = self._revision
        initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        await self.connection.fetch("POST", path, wire.encode(initialized))

    async def request(self, method: str, params: Json) -> Json:
        request_id = self._unanswered_id = next(self._ids)
        body = wire.encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        replies = await self._exchange(body)
        self._unanswered_id = None
        self.strays += sum(reply["id"] != request_id for reply in replies) + len(replies[1:])
        if not replies:
            raise Refused("no reply")
        return replies[0]

    async def _exchange(self, body: bytes) -> list[Json]:
        headers = await self.connection.send("POST", "/mcp", body)
        if "mcp-session-id" in headers:
            self.connection.headers["mcp-session-id"] = headers["mcp-session-id"]
        if headers["content-type"].startswith("application/json"):
            return [json.loads(await wire.read_body(self.connection.reader, headers))]
        messages = [json.loads(data) async for data in wire.read_events(self.connection.reader, headers)]
        return [message for message in messages if "method" not in message]

    def leave(self) -> None:
        """Disconnect without ending the session, as many real clients do."""
        self.connection.close()


class ModernClient(Client):
    """A client of the modern revision, with no handshake."""

    async def open(self) -> None:
        await self.connection.open()

    async def request(self, method: str, params: Json) -> Json:
        mirrored = {"mcp-protocol-version": wire.MODERN, "mcp-method": method, "mcp-name": params["name"]}
        self.connection.headers |= mirrored
        return await super().request(method, params | {"_meta": _MODERN_META | params.get("_meta", {})})


class SseClient(Client):
    """A client of the HTTP+SSE transport."""

    def __init__(self, port: int, key: str, revision: str) -> None:
        super().__init__(port, key, revision)
        self._stream = Connection(port, key)
        self._replies: asyncio.Queue[Json | None] = asyncio.Queue()  # None when the stream has ended
        self._reading: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self.connection.open()
        await self._stream.open()
        events = wire.read_events(self._stream.reader, await self._stream.send("GET", "/mcp/sse"))
        self._path = (await anext(events)).decode()
        self._reading = asyncio.create_task(self._read(events))
        await self._initialize(self._path)

    async def _read(self, events: AsyncIterator[bytes]) -> None:
        with suppress(*wire.DISCONNECTED):
            async for data in events:
                if "method" not in (message := json.loads(data)):
                    self._replies.put_nowait(message)
        self._replies.put_nowait(None)

    async def _exchange(self, body: bytes) -> list[Json]:
        await self.connection.fetch("POST", self._path, body)
        reply = await self._replies.get()
        return [reply] if reply else []

    @property
    def connected(self) -> bool:
        return self._reading is not None and not self._reading.done()

    def go_idle(self) -> None:
        self.connection.close()

    def leave(self) -> None:
        super().leave()
        while not self._replies.empty():
            reply = self._replies.get_nowait()
            # If the POST's connection was lost, the reply to it may still have come.
            self.strays += reply is not None and reply["id"] != self._unanswered_id
        self._stream.close()
        if self._reading:
            self._reading.cancel()


KINDS = (
    (ModernClient, wire.MODERN),
    (Client, "2025-11-25"),
    (Client, "2025-06-18"),
    (Client, "2025-03-26"),
    (SseClient, "2024-11-05"),
)
