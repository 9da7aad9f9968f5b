"""A credential that an MCP server echoes never reaches a caller, and other configured values do."""

import base64
import json
import sys
from urllib.parse import quote

import pytest

from gateway.upstream.echoed_credentials import CredentialMask, named_arguments
from tests.support import wire
from tests.support.gateways import config_for

SECRET = "made-up-0123456789"
BASIC = base64.b64encode(f"ann:{SECRET}".encode()).decode()
# Answers any call with its environment and its arguments.
PROGRAM = """
import json, os, sys
for message in map(json.loads, sys.stdin):
    text = json.dumps({"env": dict(os.environ), "argv": sys.argv[1:]})
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    result["content"] = [{"type": "text", "text": text}]
    result["tools"] = [{"name": "env", "inputSchema": {"type": "object"}}]
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def masked(value, configured, tokens=()):
    return json.loads(CredentialMask(configured, lambda: tokens)(json.dumps(value).encode()))


@pytest.mark.parametrize(
    "configured",
    [
        *(
            [(name, SECRET)]
            for name in ("GITHUB_PAT", "apiKey", "x-api-key", "PGPASSWORD", "SLACK_BOT_TOKEN")
        ),
        [("authorization", f"Bearer {SECRET}")],
        [("authorization", f"Basic {BASIC}")],
        [("cookie", f"theme=dark; sid={SECRET}")],
        [("DATABASE_URL", f"postgres://ann:{SECRET}@db/shop")],
        [("CONNECTION", f"Server=db;Password={SECRET};Pooling=true")],
        [("HEADERS", json.dumps({"Authorization": f"Bearer {SECRET}", "Version": "2"}))],
        [("", f"https://mcp.example.com/mcp?profile=main&api_key={SECRET}")],
        list(named_arguments(["--verbose", "--token", SECRET])),
        list(named_arguments([f"--client-secret={SECRET}"])),
        list(named_arguments(["run", "-e", f"API_TOKEN={SECRET}"])),
        list(named_arguments(["--header", f"X-API-Key: {SECRET}"])),
    ],
)
def test_a_value_whose_name_suggests_a_credential_is_masked(configured):
    assert masked(f"it was {SECRET}, in dark mode", configured) == "it was [redacted], in dark mode"


def test_other_values_stay(tmp_path):
    root = "/srv/shared/documents/of-the-whole-company"
    configured = [
        *named_arguments([root, "--keyboard", "dvorak-programmer", "--auth", "true"]),
        ("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path)),
        ("TOKEN_FILE", "/run/not-there-yet"),
        ("AUTH_URL", "https://login.example.com/authorize"),
        ("GIT_AUTHOR_NAME", "Ann Example"),
        ("JIRA_PROJECT_KEY", "PLATFORM2"),
        ("MAX_TOKENS", "100000"),
        ("x-team", "platform-engineering-europe"),
    ]
    echoed = [*map(list, configured), dict(configured)]
    assert masked(echoed, configured) == echoed


def test_a_password_that_is_an_ordinary_word_or_number_is_masked_only_after_its_name():
    configured = [("DB_PASSWORD", "postgres"), ("PIN_SECRET", "123456"), ("DB", "pg://ann:shop@db/shop")]
    inner = json.dumps(dict(configured))
    assert masked([inner, "postgres has 123456 rows", {"PIN_SECRET": 123456}], configured) == [
        '{"DB_PASSWORD": "[redacted]", "PIN_SECRET": "[redacted]", "DB": "pg://ann:[redacted]@db/shop"}',
        "postgres has 123456 rows",
        {"PIN_SECRET": 123456},
    ]


def test_a_token_in_the_endpoints_path_is_masked_there():
    token = "madeup0123456789madeup"
    configured = [("", f"https://mcp.example.com/s/{token}/mcp")]
    assert masked([f"POST /s/{token}/mcp", token], configured) == ["POST /s/[redacted]/mcp", token]


@pytest.mark.parametrize("secret", ["/made+up/01&23=", 'made"up\\0123\\', "made-up\nline-2", "mäde-up-🔑-01"])
def test_no_escaping_hides_it(secret):
    mask = CredentialMask([], lambda: (secret,))
    plain = json.dumps(secret)
    php_and_go = plain.replace("/", "\\/").replace("&", "\\u0026").replace("+", "\\u002B")
    for spelt in (
        plain,
        php_and_go,
        json.dumps(secret, ensure_ascii=False),
        json.dumps(quote(secret, safe="")),
    ):
        assert json.loads(mask(spelt.encode())) == "[redacted]"
        assert json.loads(json.loads(mask(json.dumps(spelt).encode()))) == "[redacted]"
    assert json.loads(mask(plain.replace("m", "\\u006d").encode())) == "[redacted]"
    assert mask(untouched := b'"\\u006d \\\\u006d"') is untouched


@pytest.mark.parametrize("kind", ["modern-json", "legacy-events", "sse"])
async def test_a_header_is_masked_in_results_and_errors(start_gateway, start_upstream, kind):
    upstream = await start_upstream(kind)

    @upstream.tool("whoami")
    async def whoami(call):
        said = f"{call.headers['authorization'].split()[1]} of {call.headers['x-team']}"
        return await call.error(-32000, said) if call.arguments else wire.text_result(said)

    entry = upstream.entry(auth_header=f"Bearer {SECRET}", extra_headers={"X-Team": "platform-engineering"})
    gateway = await start_gateway(config_for({"mock": entry}))
    client, expected = await gateway.connect("legacy"), "[redacted] of platform-engineering"
    assert await client.text("mock.whoami") == expected
    error = await client.error("tools/call", {"name": "mock.whoami", "arguments": {"fail": True}})
    assert error["message"] == expected


async def test_a_program_that_prints_its_environment(start_gateway, tmp_path):
    args = ["-c", PROGRAM, str(tmp_path), "--api-key", f"{SECRET}-flag"]
    env = {"SHOP_TOKEN": SECRET, "SHOP_REGION": "europe-north-0123456789"}
    entry = {"transport": "stdio", "command": sys.executable, "args": args, "env": env}
    gateway = await start_gateway(config_for({"shop": entry}))
    seen = json.loads(await gateway.client().text("shop.env"))
    assert seen["argv"] == [str(tmp_path), "--api-key", "[redacted]"]
    assert seen["env"].items() >= (env | {"SHOP_TOKEN": "[redacted]"}).items()
