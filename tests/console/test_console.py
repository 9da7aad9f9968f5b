"""The console in Chromium, against the gateway as a program."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.gateways import KEY, config_for
from tests.support.upstream import echo
from tests.support.waiting import eventually

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
SECRET = "Bearer marker-0123456789"
BEYOND_FLOATS = 9007199254740993


@pytest.fixture(scope="module")
def mock(harness):
    mock = harness.upstream()
    mock.add_tool("marked", echo, description=MARKUP)
    mock.add_tool("wipe")
    return mock


@pytest.fixture(scope="module")
def site(harness, mock, tmp_path_factory):
    entry = mock.entry(tools={"wipe": {"approval": "required", "approver": "console"}})
    config = config_for({"mock": entry}, approvals={"wait_secs": 0})
    return harness.gateway(tmp_path_factory.mktemp("site"), config)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def log_in(page, token):
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")


def visit(page, site, route):
    page.goto(f"{site.url}/console#/{route}")
    log_in(page, site.admin_token)


def test_a_newcomer_gets_from_an_empty_gateway_to_a_call(page, harness, mock, tmp_path):
    gateway = harness.gateway(tmp_path)
    page.goto(gateway.url)
    log_in(page, "not the token")
    expect(page.get_by_label("Admin token")).to_have_accessible_description("That is not the admin token.")
    log_in(page, gateway.admin_token)

    page.get_by_label("Name", exact=True).fill("wiki")
    page.get_by_label("Endpoint").fill(mock.endpoint)
    press(page, "Test and add")
    expect(page.get_by_text("wiki, with 3 tools")).to_be_visible()
    press(page, "Create group and key")
    key = page.locator(".secret pre").inner_text()
    expect(page.get_by_text("claude mcp add")).to_contain_text(f"{gateway.url}/mcp")
    expect(page.get_by_text("claude mcp add")).to_contain_text(f"Bearer {key}")
    assert harness.call(gateway, key, "wiki__echo", {"text": "hi"})["result"]["content"][0]["text"] == "hi"

    page.get_by_role("link", name="Access keys").click()
    press(page, "Revoke my-client")
    press(page, "Revoke")
    expect(page.get_by_role("cell", name="Revoked")).to_be_visible()
    assert key not in page.content()
    assert "result" not in harness.call(gateway, key, "wiki__echo", {})


def test_an_edit_survives_errors_a_concurrent_edit_and_a_lost_login(page, site, mock):
    visit(page, site, "new/server")
    page.get_by_label("Name", exact=True).fill("edited")
    page.get_by_label("Endpoint").fill("ftp://wrong")
    page.get_by_label("Authorization header").fill(SECRET)
    press(page, "Add server")
    expect(page.get_by_label("Endpoint")).to_have_accessible_description(re.compile("http", re.I))
    expect(page.get_by_label("Authorization header")).to_have_value(SECRET)
    page.get_by_label("Endpoint").fill(mock.endpoint)
    press(page, "Add server")
    expect(page.get_by_label("What becomes allowed")).to_contain_text("Group everyone gains edited.*")
    press(page, "Allow and add")

    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_label("Authorization header")).to_have_value("********")
    page.get_by_label("Description", exact=True).fill("mine")
    site.admin.put("/mcp-servers/edited", json={"priority": 7}).raise_for_status()
    page.context.clear_cookies()
    page.keyboard.press("Enter")
    log_in(page, site.admin_token)
    expect(page.get_by_text("Priority is now 7")).to_be_visible()
    assert site.admin.get("/mcp-servers/edited").json()["description"] == ""
    press(page, "Save my changes on top")
    expect(page.get_by_text("Saved and applied.")).to_be_visible()
    saved = site.admin.get("/mcp-servers/edited").json()
    assert (saved["description"], saved["priority"], saved["auth_header"]) == ("mine", 7, "********")


def test_checkboxes_become_an_acl(page, site):
    visit(page, site, "new/group")
    page.get_by_label("Name", exact=True).fill("readers")
    page.get_by_label("All tools of mock").check()
    expect(page.get_by_label("mock.wipe")).to_be_checked()
    page.get_by_label("mock.wipe").uncheck()
    expect(page.locator(".cost")).to_contain_text(re.compile(r"^2 of \d+ tools allowed"))
    press(page, "Add group")
    expect(page.get_by_role("heading", name="readers")).to_be_visible()
    acl = site.admin.get("/key-groups/readers").json()["mcp_tool_acl"]
    assert acl == {"allowed_tools": ["mock.*"], "denied_tools": ["mock.wipe"], "allowed_tags": []}
    assert site.admin.get("/key-groups/readers").json()["tool_names"] == "portable"


def test_a_ticked_write_needs_approval(page, site, tmp_path):
    paths = {"/pets": {method: {"operationId": f"{method}_pets"} for method in ("get", "post", "delete")}}
    document = {"openapi": "3.0.3", "info": {"title": "Pets", "version": "1"}, "paths": paths}
    (tmp_path / "pets.json").write_text(json.dumps(document))
    visit(page, site, "new/api")
    page.get_by_label("Name", exact=True).fill("pets")
    page.get_by_label("Base URL").fill("http://127.0.0.1:1")
    page.get_by_label("Document").set_input_files(tmp_path / "pets.json")
    press(page, "Tick these reads")
    page.get_by_role("checkbox", name="post_pets").check()
    press(page, "Add API")
    press(page, "Allow and add")
    expect(page.locator("summary", has_text="post_pets")).to_contain_text("Needs approval")
    operations = site.admin.get("/apis/pets").json()["operations"]
    assert {name: o["read_only"] for name, o in operations.items()} == {"get_pets": True, "post_pets": False}


def test_a_link_opens_its_approval_with_the_exact_arguments(page, harness, site, mock):
    arguments = {"id": BEYOND_FLOATS, "note": 'a, "b" {c}\u202e'}
    held = harness.call(site, KEY, "mock.wipe", arguments)["result"]["_meta"]["gateway/approval"]
    visit(page, site, f"approvals/{held['id']}")
    assert page.locator(".arguments").inner_text() == json.dumps(arguments, indent=2)
    press(page, "Approve")
    expect(page.locator(".approval .badge")).to_have_text("Approved")
    harness.call(site, KEY, "mock.wipe", arguments)
    assert [call.arguments for call in mock.calls if call.params["name"] == "wipe"] == [arguments]

    page.get_by_role("main").get_by_role("link", name="Approvals").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    harness.call(site, KEY, "mock.wipe", arguments)
    expect(page.locator(".approval")).to_contain_text("an identical call")
    press(page, "Reject")
    expect(page.locator(".approval .badge")).to_have_text("Rejected")


def test_markup_stays_text(page, site, mock):
    visit(page, site, "servers/mock")
    expect(page.locator("summary", has_text="marked")).to_contain_text(MARKUP)
    assert page.locator("main :is(img, script, b)").count() == 0

    page.goto(f"{site.url}/console#/playground?tool=mock.marked")
    expect(page.locator(".prose")).to_have_text(MARKUP)
    page.get_by_label("Arguments").fill(json.dumps({"text": MARKUP, "id": BEYOND_FLOATS}))
    press(page, "Call")
    expect(page.locator(".code pre")).to_have_text(MARKUP)
    assert page.locator("main :is(img, script, b)").count() == 0
    assert mock.calls[-1].arguments["id"] == BEYOND_FLOATS


def test_a_changed_tool_is_shown_and_accepted(page, harness, site):
    pinned = harness.upstream()
    site.admin.put("/mcp-servers/pinned", json=pinned.entry(pin_tools=True)).raise_for_status()
    visit(page, site, "servers/pinned")
    expect(page.get_by_role("link", name="Tools (1)")).to_be_visible()
    pinned.tools[0]["description"] = "Now it does more."
    harness.run(eventually, lambda: pinned.listeners)
    harness.run(pinned.announce_new_tools)
    page.get_by_role("link", name="Held changes (1)").click()
    expect(page.locator(".added", has_text="Now it does more.")).to_be_visible()
    press(page, "Accept echo")
    expect(page.get_by_text("Nothing is held back")).to_be_visible()


def test_the_playground_explains_a_verdict(page, site):
    visit(page, site, "playground?tool=mock.wipe")
    press(page, "Explain")
    expect(page.locator(".badge")).to_have_text("Needs approval")


def test_the_playground_runs_code_and_the_overview_shows_what_it_saved(page, harness, mock, tmp_path):
    site = harness.gateway(tmp_path, config_for({"mock": mock}, group={"code_mode": True}))
    visit(page, site, "playground")
    page.get_by_role("button", name="run_code").click()
    expect(page.get_by_label("Arguments")).to_be_hidden()
    page.get_by_label("Python").fill("text = call('mock.echo', {'text': 'a' * 40_000})\nlen(text)")
    press(page, "Call")
    expect(page.locator(".code pre")).to_have_text("40000")
    page.goto(f"{site.url}/console#/audit")
    expect(page.get_by_role("row", name="mock.echo")).to_contain_text("From code")
    page.goto(f"{site.url}/console#/overview")
    expect(page.get_by_text(re.compile(r"kept [\d,]{5,6} tokens out of"))).to_be_visible()
    expect(page.get_by_role("link", name="mock.echo")).to_be_visible()


def test_every_page_opens_and_the_files_objects_are_read_only(page, site):
    visit(page, site, "servers/mock/settings")
    expect(page.get_by_text("Read-only here")).to_contain_text("gateway.yaml")
    expect(page.get_by_label("Endpoint")).to_be_disabled()
    for entry in page.get_by_role("navigation", name="Main").get_by_role("link").all():
        entry.click()
        expect(page.locator("h1")).to_have_text(entry.inner_text().split("\n")[0])


def test_only_the_consoles_own_files_are_served_and_none_may_be_framed(site):
    with httpx.Client(base_url=site.url, trust_env=False) as http:
        page = http.get("/console")
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert http.get("/console", headers={"if-none-match": page.headers["etag"]}).status_code == 304
        assert http.get("/console/static/..%2f__init__.py").status_code == 404


def test_logging_out_asks_about_edits_first(page, site):
    visit(page, site, "new/server")
    page.get_by_label("Name", exact=True).fill("unsaved")
    press(page, "Log out")
    press(page, "Cancel")
    assert page.request.get(f"{site.url}/console/api/session").status == 200
    press(page, "Log out")
    press(page, "Leave")
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_the_keyboard_loses_neither_its_focus_nor_a_new_key(page, site):
    visit(page, site, "servers/mock")
    for pressed, heir in (("Pause", "Resume"), ("Resume", "Pause")):
        press(page, pressed)
        expect(page.get_by_role("button", name=heir)).to_be_focused()

    page.get_by_role("link", name="Access keys").click()
    press(page, "Create key")
    page.get_by_label("Name", exact=True).fill("typed")
    page.keyboard.press("Enter")
    key = page.locator(".secret pre").inner_text()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(page.locator("dialog[open] .secret pre")).to_have_text(key)
    press(page, "Done")
    press(page, "Revoke typed")
    press(page, "Revoke")
    expect(page.get_by_role("button", name="Delete typed")).to_be_focused()


def test_a_header_brings_in_the_documents_address(page, site, tmp_path):
    document = {"openapi": "3.0.3", "info": {"title": "Shop"}, "servers": [{"url": "https://127.0.0.1:1/v1"}]}
    (tmp_path / "shop.json").write_text(json.dumps(document | {"paths": {}}))
    visit(page, site, "new/api")
    page.get_by_label("Document", exact=True).set_input_files(tmp_path / "shop.json")
    press(page, "Add header")
    page.get_by_label("Header", exact=True).fill("X-Key")
    expect(page.get_by_label("Base URL")).to_have_value("https://127.0.0.1:1/v1")


def test_under_a_path_prefix_nothing_is_asked_for_outside_it(page, harness, mock, tmp_path):
    gateway = harness.gateway(tmp_path, config_for(public_url="https://example.com/tools/gw"))
    root, asked = f"{gateway.url}/tools/gw", []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(root)
    log_in(page, gateway.admin_token)
    page.get_by_label("Name", exact=True).fill("wiki")
    page.get_by_label("Endpoint").fill(mock.endpoint)
    press(page, "Test and add")
    press(page, "Create group and key")
    expect(page.get_by_text("https://example.com/tools/gw/mcp").first).to_be_visible()
    assert [url for url in asked if not url.startswith(root)] == []
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/tools/gw/console/api"]
