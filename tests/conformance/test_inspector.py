"""The official stdio servers behind the gateway, used from the Inspector's command line."""

import json

import pytest

from tests.conformance.tools import NODE, program, run_node
from tests.support.gateways import KEY, config_for

pytestmark = pytest.mark.packaging


@pytest.fixture
def inspector_for(spawn_gateway, tmp_path):
    """Serves one program as `child`, and returns a function that runs the Inspector on an endpoint."""

    async def start(name, *arguments, **fields):
        child = {"transport": "stdio", "command": str(NODE), "args": [program(name), *arguments], **fields}
        gateway = await spawn_gateway(config_for({"child": child}))

        async def inspect(path, method, *options):
            done = await run_node(
                *(program("mcp-inspector"), "--cli", gateway.url + path, "--transport", "http"),
                *("--header", f"Authorization: Bearer {KEY}", "--method", method, *options),
                home=tmp_path,
            )
            assert done.returncode == 0, done.stdout + done.stderr + gateway.stderr
            return json.loads(done.stdout)

        return gateway, inspect

    return start


@pytest.mark.parametrize(("path", "prefix"), [("/mcp", "child."), ("/mcp/servers/child", "")])
async def test_server_everything(inspector_for, path, prefix):
    gateway, inspect = await inspector_for("mcp-server-everything", "stdio")

    called = await inspect(path, "tools/call", "--tool-name", f"{prefix}get-sum", "--tool-arg", "a=2", "b=3")
    assert called["content"][0]["text"] == "The sum of 2 and 3 is 5."

    prompt = await inspect(
        path, "prompts/get", "--prompt-name", f"{prefix}args-prompt", "--prompt-args", "city=Oslo"
    )
    assert "Oslo" in prompt["messages"][0]["content"]["text"]

    uri = (await inspect(path, "resources/list"))["resources"][0]["uri"]
    [content] = (await inspect(path, "resources/read", "--uri", uri))["contents"]
    assert content["uri"] == uri
    assert content["text"].startswith("#")

    linked = await inspect(path, "tools/call", "--tool-name", f"{prefix}get-resource-links")
    link = next(part["uri"] for part in linked["content"] if part["type"] == "resource_link")
    assert (await inspect(path, "resources/read", "--uri", link))["contents"][0]["uri"] == link
    assert await gateway.stop() == 0


async def test_get_env_shows_no_credential(inspector_for):
    env = {"SHOP_TOKEN": "made/up+0123456789", "SHOP_DB": "postgres://ann:made-up@db/shop", "SHOP": "north"}
    _, inspect = await inspector_for("mcp-server-everything", "stdio", env=env)
    called = await inspect("/mcp", "tools/call", "--tool-name", "child.get-env")
    masked = {"SHOP_TOKEN": "[redacted]", "SHOP_DB": "postgres://ann:[redacted]@db/shop"}
    assert json.loads(called["content"][0]["text"]).items() >= (env | masked).items()


async def test_server_filesystem(inspector_for, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    long_text = "0123456789" * 20_000
    (shared / "long.txt").write_text(long_text)
    gateway, inspect = await inspector_for("mcp-server-filesystem", str(shared))

    async def call(tool, *arguments):
        return await inspect("/mcp", "tools/call", "--tool-name", f"child.{tool}", "--tool-arg", *arguments)

    assert (await call("read_text_file", f"path={shared}/long.txt"))["content"][0]["text"] == long_text
    await call("write_file", f"path={shared}/new.txt", "content=Grüße")
    assert (shared / "new.txt").read_text("utf-8") == "Grüße"
    assert await gateway.stop() == 0
