"""The audit log and the breakers' history."""

from collections.abc import Mapping
from typing import Any

from quart import Blueprint, request

from gateway.config.values import parse_moment
from gateway.errors import NotFound, UsageError
from gateway.protocol.jsonrpc import Json
from gateway.service.core import Core
from gateway.store import history
from gateway.timestamps import iso
from gateway.web.admin.common import MAX_PAGE, page_size

_TEXT_FILTERS = ("key", "server", "tool", "outcome", "request_id")


def add_routes(api: Blueprint, core: Core) -> None:
    @api.get("/calls")
    async def list_calls() -> Json:
        filters, limit = read_filters(request.args), page_size(100)
        records = await core.database.read(history.calls, filters, limit)
        items = [
            {"id": number, **describe(record), **core.audit.content_of(record)} for number, record in records
        ]
        return {"items": items, "next_cursor": str(records[-1][0]) if len(records) == limit else None}

    @api.get("/mcp-servers/<name>/breaker-history")
    @api.get("/apis/<name>/breaker-history")
    async def read_breaker_history(name: str) -> Json:
        if name not in core.config.upstreams:
            raise NotFound(f"there is no server {name!r}")
        await core.audit.flush()
        records = await core.database.read(history.breaker_history, name, page_size(MAX_PAGE))
        return {"items": [{"at": iso(r.at), "state": r.state, "reason": r.reason} for r in records]}


def describe(record: history.CallRecord) -> Json:
    return {
        "at": iso(record.at),
        "request_id": record.request_id,
        "key": record.key_name,
        "server": record.server or None,
        "tool": record.tool,
        "outcome": record.outcome,
        "duration_ms": record.duration_ms,
        "request_bytes": record.request_bytes,
        "result_bytes": record.result_bytes,
        "approval_id": record.approval_id,
    }


def read_filters(query: Mapping[str, str]) -> dict[str, Any]:
    """A misspelt filter is an error: ignored, it would pass off every call as a match."""
    filters: dict[str, Any] = {}
    for name, text in query.items():
        if not text or name == "limit":
            continue
        try:
            if name in _TEXT_FILTERS:
                filters[name] = text
            elif name in ("since", "until"):
                filters[name] = parse_moment(text).timestamp()
            elif name == "cursor":
                filters[name] = int(text[:18])
            else:
                raise UsageError(
                    f"unknown filter {name[:50]!r}; use {', '.join(_TEXT_FILTERS)}, since or until"
                )
        except ValueError:
            kind = "the next_cursor of a page" if name == "cursor" else "a time such as 2031-06-30T17:00:00Z"
            raise UsageError(f"{name} must be {kind}") from None
    return filters
