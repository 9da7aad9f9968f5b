"""The extensions that the gateway carries between a client and a server.

One that it does not know is never passed on: it may bring methods or results that the gateway would refuse.
"""

from collections.abc import Callable

from gateway.protocol.jsonrpc import Json

APPS = "io.modelcontextprotocol/ui"
# Not passed on as it is: the gateway declares it to each side for itself. See `tasks.py`.
TASKS = "io.modelcontextprotocol/tasks"

# What a request that serves every caller declares, such as a listing. Some servers show views to no other client.
FOR_ALL_CALLERS: Json = {"extensions": {APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}}

_MAX_MIME_TYPES = 4
_MAX_MIME_TYPE_LENGTH = 100


def _apps_settings(declared: Json) -> Json:
    if not isinstance(types := declared.get("mimeTypes"), list):
        return {}
    first = types[:_MAX_MIME_TYPES]
    return {"mimeTypes": [t for t in first if isinstance(t, str) and len(t) <= _MAX_MIME_TYPE_LENGTH]}


# Each gives the settings that are passed on. They are bounded, since a session's id carries a client's.
_CARRIED: dict[str, Callable[[Json], Json]] = {APPS: _apps_settings}


def carried(capabilities: object) -> Json:
    """The extensions among either side's capabilities that can reach the other, with their settings."""
    declared = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    if not isinstance(declared, dict):
        return {}
    return {
        name: keep(declared[name]) for name, keep in _CARRIED.items() if isinstance(declared.get(name), dict)
    }


def declares(capabilities: Json, name: str) -> bool:
    declared = capabilities.get("extensions")
    return isinstance(declared, dict) and isinstance(declared.get(name), dict)
