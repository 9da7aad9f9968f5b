"""The gateway's own tools. Their names have no dot and no double underscore, so no upstream can take them."""

from gateway.errors import CallFailure
from gateway.protocol.jsonrpc import Json

CONFIRM = "confirm_call"

CONFIRM_TOOL = {
    "name": CONFIRM,
    "description": "Give the user's answer to a pending approval. Ask the user first; never decide yourself.",
    "inputSchema": {
        "type": "object",
        "properties": {"id": {"type": "string"}, "approve": {"type": "boolean"}},
        "required": ["id", "approve"],
    },
}


def read_confirmation(arguments: Json) -> tuple[str, bool]:
    approval_id, approve = arguments.get("id"), arguments.get("approve")
    if not isinstance(approval_id, str) or not isinstance(approve, bool):
        raise CallFailure(
            "invalid_arguments", f"{CONFIRM} takes `id`, a string, and `approve`, true or false."
        )
    return approval_id, approve
