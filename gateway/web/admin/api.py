"""The admin API's routes, and how its errors look."""

from quart import Blueprint
from quart.typing import ResponseReturnValue

from gateway.errors import ConfigError, Conflict, NotFound, OperatorError, StateError
from gateway.service.admin.common import Stale
from gateway.service.admin.logins import GAP_SECS, MOST_WAITING, Brake, Slowed
from gateway.service.core import Core
from gateway.web.admin import approvals, explanations, history, keys, objects, pins, session, workbench
from gateway.web.admin.common import error_reply

PREFIX = "/console/api"

_STATUSES = {
    NotFound: (404, "not_found"),
    Conflict: (409, "conflict"),
    Stale: (412, "stale"),
    Slowed: (429, "slowed"),
    StateError: (503, "unavailable"),
}
_MOST_PROBLEMS = 100


def build_api(core: Core, brake: Brake) -> Blueprint:
    api = Blueprint("admin", __name__, url_prefix=PREFIX)
    session.add_routes(api, core, brake)
    for resource in (objects, keys, approvals, history, workbench, pins, explanations):
        resource.add_routes(api, core)
    return api


async def explain(error: OperatorError) -> ResponseReturnValue:
    body, status = error_reply(*_STATUSES.get(type(error), (400, "invalid")), str(error))
    if isinstance(error, ConfigError):
        fields: dict[str, str] = {}
        for problem in error.problems[:_MOST_PROBLEMS]:
            fields.setdefault(problem.field, ". ".join(filter(None, (problem.message, problem.fix))))
        body["error"]["message"] = "; ".join(
            f"{name}: {text}" if name else text for name, text in fields.items()
        )
        body["error"]["fields"] = {name: text for name, text in fields.items() if name}
    return body, status, {"retry-after": f"{MOST_WAITING * GAP_SECS:.0f}"} if status == 429 else {}
