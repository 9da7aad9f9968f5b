"""Labels in Chromium: the warning on a group, the approver's reason, and clearing them."""

from playwright.sync_api import expect

from tests.console.test_console import MARKUP, press
from tests.console.test_people import sign_in
from tests.support import wire
from tests.support.gateways import KEY, config_for, write_config
from tests.support.labels import HOLD, WHY
from tests.support.sign_in import Provider


def test_labels_are_warned_of_explained_and_cleared(page, harness, tmp_path):
    web, mail = harness.upstream(tools=["fetch", MARKUP]), harness.upstream(tools=["send"])
    servers = {"web": web.entry(labels=["untrusted"], tools={"<*": {"labels": ["private"]}}), "mail": mail}
    config = config_for(servers, group={"rules": [HOLD]}, approvals={"wait_secs": 0})
    site = harness.gateway(tmp_path, config)
    sign_in_settings = harness.server(Provider).settings()
    write_config(tmp_path, config | {"public_url": site.url, "sign_in": sign_in_settings})
    harness.wait_until(lambda: site.admin.get("/login-options").json()["sign_in"])

    def outcome(key, tool):
        return wire.failure_code(harness.call(site, key, tool, {})["result"]) or "ok"

    sign_in(page, site, "ann")
    expect(page.get_by_role("heading", name="Personal keys")).to_be_visible()
    expect(page.get_by_role("heading", name="Labels")).to_be_hidden()
    press(page, "Create a key")
    page.get_by_label("Name", exact=True).fill("laptop")
    press(page, "Create key")
    own = page.locator(".secret pre").inner_text()
    press(page, "Done")
    assert [outcome(own, tool) for tool in ("web.fetch", "mail.send")] == ["ok", "approval_pending"]
    page.reload()
    press(page, "Clear untrusted for ann@example.com")
    press(page, "Clear")
    expect(page.get_by_role("heading", name="Labels")).to_be_hidden()
    assert [outcome(own, "mail.send"), outcome(KEY, f"web.{MARKUP}")] == ["ok", "ok"]

    sign_in(page, site, "sam", "#/labels")
    expect(page.get_by_role("row", name="private")).to_contain_text(MARKUP)
    expect(page.get_by_role("button", name="Clear")).to_have_count(0)

    sign_in(page, site, "ada", "#/approvals")
    expect(page.get_by_text(WHY)).to_be_visible()
    page.get_by_role("link", name="Labels").click()
    press(page, "Clear untrusted for alice")
    press(page, "Clear")
    expect(page.get_by_role("row", name="untrusted")).to_have_count(0)
    assert outcome(KEY, "mail.send") == "ok"
    page.get_by_label("Search by name").fill("nobody")
    expect(page.get_by_text("Nobody matches")).to_be_visible()

    site.admin.post("/key-groups", json={"name": "open", "mcp_tool_acl": {"allowed_tools": ["*"]}})
    page.goto(f"{site.url}/console#/groups/open")
    expect(page.get_by_text("This group can read untrusted content")).to_contain_text("send (mail.send")
    page.get_by_label("Denied tools").fill("web.*")
    expect(page.get_by_text("This group can read untrusted content")).to_have_count(0)
