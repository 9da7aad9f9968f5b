"""The admin API's front door: who may enter, and how errors look."""

from quart import Blueprint, request
from quart.typing import ResponseReturnValue

from gateway.errors import Conflict, NotFound, OperatorError, StateError
from gateway.service.core import Core
from gateway.web.admin import approvals
from gateway.web.admin.common import error_reply

_STATUSES = {NotFound: (404, "not_found"), Conflict: (409, "conflict"), StateError: (503, "unavailable")}


def build_api(core: Core) -> Blueprint:
    api = Blueprint("admin", __name__, url_prefix="/console/api")

    @api.before_request
    async def admit() -> ResponseReturnValue | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and core.keyring.is_admin(token.strip()):
            return None
        body, status = error_reply(
            401, "unauthorized", "Send the admin token as `Authorization: Bearer TOKEN`."
        )
        return body, status, {"www-authenticate": "Bearer"}

    @api.errorhandler(OperatorError)
    async def explain(error: OperatorError) -> ResponseReturnValue:
        return error_reply(*_STATUSES.get(type(error), (400, "invalid")), str(error))

    approvals.add_routes(api, core)
    return api
