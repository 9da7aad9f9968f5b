"""Mock servers with MCP Apps, and clients that can show them."""

from gateway.protocol import extensions
from tests.support import wire

HOST = extensions.FOR_ALL_CALLERS
VIEW = "ui://app/view.html"


def with_app(upstream, name, *, lists_view=False):
    """Adds `show`, which has a view, `refresh` for that view alone, and `erase` for the model alone."""

    async def say(call):
        return wire.text_result(f"{name} ran {call.params['name']}")

    upstream.add_tool("show", say, _meta={"ui": {"resourceUri": VIEW}, "ui/resourceUri": VIEW})
    upstream.add_tool("refresh", say, description="Refresh the chart", _meta={"ui": {"visibility": ["app"]}})
    upstream.add_tool("erase", say, _meta={"ui": {"visibility": ["model"], "resourceUri": "file:///secret"}})
    upstream.capabilities["resources"] = {}

    @upstream.on("resources/list")
    async def list_resources(call):
        listed = ["file:///secret", *([VIEW] if lists_view else [])]
        return {"resources": [{"uri": uri, "name": "item"} for uri in listed]}

    @upstream.on("resources/read")
    async def read(call):
        return {"contents": [{"uri": call.params["uri"], "text": f"{name} has {call.params['uri']}"}]}

    return upstream


def with_instructions(upstream, text):
    """The next handshake gives this text."""

    async def handshake(call):
        if upstream.era == "legacy" and call.method == "server/discover":
            return await call.error(-32601, "Method not found")
        versions = {"protocolVersion": upstream.version, "supportedVersions": [wire.MODERN]}
        return versions | {"capabilities": upstream.capabilities, "instructions": text}

    upstream.on("initialize")(handshake)
    upstream.on("server/discover")(handshake)
    return upstream
