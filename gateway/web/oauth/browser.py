"""The pages that a browser passes through: to the provider, back, and on to a client or the console."""

import hmac
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from quart import Blueprint, Response, request

from gateway.auth.console_sessions import ConsoleSessions
from gateway.auth.credentials import digest_of
from gateway.errors import StateError
from gateway.net.oauth_client import error_code, with_query
from gateway.policy import redirects, resources
from gateway.sign_in.authorization import Authorizations
from gateway.sign_in.errors import AccessDenied, OAuthError, ProviderUnavailable
from gateway.sign_in.service import SignInService
from gateway.store import people
from gateway.store.people import Person
from gateway.web.admin import session
from gateway.web.oauth.common import as_oauth_error, page, redirect, single_values
from gateway.web.oauth.flows import Flow, FlowCookies
from gateway.web.site_events import note_principal, note_refusal

log = logging.getLogger("gateway")

_CONSOLE_PAGE = re.compile(r"#/[\w/%.~@?=&+-]{0,300}", re.ASCII)


@dataclass(frozen=True)
class BrowserRoutes:
    """Each method is a step of a flow. An error goes to the flow's client if it has one, and else onto a page."""

    sign_in: SignInService
    authorizations: Authorizations
    console_sessions: ConsoleSessions
    flows: FlowCookies
    public_url: Callable[[], str]

    def blueprint(self) -> Blueprint:
        routes = Blueprint("sign_in", __name__, template_folder="templates")
        routes.before_request(self._require_sign_in)
        routes.get("/console/sign-in")(self._begin_for_console)
        routes.get("/oauth/authorize")(self._begin_for_client)
        routes.get("/oauth/callback")(self._return_from_provider)
        routes.get("/oauth/consent")(self._ask_consent)
        routes.post("/oauth/consent")(self._take_consent)
        for kind in (OAuthError, StateError):
            routes.register_error_handler(kind, self._show_error)
        return routes

    async def _require_sign_in(self) -> None:
        if not self.sign_in.is_on:
            raise OAuthError("invalid_request", "This gateway has no sign-in configured.", 404)

    async def _begin_for_console(self) -> Response:
        wanted = request.args.get("next", "")
        wanted = wanted if _CONSOLE_PAGE.fullmatch(wanted) else ""
        # The provider sends the browser back to public_url, so the flow's cookie must be set there.
        # Only once, since a proxy may rewrite Host.
        if request.host.lower() != urlsplit(self.public_url()).netloc.lower() and "moved" not in request.args:
            return redirect(
                with_query(f"{self.public_url()}/console/sign-in", {"moved": "1", "next": wanted or None})
            )
        return await self.go_to_provider(Flow(page=f"/console{wanted}"))

    async def _begin_for_client(self) -> Response:
        params = single_values(request.args)
        flow = Flow(await self.authorizations.identify(params))
        assert flow.authorization is not None
        try:
            flow.authorization = self.authorizations.complete(flow.authorization, params)
            return await self.go_to_provider(flow)
        except OAuthError as error:
            # Anyone can register a website, so this would send people there with no click (RFC 9700, 4.11.2).
            if not redirects.is_local(flow.authorization.redirect_uri):
                raise
            return await self._fail(flow, error)

    async def go_to_provider(self, flow: Flow) -> Response:
        url = await self.sign_in.provider.authorization_url(
            self._callback_url, flow.id, flow.nonce, flow.verifier
        )
        return self.flows.save(redirect(url), flow)

    async def _return_from_provider(self) -> Response:
        params = single_values(request.args)
        flow = self.flows.load(params.get("state", ""))
        try:
            person = await self._signed_in_person(flow, params)
            return self.flows.remember(await self._continue_as(person, flow), person.id)
        except (OAuthError, StateError) as error:
            return await self._fail(flow, as_oauth_error(error))

    async def _continue_as(self, person: Person, flow: Flow) -> Response:
        note_principal(self.sign_in.directory.people.principal_for(person))
        if flow.authorization is None:
            response = redirect(self.public_url() + flow.page)
            await session.open_for_person(self.console_sessions, response, person, self.public_url())
            return self.flows.clear(response, flow)
        if await self.authorizations.has_consent(person, flow.authorization):
            return self.flows.clear(
                redirect(await self.authorizations.allow(person.id, flow.authorization)), flow
            )
        flow.person_id = person.id
        return self.flows.save(redirect(f"{self.public_url()}/oauth/consent?flow={flow.id}"), flow)

    async def _signed_in_person(self, flow: Flow, params: dict[str, str]) -> Person:
        await self.sign_in.provider.check_issuer(params.get("iss"))
        if "error" in params or "code" not in params:
            code = error_code(params.get("error")) or "no code"
            log.warning(
                "the identity provider refused a sign-in: %s: %.300s",
                code,
                params.get("error_description", ""),
            )
            if code == "access_denied":
                raise AccessDenied(
                    "The sign-in was cancelled, or the identity provider does not let you use the gateway."
                )
            raise ProviderUnavailable(f"answered {code}; the gateway's log has its explanation")
        return await self.sign_in.finish_sign_in(
            params["code"], self._callback_url, flow.verifier, flow.nonce
        )

    async def _ask_consent(self) -> Response:
        flow = self.flows.load(request.args.get("flow", ""))
        person = await self.sign_in.directory.database.read(people.get, flow.person_id or "")
        if not (person and (asked := flow.authorization)):
            raise OAuthError("invalid_request", "This sign-in has not been finished. Start it again.")
        return await page(
            "consent.html",
            flow=flow,
            person=person.name,
            client=asked.client_name,
            publisher=asked.client_host,
            destination=redirects.shown_host(asked.redirect_uri),
            is_local=redirects.is_local(asked.redirect_uri),
            server=asked.resource.partition(f"{resources.MCP}/servers/")[2],
        )

    async def _take_consent(self) -> Response:
        form = single_values(await request.form)
        flow = self.flows.load(form.get("flow", ""))
        is_ours = hmac.compare_digest(digest_of(form.get("csrf", "")), digest_of(flow.csrf))
        if not (is_ours and flow.person_id and flow.authorization):
            raise OAuthError(
                "invalid_request", "This form did not come from the gateway. Start the sign-in again.", 403
            )
        try:
            if form.get("decision") != "allow":
                raise AccessDenied("The user did not allow access.")
            return self.flows.clear(
                redirect(await self.authorizations.allow(flow.person_id, flow.authorization)), flow
            )
        except (OAuthError, StateError) as error:
            return await self._fail(flow, as_oauth_error(error))

    async def _fail(self, flow: Flow, error: OAuthError) -> Response:
        note_refusal(str(error))
        if flow.authorization is None:
            return self.flows.clear(await self._show_error(error), flow)
        _log_if_unavailable(error)
        return self.flows.clear(redirect(self.authorizations.refuse(flow.authorization, error)), flow)

    async def _show_error(self, raised: OAuthError | StateError) -> Response:
        _log_if_unavailable(error := as_oauth_error(raised))
        return await page("error.html", 400 if error.status == 401 else error.status, error=error)

    @property
    def _callback_url(self) -> str:
        return f"{self.public_url()}/oauth/callback"


def _log_if_unavailable(error: OAuthError) -> None:
    if error.status == 503:
        log.warning("a sign-in failed: %s", error)
