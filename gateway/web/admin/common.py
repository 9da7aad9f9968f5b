"""What the admin routes share."""

import json
from collections.abc import Iterable

import trio
from quart import Response, g, request

from gateway.auth.credentials import bearer_token
from gateway.auth.principal import Principal
from gateway.errors import NotFound, UsageError
from gateway.offload import pool
from gateway.protocol import json_folding, jsonrpc
from gateway.protocol.jsonrpc import Json

PREFIX = "/console/api"
MAX_PAGE = 1000
_MAX_DEPTH = 64
_TOO_COSTLY = (
    f"the body is too large: without the role admin it may hold under {json_folding.CHEAP_VALUES:,} values, "
    "no number of 100 digits, and 2 MiB unless it is plain ASCII"
)


def error_reply(status: int, code: str, message: str) -> tuple[Json, int]:
    return {"error": {"code": code, "message": message}}, status


def request_token() -> str:
    return bearer_token(request.headers.get("authorization", ""))


def current_principal() -> Principal:
    """Who makes this request. `session.py` sets it before any route runs."""
    principal: Principal = g.principal
    return principal


def current_person() -> Principal:
    if (principal := current_principal()).kind != "person":
        raise NotFound("the admin token belongs to no person; sign in to have access of your own")
    return principal


def unauthorized(wanted: str) -> tuple[Json, int, dict[str, str]]:
    body, status = error_reply(401, "unauthorized", f"Send {wanted} as `Authorization: Bearer TOKEN`.")
    return body, status, {"www-authenticate": "Bearer"}


def page_size(default: int) -> int:
    text = request.args.get("limit") or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 9 and 0 < int(text) <= MAX_PAGE):
        raise UsageError(f"limit must be a whole number from 1 to {MAX_PAGE}")
    return int(text)


async def page_reply(items: Iterable[Json], next_cursor: str | None) -> Response:
    """Runs through `items` in a thread, encoding one at a time, so that a large page cannot stall the event loop."""

    def encode() -> bytes:
        parts = [part for item in items for part in (b",", jsonrpc.encode(item))][1:]
        return b"".join([b'{"items":[', *parts, b'],"next_cursor":', jsonrpc.encode(next_cursor), b"}"])

    return Response(await trio.to_thread.run_sync(encode), content_type="application/json")


async def json_body(max_depth: int = _MAX_DEPTH, *, relayed: bool = False) -> Json:
    """`relayed` skips the check for lone surrogates: such a body goes to an upstream, and is not stored."""
    data = await request.get_data(cache=False, as_text=False, parse_form_data=False)
    await _refuse_if_costly(data)
    decode = jsonrpc.decode_message if relayed else jsonrpc.decode
    try:
        body = decode(data, max_depth)
    except ValueError as error:
        raise UsageError(f"the body is not usable JSON: {error}") from None
    if not isinstance(body, dict):
        raise UsageError("the body must be a JSON object")
    try:
        json.dumps(None if relayed else body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise UsageError("the body is not valid Unicode text: it has half of a surrogate pair") from None
    return body


async def _refuse_if_costly(data: bytes) -> None:
    """A body is parsed on the event loop, which only an admin may hold up."""
    is_known = "principal" in g  # it is not while logging in
    if (is_known and current_principal().role == "admin") or json_folding.is_cheap(data):
        return
    try:
        if is_known and await pool.run(current_principal().id, json_folding.is_cheap_outside_strings, data):
            return
    except pool.JobFailed as error:
        raise UsageError(f"reading the body {error}") from None
    raise UsageError(_TOO_COSTLY)


def item_reply(item: Json, status: int = 200) -> tuple[Json, int, dict[str, str]]:
    return item, status, {"etag": item["etag"]}
