"""The audit log and the revisions."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from gateway.protocol.jsonrpc import Json
from gateway.web.admin.models.base import Model, PageQuery, optional


class Call(Model):
    """One entry of the audit log. It has arguments and a result only if the config keeps them."""

    id: int
    at: datetime
    request_id: str
    key: str
    person: str | None
    person_id: str | None
    client: str | None
    address: str | None
    server: str | None
    tool: str
    outcome: str
    duration_ms: float
    request_bytes: int
    result_bytes: int
    withheld_bytes: int = Field(description="What the result budget held back.")
    approval_id: str | None
    parent: str | None = Field(description="For a call made by code, the request id of its `run_code`.")
    arguments: Json = optional()
    result: Json = optional()
    content_omitted: Literal["backlog", "quota"] = optional()


class CallOutcome(Model):
    """A way in which a call can end, and whether it counts as an error."""

    name: str
    failed: bool


class CallFilters(Model):
    """Which calls match."""

    key: str = optional()
    person: str = optional()
    person_id: str = optional()
    client: str = optional()
    address: str = optional()
    server: str = optional()
    tool: str = optional()
    outcome: str = optional(description="An outcome, or `failed` for all that count as errors.")
    approval_id: str = optional()
    request_id: str = optional()
    parent: str = optional()
    since: datetime = optional()
    until: datetime = optional()


class CallQuery(PageQuery, CallFilters):
    """Which page of the matching calls to list."""


class Revision(Model):
    """One accepted change to the config."""

    number: int
    at: datetime
    author: str = Field(description="A person's name, `console` for the admin token, or `file`.")
    summary: str


class RevisionDiff(Revision):
    """A revision, with its difference from the one before."""

    diff: str
