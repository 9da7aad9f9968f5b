"""Adds an access key to each request, since the suite cannot send one. All else passes byte for byte."""

import contextlib
import functools

import trio

GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


async def start_relay(nursery, port, key):
    """Returns the origin of a relay to a port on loopback."""

    async def relay(caller):
        with contextlib.suppress(*GONE):
            received = b""
            while b"\r\n\r\n" not in received:
                if not (chunk := await caller.receive_some()):
                    return
                received += chunk
            head, _, body = received.partition(b"\r\n\r\n")
            # One request for each connection, so that no later one goes without the key.
            lines = [line for line in head.split(b"\r\n") if not line.lower().startswith(b"connection:")]
            lines += [b"Connection: close", f"Authorization: Bearer {key}".encode(), b"", body]
            async with await trio.open_tcp_stream("127.0.0.1", port) as gateway, trio.open_nursery() as both:
                both.start_soon(_copy, caller, gateway, both.cancel_scope, b"\r\n".join(lines))
                both.start_soon(_copy, gateway, caller, both.cancel_scope)

    [listener] = await nursery.start(functools.partial(trio.serve_tcp, relay, 0, host="127.0.0.1"))
    return f"http://127.0.0.1:{listener.socket.getsockname()[1]}"


async def _copy(source, sink, scope, first=b""):
    with contextlib.suppress(*GONE):
        await sink.send_all(first)
        async for chunk in source:
            await sink.send_all(chunk)
    scope.cancel()
