"""The client's side of OAuth: PKCE, and requests to a token endpoint."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote_plus, urlencode

from gateway.errors import UpstreamFailure
from gateway.net.basic_auth import basic_authorization
from gateway.net.http_client import bad_response
from gateway.net.json_client import JsonClient, JsonReply

_TOKEN = re.compile(r"[!-~]+")
# What servers answer when the client's secret is not where they look for it.
_CLIENT_ERRORS = ("invalid_client", "invalid_request", "unauthorized_client", "incorrect_client_credentials")


def pkce_challenge(verifier: str) -> str:
    """The S256 method of RFC 7636."""
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()


def with_query(url: str, params: Mapping[str, str | None]) -> str:
    """`url` with the parameters that have a value, after any that it has already."""
    query = urlencode({name: value for name, value in params.items() if value is not None})
    return f"{url}{'&' if '?' in url else '?'}{query}"


def error_code(value: object) -> str | None:
    """An OAuth error code from another party, if it is safe to show."""
    return value if isinstance(value, str) and re.fullmatch(r"[a-z_]{1,60}", value) else None


class TokenRefused(UpstreamFailure):
    """A token endpoint answered with an OAuth error, such as `invalid_grant`."""

    def __init__(self, error: str, status: int) -> None:
        super().__init__("unavailable", f"answered {error}", may_have_run=False, fault=False)
        self.error = error
        self.status = status


@dataclass(frozen=True)
class Tokens:
    """What a token endpoint gave."""

    access: str = field(repr=False)
    refresh: str | None = field(default=None, repr=False)
    expires_at: float | None = None
    scope: str | None = None
    id_token: str | None = field(default=None, repr=False)


@dataclass
class TokenEndpoint:
    """A token endpoint, with the credentials of the gateway's client there."""

    http: JsonClient
    url: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    secret_in_body: bool = False

    async def request(self, form: Mapping[str, str | None]) -> Tokens:
        """Raises TokenRefused, or another UpstreamFailure if there was no clear answer."""
        reply = await self._post(form, self.secret_in_body)
        # A client is registered for one way of sending its secret, and metadata does not say which.
        # The grant has not been used, since a client is authenticated first.
        if self.client_secret is not None and _refuses_client(reply, form):
            retry = await self._post(form, in_body := not self.secret_in_body)
            if not _refuses_client(retry, form):
                reply, self.secret_in_body = retry, in_body
        return _read_tokens(reply)

    async def _post(self, form: Mapping[str, str | None], secret_in_body: bool) -> JsonReply:
        fields, headers = dict(form), {"content-type": "application/x-www-form-urlencoded"}
        if self.client_secret is not None and not secret_in_body:
            user, password = quote_plus(self.client_id), quote_plus(self.client_secret)
            headers["authorization"] = basic_authorization(user, password)
        else:
            fields |= {"client_id": self.client_id, "client_secret": self.client_secret}
        body = with_query("", fields)[1:].encode()
        # GitHub's token endpoint answers with a form, unless the Accept header reaches it.
        return await self.http.request("POST", self.url, headers, body, takes_form=True)


def _refuses_client(reply: JsonReply, form: Mapping[str, str | None]) -> bool:
    if reply.status not in (400, 401, 422):
        return reply.status == 200 and reply.body.get("error") in _CLIENT_ERRORS
    # With client credentials there is no grant to spend, so any refusal is worth the other way.
    return (
        form.get("grant_type") == "client_credentials"
        or reply.body.get("error", "invalid_client") in _CLIENT_ERRORS
    )


def _read_tokens(reply: JsonReply) -> Tokens:
    # Some services, GitHub among them, send an error with status 200.
    if reply.status < 500 and reply.status != 429 and (error := error_code(reply.body.get("error"))):
        raise TokenRefused(error, reply.status)
    if reply.status != 200:
        raise bad_response(f"answered HTTP {reply.status}")

    def text(name: str) -> str | None:
        return value if isinstance(value := reply.body.get(name), str) and value else None

    if not (access := text("access_token")) or not _TOKEN.fullmatch(access):
        raise bad_response("gave no usable access_token")
    lifetime = str(reply.body.get("expires_in"))
    expires_at = time.time() + float(lifetime) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", lifetime) else None
    return Tokens(access, text("refresh_token"), expires_at, text("scope"), text("id_token"))
