"""Who may use the MCP routes, and how a client learns where to sign in."""

import math

from gateway.auth.authenticator import Authenticator
from gateway.auth.credentials import CannotVerify, InvalidToken, NoGroup, bearer_token
from gateway.auth.principal import Principal
from gateway.config.model import Config
from gateway.errors import RpcError
from gateway.policy import resources
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.web import origin, path_prefix
from gateway.web.http.exchange import Exchange

WELL_KNOWN = "/.well-known/"
_RESOURCE_METADATA = f"{WELL_KNOWN}oauth-protected-resource"
_SERVER_METADATA = f"{WELL_KNOWN}oauth-authorization-server"
_OPENID_METADATA = f"{WELL_KNOWN}openid-configuration"


async def admit(
    authenticator: Authenticator, config: Config, public_url: str, path: str, exchange: Exchange
) -> Principal:
    """Raises an RpcError whose response will carry the challenge."""
    status, error, route = 401, None, resources.route_of(path)
    try:
        if principal := await authenticator.authenticate(
            bearer_token(exchange.headers.get("authorization", ""))
        ):
            if resources.opens(principal.resource, route):
                return principal
            raise InvalidToken("it was issued for another of the gateway's routes")
    except CannotVerify as failure:  # a 401 would make the client throw a good token away
        exchange.response_headers.append((b"retry-after", b"5"))
        raise RpcError(
            jsonrpc.INTERNAL_ERROR, f"The token cannot be checked: {failure}", status=503
        ) from None
    except InvalidToken as refusal:
        status, error = (
            (403, "insufficient_scope") if isinstance(refusal, NoGroup) else (401, "invalid_token")
        )
        text = f"The token was refused: {refusal}"
    else:
        takes_tokens = config.jwt or config.sign_in
        wanted, placeholder = (
            ("access key or login token", "TOKEN") if takes_tokens else ("access key", "KEY")
        )
        text = f"Send a valid {wanted} in the header `Authorization: Bearer {placeholder}`"
    exchange.response_headers.append(
        (b"www-authenticate", _challenge(config, public_url, route, error).encode())
    )
    raise RpcError(jsonrpc.INVALID_REQUEST, text, status=status)


def _challenge(config: Config, public_url: str, route: str, error: str | None) -> str:
    if not (config.jwt or config.sign_in):
        return "Bearer"
    # A route that cannot exist is the caller's own text, which must not reach a header.
    params = {
        "resource_metadata": public_url
        + _RESOURCE_METADATA
        + (route if resources.is_route(route) else resources.MCP),
        "scope": " ".join(config.jwt.scopes) if config.jwt else None,
        "error": error,
    }
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in params.items() if value)


def metadata_at(config: Config, public_url: str, path: str) -> Json | None:
    """The document at a well-known path. Every possible server has one, so that none gives its name away."""
    from gateway.sign_in import server

    # By RFC 8414 and RFC 9728, a prefix goes after the well-known part.
    prefix = path_prefix.split(public_url)[1]
    if path in (_SERVER_METADATA, _SERVER_METADATA + prefix):
        return server.metadata(public_url, config.sign_in) if config.sign_in else None
    if prefix and config.sign_in and path == _OPENID_METADATA:
        # The only place under the prefix where clients look. Some insist on these fields; no ID token is issued.
        return server.metadata(public_url, config.sign_in) | {
            "jwks_uri": f"{public_url}{WELL_KNOWN}jwks.json",
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [],
        }
    issuers = [*([public_url] if config.sign_in else []), *([config.jwt.issuer] if config.jwt else [])]
    route = path_prefix.remove(prefix, path.removeprefix(_RESOURCE_METADATA)) or resources.MCP
    if not (issuers and resources.is_route(route)):
        return None
    scopes = {"scopes_supported": config.jwt.scopes} if config.jwt and config.jwt.scopes else {}
    return {
        "resource": public_url + route,
        "authorization_servers": issuers,
        "bearer_methods_supported": ["header"],
        **scopes,
    }


async def refuse_flood(config: Config, exchange: Exchange, wait_secs: float) -> None:
    """In OAuth's form for an error, with a code that does not make a client drop its tokens."""
    exchange.response_headers += origin.cors_headers(config, exchange.headers)
    exchange.response_headers.append((b"retry-after", b"%d" % math.ceil(wait_secs)))
    text = "Too many requests have come from this address (limits.oauth_requests_per_minute). Try again."
    await exchange.respond(
        429, jsonrpc.encode({"error": "temporarily_unavailable", "error_description": text})
    )


async def serve_metadata(config: Config, document: Json, exchange: Exchange) -> None:
    exchange.response_headers += origin.cors_headers(config, exchange.headers)
    if exchange.method == "OPTIONS":
        await exchange.respond(204)
    elif exchange.method in ("GET", "HEAD"):
        await exchange.respond(200, jsonrpc.encode(document))
    else:
        raise exchange.wrong_method(("GET", "HEAD"), "This path takes GET")
