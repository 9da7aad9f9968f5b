"""The admin token. The state holds only its digest."""

import secrets

from gateway.auth.credentials import digest_of
from gateway.config.model import Config
from gateway.store import events, meta
from gateway.store.db import Connection

_DIGEST = "admin_token_digest"


def stored_digest(db: Connection) -> str | None:
    """None if the config gives the token."""
    return meta.get(db, _DIGEST)


def ensure_admin_token(db: Connection, config: Config) -> tuple[str, str | None]:
    """The admin token's digest, and the token itself if it was made just now."""
    if config.admin_token:
        meta.remove(db, _DIGEST)
        return digest_of(config.admin_token.get_secret_value()), None
    if digest := stored_digest(db):
        return digest, None
    token = make_admin_token(db)
    return digest_of(token), token


def make_admin_token(db: Connection) -> str:
    token = "mga_" + secrets.token_urlsafe(32)
    if stored_digest(db):
        events.record(db, "admin_token_reset")
    meta.put(db, _DIGEST, digest_of(token))
    meta.bump_change_counter(db)
    return token
