"""One POST to a webhook, signed if it has a secret."""

import hmac
import time

import trio
from pydantic import SecretStr

from gateway.config.model import Webhook
from gateway.errors import UpstreamFailure
from gateway.net.basic_auth import basic_authorization
from gateway.net.http_client import HttpPool, Url
from gateway.net.proxy import ProxySetting

_TIMEOUT_SECS = 5


def signed_headers(url: Url, secret: SecretStr | None, body: bytes) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if secret:
        timestamp = str(int(time.time()))
        signed = timestamp.encode() + b"." + body
        signature = hmac.digest(secret.get_secret_value().encode(), signed, "sha256").hex()
        headers |= {"x-gateway-timestamp": timestamp, "x-gateway-signature": f"sha256={signature}"}
    if url.userinfo:
        headers["authorization"] = basic_authorization(url.username, url.password)
    return headers


async def post(settings: Webhook, body: bytes, proxy: ProxySetting) -> None:
    """Raises an UpstreamFailure that holds no address. Its `fault` says whether another try may do better."""
    url = Url(settings.url.get_secret_value())
    headers = signed_headers(url, settings.secret, body)
    pool = HttpPool(url, None, proxy)
    try:
        with trio.move_on_after(_TIMEOUT_SECS):
            async with pool.request("POST", url, headers, body) as reply:
                if 200 <= reply.status < 300:
                    return
                cause, transient = (
                    f"answered HTTP {reply.status}",
                    reply.status in (408, 429) or reply.status >= 500,
                )
                raise UpstreamFailure("upstream_error", cause, may_have_run=True, fault=transient)
        raise UpstreamFailure("timeout", f"did not answer in {_TIMEOUT_SECS} s", may_have_run=True)
    finally:
        await pool.close()
