"""What every MCP transport offers to the session above it, and how a refusal is read."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from gateway.errors import UpstreamFailure
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.protocol.sse import Decoder, Event, EventTooLarge
from gateway.upstream import http

# Takes each request or notification that the upstream sends.
Listener = Callable[[Json], Awaitable[None]]

MAX_LISTING_BYTES = 32 * 1024 * 1024

_ABOUT_THE_LINK = re.compile(r"session|not initiali[sz]ed|protocol.?version|_meta", re.IGNORECASE)
_LINK_ERROR_CODES = (-32000, jsonrpc.SESSION_NOT_FOUND, jsonrpc.INVALID_REQUEST, jsonrpc.INVALID_PARAMS)


class Channel(Protocol):
    async def request(
        self, message: Json, headers: Mapping[str, str], limit: int, listener: Listener
    ) -> Json:
        """Send a request once and return its response, of at most `limit` bytes."""

    async def send(self, message: Json) -> None:
        """Send a notification or a response."""

    async def listen(self, listener: Listener, opened: Callable[[], None]) -> None:
        """Take unsolicited messages until their stream ends."""

    def agree_on(self, revision: str) -> None: ...

    async def close(self) -> None: ...


class Refused(UpstreamFailure):
    """The upstream plainly did not take the request: it has lost our session, or speaks another dialect."""

    def __init__(self, message: str, error: Json | None = None) -> None:
        super().__init__("upstream_error", message, may_have_run=False, fault=False)
        self.error = error or {}


def too_large(limit: int) -> UpstreamFailure:
    text = f"sent a reply larger than the limit of {limit} bytes; ask for less"
    return UpstreamFailure("result_too_large", text, may_have_run=True, fault=False)


def parse_message(data: bytes) -> Json:
    try:
        message: Json = jsonrpc.decode(data)
    except ValueError as error:
        raise http.broken(f"sent a reply that is not valid JSON ({error})") from None
    if problem := jsonrpc.problem_with(message):
        raise http.broken(f"sent a reply that is not valid JSON-RPC ({problem})")
    return message


async def read_refusal(reply: http.Reply, url: http.Url, request_id: object, had_session: bool) -> Json:
    """Read a reply that is not 2xx. Returns it if it is the request's own JSON-RPC error, else raises.

    No text of the reply goes into a failure, since servers echo credentials in their error pages.
    """
    status = reply.status
    answered = f"answered HTTP {status}"
    if 300 <= status < 400:
        target = http.resolve(url, reply.headers.get("location", ""))
        answered += f", a redirect to {http.shown(target) if target else 'an invalid address'}"
        answered += "; redirects are not followed, so its endpoint must be corrected"
        raise UpstreamFailure("upstream_error", answered, may_have_run=status == 303, fault=False)
    if status >= 500:
        raise http.broken(answered)
    if status in (401, 403):
        answered += ": it does not accept the gateway's credentials"
    body = await reply.read(64 * 1024)
    if status not in (400, 404, 405, 406, 422):
        raise UpstreamFailure("upstream_error", answered, may_have_run=False, fault=False)
    try:
        message = parse_message(body)
    except UpstreamFailure:
        message = {}
    error = message.get("error")
    ours = error is not None and request_id is not None and message.get("id") == request_id
    if error and ours and not (status == 404 and had_session) and not _is_about_the_link(error):
        return message
    if error or status != 400 or request_id is None or _ABOUT_THE_LINK.search(body.decode("latin-1")):
        raise Refused(answered + (f" with error {error['code']}" if error else ""), error)
    raise Unexplained(answered)


class Unexplained(UpstreamFailure):
    """A bare HTTP 400. It rules out a dialect during a handshake, but is no ground to repeat a call."""

    def __init__(self, message: str) -> None:
        super().__init__("upstream_error", message, may_have_run=True, fault=False)


def _is_about_the_link(error: Json) -> bool:
    if error["code"] in (jsonrpc.HEADER_MISMATCH, jsonrpc.UNSUPPORTED_VERSION):
        return True
    return error["code"] in _LINK_ERROR_CODES and bool(_ABOUT_THE_LINK.search(error["message"]))


async def read_events(reply: http.Reply, decoder: Decoder, limit: int) -> list[Event] | None:
    """The events in the next piece of a stream, or None at its end."""
    piece = await reply.receive()
    try:
        return decoder.feed(piece) if piece else None
    except EventTooLarge:
        raise too_large(limit) from None
