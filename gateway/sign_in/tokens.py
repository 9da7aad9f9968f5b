"""The token and revocation endpoints' rules: single-use codes, and refresh tokens that rotate."""

import hmac
import json
import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping

from gateway.auth.credentials import digest_of
from gateway.net.oauth_client import pkce_challenge
from gateway.policy import resources
from gateway.policy.rate_limit import TokenBucket
from gateway.protocol.jsonrpc import Json
from gateway.sign_in.authorization import NO_KEY_GROUP
from gateway.sign_in.directory import issue_bearer_token
from gateway.sign_in.errors import OAuthError
from gateway.sign_in.service import SignInService
from gateway.store import grants, people
from gateway.store.db import Connection
from gateway.store.grants import Grant, Token

log = logging.getLogger("gateway")

IDLE_SECS = 30 * 86400  # a client that does not refresh for so long must sign in again
# A client's threads may refresh at once, or it may repeat a refresh whose reply it missed.
RACE_SECS = 30
_FRESH_SECS = 30  # a person who lingered longer on the consent page is rechecked
# For each person. Every refresh is a request to the provider, whose own rate limit everyone shares.
_BURST, _PER_SECOND = 100, 1
_REFRESH_TOKEN = re.compile(r"mgr_([\w-]{22})\.[\w-]{43}", re.ASCII)


class TokenIssuer:
    """Answers an authenticated client. `client` is the digest of its client_id. Methods raise OAuthError."""

    def __init__(self, sign_in: SignInService, public_url: Callable[[], str]) -> None:
        self._sign_in = sign_in
        self._directory = sign_in.directory
        self._public_url = public_url
        self._rates: dict[str, TokenBucket] = {}

    async def issue(self, client: str, form: Mapping[str, str]) -> Json:
        if (grant_type := _required(form, "grant_type")) == "authorization_code":
            return await self._redeem_code(client, form)
        if grant_type == "refresh_token":
            return await self._refresh(client, form)
        raise OAuthError("unsupported_grant_type", "grant_type must be authorization_code or refresh_token.")

    async def revoke(self, client: str, form: Mapping[str, str]) -> None:
        """Either of a grant's tokens ends all of it. An unknown token is no error (RFC 7009)."""
        secret = _required(form, "token")

        def find(db: Connection) -> Grant | None:
            found = grants.find_token(db, digest_of(secret), time.time())
            return found[1] if found else _grant_of_refresh_token(db, secret)

        if (grant := await self._directory.database.read(find)) and grant.client == client:
            await self._directory.change(grants.revoke, grant, "the client asked for it")

    async def _redeem_code(self, client: str, form: Mapping[str, str]) -> Json:
        code, verifier = digest_of(_required(form, "code")), _required(form, "code_verifier")

        def check(db: Connection) -> Grant:
            token, grant = grants.find_token(db, code, time.time()) or (None, None)
            if not (token and grant and token.binding and grant.client == client):
                raise _invalid_grant("The code is unknown, has expired, or was issued to another client.")
            challenge, redirect_uri = json.loads(token.binding)
            is_well_formed = re.fullmatch(r"[\w.~-]{43,128}", verifier, re.ASCII)
            if not (is_well_formed and hmac.compare_digest(pkce_challenge(verifier), challenge)):
                raise _invalid_grant("The code_verifier does not match the code_challenge.")
            if form.get("redirect_uri", redirect_uri) != redirect_uri:
                raise _invalid_grant("The redirect_uri differs from the one that the code was sent to.")
            self._check_resource(grant, form)
            return grant

        def redeem(db: Connection) -> Json | None:
            if (grant := check(db)).generation:
                return _revoke_stolen(db, grant, "code")
            family, now = secrets.token_urlsafe(16), time.time()
            return self._new_tokens(
                db, grants.rotate(db, grant, digest_of(family), now + IDLE_SECS, now), family
            )

        grant = await self._directory.database.read(
            check
        )  # so that a stranger's guesses take no turn at writing
        self._check_rate(grant.person_id)
        await self._sign_in.recheck(grant.person_id, time.time() - _FRESH_SECS)
        if tokens := await self._directory.change(redeem):
            return tokens
        raise _invalid_grant("The code was already used, so the tokens issued for it are revoked.")

    async def _refresh(self, client: str, form: Mapping[str, str]) -> Json:
        secret, asked_at = _required(form, "refresh_token"), time.time()

        def check(db: Connection) -> tuple[Grant, Token | None]:
            """The token is None if it was replaced, longer ago than a race could explain."""
            grant = _grant_of_refresh_token(db, secret)
            if grant is None or grant.client != client or grant.expires_at <= asked_at:
                raise _invalid_grant(
                    "The refresh token is unknown, has expired or was revoked. Sign in again."
                )
            self._check_resource(grant, form)
            token, _ = grants.find_token(db, digest_of(secret), asked_at) or (None, None)
            in_time = token and (
                token.generation == grant.generation or asked_at < grant.rotated_at + RACE_SECS
            )
            return grant, token if in_time else None

        def rotate(db: Connection) -> Json | None:
            (grant, token), now = check(db), time.time()
            if token is None:
                return _revoke_stolen(db, grant, "refresh token")
            if token.generation == grant.generation:
                grant = grants.rotate(db, grant, digest_of(_family_of(secret)), now + IDLE_SECS, now)
            return self._new_tokens(db, grant, _family_of(secret))

        grant, token = await self._directory.database.read(check)
        if token:
            self._check_rate(grant.person_id)
            await self._sign_in.recheck(grant.person_id, asked_at)
        if tokens := await self._directory.change(rotate):
            return tokens
        raise _invalid_grant(
            "The refresh token was already used, so this client's tokens are revoked. Sign in again."
        )

    def _new_tokens(self, db: Connection, grant: Grant, family: str) -> Json:
        person, now = people.get(db, grant.person_id), time.time()
        if person is None or not self._directory.people.is_active(person):
            raise _invalid_grant("The sign-in has ended. Sign in again.")
        if not self._directory.people.key_group_of(person):
            log.warning("%s was refused: sign_in.groups matches none of their groups", person.name)
            raise _invalid_grant(NO_KEY_GROUP)
        lifetime = self._sign_in.provider.settings.access_token_secs
        if person.ends_at is not None:
            lifetime = min(lifetime, person.ends_at - now)
        refresh_token = f"mgr_{family}.{secrets.token_urlsafe(32)}"
        grants.add_token(
            db, Token(digest_of(refresh_token), grant.id, "refresh", grant.expires_at, grant.generation)
        )
        return {
            "access_token": issue_bearer_token(db, grant, now + lifetime),
            "token_type": "Bearer",
            "expires_in": max(1, int(lifetime)),
            "refresh_token": refresh_token,
        }

    def _check_rate(self, person_id: str) -> None:
        now = time.monotonic()
        bucket = self._rates.pop(person_id, None) or TokenBucket(_BURST, _PER_SECOND, now)
        while self._rates and self._rates[oldest := next(iter(self._rates))].is_full(now):
            del self._rates[oldest]
        self._rates[person_id] = bucket
        if bucket.wait_for(1, now):
            raise OAuthError(
                "temporarily_unavailable", "Too many token requests for this person; wait a moment.", 429
            )
        bucket.take(1, now)

    def _check_resource(self, grant: Grant, form: Mapping[str, str]) -> None:
        if form.get("resource"):
            route = resources.resource_path(self._public_url(), form["resource"])
            if route is None or not resources.opens(grant.resource, route):
                raise OAuthError("invalid_target", "The resource is not the one that was authorized.")


def _family_of(refresh_token: str) -> str:
    """All of a grant's refresh tokens share this part, so an old one is recognised without being stored."""
    return found[1] if (found := _REFRESH_TOKEN.fullmatch(refresh_token)) else ""


def _grant_of_refresh_token(db: Connection, secret: str) -> Grant | None:
    return grants.of_family(db, digest_of(_family_of(secret)))


def _revoke_stolen(db: Connection, grant: Grant, what: str) -> Json | None:
    """Two parties hold it, and there is no telling which is the client. It returns, so that the write commits."""
    person = people.get(db, grant.person_id)
    log.warning(
        "a %s of %s for %s was used twice, so that client is revoked",
        what,
        person and person.name,
        grant.name,
    )
    grants.revoke(db, grant, f"a {what} was used twice")
    return None


def _required(form: Mapping[str, str], name: str) -> str:
    if not form.get(name):
        raise OAuthError("invalid_request", f"The request has no {name}.")
    return form[name]


def _invalid_grant(description: str) -> OAuthError:
    return OAuthError("invalid_grant", description)
