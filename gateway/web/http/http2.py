"""Hypercorn's HTTP/2, with bounds on what one connection can make the event loop do or hold."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import h2.events
import hpack
import trio
from hypercorn.events import Event, RawData
from hypercorn.protocol.h2 import H2Protocol

from gateway.pacing import wait_for_read_turn

_PREFACE_BYTES = 24
_FRAME_HEADER_BYTES = 9
_DATA_FRAME = 0
# A frame costs this much, and one more for each byte of it that is not data.
_FRAME_COST = 128
_COST_PER_TURN = 2048
# A block may begin with two changes of the table's size (RFC 7541, section 4.2).
_THREE_SIZE_CHANGES = re.compile(rb"(?:[\x20-\x3e]|\x3f[\x80-\xff]*+.){3}", re.DOTALL)


class FrameSplitter:
    """Follows the frames of a client's input, to cut it into pieces that are quick to handle."""

    def __init__(self) -> None:
        self._to_skip = _PREFACE_BYTES  # before the next frame's header
        self._header = b""  # as much of it as has arrived

    def split(self, data: bytes) -> Iterator[bytes]:
        start = at = cost = 0
        while at + self._to_skip < len(data):
            at, self._to_skip = at + self._to_skip, 0
            if cost >= _COST_PER_TURN:
                yield data[start:at]
                start, cost = at, 0
            more = data[at : at + _FRAME_HEADER_BYTES - len(self._header)]
            at, self._header = at + len(more), self._header + more
            if len(self._header) == _FRAME_HEADER_BYTES:
                self._to_skip = int.from_bytes(self._header[:3])
                cost += _FRAME_COST + (0 if self._header[3] == _DATA_FRAME else self._to_skip)
                self._header = b""
        self._to_skip -= len(data) - at
        yield data[start:]


class _HeaderDecoder(hpack.Decoder):
    """A block of many frames is decoded in one go, and hpack limits only the headers that come out of it."""

    def decode(self, data: bytes, raw: bool = False) -> Iterable[hpack.HeaderTuple]:
        if len(data) > self.max_header_list_size or _THREE_SIZE_CHANGES.match(data):
            raise hpack.OversizedHeaderListError("the block is too long")
        return super().decode(data, raw)


class Http2(H2Protocol):
    """One read can hold thousands of frames, such as requests that are reset at once, or pings."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.connection.decoder = _HeaderDecoder(self.config.h2_max_header_list_size)
        self._splitter = FrameSplitter()

    async def handle(self, event: Event) -> None:
        if not isinstance(event, RawData):
            await super().handle(event)
            return
        for number, piece in enumerate(self._splitter.split(event.data)):
            if number:
                await wait_for_read_turn()
            if not self.closed:
                await super().handle(RawData(piece))

    async def _handle_events(self, events: list[h2.events.Event]) -> None:
        """Hypercorn would drop the connection over a body that arrives after its request was answered."""
        for event in events:
            if isinstance(event, h2.events.DataReceived) and event.stream_id not in self.streams:
                self.connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            else:
                await super()._handle_events([event])
        await self._flush()

    async def drain(self, stream_id: int, stalled_secs: float) -> bool:
        """False if the client takes nothing for that long. Hypercorn would buffer without limit, and for ever."""
        unsent = self.stream_buffers.get(stream_id)
        while unsent and (size := len(unsent.buffer)):
            with trio.move_on_after(stalled_secs) as waiting:
                await unsent.drain()
            if waiting.cancelled_caught and len(unsent.buffer) == size:
                return False
        return True

    async def drop_unsent(self) -> None:
        """After a close, Hypercorn would leave responses waiting for ever to be sent."""
        for unsent in list(self.stream_buffers.values()):
            await unsent.close()
