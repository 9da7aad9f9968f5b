"""The config file as frozen models, after variables are expanded and paths resolved."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, field_validator

from gateway.config import values
from gateway.config.credential import Credential as Credential
from gateway.config.guardrails import Check as Check
from gateway.config.guardrails import DetectorName, DetectorPattern, undefined_names
from gateway.config.identity import Jwt as Jwt
from gateway.config.identity import SignIn as SignIn
from gateway.config.section import Conflicts, entries_of
from gateway.config.section import Section as Section
from gateway.config.telemetry import StreamTarget
from gateway.config.telemetry import Telemetry as Telemetry
from gateway.config.upstreams import Api as Api
from gateway.config.upstreams import CircuitBreaker as CircuitBreaker
from gateway.config.upstreams import HealthCheck as HealthCheck
from gateway.config.upstreams import OAuth as OAuth
from gateway.config.upstreams import OperationPolicy as OperationPolicy
from gateway.config.upstreams import RateLimit as RateLimit
from gateway.config.upstreams import Server as Server
from gateway.config.upstreams import ToolOverride as ToolOverride
from gateway.config.upstreams import UpstreamSettings as UpstreamSettings
from gateway.config.upstreams import approver_conflicts
from gateway.config.values import KIB as KIB
from gateway.config.values import MIB as MIB
from gateway.config.values import Invalid
from gateway.policy.approval import Approver
from gateway.policy.rules import Action

# The prefix of JWT callers' names. It cannot clash with a key made by a command or the console: those have no slash.
SUBJECT_PREFIX = "jwt/"

WebhookFormat = Literal["json", "slack", "teams"]


def _digest_of(raw: Any) -> str | None:
    text = raw.get_secret_value() if isinstance(raw, SecretStr) else raw
    return values.key_digest(text.strip()) if isinstance(text, str) and text.strip() else None


class Address(Section):
    """A host and port to listen on."""

    host: str
    port: int = Field(ge=0, le=65535)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads HOST:PORT or [IPv6]:PORT; raises ValueError. Port 0 lets the system choose."""
        match = re.fullmatch(r"(?:\[(.*:.*)\]|([^:]+)):([0-9]{1,9})", text.strip())
        if not match or not values.is_host(match[1] or match[2]):
            raise Invalid("must be HOST:PORT, such as 127.0.0.1:7890, 0.0.0.0:7890 or [::1]:7890")
        if int(match[3]) > 65535:
            raise Invalid("the port must be from 0 to 65535")
        return cls(host=match[1] or match[2], port=int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Tls(Section):
    """The certificate and private key for serving HTTPS."""

    cert: values.InputFile
    key: values.InputFile


class Limits(Section):
    """Limits on requests, sessions and connections."""

    max_request_bytes: values.Count = 8 * MIB
    # Deeper values would meet the interpreter's recursion limit before this one.
    max_json_depth: values.Count = Field(default=100, le=500)
    max_sessions: values.Count = 10_000
    max_sessions_per_key: values.Count = 5_000
    max_calls_per_key: values.Count = 1_000
    max_buffered_bytes: values.Count = 160 * MIB
    max_buffered_bytes_per_key: values.Count = 64 * MIB
    max_connections: values.Count = 20_000
    # Longer than most clients and load balancers keep a connection, so that they close it first.
    keep_alive_secs: values.Seconds = 75
    oauth_requests_per_minute: values.Count = 600
    session_idle_secs: values.Seconds = 3600
    state_grace_secs: values.Seconds = 300
    drain_secs: values.Seconds = 30
    result_ttl_secs: values.Seconds = 3600
    label_secs: values.Seconds = 3600
    task_ttl_secs: values.Seconds = 86_400
    max_tasks_per_key: values.Count = 100
    max_kept_bytes: values.Count = 512 * MIB
    max_kept_bytes_per_key: values.Count = 64 * MIB
    code_compute_secs: values.Seconds = 10
    code_timeout_secs: values.Seconds = 600
    max_code_memory_bytes: values.Count = 128 * MIB
    max_code_output_bytes: values.Count = 8 * MIB
    max_code_calls: values.Count = 1_000
    max_code_runs: values.Count = 8
    max_code_runs_per_key: values.Count = 2


class Webhook(Section):
    """Where approval notifications are posted, in which format, and for whose approvals."""

    url: values.Endpoint
    secret: values.Token | None = None
    format: WebhookFormat = "json"
    approvers: tuple[values.Who, ...] = ()

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        if given.get("format", "json") == "json" and given.get("secret") is None:
            fix = "add one, or write `format: slack` or `format: teams`"
            yield ("secret",), Invalid("is required, since JSON messages are signed", fix)


class Approvals(Section):
    """How long approvals wait and last, and who is told of them."""

    webhook: Webhook | None = None
    webhooks: tuple[Webhook, ...] = ()
    wait_secs: values.SecondsOrZero = 30
    ttl_secs: values.Seconds = 600
    fallback: Literal["console", "chat"] = "console"


class Audit(Section):
    """What the audit log keeps and for how long, and where events are streamed."""

    retention_days: values.Seconds = 30
    arguments: bool = False
    results: bool = False
    stream: StreamTarget | None = None


class Log(Section):
    """The format and level of the log."""

    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Embeddings(Section):
    """The embeddings service that semantic search uses."""

    url: values.Endpoint
    model: values.Name
    api_key: values.HeaderValue | None = None


class Search(Section):
    """The settings of tool search."""

    embeddings: Embeddings | None = None


class ToolAcl(Section):
    """The tools that a key group may use."""

    allowed_tools: tuple[values.ToolPattern, ...] = ()
    denied_tools: tuple[values.ToolPattern, ...] = ()
    allowed_tags: tuple[values.Name, ...] = ()


class Rule(Section):
    """A rule that decides a call by its arguments, and by what its caller has read."""

    tools: tuple[values.ToolPattern, ...] = Field(min_length=1)
    after: tuple[values.Label, ...] = ()
    when: values.RuleSchema | None = None
    unless: values.RuleSchema | None = None
    action: Action
    approver: Approver | None = None
    approvers: values.Approvers | None = None

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        yield from approver_conflicts(
            given, None if given.get("action") == "approve" else "write `action: approve`"
        )
        for name in ("when", "unless"):
            if given.get(name) == {}:
                yield (
                    (name,),
                    Invalid("is empty, so it would match every call", "give it a schema, or remove it"),
                )


class KeyGroup(Section):
    """The permissions and listing options that a set of keys share."""

    description: str = ""
    mcp_tool_acl: ToolAcl = ToolAcl()
    rules: tuple[Rule, ...] = ()
    approver: Approver | None = None
    redact: tuple[values.Name, ...] = ()
    refuse: tuple[values.Name, ...] = ()
    checks: tuple[values.Name, ...] = ()
    context_budget_tokens: Annotated[values.Integer, Field(ge=400)] | None = None
    result_budget_tokens: Annotated[values.Integer, Field(ge=500)] | None = None
    code_mode: bool = False
    tool_names: Literal["dotted", "portable"] = "dotted"
    max_name_length: values.Integer = Field(default=48, ge=16, le=128)


class AccessKey(Section):
    """An access key that the config file defines."""

    group: str
    key: values.Token | None = None
    key_sha256: values.Sha256 | None = None
    expires_at: values.DateTime | None = None
    enabled: bool = True

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        if given.get("key") is None and given.get("key_sha256") is None:
            yield (), Invalid("has no secret", 'add key: "${A_VARIABLE}", or key_sha256')
        elif given.get("key") is not None and given.get("key_sha256") is not None:
            yield ("key_sha256",), Invalid("key is given too", "keep only one of key and key_sha256")

    @property
    def digest(self) -> str:
        """The secret's SHA-256 in lower-case hex."""
        if self.key_sha256 is not None:
            return self.key_sha256
        assert self.key is not None
        return values.key_digest(self.key.get_secret_value())


def _unknown_group(group: str, groups: list[str]) -> Invalid:
    close = get_close_matches(group, groups, n=1)
    fix = f"did you mean '{close[0]}'?" if close else "define it under key_groups"
    return Invalid(f"there is no key group {group!r}", fix)


class Config(Section):
    """The whole config file."""

    version: Literal[1] = 1
    listen: Address = Address(host="127.0.0.1", port=7890)
    public_url: values.PublicUrl | None = None
    tls: Tls | None = None
    proxy: values.ProxySetting | None = None
    state: values.DatabaseLocation = Field(default=Path("gateway.db"), validate_default=True)
    admin_token: values.Token | None = None
    metrics_token: values.Token | None = None
    allowed_origins: tuple[values.Origin, ...] = ()
    allowed_hosts: tuple[values.HostName, ...] = ()
    allowed_private_hosts: tuple[values.HostOrNetwork, ...] = ()
    trusted_proxies: tuple[values.Network, ...] = ()
    console_variables: tuple[values.Name, ...] = ()
    limits: Limits = Limits()
    approvals: Approvals = Approvals()
    audit: Audit = Audit()
    telemetry: Telemetry = Telemetry()
    log: Log = Log()
    search: Search = Search()
    servers: dict[values.ServerName, Server] = {}
    apis: dict[values.ServerName, Api] = {}
    openapi_config: values.InputFile | None = None
    detectors: dict[DetectorName, DetectorPattern] = {}
    checks: dict[values.Name, Check] = {}
    key_groups: dict[values.Name, KeyGroup] = {}
    sign_in: SignIn | None = None
    jwt: Jwt | None = None
    access_keys: dict[values.Name, AccessKey] = {}

    @field_validator("version", mode="before")
    @classmethod
    def _read_version(cls, version: Any) -> int:
        if str(version) not in ("1", "1.0"):
            raise Invalid("this gateway reads only version 1", "write `version: 1`, or upgrade the gateway")
        return 1

    @field_validator("listen", mode="before")
    @classmethod
    def _read_address(cls, address: Any) -> Address:
        return Address.parse(str(address))

    @property
    def upstreams(self) -> dict[str, Server | Api]:
        return {**self.servers, **self.apis}

    def checks_results_of(self, group: KeyGroup) -> bool:
        return any("result" in check.stages for name, check in self.checks.items() if name in group.checks)

    @classmethod
    def conflicts(cls, given: Mapping[str, Any]) -> Conflicts:
        for name in entries_of(given.get("apis")):
            if name in entries_of(given.get("servers")):
                yield ("apis", name), Invalid("a server has the same name", "rename one of them")
        yield from undefined_names(given)
        groups = [str(name) for name in entries_of(given.get("key_groups"))]
        for section in ("sign_in", "jwt"):
            for value, group in entries_of(entries_of(given.get(section)).get("groups")).items():
                if isinstance(group, str) and group not in groups:
                    yield (section, "groups", value), _unknown_group(group, groups)
        if given.get("sign_in") and not values.is_secure_url(str(given.get("public_url") or "").strip()):
            text = "sign_in needs the address at which people reach the gateway: https://, unless it is on loopback"
            yield ("public_url",), Invalid(text, "write it like `public_url: https://mcp.example.com`")
        owners = {_digest_of(given.get("admin_token")): "admin_token"}
        if given.get("metrics_token") and _digest_of(given["metrics_token"]) in owners.keys() - {None}:
            yield (
                ("metrics_token",),
                Invalid("has the same secret as admin_token", "give each its own secret"),
            )
        owners.setdefault(_digest_of(given.get("metrics_token")), "metrics_token")
        for name, raw in entries_of(given.get("access_keys")).items():
            key = entries_of(raw)
            group, sha256 = key.get("group"), key.get("key_sha256")
            if isinstance(group, str) and group not in groups:
                yield ("access_keys", name, "group"), _unknown_group(group, groups)
            if given.get("jwt") and str(name).startswith(SUBJECT_PREFIX):
                error = Invalid(f"names that start with {SUBJECT_PREFIX} are for tokens", "rename the key")
                yield ("access_keys", name), error
            digest = sha256.strip().lower() if isinstance(sha256, str) else _digest_of(key.get("key"))
            if digest and digest in owners:
                error = Invalid(f"has the same secret as {owners[digest]}", "give each its own secret")
                yield ("access_keys", name), error
            owners.setdefault(digest, f"access_keys.{name}")
