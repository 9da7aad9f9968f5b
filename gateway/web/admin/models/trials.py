"""Trying things out: connection tests, previews, the playground and `explain`."""

from typing import Literal

from pydantic import Field

from gateway.admin.access_review import ACTIONS, REVIEWED_SECTIONS
from gateway.admin.playground import PLAYGROUND_METHODS
from gateway.policy.approval import Approver
from gateway.policy.rules import Action
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.models.base import Model, optional


class ToolSummary(Model):
    """A tool's name and description."""

    name: str
    description: str


class ConnectionTest(Model):
    """Whether a server answered, and its tools."""

    ok: bool
    needs_account: bool = Field(description="It answered, but lists its tools only to an account.")
    reason: str | None
    note: str | None = Field(description="What a test that passed could not show.")
    detail: str
    tools: list[ToolSummary]


class PreviewedRule(Model):
    """A rule that a call of a tool can meet."""

    index: int
    action: Action
    conditional: bool = Field(description="False if it matches every call.")


class PreviewedTool(Model):
    """How a key group's ACL, rules and budget treat one tool."""

    server: str
    tool: str
    name: str
    listed_name: str = Field(description="The name that the group's clients see, once it is allowed.")
    allowed: bool = Field(description="By the ACL. A rule may still deny its calls.")
    field: str | None
    pattern: str | None
    listed: bool
    described: bool
    tokens: int
    needs_approval: bool = Field(description="By the tool's own settings, whatever the rules say.")
    rules: list[PreviewedRule]


class UnmatchedPattern(Model):
    """A pattern or a tag that matches nothing."""

    field: str
    pattern: str
    message: str


class Finding(Model):
    """A way in which a planted instruction could leak data through a group. The message follows its name."""

    level: Literal["warning", "note"]
    message: str


class Preview(Model):
    """The tools that a key group would get, and what its list would cost."""

    tools: list[PreviewedTool]
    tokens: int
    whole_tokens: int
    budget: int | None
    unavailable: list[str] = Field(description="Upstreams that are down or paused, and so in no list.")
    unmatched: list[UnmatchedPattern]
    exposure: list[Finding]
    rule_arguments: list[list[str]] = Field(description="For each rule, the arguments of its tools.")


class ReviewRequest(Model):
    """A write to a server, an API or a key group, or a change to a key."""

    action: str = Field(json_schema_extra={"enum": [*ACTIONS]})
    section: str = Field(json_schema_extra={"enum": [*REVIEWED_SECTIONS]})
    name: str
    fields: Json = optional(description="The body that the write would have.")
    etag: str = optional(description="What the write would send as If-Match.")


class Review(Model):
    """What a write would allow that is not allowed now."""

    widens: bool
    gains: list[str] = Field(description="In the words of `check --against`.")
    more_gains: int = Field(description="How many are left out of `gains`.")
    unmatched: list[str] = Field(description="New exact names that require approval, but match no tool.")


class PlaygroundRequest(Model):
    """An MCP request to make as the key or person of that name. `person` never means a key."""

    key: str = optional()
    person: str = optional()
    method: str = Field(json_schema_extra={"enum": [*PLAYGROUND_METHODS]})
    params: Json = optional()


class PlaygroundReply(Model):
    """The request's JSON-RPC result or error."""

    duration_ms: float
    result: Json = optional()
    error: Json = optional()


class ExplainRequest(Model):
    """A call to explain, by the key or person of that name. `person` never means a key."""

    key: str = optional()
    person: str = optional()
    tool: str
    arguments: Json | None = None
    after: list[str] | None = Field(None, description="Labels to suppose, in place of those held now.")


class Explanation(Model):
    """Whether a call would be allowed, and which setting decides it."""

    allowed: bool
    verdict: Literal["allow", "approve", "deny"]
    approver: Approver | None
    field: str | None
    pattern: str | None
    sentence: str
    depends_on: list[str]
    labels: list[str] = Field(description="Those that the tool's content carries.")
    after: list[str] = Field(description="Those that the caller is taken to hold.")
    by_name: bool
    group: str | None
    approvers: list[list[str]]
