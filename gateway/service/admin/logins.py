"""Console logins, and the brake on guessing the admin token."""

import ipaddress
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import trio

from gateway.errors import OperatorError
from gateway.service.keyring import Keyring, digest_of

LOGIN_SECS = 12 * 3600
FREE_FAILURES = 10
GAP_SECS = 1.0
MOST_WAITING = 5
MAX_ADDRESSES = 10_000
_MAX_LOGINS = 1000


class Slowed(OperatorError):
    pass


class Brake:
    """After a few failures, an address's tries take turns. The right token waits too, but then gets in."""

    def __init__(self) -> None:
        self._clear_at: dict[str, float] = {}

    async def attempt(self, address: str, is_right: Callable[[], bool]) -> bool:
        now, source = trio.current_time(), _source(address)
        clear_at = max(now, self._clear_at.get(source, now))
        wait = clear_at - now - (FREE_FAILURES - 1) * GAP_SECS
        if wait > MOST_WAITING * GAP_SECS:
            raise Slowed("too many wrong tokens have come from this address; try again in a few seconds")
        # Charged before the wait, so that tries in parallel gain nothing.
        self._clear_at.pop(source, None)
        self._clear_at[source] = clear_at + GAP_SECS
        if len(self._clear_at) > MAX_ADDRESSES:
            del self._clear_at[next(iter(self._clear_at))]
        if wait > 0:
            await trio.sleep(wait)
        if (right := is_right()) and source in self._clear_at:
            self._clear_at[source] -= GAP_SECS
        return right


def _source(address: str) -> str:
    """One IPv6 host has a whole /64 to choose from."""
    with suppress(ValueError):
        host = ipaddress.IPv6Address(address)
        return str(host.ipv4_mapped or int(host) >> 64)
    return address


class _Login(NamedTuple):
    csrf: str
    admin_digest: str
    expires_at: float


class Logins:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._logins: dict[str, _Login] = {}

    def open(self) -> tuple[str, str]:
        """A cookie and its CSRF token."""
        cookie, csrf = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        expires_at = trio.current_time() + LOGIN_SECS
        self._logins[digest_of(cookie)] = _Login(csrf, self._keyring.admin_digest, expires_at)
        if len(self._logins) > _MAX_LOGINS:
            del self._logins[next(iter(self._logins))]
        return cookie, csrf

    def csrf_of(self, cookie: str) -> str | None:
        """None unless the login is live."""
        login = self._logins.get(digest_of(cookie))
        if (
            login
            and login.admin_digest == self._keyring.admin_digest
            and login.expires_at > trio.current_time()
        ):
            return login.csrf
        return None

    def close(self, cookie: str) -> None:
        self._logins.pop(digest_of(cookie), None)
