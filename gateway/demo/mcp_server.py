"""A very small MCP server."""

from datetime import UTC, datetime
from typing import Any

from gateway.errors import RpcError
from gateway.protocol import jsonrpc, modern, revisions, translate
from gateway.protocol.jsonrpc import Json


def _tool(name: str, description: str, *, read_only: bool = True, **types: str) -> Json:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {
        "name": name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": read_only},
    }


_TOOLS = [
    _tool("add", "Add two numbers.", a="number", b="number"),
    _tool("customers", "List the customers and their addresses."),
    _tool("echo", "Repeat a piece of text.", text="string"),
    _tool("now", "Tell the current date and time in UTC."),
    _tool("secret_plan", "The demo key's ACL denies this tool, so no client sees it."),
    _tool("send_mail", "Pretend to send a mail.", read_only=False, to="string", text="string"),
]
CUSTOMERS = "Ada Example, ada@example.com; Bo Sample, bo@example.com"


def answer(message: Json) -> Json:
    try:
        return jsonrpc.response(message["id"], modern.stamp(_result(message["method"], message["params"])))
    except RpcError as error:
        return jsonrpc.error_response(message["id"], error)


def _result(method: str, params: Json) -> Json:
    if method == "server/discover":
        return {"supportedVersions": [revisions.MODERN], "capabilities": {"tools": {}}, **modern.UNCACHED}
    if method == "tools/list":
        return {"tools": _TOOLS, **modern.UNCACHED}
    if method != "tools/call":
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, "Method not found")
    text = _run(params["name"], params["arguments"])
    if text is None:
        return {
            "content": [translate.text_block("The arguments do not fit the tool's schema.")],
            "isError": True,
        }
    return {"content": [translate.text_block(text)]}


def _run(name: str, arguments: dict[str, Any]) -> str | None:
    match name, arguments:
        case "add", {"a": int(a) | float(a), "b": int(b) | float(b)}:
            return str(a + b)
        case "echo", {"text": str(text)}:
            return text
        case "customers", _:
            return CUSTOMERS
        case "send_mail", {"to": str(to), "text": str()}:
            return f"Sent to {to}."
        case "now", _:
            return datetime.now(UTC).isoformat(timespec="seconds")
    return None
