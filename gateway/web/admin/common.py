"""What the admin routes share."""

from quart import request

from gateway.errors import UsageError
from gateway.protocol.jsonrpc import Json

MAX_PAGE = 1000


def error_reply(status: int, code: str, message: str) -> tuple[Json, int]:
    return {"error": {"code": code, "message": message}}, status


def bearer_token() -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def unauthorized(wanted: str) -> tuple[Json, int, dict[str, str]]:
    body, status = error_reply(401, "unauthorized", f"Send {wanted} as `Authorization: Bearer TOKEN`.")
    return body, status, {"www-authenticate": "Bearer"}


def page_size(default: int) -> int:
    text = request.args.get("limit") or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 9 and 0 < int(text) <= MAX_PAGE):
        raise UsageError(f"limit must be a whole number from 1 to {MAX_PAGE}")
    return int(text)
