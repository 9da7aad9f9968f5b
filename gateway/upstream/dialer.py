"""Finds out how an MCP server wants to be spoken to, and remembers."""

from collections.abc import Callable
from typing import Literal

from gateway.config.model import Server
from gateway.errors import UpstreamFailure
from gateway.protocol import revisions
from gateway.protocol.jsonrpc import Json
from gateway.upstream.channel import Refused
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.link import Link
from gateway.upstream.sse import SseChannel
from gateway.upstream.streamable import StreamableChannel
from gateway.upstream.tasks import Tasks

Dialect = Literal["modern", "legacy", "sse"]

_LABELS = {"modern": "server/discover", "legacy": "initialize", "sse": "HTTP+SSE"}


class Dialer:
    def __init__(self, settings: Server, endpoint: Endpoint, tasks: Tasks) -> None:
        self.revision: str | None = None
        self._settings = settings
        self._endpoint = endpoint
        self._tasks = tasks
        self._dialects: list[Dialect] = ["modern", "legacy", "sse"]
        if settings.transport == "sse":
            self._dialects = ["sse"]
        elif settings.connection_type == "stateful":
            self._dialects = ["legacy", "modern", "sse"]  # only a handshake gives a session to hold state

    async def dial(self, on_notification: Callable[[Json], None]) -> Link:
        """Try each dialect, the last that worked first. Only a plain refusal moves on to the next."""
        refusals = []
        for dialect in list(self._dialects):
            link = Link(self._tasks, on_notification)
            try:
                await self._open(link, dialect)
            except BaseException as error:
                self._tasks.start_courtesy(link.channel.close)
                if isinstance(error, Refused):
                    refusals.append(f"{_LABELS[dialect]}: {error}{_versions_in(error)}")
                    continue
                if isinstance(error, UpstreamFailure):
                    error.may_have_run = False
                raise
            self._dialects.sort(key=lambda other: other != dialect)
            self.revision = link.revision
            return link
        text = f"refused every way of connecting ({'; '.join(refusals)})"
        raise UpstreamFailure("unavailable", text, may_have_run=False, fault=False)

    async def _open(self, link: Link, dialect: Dialect) -> None:
        if dialect == "sse":
            link.channel = SseChannel(self._endpoint, self._settings.max_result_bytes, link.take_unsolicited)
            await link.channel.open(self._tasks)
        else:
            link.channel = StreamableChannel(self._endpoint)
        await (link.discover() if dialect == "modern" else link.initialize())


def _versions_in(refusal: Refused) -> str:
    data = refusal.error.get("data")
    theirs = data.get("supported") if isinstance(data, dict) else None
    if not isinstance(theirs, list):
        return ""
    return f", as it speaks {str(theirs)[:120]} and the gateway speaks {', '.join(revisions.SUPPORTED)}"
