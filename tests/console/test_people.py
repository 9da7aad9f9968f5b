"""Sign-in, roles, My access and the People page, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.test_console import MARKUP, log_in, press
from tests.console.test_staleness import come_back
from tests.support.gateways import config_for, write_config
from tests.support.sign_in import Provider


@pytest.fixture(scope="module")
def site(harness, tmp_path_factory):
    folder, provider = tmp_path_factory.mktemp("company"), harness.server(Provider)
    provider.accounts["guest"]["groups"] = [MARKUP]
    config = config_for({"mock": harness.upstream()})
    gateway = harness.gateway(folder, config)
    write_config(folder, config | {"public_url": gateway.url, "sign_in": provider.settings()})
    harness.wait_until(lambda: gateway.admin.get("/login-options").json()["sign_in"])
    return gateway


def sign_in(page, site, account, route=""):
    page.context.clear_cookies()
    page.goto("about:blank")
    page.set_extra_http_headers({"x-account": account})
    page.goto(f"{site.url}/console{route}")
    page.get_by_role("link", name="Sign in with your company account").click()
    expect(page.locator(".identity")).to_contain_text(account)


def menu(page):
    return page.get_by_role("navigation", name="Main").get_by_role("link")


def test_someone_with_no_role_manages_their_own_access(page, harness, site):
    sign_in(page, site, "ann")
    expect(menu(page)).to_have_text(["My access", "Approvals", "Playground"], use_inner_text=True)
    expect(page.get_by_text("claude mcp add")).to_have_text(
        f"claude mcp add --transport http gateway {site.url}/mcp"
    )
    press(page, "Create a key")
    page.get_by_label("Name", exact=True).fill("nightly")
    press(page, "Create key")
    key = page.locator(".secret pre").inner_text()
    press(page, "Done")
    assert "result" in harness.call(site, key, "mock.echo", {"text": "hi"})
    press(page, "Revoke nightly")
    press(page, "Revoke")
    expect(page.get_by_text("Revoked nightly.")).to_be_visible()
    assert "result" not in harness.call(site, key, "mock.echo", {})

    page.get_by_role("link", name="mock.echo").click()
    press(page, "Call")
    expect(page.get_by_role("heading", name="Result")).to_be_visible()
    page.get_by_role("link", name="My access").click()
    expect(page.get_by_role("cell", name="personal key nightly")).to_be_visible()
    page.goto(f"{site.url}/console#/keys")
    expect(page.get_by_text("Your role does not allow this page")).to_be_visible()

    # A refusal by role is final: it is neither repeated nor taken for an expired login.
    sent = []
    page.on("request", lambda request: sent.append(request.url.rpartition("/")[2]))
    refused = (
        "import('/console/static/api.js').then((api) => api.get('/export')).catch((error) => error.status)"
    )
    assert page.evaluate(refused) == 403
    assert sent.count("export") == 1 and "session" not in sent


def test_my_access_follows_the_tools(page, site):
    sign_in(page, site, "ann")
    tool = page.get_by_role("link", name="mock.echo")
    expect(tool).to_be_visible()
    for verb, count in (("pause", 0), ("resume", 1)):
        site.admin.post(f"/mcp-servers/mock/{verb}").raise_for_status()
        come_back(page)
        expect(tool).to_have_count(count)


def test_an_auditor_returns_to_the_page_asked_for_and_gets_no_buttons(page, site):
    sign_in(page, site, "sam", "#/servers/mock")
    expect(page.get_by_role("heading", name="mock")).to_be_visible()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="Access keys").click()
    expect(page.get_by_role("cell", name="alice")).to_be_visible()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    page.goto(f"{site.url}/console#/playground?key=alice&tool=mock.echo")
    press(page, "Explain")
    expect(page.get_by_text("alice may call mock.echo")).to_be_visible()
    expect(page.get_by_role("button", name="Call", exact=True)).to_have_count(0)


def test_a_refused_person_sees_why_and_the_admin_token_blocks_them(page, site):
    sign_in(page, site, "guest")
    expect(page.get_by_text("You have no tools")).to_be_visible()
    press(page, "Log out")
    log_in(page, site.admin_token)
    page.get_by_role("link", name="People").click()
    page.get_by_label("Search by name or group").fill("ELSEWHERE")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "guest@elsewhere.example")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    expect(page.get_by_role("dialog")).to_contain_text("mapped to a key group")
    press(page, "Block")
    page.locator("button.solid").click()
    expect(page.locator("tbody .badge")).to_have_text("Blocked")
