"""How each gateway, and each baseline, is installed and started. Each has a single worker by default."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import jwt

from benchmarks.bench.load import LEGACY, MODERN, Target
from benchmarks.bench.process import CHECKOUT, HOST, Failed, free_port, running

_PROGRAMS = Path(__file__).with_name("programs")
# The package, and the Python that it runs on.
PEERS = {
    "FastMCP": ("fastmcp==4.2.10", sys.executable),
    "ContextForge": ("mcp-contextforge-gateway==1.1.0", ">=3.12,<3.14"),
    "LiteLLM": ("litellm[proxy]==1.108.22", sys.executable),
}


def install(peer: str, environments: Path) -> Path:
    """Returns the folder of its programs."""
    (package, python), folder = PEERS[peer], environments / peer.lower()
    note, uv = folder / "installed", [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"]
    if not note.exists() or note.read_text() != package:
        # uv stops at a pyenv shim whose version is not selected, so pyenv's own folders come first.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        path = os.pathsep.join([*map(str, sorted(pyenv.glob("versions/3.1?.*/bin"))), os.environ["PATH"]])
        try:
            create = [*uv, "venv", "--clear", "--python", python, folder]
            subprocess.run(create, check=True, env=os.environ | {"PATH": path})
            packages = [package, "uvloop", "httptools"]
            subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", folder, *packages], check=True)
        except subprocess.CalledProcessError:
            raise Failed(f"{package} could not be installed for Python {python}") from None
        note.write_text(package)
    return folder / "bin"


def _endpoint(upstream: Target, tools: int = 1) -> str:
    return f"http://{HOST}:{upstream.port}/{tools}/mcp"


@contextmanager
def echo_server(folder: Path) -> Iterator[Target]:
    port = free_port()
    with running([sys.executable, _PROGRAMS / "upstream.py", port], folder) as process:
        yield Target(process, port, path="/1/mcp").wait_until_ready()


@contextmanager
def empty_app(folder: Path) -> Iterator[Target]:
    port = free_port()
    with running([sys.executable, _PROGRAMS / "empty_app.py", port], folder) as process:
        yield Target(process, port).wait_until_ready()


@contextmanager
def otlp_receiver(folder: Path) -> Iterator[str]:
    """Gives its URL. A gateway tries again until it is up."""
    port = free_port()
    with running([sys.executable, _PROGRAMS / "otlp_receiver.py", port], folder):
        yield f"http://{HOST}:{port}"


@contextmanager
def gateway(
    folder: Path,
    upstream: Target,
    revision: str = MODERN,
    *,
    servers: int = 1,
    tools: int = 1,
    keys: int = 1,
    sign_in: object = None,
    server_settings: Mapping[int, Mapping[str, object]] = {},
    group: Mapping[str, object] = {},
    sections: Mapping[str, object] = {},
    workers: int = 1,
    secret: str = "",
    environ: Mapping[str, str] = {},
) -> Iterator[Target]:
    """Keys and an ACL are set; the audit log and everything else are as they come."""
    port, secret, file = free_port(), secret or secrets.token_hex(), folder / "gateway.yaml"
    acl = {"allowed_tools": ["*.echo_*"], "denied_tools": ["*.delete_*"]}
    config = {
        "listen": f"{HOST}:{port}",
        "servers": {
            f"server{n}": {"endpoint": _endpoint(upstream, tools), **server_settings.get(n, {})}
            for n in range(servers)
        },
        "key_groups": {"callers": {"mcp_tool_acl": acl, **group}},
        "access_keys": {f"key{n}": {"group": "callers", "key": f"{secret}{n}"} for n in range(keys)},
        **sections,
    }
    people = {"public_url": f"http://{HOST}:{port}", "sign_in": sign_in} if sign_in else {}
    file.write_text(json.dumps(config | people))
    command = [sys.executable, "-m", "gateway", "serve", "--config", file, "--workers", workers]
    with running(command, folder, {"PYTHONPATH": str(CHECKOUT), **environ}) as process:
        tool, key = "server<server>.echo_<tool>", f"{secret}<key>"
        yield Target(process, port, tool, key, "/mcp", revision, servers, tools, keys).wait_until_ready()


@contextmanager
def fastmcp(folder: Path, upstream: Target, programs: Path, revision: str = MODERN) -> Iterator[Target]:
    port = free_port()
    command = [programs / "python", _PROGRAMS / "fastmcp_proxy.py", port, _endpoint(upstream), MODERN]
    environ = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
    with running(command, folder, environ) as process:
        yield Target(process, port, revision=revision).wait_until_ready()


@contextmanager
def contextforge(folder: Path, upstream: Target, programs: Path, revision: str = LEGACY) -> Iterator[Target]:
    port, secret, admin = free_port(), secrets.token_urlsafe(48), "admin@example.com"
    turned_off = (
        "RATE_LIMITING_ENABLED COMPRESSION_ENABLED OTEL_ENABLE_OBSERVABILITY OBSERVABILITY_ENABLED "
        "CPEX_CONTROL_TELEMETRY_ENABLED MCPGATEWAY_CATALOG_ENABLED MCPGATEWAY_A2A_ENABLED PLUGINS_ENABLED "
        "DB_METRICS_RECORDING_ENABLED METRICS_AGGREGATION_ENABLED TOKEN_USAGE_LOGGING_ENABLED "
        "STRUCTURED_LOGGING_ENABLED"
    )
    passwords = "AUTH_ENCRYPTION_SECRET BASIC_AUTH_PASSWORD PLATFORM_ADMIN_PASSWORD DEFAULT_USER_PASSWORD"
    environ = {
        **dict.fromkeys(turned_off.split(), "false"),
        **{name: secrets.token_urlsafe(48) for name in passwords.split()},
        "JWT_SECRET_KEY": secret,
        "PLATFORM_ADMIN_EMAIL": admin,
        "DATABASE_URL": f"sqlite:///{folder}/state.db",
        "CACHE_TYPE": "memory",
        "USE_STATEFUL_SESSIONS": "true",
        "SSRF_ALLOW_LOCALHOST": "true",  # its setting for upstreams on the same host
        "LOG_LEVEL": "ERROR",
    }
    claims = {"sub": admin, "iss": "mcpgateway", "aud": "mcpgateway-api", "jti": secrets.token_hex()}
    token = jwt.encode(claims | {"exp": int(time.time()) + 86400, "is_admin": True, "teams": None}, secret)
    command = [programs / "uvicorn", "mcpgateway.main:app", "--host", HOST, "--port", port, "--no-access-log"]
    server = json.dumps({"name": "server", "url": _endpoint(upstream), "transport": "STREAMABLEHTTP"})
    with running(command, folder, environ) as process:
        target = Target(process, port, "server-echo-0", token, "/mcp/", revision)
        yield target.wait_until_ready(lambda: target.post("/gateways", server))


@contextmanager
def litellm(folder: Path, upstream: Target, programs: Path, revision: str = LEGACY) -> Iterator[Target]:
    port, key, file = free_port(), f"sk-{secrets.token_hex()}", folder / "litellm.yaml"
    config = {
        "mcp_servers": {"server": {"url": _endpoint(upstream), "transport": "http"}},
        "general_settings": {"master_key": key, "disable_spend_logs": True},
        "litellm_settings": {"telemetry": False},
    }
    file.write_text(json.dumps(config))
    # Each of these is otherwise downloaded.
    lists = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    environ = {f"LITELLM_LOCAL_{name}": "True" for name in lists.split()}
    environ |= {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    command = [programs / "litellm", "--config", file, "--host", HOST, "--port", port, "--telemetry", "False"]
    with running(command, folder, environ) as process:
        yield Target(process, port, "server-echo_0", key, "/mcp/", revision).wait_until_ready()
