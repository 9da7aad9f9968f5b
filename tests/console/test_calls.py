"""Making calls in the playground, and finding them in the audit log."""

import csv
from datetime import datetime, timedelta
from typing import get_args

import pytest
from playwright.sync_api import expect

from gateway.errors import FailureCode
from tests.console.test_console import press, visit
from tests.console.test_repeats import settle
from tests.console.test_staleness import come_back
from tests.support.gateways import KEY, config_for
from tests.support.upstream import Gate

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


async def draw(call):
    image = {"type": "image", "mimeType": "image/gif", "data": PIXEL}
    return {"content": [image, image | {"mimeType": "text/html"}]}


async def open_gate(gate):
    gate.open()


@pytest.fixture(scope="module")
def site(harness, tmp_path_factory):
    mock, gate = harness.upstream(), Gate()
    mock.add_tool("draw", draw)
    mock.add_tool("slow", gate)
    gateway = harness.gateway(tmp_path_factory.mktemp("site"), config_for({"mock": mock}))
    gateway.mock, gateway.gate = mock, gate
    for tool in ("mock.echo", "mock.missing"):
        harness.call(gateway, KEY, tool, {"text": "a"})
    harness.wait_until(lambda: len(gateway.admin.get("/calls").json()["items"]) == 2)
    return gateway


def test_the_overview_links_to_the_failed_calls_and_has_no_empty_heading(page, site):
    def with_savings(route):
        route.fulfill(json=route.fetch().json() | {"saved_tokens": 900, "largest_tools": []})

    page.route("**/overview?*", with_savings)
    visit(page, site, "overview")
    expect(page.get_by_text("kept 900 tokens out")).to_be_visible()
    expect(page.get_by_text("Tools that return the most")).to_have_count(0)
    page.get_by_role("link", name="1 error: see the failed calls").click()
    expect(page.get_by_label("Outcome")).to_have_value("failed")
    expect(page.locator("tbody code")).to_have_text(["mock.missing"])
    offered = page.locator("select option").evaluate_all("all => all.map((option) => option.value)")
    assert set(offered) > set(get_args(FailureCode))

    page.goto(f"{site.url}/console#/audit?outcome=error")
    expect(page.get_by_role("alert")).to_contain_text("Unknown outcome 'error'")


def test_a_date_alone_filters_and_an_unfinished_one_says_so(page, site):
    today = datetime.fromisoformat(site.admin.get("/calls").json()["items"][0]["at"]).astimezone().date()
    visit(page, site, "audit?tool=mock.echo")
    page.get_by_label("From").fill(str(today + timedelta(1)))
    expect(page.get_by_text("No calls match")).to_be_visible()
    for label in ("From", "Until"):
        page.get_by_label(label).fill(str(today))
    expect(page.locator("tbody code")).to_have_text(["mock.echo"])
    page.wait_for_url("**until=*")
    page.reload()
    expect(page.get_by_label("Until")).to_have_value(str(today))

    page.get_by_label("From").fill("")
    page.get_by_label("From").press_sequentially("12")
    page.get_by_label("Tool").focus()
    expect(page.get_by_text("Give a whole date.")).to_be_visible()


def test_a_quick_download_uses_the_filter_on_screen(page, site):
    page.clock.install()
    visit(page, site, "audit")
    expect(page.locator("tbody")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    page.get_by_label("Tool").fill("mock.missing")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    page.clock.resume()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [row["tool"] for row in rows] == ["mock.missing"]


def test_the_playground_shows_an_image_and_no_result_of_another_key(page, harness, site):
    visit(page, site, "playground?tool=mock.draw&key=alice")
    press(page, "Call")
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_text("Not shown: image, text/html")).to_be_visible()
    page.get_by_label("Act as").select_option("bob")
    expect(page.get_by_role("heading", name="Result")).to_be_hidden()

    page.get_by_label("Tool", exact=True).fill("mock.slow")
    press(page, "Call")
    harness.wait_until(lambda: site.mock.calls[-1].params["name"] == "slow")
    page.get_by_label("Act as").select_option("alice")
    harness.run(open_gate, site.gate)
    settle(page)
    expect(page.get_by_role("heading", name="Result")).to_be_hidden()

    site.admin.post("/access-keys/alice/revoke").raise_for_status()
    come_back(page)
    expect(page.locator("option:checked")).to_have_text("alice (no longer active)")
