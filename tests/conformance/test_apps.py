"""Servers built on the official MCP Apps package, shown by its host bridge in Chromium, through two workers."""

import re
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.conformance.tools import LEGACY, MODERN, NODE, PACKAGES, node_process, program
from tests.console.conftest import browser  # noqa: F401
from tests.support.gateways import CHECKOUT, COMMAND, KEY, OTHER_KEY, config_for, write_config

pytestmark = pytest.mark.packaging


@pytest.fixture
def host(tmp_path):
    """Bundles the pages into `tmp_path`, and gives the origin that serves them."""
    shutil.copytree(Path(__file__).with_name("apps"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "node_modules").symlink_to(PACKAGES)
    for name in ("view", "host"):
        arguments = f"{name}.mjs --platform browser --minify --file {name}.js".split()
        command, options = node_process(program("rolldown"), *arguments, home=tmp_path)
        subprocess.run(command, check=True, timeout=100, **options)
    (tmp_path / "index.html").write_text('<!doctype html><body><script type="module" src="host.js"></script>')
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def gateway_url(host, tmp_path):
    """Two counters that use the same URI. `OTHER_KEY` has three tools of one, and `KEY` has everything."""
    servers = {
        name: {"transport": "stdio", "command": str(NODE), "args": [str(tmp_path / "server.mjs"), name]}
        for name in ("red", "blue")
    }
    config = config_for(servers, allowed_origins=[host])
    allowed = ["blue.show", "blue.add", "blue.reset"]
    config["key_groups"]["blue"] = {"mcp_tool_acl": {"allowed_tools": allowed}, "tool_names": "portable"}
    config["access_keys"]["bob"]["group"] = "blue"
    command = [*COMMAND, "serve", "--workers", "2", "--config", write_config(tmp_path, config)]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            yield next(
                found[1] for line in gateway.stdout if (found := re.search(r"endpoint +(\S+)/mcp$", line))
            )
        finally:
            gateway.terminate()


def test_a_view_is_shown_and_calls_its_server(browser, host, gateway_url):  # noqa: F811
    from playwright.sync_api import expect

    def show(page, revision, path, key, name):
        page.goto(host)
        mode = "legacy" if revision == LEGACY else {"pin": MODERN}
        asked = {"url": gateway_url + path, "key": key, "mode": mode, "name": name}
        told = page.evaluate("asked => showApp(asked)", asked)
        assert told["revision"] == revision
        return told, page.frame_locator("iframe")

    def press(view, button, expected):
        view.get_by_role("button", name=button).click()
        expect(view.locator("output")).to_contain_text(expected)

    with browser.new_context() as context:
        page = context.new_page()
        for revision, (path, key, name, server, uri) in (
            (LEGACY, ("/mcp", OTHER_KEY, "blue__show", "blue", "ui://gateway/blue/counter/view.html")),
            (MODERN, ("/mcp", OTHER_KEY, "blue__show", "blue", "ui://gateway/blue/counter/view.html")),
            (LEGACY, ("/mcp/servers/red", KEY, "show", "red", "ui://counter/view.html")),
            (MODERN, ("/mcp/servers/red", KEY, "show", "red", "ui://counter/view.html")),
        ):
            told, view = show(page, revision, path, key, name)
            assert told["uri"] == uri
            expect(view.get_by_role("heading")).to_have_text(server)
            expect(view.locator("output")).to_have_text(f"{server} is at 0")
            press(view, "reset", "Unknown tool")
            press(view, "add", f"{server} is at 1")
            press(view, "add", f"{server} is at 2")
            press(view, "reset", f"{server} is at 0")  # `add` has unlocked it

        told, view = show(page, LEGACY, "/mcp", KEY, "red.show")
        assert '<server name="red">\nShow red before you change it.' in told["instructions"]
        expect(view.locator("output")).to_have_text("red is at 0")
        press(view, "add", "Unknown tool")  # it could be either counter's
