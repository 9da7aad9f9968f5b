"""Access keys."""

from datetime import datetime
from typing import Literal

from gateway.web.admin.models.base import Model, Owned, optional


class Key(Owned):
    """An access key."""

    group: str
    enabled: bool
    expires_at: datetime | None
    created_at: datetime
    last_used_at: datetime | None
    status: Literal["active", "revoked", "disabled", "expired"]
    key: str = optional(description="The secret. Only in the reply that creates the key.")


class KeyChange(Model):
    """The fields to change. A secret can be chosen only when the key is created."""

    group: str = optional()
    enabled: bool | None = optional()
    expires_at: str | None = optional()
    key: str = optional()
    key_sha256: str = optional()


class NewKey(KeyChange):
    """A key to create. Without `key` or `key_sha256`, the gateway makes the secret."""

    name: str
    group: str
