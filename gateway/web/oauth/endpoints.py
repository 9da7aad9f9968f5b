"""The endpoints that MCP clients call themselves: register, token and revoke."""

from urllib.parse import unquote_plus

from quart import Blueprint, Response, request
from quart.typing import ResponseReturnValue

from gateway.auth.credentials import digest_of
from gateway.errors import StateError
from gateway.protocol import jsonrpc
from gateway.reload.manager import ConfigManager
from gateway.sign_in.clients import Clients
from gateway.sign_in.errors import OAuthError
from gateway.sign_in.tokens import TokenIssuer
from gateway.web import origin
from gateway.web.oauth.common import as_oauth_error, single_values
from gateway.web.site_events import note_refusal


def build_endpoints(config_manager: ConfigManager, clients: Clients, issuer: TokenIssuer) -> Blueprint:
    routes = Blueprint("oauth", __name__, url_prefix="/oauth")

    @routes.before_request
    async def answer_preflight() -> ResponseReturnValue | None:
        if config_manager.config.sign_in is None:
            raise OAuthError("invalid_request", "This gateway has no sign-in configured.", 404)
        return ("", 204) if request.method == "OPTIONS" else None

    @routes.route("/register", methods=["POST", "OPTIONS"])
    async def register() -> ResponseReturnValue:
        try:
            metadata = jsonrpc.decode(await request.data, 16)
        except ValueError:
            metadata = None
        if not isinstance(metadata, dict):
            raise OAuthError("invalid_client_metadata", "The body must be a JSON object.")
        return clients.register(metadata), 201

    @routes.route("/token", methods=["POST", "OPTIONS"])
    async def issue_tokens() -> ResponseReturnValue:
        return await issuer.issue(*await authenticated_form())

    @routes.route("/revoke", methods=["POST", "OPTIONS"])
    async def revoke() -> ResponseReturnValue:
        await issuer.revoke(*await authenticated_form())
        return {}

    async def authenticated_form() -> tuple[str, dict[str, str]]:
        """The digest of the client's id, and the request's parameters."""
        if request.mimetype != "application/x-www-form-urlencoded":
            raise OAuthError("invalid_request", "The body must be application/x-www-form-urlencoded.")
        form, basic = single_values(await request.form), request.authorization
        client_id, secret = form.get("client_id", ""), form.get("client_secret")
        if basic and basic.type == "basic":
            named, secret = unquote_plus(basic.username or ""), unquote_plus(basic.password or "")
            client_id = named if client_id in ("", named) else ""
        clients.authenticate(client_id, secret)
        return digest_of(client_id), form

    @routes.errorhandler(OAuthError)
    @routes.errorhandler(StateError)
    async def describe(raised: OAuthError | StateError) -> ResponseReturnValue:
        error = as_oauth_error(raised)
        if error.code in ("invalid_grant", "invalid_client"):
            note_refusal(str(error))
        headers = {
            401: {"www-authenticate": 'Basic realm="gateway"'},
            429: {"retry-after": "5"},
            503: {"retry-after": "5"},
        }
        return (
            {"error": error.code, "error_description": str(error)},
            error.status,
            headers.get(error.status, {}),
        )

    @routes.after_request
    async def add_headers(response: Response) -> Response:
        sent = {name.lower(): value for name, value in request.headers.items()}
        for name, value in origin.cors_headers(config_manager.config, sent):
            response.headers[name.decode()] = value.decode("latin-1")
        response.headers.update({"cache-control": "no-store", "pragma": "no-cache"})
        return response

    return routes
