"""What a server says of itself in its handshake."""

from dataclasses import dataclass, field

from gateway.protocol import extensions, jsonrpc
from gateway.protocol.jsonrpc import Json


@dataclass(frozen=True)
class ServerProfile:
    """A server's instructions, and those of its extensions that the gateway carries."""

    instructions: str | None = None
    extensions: Json = field(default_factory=dict)
    own_endpoint_only: bool = False  # whether its instructions are kept from /mcp


def read_profile(server_info: Json) -> ServerProfile:
    text = server_info.get("instructions")
    return ServerProfile(
        jsonrpc.well_formed(text) if isinstance(text, str) and text.strip() else None,
        extensions.carried(server_info.get("capabilities")),
    )
