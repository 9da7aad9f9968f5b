"""Which of Hypercorn's protocol classes serves a connection."""

from typing import Any

import h11
from hypercorn.events import Event, RawData
from hypercorn.protocol import events
from hypercorn.protocol.h11 import H2CProtocolRequiredError, H2ProtocolAssumedError, H11Protocol

from gateway.web.http.h11_shortcut import END, H11Shortcut, OkHead, Post
from gateway.web.http.http2 import Http2


class Http1(H11Protocol):
    """Hypercorn's HTTP/1.1 on the shortcut, without the checks that the shortcut has made already."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.connection: Any = H11Shortcut(self.connection)

    async def _check_protocol(self, event: h11.Request) -> None:
        if type(event) is not Post:
            await super()._check_protocol(event)

    async def stream_send(self, event: events.Event) -> None:
        # By `type`, since `isinstance` runs Python code for these abstract classes.
        if type(event) is events.Response and event.status_code == 200:
            head: Any = OkHead([*event.headers, *self.config.response_headers("h11")])
            await self._send_h11_event(head)
        elif type(event) is events.Body:
            await self._send_h11_event(h11.Data(event.data))
        elif type(event) is events.EndBody:
            await self._send_h11_event(END)
        elif type(event) is events.StreamClosed:
            await self._maybe_recycle()
        else:
            await super().stream_send(event)


class Protocols:
    """Begins with HTTP/1.1, and changes to HTTP/2 if the client does. Both take the same arguments."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self.http1 = Http1(*arguments)
        self.http2: Http2 | None = None

    async def handle(self, event: Event) -> None:
        try:
            await (self.http2 or self.http1).handle(event)
        except (H2ProtocolAssumedError, H2CProtocolRequiredError) as change:
            self.http2 = Http2(*self._arguments)
            if isinstance(change, H2CProtocolRequiredError):
                await self.http2.initiate(change.headers, change.settings)
            else:
                await self.http2.initiate()
            await self.http2.handle(RawData(change.data))
