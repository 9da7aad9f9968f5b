"""Reviewing and accepting changes to pinned tools."""

from quart import Blueprint, request

from gateway.errors import NotFound, UsageError
from gateway.fleet.pins import Pins, accept, accept_all, tool_changes
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.store.db import Database
from gateway.web.admin.common import json_body
from gateway.web.admin.models.base import list_of
from gateway.web.admin.models.upstreams import AcceptedTool, ToolAcceptance, ToolChange, UpgradeAcceptance
from gateway.web.admin.operation import Operation


def add_routes(api: Blueprint, database: Database, config_manager: ConfigManager, pins: Pins) -> None:
    @api.get("/mcp-servers/<name>/tool-changes")
    @Operation("List the held tools", list_of(ToolChange), access="auditor")
    async def list_tool_changes(name: str) -> Json:
        if name not in config_manager.config.servers:
            raise NotFound(f"there is no server {name!r}")
        await pins.sync()
        pinned = config_manager.config.servers[name].pin_tools
        return {"items": await database.read(tool_changes, name) if pinned else []}

    @api.post("/mcp-servers/<name>/tool-changes/accept")
    @Operation(
        "Accept several held tools, or none",
        list_of(AcceptedTool),
        body=UpgradeAcceptance,
    )
    async def accept_tool_changes(name: str) -> Json:
        digests = (await json_body()).get("digests")
        if not (digests and isinstance(digests, dict) and all(isinstance(d, str) for d in digests.values())):
            raise UsageError("`digests` must map the name of each tool to the digest that was shown")
        await pins.sync()
        await database.write(accept_all, name, digests)
        await pins.sync()
        return {"items": [{"server": name, "tool": tool, "accepted": True} for tool in digests]}

    @api.post("/mcp-servers/<name>/tool-changes/<path:tool>/accept")
    @Operation("Accept a held tool", AcceptedTool, body=ToolAcceptance, body_required=False)
    async def accept_tool_change(name: str, tool: str) -> Json:
        try:
            digest = jsonrpc.decode(await request.data or b"{}").get("digest")
        except (ValueError, AttributeError):
            raise UsageError(
                "the body must be empty, or a JSON object with the `digest` that was shown"
            ) from None
        await pins.sync()
        await database.write(accept, name, tool, digest)
        await pins.sync()
        return {"server": name, "tool": tool, "accepted": True}
