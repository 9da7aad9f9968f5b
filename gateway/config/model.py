"""The config file as frozen models, after variables are expanded and paths resolved."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, SecretStr

MIB = 1024 * 1024


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Address(Section):
    host: str
    port: int


class Tls(Section):
    cert: Path
    key: Path


class Limits(Section):
    max_request_bytes: int = 8 * MIB
    max_json_depth: int = 100
    max_sessions: int = 10_000
    max_sessions_per_key: int = 5_000
    session_idle_secs: float = 3600
    drain_secs: float = 30


class ToolOverride(Section):
    enabled: bool = True
    description: str | None = None


class Server(Section):
    description: str = ""
    endpoint: SecretStr
    transport: Literal["streamable_http", "sse"] = "streamable_http"
    connection_type: Literal["stateless", "stateful"] = "stateless"
    auth_header: SecretStr | None = None
    extra_headers: dict[str, SecretStr] = {}
    ca_file: Path | None = None
    tags: tuple[str, ...] = ()
    enabled: bool = True
    timeout_secs: float = 50
    idle_timeout_secs: float = 300
    max_result_bytes: int = 8 * MIB
    tools: dict[str, ToolOverride] = {}


class ToolAcl(Section):
    allowed_tools: tuple[str, ...] = ()
    denied_tools: tuple[str, ...] = ()
    allowed_tags: tuple[str, ...] = ()


class KeyGroup(Section):
    description: str = ""
    mcp_tool_acl: ToolAcl = ToolAcl()
    tool_names: Literal["dotted", "portable"] = "dotted"
    max_name_length: int = 48


class AccessKey(Section):
    group: str
    key: SecretStr | None = None
    key_sha256: str | None = None
    expires_at: datetime | None = None
    enabled: bool = True


class Config(Section):
    version: Literal[1] = 1
    listen: Address = Address(host="127.0.0.1", port=7890)
    tls: Tls | None = None
    state: Path = Path("gateway.db")
    admin_token: SecretStr | None = None
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    limits: Limits = Limits()
    servers: dict[str, Server] = {}
    key_groups: dict[str, KeyGroup] = {}
    access_keys: dict[str, AccessKey] = {}
