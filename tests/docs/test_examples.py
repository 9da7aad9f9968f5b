"""The manual's examples are valid, and do what their pages say."""

import json
import re
import shlex
import tomllib

import pytest
import yaml

from gateway.config.load import load_config
from tests.docs.pages import DOCS, PAGES, examples, name_of, prose
from tests.support.gateways import KEY


def every(language):
    return [
        pytest.param(text, id=f"{name_of(page)}-{number}")
        for page in PAGES
        for number, text in enumerate(examples(page, language))
    ]


@pytest.mark.parametrize("example", every("yaml"))
def test_yaml_examples_load_as_configs(example, tmp_path):
    environ = {name: f"https://example.com/{name}" for name in re.findall(r"\$\{(\w+)\}", example)}
    environ["STATE_URL"] = "postgresql://db.example.com/gateway"
    if example.startswith("issuer:"):  # a provider's recipe shows only the fields of `sign_in` that differ
        config = yaml.safe_load(examples(DOCS / "how-to/sign-in.md", "yaml")[0])
        example = yaml.safe_dump(config | {"sign_in": config["sign_in"] | yaml.safe_load(example)})
        environ["OIDC_SECRET"] = "provider-client-secret"
    (tmp_path / "gateway.yaml").write_text(example, encoding="utf-8")
    for document in re.findall(r"document: (\w+\.yaml)", example):
        (tmp_path / document).touch()
    for secret in re.findall(r"\$\{file:(.*?)\}", example):
        (tmp_path / secret).parent.mkdir(exist_ok=True)
        (tmp_path / secret).write_text("secret-0123456789abcdef")
    load_config(tmp_path / "gateway.yaml", environ)


@pytest.mark.parametrize("example", every("json"))
def test_json_examples_parse(example):
    json.loads(example)


@pytest.mark.parametrize("example", every("toml"))
def test_toml_examples_parse(example):
    tomllib.loads(example)


async def test_the_example_rules_decide_as_their_page_says(start_gateway, upstream, cli):
    page = DOCS / "how-to/write-rules.md"
    upstream.add_tool("push")
    config = yaml.safe_load(examples(page, "yaml")[0]) | {
        "listen": "127.0.0.1:0",
        "servers": {"github": upstream.entry()},
        "access_keys": {"ci": {"group": "developers", "key": KEY}},
        "approvals": {"wait_secs": 0},
    }
    client = await (await start_gateway(config)).connect()

    codes = {"Goes ahead": None, "Needs approval": "approval_pending", "Denied": "policy_denied"}
    rows = re.findall(r"^\| `(\{.*\})` \| (.*) \|$", prose(page), re.MULTILINE)
    assert {outcome for _, outcome in rows} == codes.keys()
    for arguments, outcome in rows:
        result = await client.call("github.push", json.loads(arguments))
        assert result.get("_meta", {}).get("gateway/error", {}).get("code") == codes[outcome], arguments

    command, shown = examples(page, "console")[0].split("\n", 1)
    assert (await cli(*shlex.split(command)[2:])).stdout == shown
