"""Downloads one file from a URL that an operator gave."""

import trio

from gateway.errors import UpstreamFailure
from gateway.net.http_client import HttpPool, bad_response, is_http_url, parse_url, resolve
from gateway.net.proxy import ProxySetting

_TIMEOUT_SECS = 60
_MAX_REDIRECTS = 5


async def download(address: str, max_bytes: int, proxy: ProxySetting) -> tuple[bytes, str]:
    """The content, and its URL after redirects. Raises an UpstreamFailure that holds no address."""
    url = parse_url(address)
    with trio.move_on_after(_TIMEOUT_SECS):
        for _ in range(_MAX_REDIRECTS + 1):
            if not is_http_url(url):
                raise bad_response("is not at an HTTP address")
            pool = HttpPool(url, None, proxy)
            try:
                async with pool.request("GET", url, {"accept": "application/json, */*;q=0.8"}) as reply:
                    if reply.status == 200:
                        if len(content := await reply.read(max_bytes)) > max_bytes:
                            raise bad_response(f"sent more than {max_bytes:,} bytes")
                        return content, str(url)
            finally:
                await pool.close()
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                raise bad_response(f"answered HTTP {reply.status}")
            target = resolve(url, reply.headers["location"])
            if target is None or target.scheme not in ("https", url.scheme):
                raise bad_response("redirected to an address that is not HTTPS")
            url = target
        raise bad_response(f"redirected more than {_MAX_REDIRECTS} times")
    raise UpstreamFailure("timeout", f"did not answer in {_TIMEOUT_SECS} s", may_have_run=True)
