"""The routes that Quart serves: all but the MCP endpoint."""

from quart.typing import ResponseReturnValue
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException

from gateway.service.core import Core
from gateway.service.keyring import digest_of
from gateway.web.admin.api import build_api
from gateway.web.admin.common import bearer_token, unauthorized


def build_site(core: Core) -> QuartTrio:
    site = QuartTrio("gateway", static_folder=None)
    site.config["MAX_CONTENT_LENGTH"] = core.config.limits.max_request_bytes

    site.json.sort_keys = False  # type: ignore[attr-defined]
    site.register_blueprint(build_api(core))

    @site.get("/healthz")
    async def alive() -> ResponseReturnValue:
        return {"status": "ok"}

    @site.get("/readyz")
    async def ready() -> ResponseReturnValue:
        if core.draining.is_set():
            return {"status": "draining"}, 503
        if not core.fleet.ready.is_set():
            return {"status": "starting"}, 503
        return {"status": "ready", "config": "reload failed" if core.configurator.failure else "current"}

    @site.get("/metrics")
    async def metrics() -> ResponseReturnValue:
        from gateway.web import prometheus

        token, own = bearer_token(), core.config.metrics_token
        if not (
            core.keyring.is_admin(token) or (own and digest_of(token) == digest_of(own.get_secret_value()))
        ):
            return unauthorized("the metrics token or the admin token")
        return prometheus.render(core), 200, {"content-type": prometheus.CONTENT_TYPE}

    @site.errorhandler(HTTPException)
    async def explain(error: HTTPException) -> ResponseReturnValue:
        code = error.name.lower().replace(" ", "_")
        message = "Nothing is here. The MCP endpoint is /mcp." if error.code == 404 else error.description
        return {"error": {"code": code, "message": message}}, error.code or 500

    return site
