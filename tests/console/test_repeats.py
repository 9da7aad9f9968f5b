"""A double-click or a repeated key acts once, whatever takes the button's place."""

import pytest
from playwright.sync_api import expect

from tests.console.test_console import visit
from tests.support.gateways import config_for


@pytest.fixture(scope="module")
def site(harness, tmp_path_factory):
    return harness.gateway(tmp_path_factory.mktemp("site"), config_for({"mock": harness.upstream()}))


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def settle(page):
    expect(page.locator("html[data-guard], [aria-busy]")).to_have_count(0)


def writes(page):
    sent = []
    page.on("request", lambda r: r.method != "GET" and sent.append(r.url.rpartition("/")[2]))
    return sent


@pytest.mark.parametrize("how", ["double-click", "slow double-click", "double tap", "Enter", "Space", "held"])
def test_pause_does_not_resume(page, site, how):
    site.admin.post("/mcp-servers/mock/resume")
    page.clock.install()
    visit(page, site, "servers/mock")
    pause, resume = (page.get_by_role("button", name=name) for name in ("Pause", "Resume"))
    pause.focus()
    page.mouse.move(*centre(pause))
    sent = writes(page)
    # The page's clock stands still, so a busy machine cannot stretch the time between the presses.
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)

    def act(count):
        if how in ("Enter", "Space"):
            page.keyboard.press(how)
        elif how == "held":
            page.keyboard.down("Enter")
        else:
            page.mouse.down(click_count=1 if how == "double tap" else count)
            page.mouse.up(click_count=1 if how == "double tap" else count)

    act(1)
    expect(resume).to_be_focused()
    page.clock.run_for(700 if how in ("slow double-click", "held") else 200)
    act(2)
    page.clock.resume()
    settle(page)
    assert sent == ["pause"]

    page.keyboard.up("Enter")
    act(1)
    expect(pause).to_be_visible()
