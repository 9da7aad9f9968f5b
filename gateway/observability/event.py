"""An audit event, and its one written form: a line of JSON."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from gateway.protocol.jsonrpc import Json
from gateway.store.audit import CallRecord
from gateway.timestamps import iso

# All ASCII, so that no reader takes a character of someone's text for the end of a line.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Event(NamedTuple):
    """Something that happened. A call's record is spelt out only when a batch is written, which costs less."""

    name: str
    at: float
    id: str
    content: Mapping[str, Any] | CallRecord
    traceparent: str | None = None  # of the sampled request that it is part of

    def line(self) -> str:
        fields: Json = {"event": self.name, "at": None, "event_id": self.id}
        if isinstance(self.content, CallRecord):
            fields["by"] = self.content.key_name
            fields |= describe_call(self.content)
        else:
            fields |= self.content
            fields["at"] = iso(self.at)
        if self.traceparent:
            fields["trace_id"] = self.traceparent[3:35]
        return _encode(fields)


def describe_call(record: CallRecord) -> Json:
    """As the admin API and the audit stream show it."""
    return {
        "at": iso(record.at),
        "request_id": record.request_id,
        "key": record.key_name,
        "person": record.key_name if record.person_id else None,
        "person_id": record.person_id,
        "client": record.client,
        "address": record.address,
        "server": record.server or None,
        "tool": record.tool,
        "outcome": record.outcome,
        "duration_ms": record.duration_ms,
        "request_bytes": record.request_bytes,
        "result_bytes": record.result_bytes,
        "withheld_bytes": record.withheld_bytes,
        "approval_id": record.approval_id,
        "parent": record.parent,
    }
