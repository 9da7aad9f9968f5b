"""Accepts connections and hands each to Hypercorn.

Hypercorn's own loop stops the server when one connection's task fails, and cannot end a write to a client
that has stopped reading. So the accepting and the closing happen here.
"""

import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config as HypercornConfig
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from gateway.config.model import Address, Tls
from gateway.errors import OperatorError, UsageError

log = logging.getLogger("gateway")

_IDLE_SECS = 75  # longer than clients and load balancers keep a connection, so that they close it first
_STALLED_SECS = 30


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror
        text = f"tls: {tls.cert} and {tls.key} are not a PEM certificate and its unencrypted key ({cause})"
        raise UsageError(text) from None
    return context


class WebServer:
    def __init__(self, tls: Tls | None) -> None:
        self._tls = tls_context(tls) if tls else None
        self._listeners: list[trio.SocketListener] = []
        self._connections: set[trio.SocketStream] = set()
        self._context = WorkerContext(None)
        self._accepting = trio.CancelScope()
        self._config = HypercornConfig()
        self._config.errorlog = log
        self._config.include_server_header = False
        self._config.keep_alive_timeout = _IDLE_SECS
        self._config.keep_alive_max_requests = 2**62
        self._config.ssl_handshake_timeout = 10

    async def bind(self, address: Address) -> str:
        """Returns the URL that is listened on."""
        try:
            self._listeners = await trio.open_tcp_listeners(address.port, host=address.host)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise OperatorError(f"cannot listen on {address}: {cause}") from None
        host, port = self._listeners[0].socket.getsockname()[:2]
        bound = Address(host=address.host if address.port else host, port=port)
        return f"{'https' if self._tls else 'http'}://{bound}"

    async def serve(self, app: Any, drain_secs: Callable[[], float]) -> None:
        """Serves until `stop`, then lets requests finish for a while."""
        async with trio.open_nursery() as lifetime:
            lifetime.start_soon(self._close_sockets_at_the_end)
            async with trio.open_nursery() as connections:
                with self._accepting:
                    handler = partial(self._serve_connection, ASGIWrapper(app))
                    await trio.serve_listeners(handler, self._listeners, handler_nursery=connections)
                await self._context.terminated.set()
                lifetime.cancel_scope.deadline = trio.current_time() + drain_secs()
            lifetime.cancel_scope.cancel()

    async def _close_sockets_at_the_end(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            for stream in self._connections:
                stream.socket.close()

    def stop(self) -> None:
        self._accepting.cancel()

    def close(self) -> None:
        for listener in self._listeners:
            listener.socket.close()

    async def _serve_connection(self, app: ASGIWrapper, tcp: trio.SocketStream) -> None:
        self._connections.add(tcp)
        try:
            with suppress(OSError, AttributeError):  # Linux only
                tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_SECS * 1000)
            stream: Any = tcp
            if self._tls:
                stream = trio.SSLStream(tcp, self._tls, server_side=True, https_compatible=True)
            await TCPServer(app, self._config, self._context, {}, stream).run()
        except Exception as error:
            log.debug("a client connection broke: %r", error)
        finally:
            self._connections.discard(tcp)
