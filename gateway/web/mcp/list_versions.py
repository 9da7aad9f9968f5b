"""Event ids for a session's own stream. Each says which lists the client has been told of, so nothing is kept."""

import secrets
import zlib
from collections.abc import Mapping

from gateway.protocol import modern

_PREFIX = "lists"


def event_id(fingerprints: Mapping[str, bytes]) -> bytes:
    """The random part makes it unique among the session's ids, as the protocol asks."""
    return ".".join([_PREFIX, secrets.token_hex(6), *_versions(fingerprints)]).encode()


def changed_since(last_event_id: str, fingerprints: Mapping[str, bytes]) -> list[str]:
    """The kinds of list that differ from those of an earlier id. None do if it is no such id."""
    parts = last_event_id.split(".")
    if parts[0] != _PREFIX or len(parts) != 2 + len(modern.LISTS):
        return []
    compared = zip(modern.LISTS, parts[2:], _versions(fingerprints), strict=True)
    return [kind for kind, before, now in compared if before != now]


def _versions(fingerprints: Mapping[str, bytes]) -> list[str]:
    return [f"{zlib.crc32(fingerprints[kind]):08x}" for kind in modern.LISTS]
