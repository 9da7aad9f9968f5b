"""The authorization endpoint's rules: from a client's request, through consent, to a code."""

import json
import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gateway.auth.credentials import digest_of
from gateway.net.oauth_client import with_query
from gateway.policy import redirects
from gateway.policy.resources import resource_path
from gateway.sign_in.clients import Client, Clients
from gateway.sign_in.directory import Directory
from gateway.sign_in.errors import AccessDenied, OAuthError
from gateway.store import grants, people
from gateway.store.db import Connection
from gateway.store.grants import Grant, Token
from gateway.store.people import Person

log = logging.getLogger("gateway")

CODE_SECS = 120
NO_KEY_GROUP = "You are signed in, but none of your groups has access to this gateway. Ask its administrator."
_MAX_STATE_LENGTH = 1024  # a cookie carries it while the person signs in


class Authorization(NamedTuple):
    """A client's request for access. Its redirect URI has been checked, so errors may be sent there."""

    client: str  # the digest of its client_id
    client_name: str
    client_host: str | None
    redirect_uri: str
    state: str | None
    challenge: str = ""
    resource: str = ""


class Authorizations:
    """Checks authorization requests, remembers consent, and issues codes."""

    def __init__(self, clients: Clients, directory: Directory, public_url: Callable[[], str]) -> None:
        self._clients = clients
        self._directory = directory
        self._public_url = public_url

    async def identify(self, params: Mapping[str, str]) -> Authorization:
        """Check the client and its redirect URI. An OAuthError from here must be shown, never redirected."""
        if not params.get("client_id"):
            raise OAuthError("invalid_request", "The request has no client_id.")
        client = await self._clients.find(params["client_id"])
        if len(json.dumps(params.get("state", ""))) > _MAX_STATE_LENGTH + 2:
            raise OAuthError("invalid_request", f"The state is longer than {_MAX_STATE_LENGTH} characters.")
        redirect_uri = _redirect_uri(client, params.get("redirect_uri"))
        return Authorization(
            digest_of(client.id), client.name, client.host, redirect_uri, params.get("state")
        )

    def complete(self, request: Authorization, params: Mapping[str, str]) -> Authorization:
        """Check the rest of the request. Any `scope` is accepted: a person's key groups say what they may do."""
        if params.get("response_type") != "code":
            code = "unsupported_response_type" if params.get("response_type") else "invalid_request"
            raise OAuthError(code, "response_type must be code.")
        challenge = params.get("code_challenge", "")
        if params.get("code_challenge_method") != "S256" or not re.fullmatch(
            r"[\w-]{43}", challenge, re.ASCII
        ):
            raise OAuthError("invalid_request", "PKCE is required, with code_challenge_method S256.")
        resource = resource_path(self._public_url(), params.get("resource") or self._public_url())
        if resource is None:
            raise OAuthError("invalid_target", f"The resource must be an MCP route of {self._public_url()}.")
        return request._replace(challenge=challenge, resource=resource)

    async def has_consent(self, person: Person, request: Authorization) -> bool:
        """Raises AccessDenied for someone who could use no tool, so that they are not asked in vain."""
        self._require_access(person)
        return not redirects.is_local(request.redirect_uri) and await self._directory.database.read(
            grants.has_consent, person.id, request.client, request.redirect_uri
        )

    async def allow(self, person_id: str, request: Authorization) -> str:
        """The redirect that gives the client its code. Raises AccessDenied."""
        code, now = secrets.token_urlsafe(32), time.time()
        grant = Grant(
            secrets.token_hex(12), person_id, "client", request.client_name, now, now + CODE_SECS, request.client,
            request.resource,
        )  # fmt: skip

        def issue(db: Connection) -> None:
            self._require_access(people.get(db, person_id))
            if not redirects.is_local(request.redirect_uri):
                grants.add_consent(db, person_id, request.client, request.redirect_uri, now)
            grants.add(db, grant)
            people.record_event(db, "client_authorized", person_id, own=True, client=grant.name)
            binding = json.dumps([request.challenge, request.redirect_uri])
            grants.add_token(db, Token(digest_of(code), grant.id, "code", grant.expires_at, binding=binding))

        await self._directory.database.write(issue)
        return self._redirect(request, code=code)

    def refuse(self, request: Authorization, error: OAuthError) -> str:
        """The redirect that gives the client an error."""
        # RFC 6749 allows only these characters in a description.
        description = re.sub(r"[^ !#-\[\]-~]", "?", str(error))
        return self._redirect(request, error=error.code, error_description=description)

    def _redirect(self, request: Authorization, **params: str) -> str:
        return with_query(request.redirect_uri, {**params, "state": request.state, "iss": self._public_url()})

    def _require_access(self, person: Person | None) -> None:
        if person is None or not self._directory.people.is_active(person):
            raise AccessDenied((person and person.refusal) or "Your sign-in has ended. Sign in again.")
        if not self._directory.people.key_group_of(person):
            groups = ", ".join(person.identity.groups[:20]) or "none"
            log.warning(
                "%s was refused: sign_in.groups matches none of their groups (%.1000s)", person.name, groups
            )
            raise AccessDenied(NO_KEY_GROUP)


def _redirect_uri(client: Client, asked: str | None) -> str:
    if asked is None and len(client.redirect_uris) == 1:
        return client.redirect_uris[0]
    if asked is None or not redirects.is_registered(asked, client.redirect_uris):
        raise OAuthError("invalid_request", "The redirect_uri is not one that this client has registered.")
    return asked
