"""Tells the audit stream who makes a request to one of Quart's routes, and which requests are refused."""

from http import HTTPStatus

from quart import Quart, Response, g, request

from gateway import logs
from gateway.auth.principal import Principal
from gateway.observability.audit_stream import REFUSAL_STATUSES, AuditStream, acting
from gateway.store import events


def add_hooks(site: Quart, stream: AuditStream) -> None:
    @site.before_request
    async def note_origin() -> None:
        events.actor.set({**events.GATEWAY, "address": _address(), "request_id": logs.request_id.get()})

    @site.after_request
    async def record_refusal(response: Response) -> Response:
        status, reason = response.status_code, g.get("refusal")
        # The console's first request always asks whether anyone is logged in.
        is_probe = status == 401 and request.method == "GET" and request.path.endswith("/api/session")
        if reason or (
            status in REFUSAL_STATUSES and not (is_probe and "authorization" not in request.headers)
        ):
            reason = reason or HTTPStatus(status).phrase
            stream.record_refusal(status, reason, request.path, _address(), g.get("who", {}))
        return response


def note_principal(principal: Principal) -> None:
    """The events of this request are theirs."""
    g.who = acting(principal)
    events.actor.set({**events.actor.get(), **g.who})


def note_refusal(reason: str) -> None:
    """For a refusal that its status does not show or explain, as in OAuth's redirects."""
    g.refusal = reason


def _address() -> str:
    return (request.scope.get("client") or ("",))[0]
