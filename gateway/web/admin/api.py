"""The admin API's routes, and how its errors look."""

from quart import Blueprint
from quart.typing import ResponseReturnValue

from gateway.admin.accounts import AccountAdmin
from gateway.admin.api import AdminApi
from gateway.admin.validation import Stale
from gateway.auth.login_throttle import GAP_SECS, MOST_WAITING, TooManyAttempts
from gateway.errors import ConfigError, Conflict, Forbidden, NotFound, OperatorError, StateError
from gateway.web.admin import (
    accounts,
    approvals,
    console_support,
    explain,
    history,
    keys,
    labels,
    objects,
    openapi,
    people,
    pins,
    session,
)
from gateway.web.admin.common import PREFIX, error_reply

_STATUSES = {
    Forbidden: (403, "forbidden"),
    NotFound: (404, "not_found"),
    Conflict: (409, "conflict"),
    Stale: (412, "stale"),
    TooManyAttempts: (429, "slowed"),
    StateError: (503, "unavailable"),
}
_MOST_PROBLEMS = 100


def build_api(admin: AdminApi) -> Blueprint:
    api = Blueprint("admin", __name__, url_prefix=PREFIX)
    session.add_routes(api, admin.authenticator, admin.console_sessions, admin.config_manager)
    objects.add_routes(api, admin.objects, admin.upstreams, admin.keys)
    keys.add_routes(api, admin.keys)
    people.add_routes(api, admin.people)
    accounts.add_routes(api, AccountAdmin(admin.accounts, admin.fleet, admin.config_manager))
    approvals.add_routes(api, admin.approvals, admin.authenticator.people)
    history.add_routes(api, admin.database, admin.audit, admin.config_manager)
    console_support.add_routes(
        api, admin.config_manager, admin.fleet, admin.overview, admin.playground, admin.documents
    )
    pins.add_routes(api, admin.database, admin.config_manager, admin.pins)
    explain.add_routes(
        api, admin.config_manager, admin.fleet, admin.playground.callers, admin.labels.registry
    )
    labels.add_routes(api, admin.labels)
    openapi.add_routes(api)
    return api


async def describe_error(error: OperatorError) -> ResponseReturnValue:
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
