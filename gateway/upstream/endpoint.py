"""Where an HTTP upstream is, and how the gateway identifies itself to it."""

import base64
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

from gateway.config.model import Api, Server
from gateway.upstream.http import HttpPool, Reply, Url, broken


class Endpoint:
    def __init__(self, url: str, settings: Server | Api) -> None:
        self.url = Url(url)
        self.origin = f"{self.url.scheme}://{self.url.netloc.decode()}"
        self.pool = HttpPool(self.url, settings.ca_file)
        given = settings.headers if isinstance(settings, Api) else settings.extra_headers
        self._headers = {name.lower(): value.get_secret_value() for name, value in given.items()}
        if isinstance(settings, Server) and settings.auth_header:
            self._headers["authorization"] = settings.auth_header.get_secret_value()
        elif self.url.userinfo:
            credentials = base64.b64encode(f"{self.url.username}:{self.url.password}".encode()).decode()
            self._headers.setdefault("authorization", f"Basic {credentials}")

    async def check(self, path: str) -> None:
        """A health check: GET on this origin, where any 2xx is good."""
        url = self.url.join(path).copy_with(scheme=self.url.scheme, netloc=self.url.netloc)
        async with self.exchange("GET", {}, url=url) as reply:
            if not 200 <= reply.status < 300:
                raise broken(f"answered its health check with HTTP {reply.status}")
            await reply.read(64 * 1024)

    def exchange(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, url: Url | None = None
    ) -> AbstractAsyncContextManager[Reply]:
        return self.pool.exchange(method, url or self.url, {**self._headers, **headers}, body)
