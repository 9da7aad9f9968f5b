"""W3C trace context, which MCP carries in `_meta` and HTTP in headers of the same names."""

import re
from collections.abc import Mapping
from typing import Any

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[a-z0-9][a-z0-9_*/@-]*=[ -~]*[!-~]")
_MAX_TRACESTATE = 512


def trace_context(source: Mapping[str, Any]) -> dict[str, str]:
    """The well-formed trace fields of a `_meta` object or of a set of headers."""
    parent, state = source.get("traceparent"), source.get("tracestate")
    if not isinstance(parent, str) or not _TRACEPARENT.fullmatch(parent):
        return {}
    if isinstance(state, str) and len(state) <= _MAX_TRACESTATE and _TRACESTATE.fullmatch(state):
        return {"traceparent": parent, "tracestate": state}
    return {"traceparent": parent}
