"""The Streamable HTTP transport, as a client."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio

from gateway.errors import UpstreamFailure
from gateway.net import http_client
from gateway.pacing import STREAM_SHARE, Pacer, join_chunks
from gateway.protocol import jsonrpc, revisions
from gateway.protocol.jsonrpc import Json
from gateway.protocol.sse import Decoder
from gateway.upstream.credentials import TokenRejected
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.mcp.transports import base, resumption
from gateway.upstream.mcp.transports.base import Listener
from gateway.upstream.mcp.transports.cookies import SessionCookies

_POST = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_GET = {"accept": "text/event-stream"}
_REPLAY_SECS = 1.0
_STREAM_END_SECS = 0.02
_EVENT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:event|data|id|retry|):")
_MESSAGE_START = re.compile(rb'\{\s*+"(?:jsonrpc|id|result|error)"')
_LATIN_CHARSET = re.compile(r'charset="?(iso-8859-1|latin-?1|windows-1252)\b', re.IGNORECASE)


class StreamableHttpTransport:
    """A Streamable HTTP session: each request is a POST, answered with JSON or an event stream."""

    is_process = False

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = SessionCookies(endpoint)
        self._is_legacy = True
        self._session_headers: dict[str, str] = {}
        self._notifications = Decoder(base.MAX_LISTING_BYTES)  # has their stream's last event id and `retry`
        self._listen_at = 0.0

    @property
    def has_session(self) -> bool:
        return "mcp-session-id" in self._session_headers

    def set_revision(self, revision: str) -> None:
        self._session_headers["mcp-protocol-version"] = revision

    def freeze_cookies(self) -> None:
        self._http.freeze()

    async def request(
        self, message: Json, headers: Mapping[str, str], limit: int, listener: Listener
    ) -> Json:
        sent = {**headers, **_POST, **self._session_headers}
        self._is_legacy = sent.get("mcp-protocol-version") != revisions.MODERN
        async with self._http.request("POST", sent, jsonrpc.encode(message)) as reply:
            if reply.status >= 300:
                return await self._read_error(reply, message)
            if message["method"] == "initialize" and reply.headers.get("mcp-session-id"):
                session_id = reply.headers.get_list("mcp-session-id")[0]  # a proxy may have repeated it
                if not (session_id.isascii() and session_id.isprintable()):
                    raise http_client.bad_response("gave a session id that is not printable ASCII")
                self._session_headers["mcp-session-id"] = session_id
            await _correct_media_type(reply)
            if reply.media_type != "text/event-stream":
                return await _read_json(self._endpoint, reply, message["id"], limit, listener)
            decoder = Decoder(limit)
            response = await self._read_resumable(reply, decoder, message["id"], limit, listener)
        return response or await self._resume(decoder, message["id"], limit, listener)

    def _can_resume(self, decoder: Decoder) -> bool:
        return self._is_legacy and bool(resumption.resume_header(decoder))

    async def _read_resumable(
        self, reply: http_client.Reply, decoder: Decoder, request_id: object, limit: int, listener: Listener
    ) -> Json | None:
        try:
            return await _read_stream(self._endpoint, reply, decoder, request_id, limit, listener)
        except http_client.BrokenReply:  # proxies cut streams that are quiet for long
            if not self._can_resume(decoder):
                raise
            return None

    async def _resume(self, decoder: Decoder, request_id: object, limit: int, listener: Listener) -> Json:
        """Pick up a stream that ended early, until the caller's time is up. This repeats no call."""
        failures = fruitless = 0
        while self._can_resume(decoder):
            await trio.sleep(resumption.call_delay(decoder.retry_secs, fruitless))
            decoder, resumed_from = decoder.resumed(), decoder.last_event_id
            headers = {**_GET, **self._session_headers, **resumption.resume_header(decoder)}
            status = None
            try:
                async with self._http.request("GET", headers) as reply:
                    status = reply.status
                    if _is_stream(reply):
                        failures = 0
                        if found := await self._read_resumable(reply, decoder, request_id, limit, listener):
                            return found
                    else:
                        raise http_client.bad_response(
                            f"ended its stream without a reply, and would not resume it (HTTP {status})"
                        )
            except UpstreamFailure as failure:
                failures += 1
                may_pass = resumption.is_temporary(status) if status else failure.fault
                if not may_pass or failures == resumption.MAX_FAILURES:
                    failure.may_have_run = True
                    raise
            fruitless = fruitless + 1 if decoder.last_event_id == resumed_from else 0
        raise http_client.bad_response("ended its stream without a reply")

    async def send(self, message: Json) -> None:
        async with self._http.request(
            "POST", {**_POST, **self._session_headers}, jsonrpc.encode(message)
        ) as reply:
            if reply.status >= 300:
                await self._read_error(reply, None)
            if reply.media_type != "text/event-stream":
                await reply.read(4096)

    async def listen(self, listener: Listener, opened: Callable[[], None]) -> None:
        await trio.sleep_until(self._listen_at)
        while True:
            began = trio.current_time()
            try:
                if resumption.resume_header(self._notifications):
                    await self._listen_resumed(listener, opened)
                else:
                    await self._listen_once(listener, opened, {})
            finally:
                now, retry_secs = trio.current_time(), self._notifications.retry_secs
                self._listen_at = now + resumption.listen_delay(retry_secs, now - began)
            if retry_secs is None:
                return  # and the caller backs off, as it does after a failure
            await trio.sleep_until(self._listen_at)

    async def _listen_once(
        self, listener: Listener, opened: Callable[[], None], resume: Mapping[str, str]
    ) -> None:
        async with self._http.request("GET", {**_GET, **self._session_headers, **resume}) as reply:
            if resumption.is_temporary(reply.status) and not (resume and reply.status == 500):
                raise http_client.bad_response(f"answered HTTP {reply.status}")
            if not _is_stream(reply):
                raise base.RequestRejected("offers no event stream")
            decoder = self._notifications = self._notifications.resumed(keep_id=bool(resume))
            opened()
            try:
                await _read_stream(self._endpoint, reply, decoder, None, base.MAX_LISTING_BYTES, listener)
            except http_client.BrokenReply:
                pass
            except UpstreamFailure:
                decoder.last_event_id = None  # or an event that cannot be read would be replayed for ever
                raise

    async def _listen_resumed(self, listener: Listener, opened: Callable[[], None]) -> None:
        """Ask for what was missed. If that brings nothing, ask for a new stream too.

        Servers that do not know the id may refuse it, end the stream at once, or hold it open and never use it.
        One whose resumed stream is in use refuses the second with 409.
        """
        resume, ended = resumption.resume_header(self._notifications), trio.Event()
        failure: UpstreamFailure | None = None

        async def read_resumed() -> None:
            nonlocal failure
            try:
                await self._listen_once(listener, opened, resume)
            except UpstreamFailure as error:
                failure = error
            ended.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(read_resumed)
            with trio.move_on_after(_REPLAY_SECS):
                await ended.wait()
            ended_at_once, resumed = ended.is_set(), self._notifications
            if not ended_at_once and resumption.resume_header(resumed) == resume:
                with suppress(UpstreamFailure):
                    await self._listen_once(listener, opened, {})
                    nursery.cancel_scope.cancel()
        if isinstance(failure, base.RequestRejected) or (ended_at_once and not failure and resumed.at_start):
            self._notifications = self._notifications.resumed(keep_id=False)
            await self._listen_once(listener, opened, {})
        elif failure:
            raise failure

    async def close(self) -> None:
        if self.has_session:
            try:
                await self._delete()
            except TokenRejected:
                await self._delete()  # with a new token

    async def _delete(self) -> None:
        async with self._http.request("DELETE", self._session_headers) as reply:
            await reply.read(4096)

    async def _read_error(self, reply: http_client.Reply, request: Json | None) -> Json:
        return await base.read_error(reply, self._endpoint, request, self.has_session)


def _is_stream(reply: http_client.Reply) -> bool:
    return reply.status == 200 and reply.media_type == "text/event-stream"


async def _correct_media_type(reply: http_client.Reply) -> None:
    """Go by how the body begins, since some servers put one label on every reply."""
    start = (await reply.peek())[:100]
    if reply.media_type != "text/event-stream":
        if _EVENT_START.match(start):
            reply.media_type = "text/event-stream"
    elif _MESSAGE_START.match(start):
        reply.media_type = "application/json"


def _parse(
    source: Endpoint, reply: http_client.Reply, data: bytes, pacer: Pacer | None = None
) -> Awaitable[list[Json]]:
    # Java servlets declare ISO-8859-1 by default, whether they write that or UTF-8.
    if not data.isascii() and _LATIN_CHARSET.search(reply.headers.get("content-type", "")):
        try:
            data.decode()
        except UnicodeDecodeError:
            data = data.decode("windows-1252", "replace").encode()
    return base.parse_messages(source, source.mask(data), pacer)


def _is_response_to(message: Json, request_id: object) -> bool:
    """An error whose id cannot be one of ours is about the one request that this HTTP exchange carried."""
    if "method" in message or request_id is None:
        return False
    return message.get("id") == request_id or ("error" in message and type(message.get("id")) is not int)


async def _find_response(messages: list[Json], request_id: object, listener: Listener) -> Json | None:
    """The server's own requests and notifications go to `listener`."""
    response = None
    for message in messages:
        if "method" in message:
            await listener(message)
        elif _is_response_to(message, request_id):
            response = response or message
    return response


async def _read_json(
    source: Endpoint, reply: http_client.Reply, request_id: object, limit: int, listener: Listener
) -> Json:
    # One buffer that grew would be moved again and again, each time holding up the event loop.
    chunks: list[bytes] = []
    size, may_have_notifications = 0, True
    pacer: Pacer | None = None
    while chunk := await reply.receive():
        chunks.append(chunk)
        size += len(chunk)
        if pacer:
            pacer.restart()
        # Some servers stream under application/json: notifications, one a line, before the reply.
        if may_have_notifications and b"\n" in chunk:
            lines, start = b"".join(chunks), 0
            while may_have_notifications and (end := lines.find(b"\n", start)) >= 0:
                if notification := await _notification_in(source, reply, lines[start:end], pacer):
                    start, pacer = end + 1, pacer or Pacer(STREAM_SHARE)
                    await listener(notification)
                    await pacer.pace()
                else:
                    may_have_notifications = False
            chunks, size = [lines[start:]], len(lines) - start
        if size > limit:
            raise base.too_large(limit)
    body = await join_chunks(chunks)
    if not body or body.isspace():
        raise base.InvalidResponse(f"answered HTTP {reply.status} with no reply")
    try:
        messages = await _parse(source, reply, body)
    except base.InvalidResponse as failure:
        refusal = failure.refusal = base.refusal_in(reply.status, body)
        if reply.media_type == "text/html":
            text = "answered with a web page, so its endpoint is probably wrong"
            raise base.InvalidResponse(text, refusal) from None
        raise
    if response := await _find_response(messages, request_id, listener):
        return response
    raise base.InvalidResponse("answered with something other than the reply to this request")


async def _notification_in(
    source: Endpoint, reply: http_client.Reply, line: bytes, pacer: Pacer | None
) -> Json | None:
    if b'"method"' in line:
        with suppress(UpstreamFailure):
            message, *others = await _parse(source, reply, line, pacer)
            return message if "method" in message and "id" not in message and not others else None
    return None


async def _read_stream(
    source: Endpoint,
    reply: http_client.Reply,
    decoder: Decoder,
    request_id: object,
    limit: int,
    listener: Listener,
) -> Json | None:
    unreadable: UpstreamFailure | None = None
    pacer = Pacer(STREAM_SHARE)
    async for event in base.EventReader(reply, decoder, limit, pacer):
        if event.name != "message":
            continue
        try:
            messages = await _parse(source, reply, event.data, pacer)
        except UpstreamFailure as failure:
            if request_id is not None and base.guess_request_id(event.data, failure) == request_id:
                raise
            # After other text, such as a priming event that is not empty, a resumed stream may bring the reply.
            if not decoder.last_event_id or b'"result"' in event.data or b'"error"' in event.data:
                unreadable = failure
            continue
        if response := await _find_response(messages, request_id, listener):
            # A stream read to its end leaves its connection reusable.
            with trio.move_on_after(_STREAM_END_SECS), suppress(Exception):
                await reply.read(4096)
            return response
    if (last := decoder.unfinished()) and last.name == "message":
        with suppress(base.InvalidResponse):  # JSON that parses was not cut short
            if response := await _find_response(await _parse(source, reply, last.data), request_id, listener):
                return response
    if unreadable:
        raise unreadable
    return None
