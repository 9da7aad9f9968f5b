"""Single requests for small JSON documents: metadata, keys and tokens."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

import trio

from gateway.config.model import UpstreamSettings
from gateway.errors import UpstreamFailure
from gateway.net.http_client import HttpPool, Reply, bad_response, is_http_url, parse_url, ungated
from gateway.net.proxy import ProxySetting
from gateway.net.tls import ClientCert, client_cert_of
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json


class JsonReply(NamedTuple):
    """A response. `body` is empty unless it was a JSON object, or a form where one is taken."""

    status: int
    headers: Mapping[str, str]
    body: Json


@dataclass(frozen=True)
class JsonClient:
    """Each request has its own connection, a time limit and a size limit, and follows no redirect."""

    ca_file: Path | None  # trusted beside the public authorities
    proxy: ProxySetting
    # Set for URLs that someone else chose: the only private hosts that they may reach.
    private_hosts: Collection[str] | None = None
    timeout_secs: float = 10
    max_bytes: int = 256 * 1024
    client_cert: ClientCert | None = None

    @classmethod
    def for_upstream(cls, settings: UpstreamSettings, **options: Any) -> Self:
        """Reaches an upstream's authorization server with the upstream's own proxy and certificates."""
        return cls(settings.ca_file, settings.proxy, client_cert=client_cert_of(settings), **options)

    async def request(
        self,
        method: str,
        address: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        takes_form: bool = False,
    ) -> JsonReply:
        """Raises an UpstreamFailure that holds no address."""
        async with self._open(
            method, address, {"accept": "application/json", **(headers or {})}, body
        ) as reply:
            fields = self._decoded(content := await reply.read(self.max_bytes))
            if takes_form and not fields and reply.media_type == "application/x-www-form-urlencoded":
                fields = dict(parse_qsl(content.decode(errors="replace")))
            return JsonReply(reply.status, reply.headers, fields)

    async def head_of(
        self, method: str, address: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Mapping[str, str]:
        """A response's headers. Its body, which may be an endless stream, is not read."""
        async with self._open(method, address, headers, body) as reply:
            return reply.headers

    @asynccontextmanager
    async def _open(
        self, method: str, address: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[Reply]:
        if not is_http_url(url := parse_url(address)):
            raise UpstreamFailure("unavailable", "is not at an HTTP address", may_have_run=False, fault=False)
        pool = HttpPool(
            url,
            self.ca_file,
            self.proxy,
            client_cert=self.client_cert,
            also_public=True,
            private_hosts=self.private_hosts,
        )
        try:
            # A token may be fetched in the middle of a call, but is not part of that caller's reply.
            with trio.move_on_after(self.timeout_secs), ungated():
                async with pool.request(method, url, headers, body) as reply:
                    yield reply
                    return
            raise UpstreamFailure("timeout", f"did not answer in {self.timeout_secs:g} s", may_have_run=True)
        finally:
            await pool.close()

    async def get(self, address: str, headers: Mapping[str, str] | None = None) -> JsonReply:
        """Like `request`, but anything other than a JSON object with status 200 is a failure."""
        reply = await self.request("GET", address, headers)
        if reply.status != 200:
            raise bad_response(f"answered HTTP {reply.status}")
        if not reply.body:
            raise bad_response("did not send a JSON object")
        return reply

    def _decoded(self, content: bytes) -> Json:
        if len(content) > self.max_bytes:
            raise bad_response(f"sent more than {self.max_bytes} bytes")
        try:
            value = jsonrpc.well_formed(jsonrpc.decode(content, 32))
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}
