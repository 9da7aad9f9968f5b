"""Get started says only what is so, and leaves nothing behind."""

import pytest
from playwright.sync_api import expect

from tests.console.test_console import log_in, press, visit
from tests.console.test_repeats import settle

STORED = (
    "JSON.stringify([{...localStorage}, {...sessionStorage}, history.state, location.href, document.cookie])"
)


@pytest.fixture(scope="module")
def mock(harness):
    return harness.upstream()


@pytest.fixture(scope="module")
def gateway(harness, tmp_path_factory):
    return harness.gateway(tmp_path_factory.mktemp("site"))


@pytest.fixture
def site(gateway):
    yield gateway
    for route in ("/access-keys", "/key-groups", "/mcp-servers"):
        for name in names(gateway, route):
            gateway.admin.delete(f"{route}/{name}").raise_for_status()


def names(site, route):
    return [item["name"] for item in site.admin.get(route).json()["items"]]


def make_key(page):
    press(page, "Create group and key")
    return page.locator(".secret pre").inner_text()


def test_enter_never_adds_a_dead_server(page, site):
    visit(page, site, "start")
    page.get_by_label("Name", exact=True).fill("dead")
    page.get_by_label("Endpoint").fill("http://127.0.0.1:1/mcp")
    for _ in range(2):
        page.keyboard.press("Enter")
        expect(page.get_by_text("The connection failed")).to_be_visible()
        settle(page)
    assert names(site, "/mcp-servers") == []
    page.get_by_role("button", name="Add it anyway").dblclick()
    expect(page.get_by_label("Key name")).to_be_visible()
    assert (names(site, "/mcp-servers"), names(site, "/access-keys")) == (["dead"], [])


def test_the_key_survives_a_reload_but_not_a_logout_and_is_stored_nowhere(page, site, mock):
    site.admin.put("/mcp-servers/wiki", json=mock.entry()).raise_for_status()
    visit(page, site, "start")
    key = make_key(page)
    for _ in range(2):
        page.reload()
        expect(page.locator(".secret pre")).to_have_text(key)
        assert key not in page.evaluate(STORED)
    press(page, "Log out")
    log_in(page, site.admin_token)
    expect(page.get_by_label("Endpoint")).to_be_visible()
    assert key not in page.content()


def test_a_reused_name_is_not_connected_and_no_group_is_left_over(page, harness, site, mock):
    site.admin.put("/mcp-servers/wiki", json=mock.entry()).raise_for_status()
    visit(page, site, "start")
    page.get_by_label("Key name").fill("no/slash")
    page.get_by_label("Key group").fill("abandoned")
    press(page, "Create group and key")
    expect(page.get_by_label("Key name")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Key name").fill("my-client")
    page.get_by_label("Key group").fill("default")
    harness.call(site, make_key(page), "wiki__echo", {"text": "hi"})
    expect(page.get_by_text("Your client is connected")).to_be_visible()

    site.admin.delete("/access-keys/my-client").raise_for_status()
    page.reload()
    make_key(page)
    for _ in range(2):  # The second request shows that the page has drawn the answer to the first.
        page.wait_for_event("request", lambda request: "/calls?" in request.url)
    expect(page.get_by_text("Waiting for this key's first tool call")).to_be_visible()
    assert names(site, "/key-groups") == ["default"]


def test_a_taken_name_lends_its_secrets_to_no_test(page, site, mock):
    stored = mock.entry(extra_headers={"X-Key": "hush"}, defer_loading=True)
    site.admin.put("/mcp-servers/wiki", json=stored).raise_for_status()
    site.admin.put("/key-groups/any", json={}).raise_for_status()
    site.admin.post("/access-keys", json={"name": "any", "group": "any"}).raise_for_status()
    visit(page, site, "start")
    page.get_by_label("Name", exact=True).fill("wiki")
    page.get_by_label("Endpoint").fill(mock.endpoint)
    mock.requests.clear()
    press(page, "Test and add")
    expect(page.get_by_text("'wiki' exists")).to_be_visible()
    assert {call.headers.get("x-key") for call in mock.received("tools/list")} == {None}
