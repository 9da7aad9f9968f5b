"""An open page follows the gateway, and says so when it cannot."""

import pytest
from playwright.sync_api import expect

from tests.console.test_console import press, visit
from tests.support.gateways import config_for

NO_ANSWER = "so what you see may be out of date"


@pytest.fixture(scope="module")
def mock(harness):
    return harness.upstream()


@pytest.fixture(scope="module")
def site(harness, mock, tmp_path_factory):
    config = config_for({"mock": mock})
    config["access_keys"] |= {f"k{n:03}": {"group": "everyone", "key": f"key-{n:020}"} for n in range(120)}
    return harness.gateway(tmp_path_factory.mktemp("site"), config)


def come_back(page):
    """Returning to the tab refreshes it at once, which spares the test the wait for a poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_a_deleted_server_is_not_found_but_an_edit_of_it_is_kept(page, site, mock):
    for name in ("read", "edited"):
        site.admin.put(f"/mcp-servers/{name}", json=mock.entry()).raise_for_status()
    visit(page, site, "servers/read")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    site.admin.delete("/mcp-servers/read").raise_for_status()
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()

    page.goto(f"{site.url}/console#/servers/edited/settings")
    page.get_by_label("Description", exact=True).fill("mine")
    site.admin.delete("/mcp-servers/edited").raise_for_status()
    come_back(page)
    expect(page.get_by_text("This no longer exists")).to_be_visible()
    expect(page.get_by_label("Description", exact=True)).to_have_value("mine")


def test_held_changes_appear_beside_their_count(page, harness, site):
    pinned = harness.upstream()
    site.admin.put("/mcp-servers/pinned", json=pinned.entry(pin_tools=True)).raise_for_status()
    visit(page, site, "servers/pinned/changes")
    expect(page.get_by_text("Nothing is held back")).to_be_visible()
    harness.wait_until(lambda: pinned.listeners)
    pinned.add_tool("added")
    harness.run(pinned.announce_new_tools)
    expect(page.get_by_role("link", name="Held changes (1)")).to_be_visible()
    expect(page.get_by_text("Nothing is held back")).to_be_hidden()


def test_the_playground_follows_the_keys_tools(page, site):
    visit(page, site, "playground?key=alice&tool=mock.echo")
    tool, typed = page.locator(".choice", has_text="mock.echo"), page.get_by_label("Arguments (JSON)")
    typed.fill('{"text": "mine"}')
    for verb, count in (("pause", 0), ("resume", 1)):
        site.admin.post(f"/mcp-servers/mock/{verb}").raise_for_status()
        come_back(page)
        expect(tool).to_have_count(count)
    expect(typed).to_have_value('{"text": "mine"}')


def test_a_long_list_stays_long_and_an_open_row_stays_open(page, site):
    visit(page, site, "keys")
    page.get_by_role("button", name="Show more").click()
    site.admin.post("/access-keys/k119/revoke").raise_for_status()
    come_back(page)
    expect(page.locator("tr", has_text="k119")).to_contain_text("Revoked")

    page.get_by_role("link", name="Revisions").click()
    page.locator("summary").last.click()
    site.admin.put("/key-groups/revised", json={}).raise_for_status()
    come_back(page)
    expect(page.locator("summary").first).to_contain_text("revised")
    expect(page.locator("details").last).to_have_attribute("open", "")


def test_the_key_form_follows_the_groups_and_refuses_a_past_expiry(page, site):
    visit(page, site, "keys")
    expect(page.get_by_role("button", name="Create key")).to_be_visible()
    site.admin.put("/key-groups/late", json={}).raise_for_status()
    press(page, "Create key")
    page.get_by_label("Name", exact=True).fill("typed")
    group = page.get_by_label("Key group")
    group.select_option("late")
    site.admin.delete("/key-groups/late").raise_for_status()
    come_back(page)
    expect(group).to_have_value("")
    page.get_by_label("Name", exact=True).press("Enter")
    expect(group).to_have_accessible_description("Choose a group.")

    group.select_option("everyone")
    page.get_by_label("Expires").fill("2020-01-01T10:00")
    page.get_by_label("Name", exact=True).press("Enter")
    expect(page.get_by_text("That time has passed")).to_be_visible()
    assert site.admin.get("/access-keys/typed").status_code == 404


def test_a_gateway_that_does_not_answer_shows_a_warning_until_it_does(page, site):
    page.clock.install()
    visit(page, site, "export")
    expect(page.locator("h1")).to_have_text("Export")
    unanswered = []
    page.route("**/console/api/**", lambda route: unanswered.append(route))
    page.clock.run_for(9000)
    expect(page.get_by_text(NO_ANSWER)).to_be_visible()
    for route in unanswered:
        route.continue_()
    page.unroute_all()
    expect(page.get_by_text(NO_ANSWER)).to_be_hidden()


def test_a_gateway_that_has_stopped_shows_a_warning(context, harness, tmp_path):
    """Not the `page` fixture, which takes a refused connection for a fault."""
    gateway, page = harness.gateway(tmp_path, config_for()), context.new_page()
    visit(page, gateway, "keys")
    expect(page.locator("h1")).to_have_text("Access keys")
    harness.run(gateway.stop)
    come_back(page)
    expect(page.get_by_text(NO_ANSWER)).to_be_visible()
    page.close()


def test_a_login_on_another_port_leaves_this_one_alone(page, harness, site, tmp_path):
    other = harness.gateway(tmp_path, config_for())
    for gateway in (site, other):
        visit(page, gateway, "keys")
        expect(page.locator("h1")).to_have_text("Access keys")
    assert [page.request.get(f"{g.url}/console/api/session").status for g in (site, other)] == [200, 200]
    press(page, "Log out")
    expect(page.get_by_label("Admin token")).to_be_visible()
    assert [page.request.get(f"{g.url}/console/api/session").status for g in (site, other)] == [200, 401]


def test_a_reason_is_shown_whole_on_a_phone(page, site, mock):
    site.admin.put("/mcp-servers/lost", json={"endpoint": "http://127.0.0.1:1/mcp"}).raise_for_status()
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, site, "overview")
    for route in ("overview", "servers"):
        page.goto(f"{site.url}/console#/{route}")
        expect(page.locator("h1")).to_have_text(route.title())
        reason = page.locator("tr", has_text="lost").get_by_text("connect")
        expect(reason).to_be_visible()
        assert reason.evaluate(
            "n => n.scrollWidth <= n.clientWidth && n.getBoundingClientRect().right <= 390"
        )
