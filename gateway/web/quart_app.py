"""The routes that Quart serves: the console, its API, sign-in and the metrics."""

from typing import Any

from quart import Response, request
from quart.typing import ResponseReturnValue
from quart_trio import QuartTrio
from quart_trio.wrappers import TrioRequest
from werkzeug.exceptions import HTTPException

from gateway.admin.api import AdminApi
from gateway.auth.credentials import digest_of
from gateway.config.model import MIB
from gateway.errors import OperatorError
from gateway.sign_in.server import AuthorizationServer
from gateway.web import console, site_events
from gateway.web.admin import api
from gateway.web.admin.common import PREFIX, request_token, unauthorized
from gateway.web.admin.session import authenticate_admin
from gateway.web.oauth.browser import BrowserRoutes
from gateway.web.oauth.common import MAX_BODY_BYTES
from gateway.web.oauth.connect import ConnectRoutes
from gateway.web.oauth.endpoints import build_endpoints
from gateway.web.oauth.flows import FlowCookies

# A document of 32 MiB grows by its JSON escapes. A login needs no token, so it gets little room.
_BODY_LIMITS = {f"{PREFIX}/documents": 66 * MIB, f"{PREFIX}/session": 16 * 1024}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def build_site(admin: AdminApi, oauth: AuthorizationServer) -> QuartTrio:
    site = QuartTrio("gateway", static_folder=None)

    class Request(TrioRequest):
        def __init__(self, method: str, scheme: str, path: str, *others: Any, **options: Any) -> None:
            usual = (
                MAX_BODY_BYTES
                if path.startswith("/oauth/")
                else admin.config_manager.config.limits.max_request_bytes
            )
            options["max_content_length"] = _BODY_LIMITS.get(path, usual)
            super().__init__(method, scheme, path, *others, **options)

    site.request_class = Request
    site.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    site.json.sort_keys = False  # type: ignore[attr-defined]
    site_events.add_hooks(site, admin.audit.stream)
    site.register_blueprint(api.build_api(admin))
    site.register_error_handler(OperatorError, api.describe_error)
    console.add_routes(site)
    flows = FlowCookies(admin.config_manager.sealer, oauth.public_url)
    browser = BrowserRoutes(
        oauth.sign_in, oauth.authorizations, admin.console_sessions, flows, oauth.public_url
    )
    site.register_blueprint(browser.blueprint())
    connect = ConnectRoutes(admin.accounts, admin.upstream_oauth, admin.fleet, oauth.sign_in, browser, flows)
    site.register_blueprint(connect.blueprint())
    site.register_blueprint(build_endpoints(admin.config_manager, oauth.clients, oauth.issuer))

    @site.after_request
    async def keep_private(response: Response) -> Response:
        if request.path.startswith(PREFIX):
            response.headers["cache-control"] = "no-store"
            response.headers["x-content-type-options"] = "nosniff"
        return response

    @site.after_request
    async def declare_utf8(response: Response) -> Response:
        if response.content_type == "application/json":  # some clients would take it for Latin-1
            response.content_type = "application/json; charset=utf-8"
        return response

    @site.get("/metrics")
    async def metrics() -> ResponseReturnValue:
        token, own = request_token(), admin.config_manager.config.metrics_token
        is_own = own and digest_of(token) == digest_of(own.get_secret_value())
        if not (is_own or await authenticate_admin(admin.authenticator, token)):
            return unauthorized("the metrics token or the admin token")
        return await admin.metrics.scrape(), 200, {"content-type": _METRICS_TYPE}

    @site.errorhandler(HTTPException)
    async def explain(error: HTTPException) -> ResponseReturnValue:
        code = error.name.lower().replace(" ", "_")
        not_found = f"Nothing is here. The MCP endpoint is {request.root_path}/mcp."
        message = not_found if error.code == 404 else error.description
        return {"error": {"code": code, "message": message}}, error.code or 500

    return site
