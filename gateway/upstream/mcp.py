"""An MCP server as an upstream: its listing, and which session each call takes."""

import logging
from collections.abc import Callable
from typing import Any

import trio

from gateway.config.model import Server
from gateway.errors import RpcError, UpstreamFailure
from gateway.protocol import jsonrpc, mirrored, translate
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tracing import trace_context
from gateway.tools.definitions import Tool, read_tools
from gateway.upstream import http
from gateway.upstream.channel import MAX_LISTING_BYTES
from gateway.upstream.connector import Owner, ToolCall
from gateway.upstream.dialer import Dialer
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.link import Outgoing
from gateway.upstream.session import Session
from gateway.upstream.tasks import Tasks

log = logging.getLogger("gateway")

MAX_PAGES = 1000
MAX_TOOLS = 20_000
_PROBE_SECS = 2


class McpConnector:
    has_probe = True

    def __init__(self, name: str, settings: Server, tasks: Tasks, on_change: Callable[[], None]) -> None:
        self._name = name
        self._settings = settings
        self._tasks = tasks
        self._on_change = on_change
        self.endpoint = Endpoint(settings.endpoint.get_secret_value(), settings)
        self._dialer = Dialer(settings, self.endpoint, tasks)
        # Lists the tools. On a stateful server it is never lent to a call.
        self._shared = Session(self._dialer, tasks, on_change, watch=True)
        self._owned: dict[Owner, Session] = {}
        self._reset: set[Owner] = set()
        self._listed: list[Any] = []
        self._tools: list[Tool] = []
        self._warned: set[str] = set()

    @property
    def detail(self) -> str:
        return f"MCP {self._dialer.revision}" if self._dialer.revision else "MCP"

    async def list_tools(self) -> list[Tool]:
        warnings: list[str] = []
        listed = await self._read_pages("tools/list", "tools", warnings.append)
        if listed != self._listed:
            self._listed, self._tools = listed, read_tools(self._name, listed, warnings.append)
        for warning in warnings[:100]:
            if warning not in self._warned:
                log.warning("server %s: %s", self._name, warning)
        self._warned = set(warnings)
        return self._tools

    async def _read_pages(self, method: str, field: str, warn: Callable[[str], None]) -> list[Any]:
        items: list[Any] = []
        cursors: set[str] = set()
        params: Json = {}
        size = 0
        while True:
            try:
                page = await self._shared.request(Outgoing(method, params))
            except RpcError as error:
                if error.code == jsonrpc.METHOD_NOT_FOUND:
                    return items
                raise http.broken(f"answered {method} with error {error.code}") from None
            if not isinstance(page.get(field), list):
                raise http.broken(f"answered {method} without a list")
            items += page[field]
            cursor = page.get("nextCursor")
            if not isinstance(cursor, str):
                return items[:MAX_TOOLS]
            size += len(jsonrpc.encode(page))
            if cursor in cursors:
                warn(f"{method} repeats a cursor, so later pages are left out")
                return items
            if len(cursors) >= MAX_PAGES or len(items) >= MAX_TOOLS or size > MAX_LISTING_BYTES:
                warn(f"{method} goes on past {MAX_PAGES} pages, {MAX_TOOLS} items or 32 MiB, and is cut")
                return items[:MAX_TOOLS]
            cursors.add(cursor)
            params = {"cursor": cursor}

    async def probe(self) -> None:
        await self._shared.probe()

    async def prepare(self, call: ToolCall) -> None:
        session = call.session = self._session_for(call.owner)
        try:
            await session.link()
            with trio.move_on_after(_PROBE_SECS):
                await session.probe()
        except UpstreamFailure as failure:
            failure.may_have_run = False
            raise

    async def call(self, call: ToolCall) -> Json:
        params: Json = {"name": call.tool.name, "arguments": call.arguments}
        if call.meta:
            params["_meta"] = call.meta
        headers = mirrored.mirror_headers(call.tool.mirrors, call.arguments) | trace_context(call.meta)
        outgoing = Outgoing("tools/call", params, call.max_result_bytes, headers, call.on_progress)
        outgoing.once = call.once
        try:
            result = translate.neutral_result(
                await (call.session or self._session_for(call.owner)).request(outgoing)
            )
        finally:
            call.may_have_run = outgoing.sent
        if result.get("content") is None:
            result["content"] = []
        if not isinstance(result["content"], list):
            raise http.broken("sent a result whose content is not a list")
        return result

    def _session_for(self, owner: Owner) -> Session:
        if self._settings.connection_type != "stateful":
            return self._shared
        if owner in self._reset:
            self._reset.remove(owner)
            text = (
                "was reconfigured, so what it remembered of this session is lost; call again to start afresh"
            )
            raise UpstreamFailure("unavailable", text, may_have_run=False, fault=False)
        if owner not in self._owned:
            self._owned[owner] = Session(self._dialer, self._tasks, self._on_change, watch=False)
        return self._owned[owner]

    def take_over_from(self, old: "McpConnector") -> None:
        """Those who had a session with the old generation are told, once, that it is gone."""
        self._reset = old._reset | old._owned.keys()

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        self._reset = {owner for owner in self._reset if not belongs(owner)}
        for owner in [owner for owner in self._owned if belongs(owner)]:
            self._tasks.start(self._owned.pop(owner).close)

    async def tidy(self, idle_secs: float) -> None:
        cutoff = trio.current_time() - idle_secs
        idle = {owner for owner, s in self._owned.items() if not s.in_use and s.last_used <= cutoff}
        self.release(idle.__contains__)
        await self.endpoint.pool.close_idle()

    async def close(self) -> None:
        async with trio.open_nursery() as nursery:
            for session in (self._shared, *self._owned.values()):
                nursery.start_soon(session.close)
        self._owned.clear()
        await self.endpoint.pool.close_idle(0)
