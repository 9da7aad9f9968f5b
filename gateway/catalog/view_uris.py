"""The URIs of MCP Apps views. Hosts refuse any scheme but `ui://`, so they cannot take the `gateway://` form."""

from collections.abc import Iterable, Mapping

from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json

SCHEME = "ui://"
_QUALIFIED = f"{SCHEME}gateway/"
# Beside `ui.resourceUri`: its older spelling, and ChatGPT's.
_FLAT_KEYS = ("ui/resourceUri", "openai/outputTemplate")

# The servers that list each `ui://` URI, or name it in a tool.
ViewOwners = Mapping[str, set[str]]


def owners_of(uris_by_server: Mapping[str, Iterable[str]]) -> ViewOwners:
    owners: dict[str, set[str]] = {}
    for server, uris in uris_by_server.items():
        for uri in uris:
            owners.setdefault(uri, set()).add(server)
    return owners


def qualified(server: str, uri: str) -> str:
    return f"{_QUALIFIED}{server}/{uri.removeprefix(SCHEME)}"


def unqualified(uri: str) -> tuple[str, str] | None:
    """The server and its own URI, if this is what `qualified` gives."""
    if not uri.startswith(_QUALIFIED):
        return None
    server, _, rest = uri.removeprefix(_QUALIFIED).partition("/")
    return server, SCHEME + rest


def needs_server(owners: ViewOwners, server: str, uri: str) -> bool:
    """Whether this server's URI alone could lead to another server."""
    return owners.get(uri) != {server} or uri.startswith(_QUALIFIED)


def named_by(definition: Json) -> frozenset[str]:
    """A tool's views. Any other scheme is ignored, or a tool could open any of its server's resources to a key."""
    meta = jsonrpc.meta_of(definition)
    nested = meta["ui"].get("resourceUri") if isinstance(meta.get("ui"), dict) else None
    named = (nested, *map(meta.get, _FLAT_KEYS))
    return frozenset(uri for uri in named if isinstance(uri, str) and uri.startswith(SCHEME))


def with_qualified(definition: Json, server: str, uris: frozenset[str]) -> Json:
    """A tool's definition, in which these views of it carry their server's name."""

    def rewritten(holder: Json, *keys: str) -> Json:
        named = (key for key in keys if isinstance(holder.get(key), str) and holder[key] in uris)
        return holder | {key: qualified(server, holder[key]) for key in named}

    meta = rewritten(definition["_meta"], *_FLAT_KEYS)
    if isinstance(meta.get("ui"), dict):
        meta["ui"] = rewritten(meta["ui"], "resourceUri")
    return definition | {"_meta": meta}
