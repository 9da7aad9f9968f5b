"""What revision 2026-07-28 adds to requests and results: `_meta` keys, and headers that mirror the body."""

import base64
from collections.abc import Mapping

from gateway.errors import RpcError
from gateway.protocol import jsonrpc, tasks
from gateway.protocol.jsonrpc import Json
from gateway.protocol.revisions import IMPLEMENTATION, LEGACY, MODERN, SUPPORTED

PREFIX = "io.modelcontextprotocol/"
VERSION = PREFIX + "protocolVersion"
CAPABILITIES = PREFIX + "clientCapabilities"
CLIENT_INFO = PREFIX + "clientInfo"
SERVER_INFO = PREFIX + "serverInfo"
LOG_LEVEL = PREFIX + "logLevel"
SUBSCRIPTION_ID = PREFIX + "subscriptionId"

LISTS = ("tools", "prompts", "resources")
# Lists depend on the access key, and can change at any moment.
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

_NAME_PARAM = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAME_PARAM |= dict.fromkeys(tasks.METHODS, "taskId")
_OPEN, _CLOSE = "=?base64?", "?="


def is_modern(message: Json, headers: Mapping[str, str]) -> bool:
    if VERSION in jsonrpc.meta_of(jsonrpc.params_of(message)):
        return True
    return headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY


def check_request(message: Json, headers: Mapping[str, str]) -> Json:
    """Check a caller's request in the order that the specification gives, and return its capabilities."""
    method, params = message["method"], jsonrpc.params_of(message)
    meta = jsonrpc.meta_of(params)
    version, capabilities = meta.get(VERSION), meta.get(CAPABILITIES)
    if version is None and headers.get("mcp-protocol-version", MODERN) != MODERN:
        raise unsupported_version(headers["mcp-protocol-version"])
    if not isinstance(version, str) or not isinstance(capabilities, dict):
        text = f"params._meta needs {VERSION} (a string) and {CAPABILITIES} (an object)"
        raise RpcError(jsonrpc.INVALID_PARAMS, text, status=400)
    if headers.get("mcp-protocol-version") != version:
        raise header_mismatch("MCP-Protocol-Version")
    if headers.get("mcp-method") != method:
        raise header_mismatch("Mcp-Method")
    name = params.get(_NAME_PARAM[method]) if method in _NAME_PARAM else None
    if name is not None and decode_header(headers.get("mcp-name")) != name:
        raise header_mismatch("Mcp-Name")
    if version != MODERN:
        raise unsupported_version(version)
    return capabilities


def unsupported_version(requested: str) -> RpcError:
    text = f"Unsupported protocol version. Use {MODERN}, or send initialize for {', '.join(LEGACY)}."
    data = {"supported": list(SUPPORTED), "requested": requested}
    return RpcError(jsonrpc.UNSUPPORTED_VERSION, text, data, status=400)


def header_mismatch(name: str) -> RpcError:
    text = f"The {name} header is missing or does not match the body"
    return RpcError(jsonrpc.HEADER_MISMATCH, text, status=400)


def encode_header(value: str) -> str:
    if value.isascii() and value.isprintable() and value == value.strip() and not _is_wrapped(value):
        return value
    return _OPEN + base64.b64encode(value.encode(errors="replace")).decode() + _CLOSE


def decode_header(value: str | None) -> str | None:
    """The text that a header stands for; None if it is absent or malformed."""
    if value is None or not _is_wrapped(value):
        return value
    encoded = value[len(_OPEN) : -len(_CLOSE)]
    try:
        decoded = base64.b64decode(encoded)
        return decoded.decode() if base64.b64encode(decoded).decode() == encoded else None
    except ValueError:
        return None


def _is_wrapped(value: str) -> bool:
    return value.startswith(_OPEN) and value.endswith(_CLOSE)


def request_params(params: Json, capabilities: Json, log_level: str | None) -> Json:
    ours = {VERSION: MODERN, CAPABILITIES: capabilities, CLIENT_INFO: IMPLEMENTATION}
    if log_level:
        ours[LOG_LEVEL] = log_level
    return {**params, "_meta": {**jsonrpc.meta_of(params), **ours}}


def request_headers(method: str, params: Json) -> dict[str, str]:
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    if method in _NAME_PARAM:
        headers["mcp-name"] = encode_header(params[_NAME_PARAM[method]])
    return headers


def asks_for_input(result: Json) -> bool:
    return result.get("resultType") == "input_required"


def stamp(result: Json) -> Json:
    """Add the `resultType` and server info that every modern result carries."""
    meta = {**jsonrpc.meta_of(result), SERVER_INFO: IMPLEMENTATION}
    return {"resultType": "complete", **result, "_meta": meta}
