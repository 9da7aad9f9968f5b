"""JSON-RPC 2.0 messages as plain JSON values, and their encoding."""

import json
import math
import re
import secrets
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard, TypeVar, cast

from gateway.errors import RpcError

Json = dict[str, Any]
RequestId = str | int
T = TypeVar("T")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
SESSION_NOT_FOUND = -32001
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

MAX_DEPTH = 400

# Comparing a longer number, or one with a longer exponent, could take any time.
_MAX_EXACT_LENGTH = 4300
_MAX_EXPONENT_DIGITS = 3
_RELAYED_MEMBERS = ("arguments", "structuredContent")


@dataclass(frozen=True, slots=True)
class RawJson:
    """A part of a large message that is kept encoded. `encode` writes it out as it is.

    Among the content blocks of a result it may be several blocks, with their commas.
    """

    text: bytes = field(repr=False)
    # Of an array: where each run of items starts and ends, and whether it is small enough to parse on the loop.
    slices: tuple[tuple[int, int, bool], ...] = field(default=(), repr=False)


class Number(RawJson):
    """A number whose digits a float would change, such as 1.10 or 1e400."""

    __slots__ = ()


class _NeedsCare(Exception):
    """A message has a number that a float would change, or NaN or Infinity."""


class _HoldsRawJson(TypeError):
    pass


def _refuse(value: Any) -> Any:
    kind = _HoldsRawJson if isinstance(value, RawJson) else TypeError
    raise kind(f"{type(value).__name__} is not JSON")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is out of range")
    return number


def _exact(text: str, otherwise: Callable[[str], float | None] = _finite) -> float | Number | None:
    if repr(number := float(text)) == text:
        return number
    exponent = text.lower().partition("e")[2].lstrip("+-0")
    if len(text) > _MAX_EXACT_LENGTH or len(exponent) > _MAX_EXPONENT_DIGITS:
        return otherwise(text)
    return Number(text.encode())


def _unchanged_float(text: str) -> float:
    if repr(number := float(text)) != text:  # true of NaN and Infinity too, which Python spells otherwise
        raise _NeedsCare
    return number


def _finite_or_null(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


_SURROGATE = re.compile("[\ud800-\udfff]")
# The standard library keeps integers of any size exact, as a proxy must.
_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_exact_decoder = json.JSONDecoder(parse_float=_exact, parse_constant=_finite)
_tolerant_decoder = json.JSONDecoder(
    parse_float=partial(_exact, otherwise=_finite_or_null), parse_constant=_finite_or_null
)
_ordinary_decoder = json.JSONDecoder(parse_float=_unchanged_float, parse_constant=_unchanged_float)
_FORMAT: Json = {"ensure_ascii": False, "separators": (",", ":"), "allow_nan": False, "check_circular": False}
_encoder = json.JSONEncoder(default=_refuse, **_FORMAT)


def decode(data: bytes, max_depth: int = MAX_DEPTH) -> Any:
    """Parse UTF-8 JSON. Raises ValueError, with a message that quotes none of the input."""
    return _decode(_decoder, data, max_depth)


def decode_exact(data: bytes, max_depth: int = MAX_DEPTH) -> Any:
    """Like `decode`, with a `Number` wherever a float would change the digits."""
    return _decode(_exact_decoder, data, max_depth)


def decode_message(data: bytes, max_depth: int = MAX_DEPTH, from_server: bool = False) -> Any:
    """Like `decode_exact` in arguments and structured content, and like `decode` in what the gateway reads.

    A server's NaN and Infinity become null, since its call has run and clients could not parse them. Its bytes
    that are not UTF-8 become U+FFFD, as in the TypeScript SDK.
    """
    errors = "replace" if from_server else "strict"
    try:
        return _decode(_ordinary_decoder, data, max_depth, errors)
    except _NeedsCare:
        root = [_decode(_tolerant_decoder if from_server else _exact_decoder, data, max_depth, errors)]
    _round_numbers(root, _finite_or_null if from_server else _finite)
    return root[0]


def _round_numbers(root: list[Any], to_float: Callable[[str], float | None]) -> None:
    """In place, except in the relayed members of a message, of its `params` and of its `result`."""
    pending: list[tuple[Any, int]] = [(root, 0)]
    while pending:
        node, objects_above = pending.pop()
        is_mapping = type(node) is dict
        for key, value in node.items() if is_mapping else enumerate(node):
            if objects_above < 2 and key in _RELAYED_MEMBERS:
                continue
            if type(value) is Number:
                node[key] = to_float(value.text.decode())
            elif type(value) is dict or type(value) is list:
                pending.append((value, objects_above + is_mapping))


def _decode(decoder: json.JSONDecoder, data: bytes, max_depth: int, errors: str = "strict") -> Any:
    try:
        value = decoder.decode(data.removeprefix(BOM_UTF8).decode(errors=errors))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {max_depth} deep") from None
    if data.count(b"{") + data.count(b"[") > max_depth and deeper_than(value, max_depth):
        raise ValueError(f"it is nested more than {max_depth} deep")
    return value


def decode_own(data: bytes) -> Any:
    """Parse what `encode` wrote, whose depth was checked when it first arrived."""
    return _exact_decoder.decode(data.decode())


def deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def encode(value: Any) -> bytes:
    # A lone surrogate has no UTF-8 form; its backslash form is the JSON escape that it arrived as.
    try:
        return _encoder.encode(value).encode("utf-8", "backslashreplace")
    except _HoldsRawJson:
        return _encode_with_raw_json(value)


def _encode_with_raw_json(value: Any, style: Json = _FORMAT, errors: str = "backslashreplace") -> bytes:
    """The standard encoder cannot write text as it is, so it writes a marker that no sender can guess."""
    marker, texts = secrets.token_hex(16), []

    def mark(raw: Any) -> Any:
        texts.append(raw.text if isinstance(raw, RawJson) else _refuse(raw))
        return marker

    marked = json.dumps(value, default=mark, **style).encode("utf-8", errors)
    pieces = marked.split(f'"{marker}"'.encode())
    return b"".join(part for pair in zip(pieces, [*texts, b""], strict=True) for part in pair)


def encode_indented(value: Any) -> str:
    """For people to read, in ASCII."""
    return _encode_with_raw_json(value, {"indent": 2}).decode()


def pack(value: Any) -> bytes:
    """Encode for another gateway process, so that `unpack` there need not parse what is `RawJson` here."""
    with suppress(_HoldsRawJson):
        return _encoder.encode(value).encode("utf-8", "backslashreplace")
    marker = secrets.token_hex(16)

    def mark(raw: RawJson) -> Json:
        return {marker: [raw.text.decode(), raw.slices, isinstance(raw, Number)]}

    text = json.dumps(value, default=mark, **_FORMAT)
    return f"#{marker} {text}".encode("utf-8", "backslashreplace")


def unpack(data: bytes) -> Any:
    if not data.startswith(b"#"):
        return decode_own(data)
    marker, _, text = data[1:].decode().partition(" ")

    def restore(members: Json) -> Any:
        if not (raw := members.get(marker)):
            return members
        return (Number if any(raw[2:]) else RawJson)(raw[0].encode(), tuple(map(tuple, raw[1])))

    return json.loads(text, object_hook=restore, parse_float=_finite)


def is_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, RawJson) and value.text.startswith(b"{"))


def well_formed(value: T) -> T:
    """Replace lone surrogates with U+FFFD, since some clients reject a message that has one."""
    try:
        text = _encoder.encode(value)
    except _HoldsRawJson:
        text = _encode_with_raw_json(value, errors="surrogatepass").decode(errors="surrogatepass")
    text, count = _SURROGATE.subn("\ufffd", text)
    return cast(T, _exact_decoder.decode(text)) if count else value


def is_id(value: Any) -> TypeGuard[RequestId]:
    return type(value) is str or type(value) is int


def id_of(message: Any) -> RequestId | None:
    found = message.get("id") if isinstance(message, dict) else None
    return found if is_id(found) else None


def problem_with(message: Any) -> str | None:
    """Why this is not one well-formed request, notification or response."""
    if not isinstance(message, dict):
        return "a message must be a JSON object"
    if message.get("jsonrpc") != "2.0":
        return '"jsonrpc" must be "2.0"'
    if "method" in message:
        if not isinstance(message["method"], str):
            return '"method" must be a string'
        if "id" in message and not is_id(message["id"]):
            return '"id" must be a string or an integer'
        if not isinstance(message.get("params"), dict | None):
            return '"params" must be an object'
        return None
    error = message.get("error")
    if error is not None:
        if isinstance(error, dict) and type(error.get("code")) is int and type(error.get("message")) is str:
            return None
        return '"error" needs an integer code and a message'
    if not isinstance(message.get("result"), dict) or not is_id(message.get("id")):
        return 'a message needs a "method", or an "id" and a "result" object'
    return None


def is_request(message: Json) -> bool:
    return "method" in message and "id" in message


def params_of(message: Json) -> Json:
    return message.get("params") or {}


def meta_of(holder: Json) -> Json:
    meta = holder.get("_meta")
    return meta if isinstance(meta, dict) else {}


def request(request_id: RequestId, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}


def response(request_id: RequestId, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def encode_response(request_id: RequestId, result: Json | bytes) -> bytes:
    """A response whose result may already be encoded, as cached lists are."""
    if isinstance(result, bytes):
        encoded_id = b"%d" % request_id if type(request_id) is int else encode(request_id)
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (encoded_id, result)
    return encode(response(request_id, result))


def error_response(request_id: RequestId | None, error: RpcError) -> Json:
    body: Json = {"code": error.code, "message": error.message}
    if error.data is not None:
        body["data"] = error.data
    return {"jsonrpc": "2.0", "id": request_id, "error": body}


def result_of(reply: Json) -> Json:
    """The result of a well-formed response; its error is raised."""
    if (error := reply.get("error")) is not None:
        raise RpcError(error["code"], error["message"], error.get("data"))
    result: Json = reply["result"]
    return result
