"""Access keys. They are checked in memory, so no request waits for the database."""

import math
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from gateway.auth.credentials import InvalidToken, digest_of
from gateway.auth.principal import Kind, Principal
from gateway.config.model import Config
from gateway.store.keys import StoredKey


def new_access_key() -> str:
    return "mgk_" + secrets.token_urlsafe(32)


def keys_of_file(config: Config) -> list[StoredKey]:
    now = time.time()
    return [
        StoredKey(
            name,
            key.digest,
            key.group,
            "file",
            key.enabled,
            now,
            key.expires_at.timestamp() if key.expires_at else None,
        )
        for name, key in config.access_keys.items()
    ]


class AccessKeys:
    """The keys that are enabled and not revoked, as a kind of credential."""

    kind: Kind = "key"

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.version = 0  # rises with each `load`
        self.last_uses: dict[str, float] = {}  # by digest, since this process started
        self._principals: dict[str, Principal] = {}
        self.names: dict[str, str] = {}  # by digest, of the keys that no longer work too
        self._on_change = on_change

    def load(self, keys: Iterable[StoredKey]) -> None:
        self.version += 1
        keys = list(keys)
        self.names = {key.digest: key.name for key in keys}
        self._principals = {
            key.digest: Principal("key", key.digest, key.name, key.group, key.expires_at)
            for key in keys
            if key.enabled and not key.revoked
        }
        self._on_change()

    def current(self, digest: str) -> Principal | None:
        """None once the key is revoked, disabled, expired or deleted."""
        principal = self._principals.get(digest)
        if principal and principal.expires_at is not None and principal.expires_at <= time.time():
            return None
        return principal

    async def authenticate(self, token: str) -> Principal | None:
        if principal := self.current(digest_of(token)):
            self.last_uses[principal.id] = time.time()
        return principal

    async def adopt(self, principal: Principal) -> Principal:
        if group := self.current_group(principal):
            return replace(principal, group=group)
        raise InvalidToken("the key no longer works")

    def current_group(self, principal: Principal) -> str:
        return current.group if (current := self.current(principal.id)) else ""

    def groups(self, principal_id: str) -> list[str]:
        return [current.group] if (current := self.current(principal_id)) else []

    def valid_until(self, principal: Principal) -> float:
        return (current.expires_at or math.inf) if (current := self.current(principal.id)) else 0

    def has_expired(self, principal: Principal) -> bool:
        return False  # an expired key is in no group
