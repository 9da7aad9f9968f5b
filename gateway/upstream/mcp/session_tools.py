"""Finds the tools that a stateful server offers to one session only, as after a login."""

import logging
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field

import trio

from gateway.catalog.tool import Tool, ToolReader
from gateway.concurrency import Backoff
from gateway.errors import UpstreamFailure
from gateway.net.http_client import ungated
from gateway.pacing import Steps, run_in_slices
from gateway.protocol import jsonrpc
from gateway.upstream.background import BackgroundTasks
from gateway.upstream.connector import Owner
from gateway.upstream.mcp.listing import read_pages
from gateway.upstream.mcp.session import McpSession

log = logging.getLogger("gateway")

MAX_TOOLS = 200  # of one session
MAX_SESSION_BYTES = 1024 * 1024
MAX_SERVER_BYTES = 8 * 1024 * 1024  # a definition that several sessions have counts once
_LISTING_SECS = 10
_LISTINGS_AT_ONCE = 4


@dataclass
class _Refresh:
    """A listing that one session is due."""

    session: McpSession
    begun: bool = False
    done: trio.Event = field(default_factory=trio.Event)


class SessionTools:
    """Lists a session's tools when it announces a change, and keeps those that the shared list lacks."""

    def __init__(self, name: str, tasks: BackgroundTasks, shared_names: Callable[[], Container[str]]) -> None:
        self.on_change: Callable[[Owner, tuple[Tool, ...]], None] = lambda *_: None
        self._name = name
        self._tasks = tasks
        self._shared_names = shared_names
        self._reader = ToolReader(name, log.debug)
        self._limiter = trio.CapacityLimiter(_LISTINGS_AT_ONCE)
        self._due: dict[Owner, _Refresh] = {}
        self._held: dict[Owner, tuple[Tool, ...]] = {}
        # By encoded definition, so that sessions with the same tools share all that is derived from them.
        self._tools: dict[bytes, Tool] = {}
        self._encoded: dict[Tool, bytes] = {}
        self._uses = Counter[Tool]()
        self._bytes = 0
        self._warned = False

    def update(self, owner: Owner, session: McpSession) -> None:
        """The session has announced a change, or has been dropped."""
        owner = owner._replace(account=None)
        if session.dropped.is_set():
            self._keep(owner, {})
            return
        if (due := self._due.get(owner)) is None:
            self._tasks.start(self._follow, owner)
        if due is None or due.begun:
            self._due[owner] = _Refresh(session)
        else:
            due.session = session

    def recheck(self, owner: Owner, session: McpSession) -> None:
        """The session may have missed an announcement."""
        if owner._replace(account=None) in self._held:
            self.update(owner, session)

    async def wait(self, owner: Owner) -> None:
        """Until the changes announced so far have been listed."""
        if refresh := self._due.get(owner):
            await refresh.done.wait()

    async def _follow(self, owner: Owner) -> None:
        """Announcements that come meanwhile share one listing, after a pause that grows if they go on."""
        backoff = Backoff(0.02, 2)
        try:
            while not (refresh := self._due[owner]).begun:
                async with self._limiter:
                    refresh.begun = True
                    await self._list(owner, refresh.session)
                refresh.done.set()
                await trio.sleep(backoff.next_delay())
        finally:
            self._due.pop(owner).done.set()

    async def _list(self, owner: Owner, session: McpSession) -> None:
        if session.dropped.is_set():
            return
        try:
            with trio.fail_after(_LISTING_SECS), ungated():
                listed = await read_pages(session.request, "tools/list", "tools", log.debug)
        except (UpstreamFailure, trio.TooSlowError) as failure:
            log.warning(
                "server %s: one session's tools could not be listed: %s",
                self._name,
                str(failure) or "timed out",
            )
            return
        found: dict[bytes, Tool] = {}
        await run_in_slices(self._read(listed, found))
        if not session.dropped.is_set():
            self._keep(owner, found)

    def _read(self, listed: list[object], found: dict[bytes, Tool]) -> Steps:
        shared, tools, size = self._shared_names(), list[Tool](), 0
        named = (raw for raw in listed if isinstance(raw, dict) and isinstance(raw.get("name"), str))
        yield from self._reader.read(
            [raw for raw in named if raw["name"] not in shared][: MAX_TOOLS + 1], tools
        )
        for tool in tools:
            encoded = jsonrpc.encode(tool.definition)
            if len(found) < MAX_TOOLS and size + len(encoded) <= MAX_SESSION_BYTES:
                found[encoded], size = tool, size + len(encoded)
            else:
                self._warn_of_limit()
            yield

    def _keep(self, owner: Owner, found: dict[bytes, Tool]) -> None:
        before, kept = self._held.pop(owner, ()), []
        for tool in before:
            self._uses[tool] -= 1
            if not self._uses[tool] and (encoded := self._encoded[tool]) not in found:
                del self._uses[tool], self._encoded[tool], self._tools[encoded]
                self._bytes -= len(encoded)
        for encoded, tool in found.items():
            if encoded not in self._tools:
                if self._bytes + len(encoded) > MAX_SERVER_BYTES:
                    self._warn_of_limit()
                    continue
                self._tools[encoded], self._encoded[tool] = tool, encoded
                self._bytes += len(encoded)
            kept.append(self._tools[encoded])
        self._uses.update(kept)
        if kept:
            self._held[owner] = tuple(kept)
        if tuple(kept) != before:
            self.on_change(owner, tuple(kept))

    def _warn_of_limit(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "server %s: its sessions have too many tools of their own, so some are left out", self._name
            )
