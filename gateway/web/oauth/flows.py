"""A browser's way through sign-in, kept sealed in a cookie. So it is bound to that browser, and to no node."""

import re
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from quart import Response, request

from gateway.auth.console_sessions import cookie_suffix
from gateway.sign_in import sealed
from gateway.sign_in.authorization import Authorization
from gateway.sign_in.errors import OAuthError
from gateway.store.encryption import Sealer
from gateway.web.admin.session import person_cookie

LIFETIME_SECS = 900
_PERSON_SECS = 3600
# Abandoned flows are dropped past this, before a proxy would refuse the request for its headers.
_MAX_COOKIE_BYTES = 5000
_MAX_ONE_COOKIE_BYTES = 4000  # browsers drop a larger one without a word


def _secret() -> str:
    return secrets.token_urlsafe(32)


@dataclass
class Flow:
    """One sign-in, for an MCP client's `authorization` or else for a `page` of the gateway."""

    authorization: Authorization | None = None
    page: str = "/console"
    id: str = field(
        default_factory=lambda: secrets.token_urlsafe(16)
    )  # also the `state` sent to the provider
    nonce: str = field(default_factory=_secret)
    verifier: str = field(default_factory=_secret)
    csrf: str = field(default_factory=_secret)
    connecting: tuple[Any, ...] | None = None  # set instead, if the flow connects an account at an upstream
    person_id: str | None = None  # set once the provider has answered


class FlowCookies:
    """One cookie for each flow, since a person may connect several clients at once."""

    def __init__(self, sealer: Sealer, public_url: Callable[[], str]) -> None:
        self._sealer = sealer
        self._public_url = public_url
        self._suffix = cookie_suffix(sealer)

    @property
    def _secure(self) -> bool:
        return self._public_url().startswith("https:")

    @property
    def _prefix(self) -> str:
        # With __Host-, a neighbouring subdomain cannot plant a flow of its own.
        return "__Host-gateway_flow_" if self._secure else "gateway_flow_"

    def save(self, response: Response, flow: Flow) -> Response:
        name = self._prefix + flow.id
        value = sealed.pack(self._sealer, f"flow/{flow.id}", asdict(flow), LIFETIME_SECS)
        if len(value) > _MAX_ONE_COOKIE_BYTES:
            raise OAuthError("invalid_request", "The request's state and redirect_uri are too long together.")
        room = _MAX_COOKIE_BYTES - len(value)
        for other, text in reversed(list(request.cookies.items())):  # browsers send the oldest first
            is_flow = other != name and re.fullmatch(rf"{self._prefix}[\w-]+", other, re.ASCII)
            if is_flow and (room := room - len(text)) < 0:
                response.delete_cookie(other, secure=self._secure)
        # Lax, since the provider's redirect back is a request from another site.
        response.set_cookie(name, value, LIFETIME_SECS, secure=self._secure, httponly=True, samesite="Lax")
        return response

    def load(self, flow_id: str) -> Flow:
        text = request.cookies.get(self._prefix + flow_id)
        if not (text and (fields := sealed.unpack(self._sealer, f"flow/{flow_id}", text))):
            raise OAuthError(
                "invalid_request",
                "This sign-in has expired, was already finished, or began in another browser. "
                "Start it again, with cookies allowed.",
            )
        flow = Flow(**fields)
        flow.authorization = fields["authorization"] and Authorization(*fields["authorization"])
        return flow

    def clear(self, response: Response, flow: Flow) -> Response:
        response.delete_cookie(self._prefix + flow.id, secure=self._secure)
        return response

    def remember(self, response: Response, person_id: str) -> Response:
        """Who has signed in here. It opens nothing but that person's links for connecting an account."""
        value = sealed.pack(self._sealer, "person", [person_id, time.time()], _PERSON_SECS)
        name = person_cookie(self._secure, self._suffix)
        response.set_cookie(name, value, _PERSON_SECS, secure=self._secure, httponly=True, samesite="Lax")
        return response

    def person(self, max_age_secs: float | None = None) -> str | None:
        name = person_cookie(self._secure, self._suffix)
        found = sealed.unpack(self._sealer, "person", request.cookies.get(name, ""))
        return found[0] if found and time.time() - found[1] < (max_age_secs or _PERSON_SECS) else None
