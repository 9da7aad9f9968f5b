"""The parts of the authorization server."""

from collections.abc import Callable
from typing import NamedTuple

from gateway.config.model import Config, SignIn
from gateway.protocol.jsonrpc import Json
from gateway.sign_in.authorization import Authorizations
from gateway.sign_in.clients import AUTH_METHODS, GRANT_TYPES, Clients
from gateway.sign_in.service import SignInService
from gateway.sign_in.tokens import TokenIssuer
from gateway.store.encryption import Sealer


class AuthorizationServer(NamedTuple):
    """What the routes in `web/oauth/` use."""

    sign_in: SignInService
    clients: Clients
    authorizations: Authorizations
    issuer: TokenIssuer
    public_url: Callable[[], str]


def build(
    sign_in: SignInService, sealer: Sealer, config: Callable[[], Config], public_url: Callable[[], str]
) -> AuthorizationServer:
    clients = Clients(sealer, config)
    authorizations = Authorizations(clients, sign_in.directory, public_url)
    return AuthorizationServer(sign_in, clients, authorizations, TokenIssuer(sign_in, public_url), public_url)


def metadata(public_url: str, settings: SignIn) -> Json:
    """By RFC 8414."""
    return {
        "issuer": public_url,
        "authorization_endpoint": f"{public_url}/oauth/authorize",
        "token_endpoint": f"{public_url}/oauth/token",
        "registration_endpoint": f"{public_url}/oauth/register",
        "revocation_endpoint": f"{public_url}/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": settings.client_metadata_documents,
        "authorization_response_iss_parameter_supported": True,
    }
