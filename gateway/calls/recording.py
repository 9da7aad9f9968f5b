"""Gives every call its audit record."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from gateway.calls.authorize import UnknownTool
from gateway.calls.request import Request
from gateway.calls.tracing import describe_outcome, name_after_target
from gateway.catalog.catalog import readings_of
from gateway.errors import RpcError
from gateway.fleet.fleet import Fleet
from gateway.observability import spans
from gateway.observability.audit import AuditLog


class Recorder:
    """Times a call, and queues the audit entry that its steps filled in."""

    def __init__(self, fleet: Fleet, audit: AuditLog) -> None:
        self._fleet = fleet
        self._audit = audit

    def recording(self, request: Request, *, only_if_sent: bool = False) -> AbstractContextManager[None]:
        """`only_if_sent` is for lists, which are no call when they are answered from memory."""
        if request.is_nested:
            return self._recording_in_span(request)
        return _Recording(self._fleet, self._audit, request, only_if_sent)

    @contextmanager
    def _recording_in_span(self, request: Request) -> Iterator[None]:
        """A call made by code shares its request with others, so it needs a span of its own."""
        with spans.child("execute_tool", {"gen_ai.operation.name": "execute_tool"}) as span:
            try:
                with _Recording(self._fleet, self._audit, request, only_if_sent=False):
                    yield
            finally:
                describe_outcome(span, request)
                name_after_target(span, "execute_tool")


@dataclass(slots=True)
class _Recording:
    """Every call has one, and a generator would cost more."""

    _fleet: Fleet
    _audit: AuditLog
    request: Request
    only_if_sent: bool
    _began: float = 0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        request, entry = self.request, self.request.audit
        if isinstance(error, UnknownTool):
            entry.server = self._fleet.catalog.server_with(entry.tool, request.principal.server) or ""
            entry.outcome = "denied" if entry.server else "unknown_tool"
            entry.server = entry.server or self._server_withholding(entry.tool, request.principal.server)
        elif isinstance(error, Exception) and entry.outcome == "cancelled":
            entry.outcome = "rpc_error" if isinstance(error, RpcError) else "internal_error"
        if entry.tool or not self.only_if_sent:
            entry.tool = entry.tool or str(request.params.get("name", request.method))
            secs = time.perf_counter() - self._began - entry.approval_secs
            self._audit.record_call(request.principal, entry, secs)

    def _server_withholding(self, name: str, endpoint: str | None) -> str:
        """The server that lists this tool though the catalog lacks it, as when it is held or disabled."""
        for server, tool_name in readings_of(name, endpoint):
            upstream = self._fleet.upstreams.get(server)
            if upstream and any(tool.name == tool_name for tool in upstream.tools or ()):
                return server
        return ""
