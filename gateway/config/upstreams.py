"""The settings of servers and APIs, and what they say of each tool."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import AliasChoices, Field, SecretStr, model_validator

from gateway.config import values
from gateway.config.credential import Credential, upstream_conflicts
from gateway.config.section import Conflicts, Section, entries_of
from gateway.config.values import KIB, MIB, Invalid
from gateway.policy.approval import Approver, ApproverLists, approver_lists, strictest
from gateway.policy.globs import glob_matches, globs_overlap, is_exact

MAX_SCHEMA_BYTES = 64 * KIB
READ_METHODS = ("GET", "HEAD")

OptIn = Literal["file_references", "form_bodies", "header_parameters", "raw_bodies", "recursive_schemas"]


class RateLimit(Section):
    """A limit on an upstream's requests or tokens."""

    requests_per_second: values.Rate | None = None
    tokens_per_minute: values.Count | None = None
    scope: Literal["server", "key"] = "server"

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        if given.get("requests_per_second") is None and given.get("tokens_per_minute") is None:
            yield (), Invalid("sets no limit", "add requests_per_second or tokens_per_minute")


class CircuitBreaker(Section):
    """When calls to a failing upstream stop, and for how long."""

    failures: values.Count = 5
    cooldown_secs: values.Seconds = 30


class HealthCheck(Section):
    """A periodic probe of an upstream."""

    path: values.UrlPath | None = None
    interval_secs: values.Seconds = 60
    timeout_secs: values.Seconds = 5


class ToolOverride(Section):
    """The settings for one tool, or for the tools that match a pattern."""

    enabled: bool = True
    description: str | None = None
    approval: Literal["required"] | None = None
    approver: Approver | None = None
    approvers: values.Approvers | None = None
    labels: tuple[values.Label, ...] = ()


def approver_conflicts(
    given: Mapping[str, Any], unused_fix: str | None, at: tuple[str, ...] = ()
) -> Conflicts:
    """`unused_fix` is given if nothing that the entry covers requires approval."""
    for name in ("approver", "approvers"):
        if unused_fix and given.get(name):
            yield (
                (*at, name),
                Invalid("has no effect, since nothing that it covers requires approval", unused_fix),
            )
    if given.get("approvers") and given.get("approver") in ("user", "chat"):
        text = "conflicts with `approvers`, who decide in the console"
        yield (*at, "approver"), Invalid(text, "keep only one of them")


def _approver_of(entries: Iterable["ToolOverride | OperationPolicy | Api"]) -> Approver | None:
    return strictest("console" if entry.approvers else entry.approver for entry in entries)


def _repeated_headers(given: Mapping[str, Any], field: str) -> Conflicts:
    setters = {"authorization": "auth_header"} if given.get("auth_header") is not None else {}
    for name in map(str, entries_of(given.get(field))):
        if other := setters.get(name.lower()):
            yield (field, name), Invalid(f"{other} sets the same header", "keep only one")
        setters[name.lower()] = name


def _health_check_needs_path(given: Mapping[str, Any]) -> Conflicts:
    check = given.get("health_check")
    if check is not None and entries_of(check).get("path") is None:
        yield ("health_check",), Invalid("a REST API cannot answer an MCP probe", "add `path: /health`")


def _transport_conflicts(given: Mapping[str, Any]) -> Conflicts:
    is_program = given.get("transport") == "stdio"
    for_http = ["endpoint", "auth_header", "extra_headers", "oauth", "forward_headers"]
    for_http += ["ca_file", "client_cert", "client_key"]
    needed = "command" if is_program else "endpoint"
    # A misspelt field, or a command that lacks only its transport, is reported as that.
    explained = get_close_matches(needed, map(str, given.keys() - Server.model_fields.keys())) or given.get(
        "command"
    )
    if given.get(needed) is None and not explained:
        yield (needed,), Invalid("is required", f"add `{needed}:` with its value")
    for name in for_http if is_program else ("command", "args", "env", "cwd"):
        if given.get(name):
            fix = "remove it" if is_program else "add `transport: stdio`"
            yield (name,), Invalid(f"is {'not' if is_program else 'only'} for transport: stdio", fix)
    if is_program and given.get("connection_type") == "rest_bridge":
        yield ("connection_type",), Invalid("a program cannot be a rest_bridge")
    if is_program and entries_of(given.get("health_check")).get("path"):
        yield ("health_check", "path"), Invalid("a program has no paths", "remove it, for an MCP probe")


def _authentication_conflicts(given: Mapping[str, Any], headers_field: str) -> Conflicts:
    if given.get("client_key") and not given.get("client_cert"):
        yield ("client_cert",), Invalid("is required with client_key", "add the certificate's PEM file")
    headers = [str(name).lower() for name in entries_of(given.get(headers_field))]
    if given.get("oauth") and (given.get("auth_header") or "authorization" in headers):
        yield ("oauth",), Invalid("an Authorization header is given too", "keep only one")


class OAuth(Section):
    """The client credentials with which the gateway gets an upstream's tokens."""

    token_url: values.Endpoint
    client_id: values.Name
    client_secret: SecretStr
    scope: str | None = None
    resource: values.Name | None = None
    audience: values.Name | None = None


class UpstreamSettings(Section):
    """The settings that servers and APIs share."""

    description: str = ""
    tags: tuple[values.Name, ...] = ()
    labels: tuple[values.Label, ...] = ()
    enabled: bool = True
    proxy: values.ProxySetting | None = None  # the fleet replaces None with the top-level setting
    ca_file: values.CaFile | None = None
    client_cert: values.InputFile | None = None
    client_key: values.ClientKey = Field(default=None, validate_default=True)
    oauth: OAuth | None = None
    timeout_secs: values.Seconds = 50
    max_result_bytes: values.Count = 8 * MIB
    max_concurrency: values.Count | None = None
    priority: values.Integer = Field(default=100, ge=0, le=999)
    rate_limit: RateLimit | None = None
    circuit_breaker: CircuitBreaker = CircuitBreaker()
    health_check: HealthCheck | None = None
    credential: Credential | None = None

    @abstractmethod
    def override_for(self, tool_name: str, method: str | None = None) -> ToolOverride:
        """What the config says of one tool. Its `approvers` may be several lists: see `approvers_for`.

        `method` is that of a REST operation.
        """

    @abstractmethod
    def approvers_for(self, tool_name: str) -> ApproverLists:
        """Every `approvers` list that covers one tool."""

    @abstractmethod
    def unmatched_overrides(self, tool_names: Iterable[str]) -> list[str]:
        """The entries that apply to none of these tools."""

    @property
    @abstractmethod
    def tool_entries(self) -> Mapping[str, "ToolOverride | OperationPolicy"]:
        """The settings of its tools, by name or pattern."""

    def labels_for(self, tool_name: str | None = None) -> frozenset[str]:
        """Its own labels and those of every entry that matches. With no tool named, those of all entries."""
        return frozenset(self.labels).union(
            *(
                entry.labels
                for pattern, entry in self.tool_entries.items()
                if entry.labels and (tool_name in (None, pattern) or glob_matches(pattern, tool_name or ""))
            )
        )


class Server(UpstreamSettings):
    """An upstream MCP server, or a REST bridge."""

    endpoint: values.Endpoint | None = None
    transport: Literal["streamable_http", "sse", "stdio"] = "streamable_http"
    command: values.Name | None = None
    args: tuple[values.ProcessText, ...] = ()
    env: dict[values.VariableName, values.ProcessText] = {}
    cwd: values.LocalPath | None = None
    max_processes: values.Count = 32
    connection_type: Literal["stateless", "stateful", "rest_bridge"] = "stateless"
    auth_header: values.Authorization | None = None
    extra_headers: dict[values.HeaderName, values.HeaderValue] = {}
    forward_headers: tuple[values.ForwardedHeader, ...] = ()
    idle_timeout_secs: values.Seconds = 300
    defer_loading: bool = False
    extra_config: values.JsonObject = Field(default=None, repr=False)
    pin_tools: bool = False
    approve_writes: bool = False
    allow_url_elicitation: bool = False
    tools: dict[values.Name, ToolOverride] = {}

    @model_validator(mode="before")
    @classmethod
    def _default_for_programs(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("transport") == "stdio":
            return {"connection_type": "stateful", **given, "cwd": given.get("cwd") or "."}
        return given

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        yield from _repeated_headers(given, "extra_headers")
        yield from _transport_conflicts(given)
        yield from _authentication_conflicts(given, "extra_headers")
        yield from upstream_conflicts(given)
        kind, spec = given.get("connection_type", "stateless"), given.get("extra_config")
        if kind == "rest_bridge":
            yield from _health_check_needs_path(given)
            if spec is None:
                yield ("extra_config",), Invalid("a rest_bridge needs one", "list its `operations` there")
        elif kind in ("stateless", "stateful") and spec not in (None, "", {}):
            yield ("extra_config",), Invalid("only a rest_bridge has one", "add connection_type: rest_bridge")
        tools = {str(pattern): entries_of(entry) for pattern, entry in entries_of(given.get("tools")).items()}
        guarded = [pattern for pattern, entry in tools.items() if entry.get("approval") is not None]
        guarded += ["*"] if values.parse_bool(given.get("approve_writes")) else []
        for pattern, entry in tools.items():
            if entry.get("approver") or entry.get("approvers"):
                is_used = any(globs_overlap(pattern, other) for other in guarded)
                fix = None if is_used else "add `approval: required` beside it"
                yield from approver_conflicts(entry, fix, ("tools", pattern))

    @property
    def tool_entries(self) -> Mapping[str, ToolOverride]:
        return self.tools

    def approvers_for(self, tool_name: str) -> ApproverLists:
        return approver_lists(
            entry.approvers
            for pattern, entry in self.tools.items()
            if entry.approvers and glob_matches(pattern, tool_name)
        )

    def override_for(self, tool_name: str, method: str | None = None) -> ToolOverride:
        """Merges the matching `tools` entries: the strictest setting wins, and the most specific description."""
        matching = [pattern for pattern in self.tools if glob_matches(pattern, tool_name)]
        matching.sort(key=lambda pattern: (pattern != tool_name, -len(re.sub(r"[*?]", "", pattern))))
        entries = [self.tools[pattern] for pattern in matching]
        return ToolOverride(
            enabled=all(entry.enabled for entry in entries),
            description=next((entry.description for entry in entries if entry.description is not None), None),
            approval="required" if any(entry.approval for entry in entries) else None,
            approver=_approver_of(entries),
        )

    def unmatched_overrides(self, tool_names: Iterable[str]) -> list[str]:
        names = set(tool_names)
        return [
            pattern
            for pattern in self.tools
            if pattern not in names
            and (is_exact(pattern) or not any(glob_matches(pattern, name) for name in names))
        ]


class OperationPolicy(Section):
    """Whether one OpenAPI operation is exposed, and whether it needs approval."""

    enabled: bool = False
    read_only: bool | None = Field(default=None, validation_alias=AliasChoices("read_only", "readOnly"))
    description: str | None = None
    approval: Literal["required"] | None = None
    approver: Approver | None = None
    approvers: values.Approvers | None = None
    labels: tuple[values.Label, ...] = ()


def _operation_conflicts(key: str, given: Mapping[str, Any]) -> Conflicts:
    if not values.parse_bool(given.get("enabled")):
        return
    at = ("operations", key)
    read_only = given.get("read_only", given.get("readOnly"))
    unguarded = given.get("approval") is None
    if read_only is None and is_exact(key):
        fix = "add `read_only: true`, or `read_only: false` and `approval: required`"
        yield at, Invalid("an enabled operation must state read_only", fix)
    elif unguarded and values.parse_bool(read_only) is False:
        yield at, Invalid("a writable operation needs approval", "add `approval: required`")
    else:
        unused = None if _may_need_approval(key, given) else "add `approval: required` beside it"
        yield from approver_conflicts(given, unused, at)


def _may_need_approval(key: str, given: Mapping[str, Any]) -> bool:
    covers_writes = not is_exact(key) and given.get("read_only", given.get("readOnly")) is None
    return covers_writes or bool(given.get("approval"))


class Api(UpstreamSettings):
    """An upstream REST API that an OpenAPI document describes."""

    enabled: bool = False
    timeout_secs: values.Seconds = 20
    max_result_bytes: values.Count = 256 * KIB
    max_concurrency: values.Count | None = 8
    document: values.InputFile
    base_url: values.Endpoint | None = Field(
        default=None, validation_alias=AliasChoices("base_url", "baseUrl")
    )
    headers: dict[values.HeaderName, values.HeaderValue] = {}
    operations: dict[values.Name, OperationPolicy] = {}
    approver: Approver | None = None
    approvers: values.Approvers | None = None
    allow: tuple[OptIn, ...] = ()
    allow_insecure_http: bool = False
    max_schema_bytes: values.Count = MAX_SCHEMA_BYTES

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        yield from _repeated_headers(given, "headers")
        yield from _authentication_conflicts(given, "headers")
        yield from upstream_conflicts(given)
        yield from _health_check_needs_path(given)
        operations = {
            str(key): entries_of(entry) for key, entry in entries_of(given.get("operations")).items()
        }
        for key, entry in operations.items():
            yield from _operation_conflicts(key, entry)
        is_used = any(_may_need_approval(key, entry) for key, entry in operations.items())
        fix = None if is_used else "add `approval: required` to the operations it should guard"
        yield from approver_conflicts(given, fix)

    @property
    def tool_entries(self) -> Mapping[str, OperationPolicy]:
        return self.operations

    def keys_for(self, tool_name: str, method: str | None = None) -> list[str]:
        """The keys of `operations` that apply: the exact one alone, or else the patterns, most specific first."""
        if tool_name in self.operations:
            return [tool_name]
        is_write = method is not None and method not in READ_METHODS
        matching = [
            key
            for key, policy in self.operations.items()
            if not is_exact(key) and glob_matches(key, tool_name)
            if not (is_write and policy.enabled and policy.read_only)
        ]
        return sorted(matching, key=lambda key: -len(re.sub(r"[*?]", "", key)))

    def is_read_only(self, tool_name: str, method: str | None) -> bool:
        if tool_name in self.operations:
            return bool(self.operations[tool_name].read_only)
        entries = (self.operations[key] for key in self.keys_for(tool_name))
        return method in READ_METHODS and all(entry.read_only is not False for entry in entries)

    def override_for(self, tool_name: str, method: str | None = None) -> ToolOverride:
        entries = [self.operations[key] for key in self.keys_for(tool_name, method)]
        is_free = self.is_read_only(tool_name, method) and not any(entry.approval for entry in entries)
        return ToolOverride(
            enabled=bool(entries) and all(entry.enabled for entry in entries),
            description=next((entry.description for entry in entries if entry.description is not None), None),
            approval=None if is_free else "required",
            approver=_approver_of([*entries, self]),
        )

    def approvers_for(self, tool_name: str) -> ApproverLists:
        own = (self.operations[key].approvers for key in self.keys_for(tool_name))
        return approver_lists((*own, self.approvers))

    def unmatched_overrides(self, tool_names: Iterable[str]) -> list[str]:
        names = set(tool_names)
        # A pattern that matches no operation is an error when the document is compiled.
        return [
            key
            for key, policy in self.operations.items()
            if policy.enabled and is_exact(key) and key not in names
        ]
