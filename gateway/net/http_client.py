"""HTTP toward upstreams.

Requests go straight to an httpx transport. With no client above it there is no cookie jar, no redirect and no
retry.
"""

import re
import ssl
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path

import httpx
import trio

from gateway import __version__
from gateway.errors import UpstreamFailure
from gateway.net.http_transport import KEEP_ALIVE_SECS, Http1Transport
from gateway.net.proxy import ProxySetting, proxy_for, unused_variable
from gateway.net.route import Route, certificate_refusal
from gateway.net.tls import ClientCert, client_context
from gateway.pacing import LARGE_MESSAGE_BYTES, join_chunks, take_turn
from gateway.shortage import shortage_behind

Url = httpx.URL
BrokenReply = httpx.TransportError  # from reading a `Reply`, within the block of its request

_MAX_IDLE_CONNECTIONS = 256
_INFLATE_STEP = 256 * 1024
_UNGATED_BYTES = 64 * 1024
_EVENT_ENDS = (b"\n\n", b"\n\r\n", b"\r\r")
_INFLATED = ("gzip", "x-gzip", "deflate")
# Any other name is ignored, as in httpx: servers also put "none" or a character set there.
_COMPRESSIONS = (*_INFLATED, "br", "zstd", "compress", "x-compress")
_DEFAULT_HEADERS = {"user-agent": f"trio-mcp-gateway/{__version__}", "accept-encoding": "gzip"}


class ReadGate:
    """Within its block, the current task asks `admit` before it reads on in a large reply.

    `admit` is given the bytes of the message so far, and the most that it can have. It may wait, or raise.
    """

    __slots__ = ("_token", "admit", "limit", "task")

    def __init__(self, admit: Callable[[int, int], Awaitable[None]], limit: int) -> None:
        self.admit = admit
        self.limit = limit
        # Tasks started in the block inherit the context, but what they read is shared among callers.
        self.task: trio.lowlevel.Task | None = trio.lowlevel.current_task()

    def __enter__(self) -> None:
        self._token = _read_gate.set(self)

    def __exit__(self, *_: object) -> None:
        _read_gate.reset(self._token)
        self.task = None


_read_gate: ContextVar[ReadGate | None] = ContextVar("read_gate", default=None)


@contextmanager
def ungated() -> Iterator[None]:
    """Around a read that other callers wait for too, which one caller's lack of room must not hold up."""
    token = _read_gate.set(None)
    try:
        yield
    finally:
        _read_gate.reset(token)


class Reply:
    """A response whose body has yet to be read."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers = response.headers
        content_type, self._compressions = _describe_content(self.headers)
        self.media_type = content_type.partition(";")[0].partition(",")[0].strip()
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._raw = aiter(response.stream)
        self.is_compressed = len(self._compressions) == 1 and self._compressions[0] in _INFLATED
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if self.is_compressed else None
        self._has_input = False  # whether the inflater has been given any
        self._peeked = b""
        self._message_bytes = 0  # of the body, or of an event stream's unfinished event

    async def peek(self) -> bytes:
        """The chunk that `receive` will return next."""
        self._peeked = self._peeked or await self._decode_next()
        return self._peeked

    async def receive(self) -> bytes:
        """The next decoded chunk, or b"" at the end. A chunk is small however well the body compresses."""
        chunk, self._peeked = self._peeked or await self._decode_next(), b""
        self._message_bytes += len(chunk)
        end = -1 if chunk else 0
        if chunk and self.media_type == "text/event-stream":
            end = max(map(chunk.rfind, _EVENT_ENDS))
        if end >= 0:
            size, self._message_bytes = self._message_bytes, len(chunk) - end
            if size > LARGE_MESSAGE_BYTES:
                await take_turn(size)  # the caller is about to parse it
        if self._message_bytes > _UNGATED_BYTES:
            await self._pass_gate()
        return chunk

    async def _pass_gate(self) -> None:
        gate, received = _read_gate.get(), self._message_bytes
        if gate is None or gate.task is not trio.lowlevel.current_task():
            return
        most, length = gate.limit, self.headers.get("content-length", "")
        if self._inflater is None and length.isdecimal():
            most = min(most, int(length[-20:]))
        await gate.admit(min(received, most), most)

    async def _decode_next(self) -> bytes:
        if self._inflater is None:
            if self._compressions:
                raise bad_response("used a content encoding that was not asked for")
            return await anext(self._raw, b"")
        while (
            raw := self._inflater.unused_data or self._inflater.unconsumed_tail or await anext(self._raw, b"")
        ):
            if self._inflater.eof:  # gzip allows one member after another
                self._inflater, self._has_input = zlib.decompressobj(zlib.MAX_WBITS | 32), False
            elif not self._has_input and self._compressions == ["deflate"] and _is_raw_deflate(raw):
                self._inflater, self._has_input = zlib.decompressobj(-zlib.MAX_WBITS), True
            if not self._has_input:
                raw = raw.lstrip(b"\0\r\n")  # padding after a member does not begin another
                self._has_input = bool(raw)
            if chunk := self._inflater.decompress(raw, _INFLATE_STEP):
                return chunk
        chunk = self._inflater.decompress(b"", _INFLATE_STEP)
        if not chunk and self._has_input and not self._inflater.eof:
            raise bad_response("sent a compressed reply that was cut short")
        return chunk

    async def read(self, limit: int) -> bytes:
        """The body. If it is longer than `limit`, reading stops and one byte more than that comes back."""
        chunks, size = [], 0
        while size <= limit and (chunk := await self.receive()):
            chunks.append(chunk)
            size += len(chunk)
        return (await join_chunks(chunks))[: limit + 1]


def _describe_content(headers: httpx.Headers) -> tuple[str, list[str]]:
    """The content type and the compressions, in lower case. One pass costs less than httpx's two lookups."""
    content_type, compressions = "", []
    for name, value in headers.raw:
        if (name := name.lower()) == b"content-type":
            content_type = content_type or value.decode("latin-1").lower()
        elif name == b"content-encoding":
            named = map(str.strip, value.decode("latin-1").lower().split(","))
            compressions += [each for each in named if each in _COMPRESSIONS]
    return content_type, compressions


def _is_raw_deflate(start: bytes) -> bool:
    """IIS and others leave out the zlib header, whose first byte ends in 8 (RFC 1950). Some send gzip."""
    return start[0] & 0x0F != 8 and start[0] != 0x1F


class HttpPool:
    """The connections to one upstream origin."""

    def __init__(
        self,
        origin: Url,
        ca_file: Path | None,
        proxy: ProxySetting,
        *,
        client_cert: ClientCert | None = None,
        also_public: bool = False,
        private_hosts: Collection[str] | None = None,
    ) -> None:
        self._origin = origin
        self._ca_file = ca_file
        self._proxy = proxy
        self._client_cert = client_cert
        self._also_public = also_public
        self._private_hosts = private_hosts
        self._max_idle = _MAX_IDLE_CONNECTIONS
        self._idle: deque[tuple[float, Http1Transport]] = deque()

    def request(
        self, method: str, url: Url, headers: Mapping[str, str], body: bytes | None = None
    ) -> AbstractAsyncContextManager[Reply]:
        """Send one request, once. Any failure to send or read becomes an UpstreamFailure."""
        headers = {**_DEFAULT_HEADERS, **headers}
        return _Exchange(
            self, httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body or b""))
        )

    def _take(self) -> Http1Transport:
        return self._idle.pop()[1] if self._idle else self._new_transport()

    def _give_back(self, transport: Http1Transport) -> None:
        if transport.reusable and len(self._idle) < self._max_idle:
            self._idle.append((trio.current_time(), transport))
        else:
            transport.close()

    def _raise_as_failure(self, error: BaseException, *, has_reply: bool) -> None:
        """Returns if the error is not the connection's."""
        if isinstance(error, httpx.ConnectError):
            raise shortage_behind(error) or self._unreachable(str(error)) from None
        if isinstance(error, httpx.TransportError | ssl.SSLError):
            if not has_reply and (refusal := certificate_refusal(error)):
                raise self._unreachable(refusal) from None
            raise bad_response("dropped the connection or broke HTTP before its reply was complete") from None
        if isinstance(error, zlib.error):
            raise bad_response("sent a compressed reply that cannot be decoded") from None

    def _new_transport(self) -> Http1Transport:
        proxy, tls, proxy_tls = proxy_for(self._proxy, self._origin), None, None
        if self._origin.scheme == "https":
            tls = client_context(self._ca_file, also_public=self._also_public, client_cert=self._client_cert)
        if proxy and proxy.secure:
            proxy_tls = client_context(self._ca_file, also_public=True)
        return Http1Transport(Route(tls, proxy, proxy_tls, self._private_hosts))

    def _unreachable(self, cause: str) -> UpstreamFailure:
        if variable := unused_variable(self._proxy, self._origin):
            cause += f"; {variable} is set, but unused without `proxy: env`"
        return UpstreamFailure("unavailable", f"could not be reached ({cause})", may_have_run=False)

    async def close(self) -> None:
        """Close idle connections now, and every other when its request ends."""
        self._max_idle = 0
        await self.close_idle(0)

    async def close_idle(self, older_than_secs: float = KEEP_ALIVE_SECS) -> None:
        while self._idle and self._idle[0][0] <= trio.current_time() - older_than_secs:
            self._idle.popleft()[1].close()


class _Exchange:
    """One request, on a connection of the pool. As an async generator it would add 1% to the cost of a call."""

    __slots__ = ("_pool", "_request", "_transport")

    def __init__(self, pool: HttpPool, request: httpx.Request) -> None:
        self._pool, self._request = pool, request

    async def __aenter__(self) -> Reply:
        self._transport = self._pool._take()
        try:
            return Reply(await self._transport.handle_async_request(self._request))
        except BaseException as error:
            self._pool._give_back(self._transport)
            self._pool._raise_as_failure(error, has_reply=False)
            raise

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._pool._give_back(self._transport)
        if error:
            self._pool._raise_as_failure(error, has_reply=True)


def bad_response(what: str) -> UpstreamFailure:
    return UpstreamFailure("upstream_error", what, may_have_run=True)


def same_origin(one: Url, other: Url) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def parse_url(address: str) -> Url:
    """A malformed address gives an empty URL, which `is_http_url` refuses."""
    try:
        url = Url(address)
        url.host  # noqa: B018 (it raises for malformed Punycode)
    except (httpx.InvalidURL, ValueError):
        return Url()
    return url


def is_http_url(url: Url) -> bool:
    return url.scheme in ("http", "https") and bool(url.raw_host) and 0 < (url.port or 1) < 65536


def resolve(base: Url, reference: str) -> Url | None:
    try:
        return base.join(reference)
    except (httpx.InvalidURL, ValueError):
        return None


def redact_url(url: Url) -> str:
    """A URL without the places where secrets hide: user, query, and the longer segments of the path."""
    path = re.sub(r"[^/]{8,}", "***", url.raw_path.partition(b"?")[0].decode())
    return f"{url.scheme}://{url.netloc.decode()}{path}"
