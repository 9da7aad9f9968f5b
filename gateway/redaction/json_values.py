"""Redacts JSON values. All the text of a value is scanned in one pass, and a value with no match is not copied."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json, Number, RawJson
from gateway.redaction.detectors import BOUNDARY, Found
from gateway.redaction.scanner import Scanner, TooCostly, replaced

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
_FEW_OBJECTS = 1000
_ADDRESS_IN_KEY = re.compile(rb"@(?<=\w@)(?:[^\xff@]++|(?<!\w)@)*+\xff:")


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
            self.detectors.update(detector for _, _, detector in found)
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
        """Encoded values, with commas between them. Many small ones are far quicker to scan than to parse."""
        is_few_texts = encoded.startswith(b'"') or (not is_data and encoded.count(b'{"') < _FEW_OBJECTS)
        if not (is_few_texts or self._scanner.has_anchors or self._holds(encoded, b'"blob":"')):
            text = _as_text(encoded)
            if not (found := self._scanner.find(text)):
                return encoded
            has_media = self._holds(encoded, b'"type":"image"') or self._holds(encoded, b'"type":"audio"')
            if is_data and not has_media and (numbers := _whole_numbers(text, found)) is not None:
                self.detectors.update(detector for _, _, detector in found)
                text = replaced(text, found, numbers)
                return _as_json(text) if b"\\" in encoded else text.replace(BOUNDARY, b'"')
        items = jsonrpc.decode_own(b"[%b]" % encoded)
        changed = self.of(items, is_data=is_data)
        return encoded if changed is items else jsonrpc.encode(changed)[1:-1]

    def _holds(self, encoded: bytes, media_member: bytes) -> bool:
        """A search for something that ends with a quote is slow in JSON, so its word is looked for first."""
        return self._has_media and media_member.strip(b'":')[-4:] in encoded and media_member in encoded


def _is_base64(members: Json, key: str) -> bool:
    """Only in an image, audio or a resource's contents. Other data may have members of these names too."""
    value = members[key]
    is_media = members.get("type") in ("image", "audio") and "mimeType" in members
    if not (is_media if key == "data" else "uri" in members):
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


def _whole_numbers(text: bytes, found: list[Found]) -> set[int] | None:
    """Where the matches begin that are numbers, whose markers need quotes. None if the JSON must be parsed.

    That is so for any other match outside a string, and for one in a key, which may come to equal another.
    """
    # Every row may have an address, and it is always in a string. So they are skipped if one search finds none in
    # a key. A backslash rules that out, since an escape could hide the @.
    skipped = None if b"\\" in text or _ADDRESS_IN_KEY.search(text) else "emails"
    numbers, after = set(), 0  # `after` is outside any string, and past those that had a match
    for start, end, detector in found:
        if start < after or detector == skipped:
            continue
        if text.count(BOUNDARY, after, start) % 2:
            after = text.index(BOUNDARY, end) + 1
            if text.startswith(b":", after):
                return None
        elif (
            text[start:end].isdigit() and text[start - 1 : start] in b":,[" and text[end : end + 1] in b",]}"
        ):
            numbers.add(start)
            after = end
        else:
            return None
    return numbers
