"""People, and their clients and accounts."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from gateway.policy.people import Role
from gateway.web.admin.models.base import Model, PageQuery, optional
from gateway.web.admin.models.objects import AccountState


class Grant(Model):
    """A person's connected client, or personal key."""

    id: str
    name: str
    created_at: datetime
    expires_at: datetime
    last_used_at: datetime | None
    key: str = optional(description="The secret. Only in the reply that creates a personal key.")


class Person(Model):
    """Someone who has signed in. `groups` are the provider's."""

    id: str
    name: str
    subject: str
    groups: list[str]
    key_groups: list[str]
    role: Role | None
    status: Literal["active", "blocked", "signed_out", "no_key_group"]
    blocked: bool
    refusal: str | None = Field(description="Why they can use no tools now.")
    signed_in_at: datetime
    last_used_at: datetime | None
    clients: list[Grant]
    keys: list[Grant]


class PeopleQuery(PageQuery):
    """Which people to list."""

    search: str = optional(description="Part of a name or of a group at the provider, or a whole id.")
    blocked: Literal["true"] = optional()


class OwnAccess(Person):
    """Oneself, and the address to give a client."""

    mcp_url: str
    portable: bool = Field(description="Whether one's tools have portable names.")


class OwnAccount(AccountState):
    """One's own account at an upstream."""

    upstream: str
    type: Literal["oauth", "token", "exchange", "assertion"]
    automatic: bool = Field(description="Whether it follows from the sign-in, with nothing to connect.")
    allowed: bool = Field(description="False if one's groups no longer allow the upstream.")
    offered: bool = Field(description="Whether the gateway may list tools and check health with it.")


class NewPersonalKey(Model):
    """A key that acts as its owner."""

    name: str
    expires_at: datetime = optional(description="Within a year. By default, in 30 days.")
