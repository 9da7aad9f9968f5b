"""Spares h11's state machine the commonest exchange: a small POST in strict form, and a small 200 reply.

The shortcut gives exactly what h11 would, and never refuses anything. It notes each call that it answers. At the
first thing that is out of the ordinary, it repeats those calls to h11, which goes on from there.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import h11

_MAX_REQUEST_BYTES = 16 * 1024
_MAX_REPLY_BYTES = 64 * 1024
_MAX_CALLS = 24

_FIELD = re.compile(rb"^([-0-9A-Za-z]++): (?! )([ -~]*+)(?<! )\r\n", re.MULTILINE)
_HEAD = re.compile(rb"POST (/[!-~]*+) HTTP/1\.1\r\n((?:[^\r\n]++\r\n)++)\r\n")
_UNUSUAL_IN_REQUEST = frozenset({b"transfer-encoding", b"expect", b"upgrade"})
_UNUSUAL_IN_REPLY = frozenset({b"transfer-encoding", b"connection", b"host"})
END = h11.EndOfMessage()


class Post(h11.Request):
    """Its parts are already checked, and its headers are a list, which is quicker to read than h11's own class."""

    def __init__(self, target: bytes, headers: list[tuple[bytes, bytes]]) -> None:
        parts = {"method": b"POST", "target": target, "headers": headers, "http_version": b"1.1"}
        for name, value in parts.items():
            object.__setattr__(self, name, value)


class OkHead(NamedTuple):
    """The head of a 200 reply. Its headers are unchecked, since h11 takes longer over that than the shortcut."""

    fields: list[tuple[bytes, bytes]]


class H11Shortcut:
    """Stands in for a server's `h11.Connection`."""

    def __init__(self, connection: h11.Connection) -> None:
        self._h11 = connection
        self._calls: list[Callable[[], object]] = []  # empty while h11 is in charge
        self._events: deque[h11.Event] = deque()
        self._unreceived = 0
        self._unsent: int | None = None  # None until the reply's head is sent
        self._is_done = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hand_over(), name)

    def _hand_over(self) -> h11.Connection:
        calls, self._calls = self._calls, []
        self._events.clear()
        for call in calls:
            call()
        return self._h11

    @property
    def they_are_waiting_for_100_continue(self) -> bool:
        return not self._calls and self._h11.they_are_waiting_for_100_continue

    @property
    def our_state(self) -> object:
        return h11.DONE if self._calls and self._is_done else self._hand_over().our_state

    @property
    def their_state(self) -> object:
        return h11.DONE if self._calls and self._is_done else self._hand_over().their_state

    def start_next_cycle(self) -> None:
        if self._calls and self._is_done:
            self._calls = []  # h11 has seen nothing of this exchange, so it still waits for a request
            self._h11.their_http_version = b"1.1"  # all that it would have remembered
        else:
            self._hand_over().start_next_cycle()

    def receive_data(self, data: bytes) -> None:
        if self._continue_request(data) if self._calls else self._begin_request(data):
            self._calls.append(partial(self._h11.receive_data, data))
        else:
            self._hand_over().receive_data(data)

    def _begin_request(self, data: bytes) -> bool:
        if len(data) > _MAX_REQUEST_BYTES or not (head := _HEAD.match(data)):
            return False
        if not (self._h11.their_state is self._h11.our_state is h11.IDLE) or any(self._h11.trailing_data):
            return False
        fields = [(name.lower(), value) for name, value in _FIELD.findall(head[2])]
        named = dict(fields)
        length = named.get(b"content-length", b"")
        if (
            len(named) != head[2].count(b"\n")  # a line is not a plain field, or repeats a name
            or b"host" not in named
            or not _UNUSUAL_IN_REQUEST.isdisjoint(named)
            or named.get(b"connection", b"keep-alive").lower() != b"keep-alive"
            or not (length.isdigit() and len(length) <= 5)
            or not len(data) <= head.end() + int(length) <= _MAX_REQUEST_BYTES
        ):
            return False
        self._unreceived, self._unsent, self._is_done = int(length), None, False
        self._events.append(Post(head[1], fields))
        self._add_body(data[head.end() :])
        return True

    def _continue_request(self, data: bytes) -> bool:
        if self._events or not 0 < len(data) <= self._unreceived or len(self._calls) > _MAX_CALLS:
            return False
        self._add_body(data)
        return True

    def _add_body(self, data: bytes) -> None:
        self._unreceived -= len(data)
        if data:
            self._events.append(h11.Data(data))
        if not self._unreceived:
            self._events.append(END)

    def next_event(self) -> object:
        if not self._calls:
            return self._h11.next_event()
        self._calls.append(self._h11.next_event)
        return self._events.popleft() if self._events else h11.NEED_DATA

    def send(self, event: h11.Event | OkHead) -> bytes | None:
        is_ordinary = 0 < len(self._calls) <= _MAX_CALLS and not (
            self._unreceived or self._events or self._is_done
        )
        if not is_ordinary or (data := self._encode(event)) is None:
            return _send(self._hand_over(), event)
        self._calls.append(partial(_send, self._h11, event))
        return data

    def _encode(self, event: h11.Event | OkHead) -> bytes | None:
        if self._unsent is None:
            return self._encode_head(event.fields) if type(event) is OkHead else None
        if type(event) is h11.Data and len(event.data) <= self._unsent:
            self._unsent -= len(event.data)
            return bytes(event.data)
        if event is END and not self._unsent:
            self._is_done = True
            return b""
        return None

    def _encode_head(self, fields: list[tuple[bytes, bytes]]) -> bytes | None:
        lines = b"\r\n".join(map(b": ".join, fields)) + b"\r\n"
        named = {name.lower(): value for name, value in fields}
        length = named.get(b"content-length", b"")
        if (
            _FIELD.findall(lines) != fields  # so no name or value can begin another line
            or len(named) != len(fields)
            or not (length.isdigit() and len(length) <= 5 and int(length) <= _MAX_REPLY_BYTES)
            or not _UNUSUAL_IN_REPLY.isdisjoint(named)
        ):
            return None
        self._unsent = int(length)
        return b"HTTP/1.1 200 \r\n%b\r\n" % lines


def _send(connection: h11.Connection, event: h11.Event | OkHead) -> bytes | None:
    return connection.send(
        h11.Response(status_code=200, headers=event.fields) if isinstance(event, OkHead) else event
    )
