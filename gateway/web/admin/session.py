"""Who may enter: the admin token, or a login cookie with its CSRF token and a role that the route allows."""

import hmac
from typing import cast

from quart import Blueprint, Response, current_app, g, jsonify, request
from quart.typing import ResponseReturnValue

from gateway.admin.validation import invalid
from gateway.auth.authenticator import Authenticator
from gateway.auth.console_sessions import LOGIN_SECS, ConsoleSessions
from gateway.auth.credentials import digest_of
from gateway.auth.principal import Principal
from gateway.errors import Forbidden
from gateway.reload.manager import ConfigManager
from gateway.store.people import Person
from gateway.web.admin.common import (
    PREFIX,
    current_principal,
    error_reply,
    json_body,
    request_token,
    unauthorized,
)
from gateway.web.admin.models.logins import Login, LoginOptions, NewSession, Session
from gateway.web.admin.operation import Operation, operation_of
from gateway.web.http.exchange import ON_AUTHENTICATED, Scope
from gateway.web.site_events import note_principal

# A browser gets this name with the state's suffix. Scripts also get the bare name, which they may rely on.
COOKIE = "gateway_console"


async def authenticate_admin(authenticator: Authenticator, token: str) -> Principal | None:
    # The router has already applied `trusted_proxies`.
    address = (request.scope.get("client") or ("",))[0]
    if principal := await authenticator.authenticate_admin(token, address):
        _mark_connection_authenticated()
        note_principal(principal)
    return principal


def _mark_connection_authenticated() -> None:
    """So that it is not closed to make room for connections that have shown no credential."""
    cast(Scope, request.scope)["extensions"][ON_AUTHENTICATED]()


async def open_for_person(
    logins: ConsoleSessions, response: Response, person: Person, public_url: str
) -> None:
    name = COOKIE + logins.cookie_suffix
    _set_cookie(response, name, await logins.open_for(person), public_url.startswith("https:"))


def person_cookie(secure: bool, suffix: str) -> str:
    """Set at any sign-in, for the pages that other sites link to. The console's cookie is not sent to those."""
    return f"{'__Host-' if secure else ''}gateway_person{suffix}"


def _set_cookie(response: Response, name: str, value: str, secure: bool) -> None:
    response.set_cookie(
        name,
        value,
        LOGIN_SECS,
        path=request.root_path + PREFIX,
        secure=secure,
        httponly=True,
        samesite="Strict",
    )


def add_routes(
    api: Blueprint, authenticator: Authenticator, logins: ConsoleSessions, manager: ConfigManager
) -> None:
    own_name = COOKIE + logins.cookie_suffix

    def cookie() -> str:
        return request.cookies.get(own_name) or request.cookies.get(COOKIE, "")

    def cookie_names() -> tuple[str, ...]:
        return (own_name,) if "origin" in request.headers else (own_name, COOKIE)

    @api.before_request
    async def admit() -> ResponseReturnValue | None:
        operation = operation_of(current_app.view_functions[request.endpoint or ""])
        if operation.access == "public":
            return None
        if token := request_token():
            g.principal = await authenticate_admin(authenticator, token)
            return None if g.principal else unauthorized("the admin token")
        if (login := await logins.find(cookie())) is None:
            return unauthorized("the admin token")
        g.principal = login.principal
        note_principal(login.principal)
        _mark_connection_authenticated()
        sent = request.headers.get("x-csrf-token", "")
        is_read = request.method in ("GET", "HEAD")
        if not (is_read or hmac.compare_digest(digest_of(sent), digest_of(login.csrf))):
            return error_reply(403, "csrf", "Send the login's CSRF token in the header X-CSRF-Token.")
        if not operation.allows(login.principal.role):
            roles = "admin or auditor" if operation.access == "auditor" else "admin"
            raise Forbidden(f"This needs the role {roles}.")
        return None

    @api.get("/login-options")
    @Operation("See whether people can sign in", LoginOptions, access="public")
    async def read_login_options() -> ResponseReturnValue:
        return {"sign_in": authenticator.people.settings is not None}

    @api.post("/session")
    @Operation("Log in, and get a cookie", NewSession, body=Login, access="public")
    async def log_in() -> ResponseReturnValue:
        token = (await json_body()).get("token")
        if not isinstance(token, str):
            raise invalid("token", "is required, as text")
        if not await authenticate_admin(authenticator, token.strip()):
            return error_reply(401, "unauthorized", "That is not the admin token.")
        await logins.close(cookie())
        value, csrf = await logins.open()
        # Behind a proxy that ends TLS, only the browser's own origin tells.
        secure = request.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response = jsonify(csrf=csrf)
        for name in cookie_names():
            _set_cookie(response, name, value, secure)
        return response

    @api.get("/session")
    @Operation("Read who is logged in, and the CSRF token", Session, access="everyone")
    async def read_session() -> ResponseReturnValue:
        login, principal = await logins.find(cookie()), current_principal()
        return {
            "csrf": login.csrf if login else None,
            "person": principal.name if principal.kind == "person" else None,
            "person_id": principal.id if principal.kind == "person" else None,
            "role": principal.role,
            "public_url": manager.config.public_url,
        }

    @api.delete("/session")
    @Operation("Log out", statuses=(204,), access="everyone")
    async def log_out() -> Response:
        await logins.close(cookie())
        response = Response("", 204)
        for name in cookie_names():
            response.delete_cookie(name, path=request.root_path + PREFIX)
        for secure in (False, True):
            if (name := person_cookie(secure, logins.cookie_suffix)) in request.cookies:
                response.delete_cookie(name, secure=secure)
        return response
