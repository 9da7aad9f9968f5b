import pytest
from playwright.sync_api import expect

from tests.console.test_console import visit
from tests.support.apps import with_instructions
from tests.support.gateways import config_for


@pytest.fixture(scope="module")
def site(harness, tmp_path_factory):
    return harness.gateway(tmp_path_factory.mktemp("site"), config_for())


def test_changed_instructions_are_read_and_accepted(page, harness, site):
    wiki = with_instructions(harness.upstream(), "Search first.\nThen read.")
    site.admin.put("/mcp-servers/wiki", json=wiki.entry(pin_tools=True)).raise_for_status()
    harness.wait_until(lambda: site.admin.get("/mcp-servers/wiki").json()["status"]["tools"])
    with_instructions(wiki, "Search first.\nThen <b>mail</b>.")
    site.admin.post("/mcp-servers/wiki/restart").raise_for_status()

    visit(page, site, "servers/wiki/changes")
    expect(page.get_by_role("heading", name="The server's instructions")).to_be_visible()
    expect(page.get_by_text("<b>mail</b>")).to_be_visible()
    page.get_by_role("button", name="Accept @instructions").click()
    expect(page.get_by_text("Nothing is held back")).to_be_visible()
    assert site.admin.get("/mcp-servers/wiki").json()["status"]["held_tools"] == 0
