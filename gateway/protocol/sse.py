"""Server-sent events: an incremental, bounded decoder, and an encoder."""

from dataclasses import dataclass

COMMENT = b": keep-alive\n\n"
# For a stream with ids. There httpx-sse reports each blank line as an empty event, which older clients refuse.
BARE_COMMENT = b": keep-alive\n"
RETRY_MILLISECONDS = 1000

# Legal inside JSON strings, but some clients' line splitters break on them.
_FALSE_LINE_ENDS = [(chr(point).encode(), b"\\u%04x" % point) for point in (0x85, 0x2028, 0x2029)]
_FIELD_NAME_ALLOWANCE = 16


class EventTooLarge(Exception):
    """An event is larger than the decoder's limit."""


@dataclass(frozen=True, slots=True)
class Event:
    """One server-sent event."""

    name: str
    data: bytes


def encode_event(data: bytes, name: bytes = b"message", *, event_id: bytes = b"") -> bytes:
    """One event holding one line of compact JSON, or a URI."""
    if not data.isascii():
        for raw, escaped in _FALSE_LINE_ENDS:
            data = data.replace(raw, escaped)
    if event_id:
        return b"event: %b\ndata: %b\nid: %b\n\n" % (name, data, event_id)
    return b"event: %b\ndata: %b\n\n" % (name, data)


def priming_event(event_id: bytes) -> bytes:
    """An event with no message, which tells a client where and when to resume."""
    return b"id: %b\nretry: %d\ndata: \n\n" % (event_id, RETRY_MILLISECONDS)


class Decoder:
    """Turns chunks, cut anywhere, into events. Events without data are not reported."""

    def __init__(self, max_event_bytes: int) -> None:
        self.last_event_id: str | None = None
        self.retry_secs: float | None = None
        self._max_event_bytes = max_event_bytes
        self._partial = bytearray()
        self._after_cr = False
        self.at_start = True  # no line has been read
        self._id: str | None = None
        self._name = ""
        self._data = bytearray()  # not a list of lines, in which a short one takes many times its size

    def resumed(self, *, keep_id: bool = True) -> "Decoder":
        """A decoder for the stream that continues this one."""
        fresh = Decoder(self._max_event_bytes)
        fresh.last_event_id = fresh._id = self.last_event_id if keep_id else None
        fresh.retry_secs = self.retry_secs
        return fresh

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):  # for bytes: CR, LF and CRLF only
            self._partial += piece
            if len(self._data) + len(self._partial) > self._max_event_bytes + _FIELD_NAME_ALLOWANCE:
                raise EventTooLarge
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._partial).rstrip(b"\r\n")
                self._partial.clear()
                if event := self._parse_line(line):
                    events.append(event)
        return events

    def unfinished(self) -> Event | None:
        """At the end of the stream, the event that lacks its blank line. It may have been cut short."""
        if not self._partial and not self._data:
            return None
        last_event_id, events = self.last_event_id, []
        for line in (bytes(self._partial), b""):
            events.append(self._parse_line(line))
        self.last_event_id = last_event_id  # a resumed stream must send this event again
        return events[0] or events[1]

    def _parse_line(self, line: bytes) -> Event | None:
        if self.at_start:
            line, self.at_start = line.removeprefix(b"\xef\xbb\xbf"), False
        if not line:
            event = Event(self._name or "message", bytes(memoryview(self._data)[:-1]))
            self._name, self._data, self.last_event_id = "", bytearray(), self._id
            return event if event.data.strip() else None
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value
            self._data += b"\n"
        elif field == b"event":
            self._name = value.decode(errors="replace")
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace") or None
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_secs = int(value) / 1000
        return None
