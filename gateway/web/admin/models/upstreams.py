"""An upstream's tools, timeline, pins and OpenAPI document."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from gateway.policy.approval import Approver
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.models.base import Model, optional
from gateway.web.admin.models.objects import BreakerState


class Tool(Model):
    """A tool of a server or an API."""

    name: str
    dotted: str
    description: str
    inputSchema: Json
    annotations: Json
    enabled: bool
    approver: Approver | None


class BreakerChange(Model):
    """One change of a circuit breaker's state."""

    at: datetime
    state: BreakerState
    reason: str


class TimelineEvent(Model):
    """One change of an upstream's health or breaker, a pause or a restart."""

    at: datetime
    kind: Literal["health", "breaker", "pause", "restart"]
    state: str
    reason: str
    by: str | None = Field(description="A person's name, `console` for the admin token, or `shell`.")
    place: str | None = Field(description="The host or worker that saw it, where there are several.")


class UpstreamAction(Model):
    """Why it is done, for the timeline."""

    reason: str | None = optional()


class ToolChange(Model):
    """A new or changed tool that pinning holds back."""

    server: str
    tool: str
    change: Literal["new", "changed"]
    diff: str
    digest: str


class ToolAcceptance(Model):
    """Accepts only the definition with this digest, if one is given."""

    digest: str = optional()


class UpgradeAcceptance(Model):
    """The digest that was shown, by tool."""

    digests: dict[str, str]


class ConnectLink(Model):
    """Where an account is connected."""

    url: str


class AcceptedTool(Model):
    """The tool that is no longer held back."""

    server: str
    tool: str
    accepted: bool


class NewDocument(Model):
    """An OpenAPI document, as JSON or YAML text."""

    filename: str
    content: str


class DocumentInUse(Model):
    """An API's uploaded document, and the name that the export gives its file."""

    api: str
    filename: str


class ApiOperation(Model):
    """An operation of an OpenAPI document, and whether it can become a tool."""

    operation_id: str | None
    method: str | None
    path: str
    summary: str
    supported: bool
    reason: str | None
    needs: list[str]


class StoredDocument(Model):
    """An uploaded document. `document` is the value for an API's field of that name."""

    document: str
    title: str
    base_url: str | None
    operations: list[ApiOperation]
