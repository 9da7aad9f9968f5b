"""The shapes of the admin API's requests and replies. Docstrings and descriptions appear in its OpenAPI document."""

from datetime import datetime
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model

from gateway.admin.access_review import ACTIONS, REVIEWED_SECTIONS
from gateway.admin.playground import PLAYGROUND_METHODS
from gateway.config.introspect import type_at
from gateway.policy.approval import Approver, State
from gateway.policy.people import Role
from gateway.policy.rules import Action
from gateway.protocol.jsonrpc import Json
from gateway.store.traffic import RANGES
from gateway.web.admin.common import MAX_PAGE

Source = Literal["file", "console"]
BreakerState = Literal["closed", "open", "half_open"]


class Model(BaseModel):
    """The base of the models. They are built only when the document is first asked for."""

    model_config = ConfigDict(defer_build=True)


def optional(**options: Any) -> Any:
    """A field that may be absent. Unlike `= None`, it does not say that null is its default."""
    return Field(default_factory=lambda: None, **options)


@cache
def list_of(item: Any) -> type[Model]:
    return create_model(f"{item.__name__}List", __base__=Model, items=list[item])


@cache
def page_of(item: Any) -> type[Model]:
    return create_model(f"{item.__name__}Page", __base__=Model, items=list[item], next_cursor=str | None)


class ErrorDetail(Model):
    """Why a request was refused."""

    code: str
    message: str
    fields: dict[str, str] = optional(description="The cause and the fix, for each refused field.")


class Error(Model):
    """The body of every error reply."""

    error: ErrorDetail


class LimitQuery(Model):
    """The most items to return."""

    limit: int = optional(ge=1, le=MAX_PAGE)


class PageQuery(LimitQuery):
    """Which page to return."""

    cursor: str = optional(description="The next_cursor of the previous page.")


# Logins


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


# Servers, APIs and key groups


class Owned(Model):
    """An object that belongs to the config file or to the console."""

    name: str
    source: Source
    file: str | None
    etag: str


class AccountState(Model):
    """Whether an account at an upstream is connected."""

    connected: bool
    connected_at: datetime | None
    wanted_scopes: list[str] = Field(
        description="What the upstream has asked for. Connect again to grant it."
    )


class LastFailure(Model):
    """The latest call, listing or check that failed."""

    at: datetime
    reason: str


class Processes(Model):
    """A program's running processes, on all workers and nodes."""

    count: int
    memory_bytes: int | None = Field(description="Resident, with their own children's. Null except on Linux.")


class UpstreamStatus(Model):
    """The present state of a server or an API."""

    state: Literal[
        "healthy",
        "unchecked",
        "failing",
        "starting",
        "deferred",
        "unhealthy",
        "circuit_open",
        "paused",
        "disabled",
    ]
    reason: str | None
    detail: str
    tools: int
    held_tools: int
    last_failure: LastFailure | None
    last_answer_at: datetime | None
    processes: Processes | None
    breaker: BreakerState
    in_flight: int
    queued: int
    unmatched_tools: list[str]
    account: AccountState | None = Field(description="The gateway's own, with `per: gateway`.")
    needs_account: bool = Field(description="Whether its tools cannot be listed for lack of an account.")
    warning: str | None


class GroupStatus(Model):
    """A key group's keys and tools, and what its list costs."""

    keys: int
    tools: int
    listed: int
    tokens: int
    reason: str | None
    unmatched: list[str] = Field(description="Its patterns and tags that match nothing.")


class ObjectModels(NamedTuple):
    """The models of one kind of config object: as it is read, created and changed."""

    item: type[Model]
    new: type[Model]
    change: type[Model]


@cache
def object_models(section: str) -> ObjectModels:
    """Derived from the config's own model, so that a new setting needs no change here."""
    settings = type_at((section, ""))
    name, doc = settings.__name__, settings.__doc__
    given: Json = {key: (field.annotation, field) for key, field in settings.model_fields.items()}
    nullable: Json = {
        key: (field.annotation | None, optional() if field.is_required() else field)
        for key, field in settings.model_fields.items()
    }
    status = GroupStatus if section == "key_groups" else UpstreamStatus
    change_doc = "The fields to change. Null resets a field to its default."
    return ObjectModels(
        create_model(f"{name}Item", __base__=Owned, __doc__=doc, status=status, **given),
        create_model(f"New{name}", __base__=Model, __doc__=doc, name=str, **given),
        create_model(f"{name}Change", __base__=Model, __doc__=change_doc, name=(str, optional()), **nullable),
    )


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


# Access keys


class Key(Owned):
    """An access key."""

    group: str
    enabled: bool
    expires_at: datetime | None
    created_at: datetime
    last_used_at: datetime | None
    status: Literal["active", "revoked", "disabled", "expired"]
    key: str = optional(description="The secret. Only in the reply that creates the key.")


class KeyChange(Model):
    """The fields to change. A secret can be chosen only when the key is created."""

    group: str = optional()
    enabled: bool | None = optional()
    expires_at: str | None = optional()
    key: str = optional()
    key_sha256: str = optional()


class NewKey(KeyChange):
    """A key to create. Without `key` or `key_sha256`, the gateway makes the secret."""

    name: str
    group: str


# People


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


# Approvals, the audit log and revisions


class Approval(Model):
    """A call that needs or needed a person's approval. Only `brief` leaves out the optional fields."""

    id: str
    state: State
    key: str
    tool: str
    arguments: Json = optional()
    target: str = optional()
    warning: str | None = optional()
    why: str | None = Field(description="What its caller had read, if a rule with `after` asked for it.")
    question: str = optional()
    approver: Approver
    caller_waiting: bool
    created_at: datetime
    changed_at: datetime
    expires_at: datetime | None
    decided_by: str | None
    reason: str | None
    person: str | None
    client: str | None
    approvers: list[list[str]]
    approved_by: str | None = Field(description="Who had approved it, if it was withdrawn.")
    checked_at: datetime | None
    checked_by: str | None
    check_note: str | None
    may_decide: bool
    own: bool


class Rejection(Model):
    """Why a call is refused. Its caller is told."""

    reason: str | None = optional()


class OutcomeCheck(Model):
    """What was found when an unknown outcome was looked into."""

    note: str | None = optional()


class BriefQuery(Model):
    """Whether to leave out the call, whose arguments may be a megabyte."""

    brief: bool = optional()


class ApprovalQuery(PageQuery, BriefQuery):
    """Which approvals to list."""

    state: str = optional(description="One or more states, separated by commas.")
    checked: bool = optional(description="Only those that were, or were not, marked as checked.")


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


# The overview


class OverviewQuery(Model):
    """The span of time that the traffic covers."""

    range: str = Field("1h", json_schema_extra={"enum": [*RANGES]})


class Counts(Model):
    """The number and mean duration of calls."""

    calls: int
    errors: int
    mean_ms: float | None


class Traffic(Counts):
    """Counts, with the 95th percentile of the durations."""

    p95_ms: float | None


class TrafficStep(Traffic):
    """The traffic in the step that starts `at`."""

    at: datetime


class UpstreamSummary(Counts):
    """The state and traffic of one server or API."""

    name: str
    kind: Literal["server", "api"]
    source: Source
    status: UpstreamStatus


class ToolResults(Model):
    """The sums of one tool's results of 250 tokens or more."""

    tool: str
    results: int
    tokens: int
    saved_tokens: int


class Overview(Model):
    """The gateway at a glance."""

    version: str
    revision: int
    file: str | None
    reload_failure: str | None
    restart_needed: list[str]
    pending_approvals: int
    unknown_approvals: int
    sessions: int
    console_variables: list[str]
    totals: Traffic
    step_secs: int
    series: list[TrafficStep]
    servers: list[UpstreamSummary]
    saved_tokens: int
    largest_tools: list[ToolResults]


# Trying things out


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


class ConfigSchemas(Model):
    """The JSON Schema of each kind of object."""

    servers: Json
    apis: Json
    key_groups: Json
