"""A conversation with an MCP server that outlives the server's restarts."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import trio

from gateway.errors import RpcError, UpstreamFailure
from gateway.protocol.jsonrpc import Json
from gateway.upstream.channel import Refused
from gateway.upstream.dialer import Dialer
from gateway.upstream.link import PROBE, Link, Outgoing
from gateway.upstream.tasks import Backoff, Tasks, as_courtesy

_WATCH_HEAD_START_SECS = 0.25
_LONG_LIVED_SECS = 10


class Session:
    """Connects on first use. With `watch` it also keeps a stream open for the server's announcements."""

    def __init__(self, dialer: Dialer, tasks: Tasks, on_change: Callable[[], None], *, watch: bool) -> None:
        self.last_used = trio.current_time()
        self.in_use = 0
        self._dialer = dialer
        self._tasks = tasks
        self._on_change = on_change
        self._watch = watch
        self._link: Link | None = None
        self._closed = False
        self._users: Counter[Link] = Counter()
        self._watcher = trio.CancelScope()
        self._dialing = trio.Lock()
        self._dial_failure: UpstreamFailure | None = None

    async def request(self, outgoing: Outgoing) -> Json:
        """Send a request. Only one that the server plainly refused is sent again, after a new handshake."""
        self.in_use += 1
        try:
            try:
                return await self._send(await self.link(), outgoing)
            except Refused:
                self._on_change()
                if outgoing.once:
                    raise
                return await self._send(await self.link(), outgoing)
        finally:
            self.in_use -= 1
            self.last_used = trio.current_time()

    async def probe(self) -> None:
        """A harmless request. Any JSON-RPC answer shows that the server is up and knows this session."""
        with suppress(RpcError):
            await self.request(Outgoing(PROBE))

    async def _send(self, link: Link, outgoing: Outgoing) -> Json:
        self._users[link] += 1
        try:
            return await link.request(outgoing)
        except Refused:
            if link is self._link:
                self._detach()
            raise
        finally:
            self._users[link] -= 1
            if not self._users[link]:
                del self._users[link]
                if link is not self._link:
                    self._tasks.start_courtesy(link.channel.close)

    async def link(self) -> Link:
        """The current link. Callers that arrive together share one handshake, or its failure."""
        if self._link is not None:
            return self._link
        if self._closed:
            raise _ended()
        earlier_failure = self._dial_failure
        async with self._dialing:
            if self._link is not None:
                return self._link
            if (failure := self._dial_failure) is not None and failure is not earlier_failure:
                raise UpstreamFailure(failure.code, str(failure), may_have_run=False, fault=failure.fault)
            try:
                link = await self._dialer.dial(self._take_notification)
            except UpstreamFailure as failure:
                self._dial_failure = failure
                raise
            if self._closed:
                self._tasks.start_courtesy(link.channel.close)
                raise _ended()
            self._link = link
            if self._watch and link.announces_changes:
                await self._start_watching(link)
            return link

    def _take_notification(self, message: Json) -> None:
        if message["method"] == "notifications/tools/list_changed":
            self._on_change()

    async def _start_watching(self, link: Link) -> None:
        """Open the stream before the first listing, so that no change falls between the two."""
        settled = trio.Event()

        def opened() -> None:
            if settled.is_set():
                self._on_change()
            settled.set()

        self._watcher = self._tasks.start(self._keep_watching, link, opened, settled)
        with trio.move_on_after(_WATCH_HEAD_START_SECS):
            await settled.wait()
        settled.set()

    async def _keep_watching(self, link: Link, opened: Callable[[], None], settled: trio.Event) -> None:
        backoff = Backoff(0.2, 30)
        while True:
            began = trio.current_time()
            try:
                await link.listen(opened)
            except Refused:
                # Either it offers no stream, or it has restarted, which a new listing will find out.
                if settled.is_set():
                    self._on_change()
                settled.set()
                return
            except UpstreamFailure:
                settled.set()
            if trio.current_time() - began > _LONG_LIVED_SECS:
                backoff.reset()
            await trio.sleep(backoff.next_delay())

    def _detach(self) -> Link | None:
        link, self._link = self._link, None
        self._watcher.cancel()
        return link

    async def close(self) -> None:
        """End the session now, or when its last request does."""
        self._closed = True
        link = self._detach()
        if link is not None and link not in self._users:
            await as_courtesy(link.channel.close)


def _ended() -> UpstreamFailure:
    return UpstreamFailure("unavailable", "has had this session ended", may_have_run=False, fault=False)
