"""Redacts JSON values. All the text of a value is scanned in one pass, and a value with no match is not copied."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json, Number, RawJson
from gateway.redaction.detectors import BOUNDARY
from gateway.redaction.scanner import Found, Scanner, TooCostly, replaced

_CHEAP_VALUES = 4000
_CHEAP_CHARACTERS = 64 * 1024
# In an MCP message: the members that a client acts on, and those in which anything may be data, keys and numbers too.
_PROTOCOL_MEMBERS = frozenset(
    {"type", "role", "mode", "method", "level", "mimeType", "resultType", "requestState"}
    | {"progressToken", "elicitationId", "nextCursor"}
)
_DATA_MEMBERS = frozenset({"structuredContent", "toolResult", "_meta", "data", "input"})
_BASE64_START = re.compile(r"[A-Za-z0-9+/=\r\n]{1,100}")
_NOT_TEXT = ("image/", "audio/", "video/", "font/", "application/pdf")
_BASE64_MEMBER = re.compile(rb'"(?:blob":"|type":"(?:image|audio)")')


class Redacted(NamedTuple):
    """A value with its matches replaced, and the detectors that matched."""

    value: Any
    detectors: list[str]


def redact(scanner: Scanner, value: Any, is_message: bool, cheaply: bool = False) -> Redacted | None:
    """None if nothing matches. A message keeps what the protocol needs, and its images and audio.

    With `cheaply`, raises TooCostly for a value that takes a helper process.
    """
    redaction = _Redaction(scanner, is_message, cheaply)
    changed = redaction.of(value, is_data=not is_message)
    return Redacted(changed, sorted(redaction.detectors)) if redaction.detectors else None


class _Redaction:
    """Walks a value twice: to collect its texts, and if any has a match, to build it again with the new ones."""

    __slots__ = ("_cheaply", "_has_media", "_raw", "_room", "_scanner", "detectors")

    def __init__(self, scanner: Scanner, has_media: bool, cheaply: bool) -> None:
        self._scanner, self._has_media, self._cheaply = scanner, has_media, cheaply
        self._room = _CHEAP_VALUES
        self._raw: dict[int, tuple[RawJson, RawJson]] = {}  # by identity: the original, and it redacted
        self.detectors: set[str] = set()

    def of(self, value: Any, *, is_data: bool) -> Any:
        texts: list[str] = []
        known = len(self._raw)
        self._walk(value, is_data, texts.append)
        if self._cheaply and sum(map(len, texts)) > _CHEAP_CHARACTERS:
            raise TooCostly
        joined = BOUNDARY.join([text.encode(errors="surrogatepass") for text in texts])
        if found := self._scanner.find(joined, cheaply=self._cheaply):
            self.detectors.update(match.detector for match in found)
            texts = [part.decode(errors="surrogatepass") for part in replaced(joined, found).split(BOUNDARY)]
        elif len(self._raw) == known or not self.detectors:
            return value
        self._room, remaining = _CHEAP_VALUES, iter(texts)
        return self._walk(value, is_data, lambda _: next(remaining))

    def _walk(self, value: Any, is_data: bool, change: Callable[[str], Any]) -> Any:
        """`change` is given each text in turn. It returns None if the copy is not wanted."""
        kind = type(value)
        if kind is str:
            return change(value)
        if kind is dict or kind is list:
            self._room -= len(value)
            if self._room < 0 and self._cheaply:
                raise TooCostly
            if kind is dict:
                return self._object(value, is_data, change)
            return [self._walk(item, is_data, change) for item in value]
        if kind is RawJson:
            if id(value) not in self._raw:
                self._raw[id(value)] = value, self._encoded(value, is_data)
            return self._raw[id(value)][1]
        if is_data and (kind is int or kind is float or kind is Number):
            digits = value.text.decode() if kind is Number else repr(value)
            return value if (text := change(digits)) == digits else text
        return value

    def _object(self, members: Json, is_data: bool, change: Callable[[str], Any]) -> Json:
        copy: Json = {}
        for key, value in members.items():
            name = change(key) or key if is_data or not key.isalpha() else key
            if name in copy:  # two keys were redacted alike
                name = f"{name} {len(copy) + 1}"
            if key in ("data", "blob") and self._has_media and _is_base64(members, key):
                copy[name] = self._blob(value, members, change) if key == "blob" else value
            elif not is_data and key in _PROTOCOL_MEMBERS and type(value) is not dict:
                copy[name] = value
            else:
                copy[name] = self._walk(value, is_data or key in _DATA_MEMBERS, change)
        return copy

    def _blob(self, blob: str | RawJson, resource: Json, change: Callable[[str], Any]) -> Any:
        """Text is redacted even if it is sent as bytes."""
        if str(resource.get("mimeType")).startswith(_NOT_TEXT):
            return blob
        encoded = blob if isinstance(blob, str) else blob.text
        if self._cheaply and len(encoded) > _CHEAP_CHARACTERS:
            raise TooCostly
        try:
            text = base64.b64decode(encoded if isinstance(encoded, str) else json.loads(encoded)).decode()
        except ValueError:
            return blob
        changed = change(text)
        return blob if changed in (None, text) else base64.b64encode(changed.encode()).decode()

    def _encoded(self, raw: RawJson, is_data: bool) -> RawJson:
        if self._cheaply:
            raise TooCostly
        if not raw.slices:
            return RawJson(self._items(raw.text, is_data))
        runs, slices, at = [], [], 1
        for start, end, can_parse in raw.slices:
            runs.append(run := self._items(raw.text[start:end], is_data))
            slices.append((at, at + len(run), can_parse))
            at += len(run) + 1
        return RawJson(b"[%b]" % b",".join(runs), tuple(slices))

    def _items(self, encoded: bytes, is_data: bool) -> bytes:
        """Encoded values, with commas between them. Parsing costs far more than scanning, so it is the last resort."""
        if not (self._has_media and _BASE64_MEMBER.search(encoded)):
            text = _as_text(encoded)
            if not (found := self._scanner.find(text)):
                return encoded
            if (is_data or encoded.startswith(b'"')) and _only_in_string_values(text, found):
                self.detectors.update(match.detector for match in found)
                return _as_json(replaced(text, found))
        return jsonrpc.encode(self.of(jsonrpc.decode_own(b"[%b]" % encoded), is_data=is_data))[1:-1]


def _is_base64(members: Json, key: str) -> bool:
    value = members[key]
    if key == "data" and members.get("type") not in ("image", "audio"):
        return False
    if type(value) is RawJson and value.text.startswith(b'"'):
        value = value.text[1:101].decode(errors="ignore").rstrip('"').partition("\\")[0]
    return type(value) is str and _BASE64_START.fullmatch(value, 0, 100) is not None


def _as_text(encoded: bytes) -> bytes:
    """JSON with its strings decoded, and a BOUNDARY for each quote around one."""
    if b"\\" not in encoded:
        return encoded.replace(b'"', BOUNDARY)
    # All of it becomes the inside of one string. As Latin-1, each byte passes the parser unchanged.
    inside = encoded.replace(b"\\\\", b"\xfd").replace(b'\\"', b"\xfe").replace(b'"', BOUNDARY)
    decoded: str = json.loads(f'"{inside.decode("latin-1")}"')
    # Only a lone surrogate is beyond Latin-1 here, and it becomes a question mark.
    return decoded.encode("latin-1", "replace").translate(bytes.maketrans(b"\xfd\xfe", b'\\"'))


def _as_json(text: bytes) -> bytes:
    inside = json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1]
    return inside.encode("latin-1").replace(BOUNDARY, b'"')


def _only_in_string_values(text: bytes, found: list[Found]) -> bool:
    """A key that is redacted may come to equal another, and a number needs quotes."""
    after = 0  # the end of the last string that had a match
    for start, end, _ in found:
        if start >= after:
            if text.count(BOUNDARY, after, start) % 2 == 0:
                return False
            after = text.index(BOUNDARY, end) + 1
            if text.startswith(b":", after):
                return False
    return True
