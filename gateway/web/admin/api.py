"""The admin API's front door: who may enter, and how errors look."""

from quart import Blueprint
from quart.typing import ResponseReturnValue

from gateway.errors import Conflict, NotFound, OperatorError, StateError
from gateway.service.core import Core
from gateway.web.admin import approvals, history
from gateway.web.admin.common import bearer_token, error_reply, unauthorized

_STATUSES = {NotFound: (404, "not_found"), Conflict: (409, "conflict"), StateError: (503, "unavailable")}


def build_api(core: Core) -> Blueprint:
    api = Blueprint("admin", __name__, url_prefix="/console/api")

    @api.before_request
    async def admit() -> ResponseReturnValue | None:
        return None if core.keyring.is_admin(bearer_token()) else unauthorized("the admin token")

    @api.errorhandler(OperatorError)
    async def explain(error: OperatorError) -> ResponseReturnValue:
        return error_reply(*_STATUSES.get(type(error), (400, "invalid")), str(error))

    approvals.add_routes(api, core)
    history.add_routes(api, core)
    return api
