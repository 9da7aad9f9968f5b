"""Checks that the session carrying a pinned or approved call defines the tool as the catalog does.

The catalog comes from one session, and is refreshed only now and then. A restarted server, a new endpoint or a
new child process may offer something else under the same name.
"""

from typing import Literal

from gateway.catalog.tool import Tool, ToolReader, behaviour, is_in_app
from gateway.errors import before_the_call
from gateway.net.http_client import ungated
from gateway.pacing import run_in_slices
from gateway.protocol.jsonrpc import Json
from gateway.upstream.mcp.listing import read_pages
from gateway.upstream.mcp.session import McpSession


class DefinitionChecker:
    """Compares a tool's catalog definition with what a session lists."""

    def __init__(self) -> None:
        self._reader = ToolReader("", _ignore_warning)
        self._latest: dict[str, Json] = {}

    async def compare(self, tool: Tool, session: McpSession) -> Literal["same", "changed", "missing"]:
        """A session is listed once, and again only if it announces a change or its cached tool differs."""
        expected, tool_cache = tool.as_listed or tool.definition, session.tool_cache

        def is_same() -> bool:
            found = tool_cache.tools.get(tool.name)
            if found is None or found == expected:
                return found is not None
            # The catalog has the form for hosts of MCP Apps. A session of any other client may have a plain one.
            return is_in_app(expected) and session.lacks_apps and behaviour(found) == behaviour(expected)

        if is_same():
            return "same"
        async with tool_cache.lock:
            if not is_same():
                tool_cache.tools = await self._list_tools(session)
            if tool.name not in tool_cache.tools:
                return "missing"
            return "same" if is_same() else "changed"

    async def _list_tools(self, session: McpSession) -> dict[str, Json]:
        with before_the_call(), ungated():
            listed = await read_pages(session.request, "tools/list", "tools", _ignore_warning)
        found: list[Tool] = []
        await run_in_slices(self._reader.read(listed, found))
        tools = {tool.name: tool.definition for tool in found}
        if tools != self._latest:  # so that many sessions share one copy
            self._latest = tools
        return self._latest


def _ignore_warning(warning: str) -> None:
    """The catalog's listing already logs these."""
