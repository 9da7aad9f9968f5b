"""What a server may ask of a client during a request, and which clients can be asked it."""

import secrets

from gateway.protocol import extensions, revisions
from gateway.protocol.jsonrpc import Json

ELICIT = "elicitation/create"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

ALL_CAPABILITIES: Json = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {},
    "roots": {"listChanged": True},
    **extensions.FOR_ALL_CALLERS,
}

_CAPABILITY_FOR = {ELICIT: "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
_PARTS = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ("listChanged",)}


def relayable(capabilities: Json) -> Json:
    """The part of a client's capabilities that the gateway can forward to a server. Its size is bounded."""
    carried = extensions.carried(capabilities)
    return askable(capabilities) | ({"extensions": carried} if carried else {})


def askable(capabilities: Json) -> Json:
    """The part of `relayable` that lets a server ask the client something."""
    return {
        name: {
            part: declared[part] is True or {} for part in parts if declared.get(part) not in (None, False)
        }
        for name, parts in _PARTS.items()
        if isinstance(declared := capabilities.get(name), dict)
    }


def can_be_asked(capabilities: Json, method: str, params: Json) -> bool:
    declared = capabilities.get(_CAPABILITY_FOR.get(method, ""))
    if not isinstance(declared, dict):
        return False
    if method != ELICIT:
        return True
    mode = params.get("mode", "form")
    return isinstance(mode, str) and (mode in declared or (mode == "form" and "url" not in declared))


def without_url_elicitation(capabilities: Json) -> Json:
    if "url" not in (modes := capabilities.get("elicitation", {})):
        return capabilities
    others = {name: parts for name, parts in capabilities.items() if name != "elicitation"}
    return others | ({"elicitation": {"form": modes["form"]}} if "form" in modes else {})


def asks_for_url(result: Json) -> bool:
    """Whether an `input_required` result may hold a URL elicitation. What cannot be read counts as one."""
    requests = result.get("inputRequests") or {}
    return not isinstance(requests, dict) or any(
        not isinstance(asked, dict)
        or (
            asked.get("method") == ELICIT and not can_be_asked({"elicitation": {}}, ELICIT, _params_of(asked))
        )
        for asked in requests.values()
    )


def _params_of(asked: Json) -> Json:
    return asked["params"] if isinstance(asked.get("params"), dict) else {"mode": None}


def params_for(revision: str, method: str, params: Json) -> Json:
    """Only 2025-11-25 gives a URL elicitation an id."""
    if method != ELICIT or params.get("mode") != "url":
        return params
    if revision == revisions.MODERN:
        return {key: value for key, value in params.items() if key != "elicitationId"}
    return {"elicitationId": secrets.token_hex(8), **params}


def is_logged(level: object, threshold: str | None) -> bool:
    return threshold is not None and level in LOG_LEVELS[LOG_LEVELS.index(threshold) :]
