"""Reads an MCP server's lists, page by page and within bounds."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from gateway.catalog.profile import ServerProfile, read_profile
from gateway.catalog.prompts_resources import ResourceLists, read_items, read_resource_lists
from gateway.catalog.tool import Tool, ToolReader
from gateway.errors import RpcError, UpstreamFailure
from gateway.net import http_client
from gateway.offload import large_json
from gateway.pacing import run_in_slices
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.upstream.mcp.client import McpClient
from gateway.upstream.mcp.session import McpSession, UpstreamRequest
from gateway.upstream.mcp.transports.base import MAX_LISTING_BYTES

log = logging.getLogger("gateway")

MAX_PAGES = 1000
MAX_ITEMS = 20_000
_MAX_WARNINGS = 100
_DISCOVERY_SECS = 2


class Lister:
    """Lists an MCP server's tools, prompts and resources."""

    def __init__(self, name: str, client: McpClient) -> None:
        self.profile = ServerProfile()  # as at the latest listing of tools
        self.names: frozenset[str] = frozenset()  # of the tools
        self._name = name
        self._client = client
        self._reader = ToolReader(name, self._warn)
        self._profiled: McpSession | None = None
        self._tools: list[Tool] = []
        self._warned: set[str] = set()

    async def tools(self) -> list[Tool]:
        """The same list object for as long as nothing changes."""
        tools: list[Tool] = []
        await run_in_slices(self._reader.read(await self._read_pages("tools/list", "tools"), tools))
        await self._read_profile()
        if tools != self._tools:
            self._tools, self.names = tools, frozenset(tool.name for tool in tools)
        return self._tools

    async def _read_profile(self) -> None:
        session = self._client.current
        if session and session is not self._profiled:
            self._profiled, self.profile = session, read_profile(session.server_info)
        elif session and session.is_modern:  # it can be upgraded without our having to connect again
            with trio.move_on_after(_DISCOVERY_SECS), suppress(RpcError, UpstreamFailure):
                self.profile = read_profile(await session.request(UpstreamRequest("server/discover")))

    async def resource_lists(self) -> ResourceLists:
        session = await self._client.connect()
        prompts = (
            await self._read_items("prompts/list", "prompts", "name") if session.offers("prompts") else []
        )
        resources, templates = [], []
        if session.offers("resources"):
            resources = await self._read_items("resources/list", "resources", "uri")
            templates = await self._read_items("resources/templates/list", "resourceTemplates", "uriTemplate")
        return read_resource_lists(session.server_info, prompts, resources, templates)

    async def _read_items(self, method: str, field: str, key: str) -> list[Json]:
        items: list[Json] = []
        await run_in_slices(read_items(await self._read_pages(method, field), key, items))
        return items

    def _warn(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(warning)
            log.warning("server %s: %s", self._name, warning)

    async def _read_pages(self, method: str, field: str) -> list[Any]:
        return await read_pages(self._client.request, method, field, self._warn)


async def read_pages(
    request: Callable[[UpstreamRequest], Awaitable[Json]],
    method: str,
    field: str,
    warn: Callable[[str], None],
) -> list[Any]:
    items: list[Any] = []
    cursors: set[str] = set()
    params: Json = {}
    size = 0
    while True:
        try:
            page = await request(UpstreamRequest(method, params))
        except RpcError as error:
            # An empty cursor is valid, but some servers write it for "no more pages" and then refuse it.
            if error.code == jsonrpc.METHOD_NOT_FOUND or params.get("cursor") == "":
                return items
            raise http_client.bad_response(f"answered {method} with error {error.code}") from None
        if isinstance(raw := page.get(field), jsonrpc.RawJson) and raw.slices:
            size += len(raw.text)
            items += await large_json.items(raw, MAX_ITEMS)
            page = {**page, field: []}
        if field not in page or not isinstance(page[field], list | None):
            raise http_client.bad_response(f"answered {method} without a list")
        items += page[field] or []
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str):
            return items[:MAX_ITEMS]
        size += len(jsonrpc.encode(page))
        if cursor in cursors:
            warn(f"{method} repeats a cursor, so later pages are left out")
            return items[:MAX_ITEMS]
        if len(cursors) >= MAX_PAGES or len(items) >= MAX_ITEMS or size > MAX_LISTING_BYTES:
            warn(f"{method} goes on past {MAX_PAGES} pages, {MAX_ITEMS} items or 32 MiB, and is cut")
            return items[:MAX_ITEMS]
        cursors.add(cursor)
        params = {"cursor": cursor}
