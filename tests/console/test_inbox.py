"""The approvals pages: reaching every waiting call, and what follows a decision."""

import re

import pytest
from playwright.sync_api import expect

from tests.calls.test_approval_review import MARKER, by_argument
from tests.console.test_approvals import Channel
from tests.console.test_console import MARKUP, log_in, press, visit
from tests.console.test_repeats import centre, settle
from tests.support import wire
from tests.support.gateways import KEY, config_for, write_config


@pytest.fixture(scope="module")
def gateway(harness, tmp_path_factory):
    mock, channel, folder = harness.upstream(), harness.server(Channel), tmp_path_factory.mktemp("site")
    mock.add_tool("pay", by_argument)
    server = mock.entry(tools={"pay": {"approval": "required", "approver": "console"}})
    config = config_for(
        {"shop": server},
        approvals={
            "wait_secs": 0,
            "webhooks": [{"url": channel.origin, "secret": "signing-secret-0123456789"}],
        },
    )
    gateway = harness.gateway(folder, config)
    write_config(folder, config | {"public_url": gateway.url})
    harness.wait_until(lambda: gateway.admin.get("/session").json()["public_url"])
    gateway.channel = channel
    gateway.pay = lambda text: harness.call(gateway, KEY, "shop.pay", {"text": text})["result"]
    gateway.ask = lambda text: gateway.pay(text)["_meta"]["gateway/approval"]["id"]
    return gateway


@pytest.fixture
def site(gateway):
    yield gateway
    for item in gateway.admin.get("/approvals?state=pending,approved&brief=true").json()["items"]:
        gateway.admin.post(f"/approvals/{item['id']}/reject")


def state_of(site, id):
    return site.admin.get(f"/approvals/{id}?brief=true").json()["state"]


def run_approved(site, text):
    id = site.ask(text)
    site.admin.post(f"/approvals/{id}/approve").raise_for_status()
    site.pay(text)
    return id


def test_the_webhooks_link_opens_its_approval_after_a_login(page, harness, site):
    id = site.ask("linked")
    harness.wait_until(lambda: any(id in str(request.json()) for request in site.channel.requests))
    [link] = {url for r in site.channel.requests for url in re.findall(rf"http[^'\s]+{id}", str(r.json()))}
    page.goto(link)
    log_in(page, site.admin_token)
    expect(page.locator(".arguments")).to_contain_text("linked")
    press(page, "Approve")
    expect(page.locator(".approval .badge")).to_have_text("Approved")
    assert wire.text_of(site.pay("linked")) == "linked"


def test_a_double_click_approves_one_and_the_waiting_stay_on_top(page, site):
    first, second = site.ask("first"), site.ask("second")
    visit(page, site, "approvals")
    page.mouse.move(*centre(page.get_by_role("button", name="Approve").first))
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page.locator(".approval .badge")).to_have_text(["Pending", "Approved"])
    settle(page)
    assert [state_of(site, id) for id in (first, second)] == ["approved", "pending"]

    site.ask("third")
    expect(page.locator(".arguments")).to_contain_text(["second", "third", "first"])


def test_a_card_that_has_just_moved_takes_no_click(page, site):
    first, second = site.ask("gone"), site.ask("unread")
    page.clock.install()
    visit(page, site, "approvals")
    aim = centre(page.get_by_role("button", name="Approve").first)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    site.admin.post(f"/approvals/{first}/reject")
    # With the clock stopped, only a return to the tab refreshes it, and not one during an earlier refresh.
    page.wait_for_function(
        "() => document.dispatchEvent(new Event('visibilitychange'))"
        " && document.querySelector('[data-state=rejected]')",
        polling=100,
    )
    expect(page.locator(".approval .badge")).to_have_text(["Pending", "Rejected"])
    assert centre(page.get_by_role("button", name="Approve")) == aim
    page.mouse.click(*aim)
    page.clock.resume()
    expect(page.locator("[data-moved]")).to_have_count(0)
    assert state_of(site, second) == "pending"


def test_every_waiting_call_is_reachable_however_large_or_many(page, site):
    for number in range(27):
        site.ask(f"call {number} " + "lorem ipsum " * (80_000 if number < 7 else 0))
    visit(page, site, "approvals")
    expect(page.locator("aside .count")).to_have_text("20+")
    expect(page.locator(".approval")).to_have_count(25, timeout=30_000)
    expect(page.get_by_text("These arguments are long")).to_have_count(7)
    press(page, "Show more (2 pending)")
    expect(page.locator(".approval").last).to_contain_text("call 26")


def test_an_approved_call_is_withdrawn_from_the_inbox(page, site):
    site.admin.post(f"/approvals/{site.ask('regretted')}/approve")
    visit(page, site, "approvals")
    page.get_by_label("Reason, if you withdraw").fill("Wrong customer")
    press(page, "Withdraw")
    expect(page.locator(".approval")).to_contain_text("Approved by console, and withdrawn by console")
    assert "Wrong customer" in wire.text_of(site.pay("regretted"))


def test_a_failed_call_gives_its_whole_reason_and_its_audit_record_on_a_phone(page, site):
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, site, f"approvals/{run_approved(site, 'error')}")
    expect(page.locator(".approval .reason")).to_contain_text(MARKER)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_role("link", name="See its audit record").click()
    expect(page.locator("tbody .badge")).to_have_text(["Tool error", "Approval pending"])


def test_an_unknown_outcome_is_marked_as_checked(page, site):
    run_approved(site, "lost")
    visit(page, site, "overview")
    page.get_by_role("link", name="See which").click()
    page.get_by_role("link", name="shop.pay").click()
    page.get_by_label("Note").fill(MARKUP)
    press(page, "Mark as checked")
    expect(page.locator(".approval .notice")).to_contain_text("Checked by console")
    expect(page.locator(".approval q")).to_have_text(MARKUP)
    page.goto(f"{site.url}/console#/approvals?view=unknown")
    expect(page.get_by_text("No unknown outcomes to check")).to_be_visible()
