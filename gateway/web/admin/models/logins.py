"""Logging in to the console."""

from gateway.policy.people import Role
from gateway.web.admin.models.base import Model


class Login(Model):
    """The admin token, to exchange for a cookie."""

    token: str


class NewSession(Model):
    """The CSRF token of a new login."""

    csrf: str


class Session(Model):
    """Who is logged in. `csrf` is null without a cookie, and `person` for the admin token."""

    csrf: str | None
    person: str | None
    person_id: str | None
    role: Role | None
    public_url: str | None


class LoginOptions(Model):
    """Whether /console/sign-in is offered beside the admin token."""

    sign_in: bool
