"""Values that a browser or a client holds for the gateway, so that strangers cause no writes to the state."""

import base64
import math
import time
from typing import Any

from gateway.errors import StateError
from gateway.protocol import jsonrpc
from gateway.store.encryption import FORMAT, Sealer


def pack(sealer: Sealer, purpose: str, value: Any, lifetime_secs: float | None = None) -> str:
    """Text that is safe in a URL or a cookie, and opens only for the same purpose."""
    expires_at = None if lifetime_secs is None else math.ceil(time.time() + lifetime_secs)
    return _url_safe(sealer.seal(jsonrpc.encode([value, expires_at]), purpose))


def unpack(sealer: Sealer, purpose: str, text: str) -> Any:
    """None if it was changed in any way, or has expired."""
    try:
        sealed = FORMAT + base64.b64encode(base64.urlsafe_b64decode(text + "==")).decode()
        value, expires_at = jsonrpc.decode(sealer.open(sealed, purpose))
    except (ValueError, StateError):
        return None
    return value if _url_safe(sealed) == text and (expires_at is None or expires_at > time.time()) else None


def _url_safe(sealed: str) -> str:
    return sealed.removeprefix(FORMAT).replace("+", "-").replace("/", "_").rstrip("=")
