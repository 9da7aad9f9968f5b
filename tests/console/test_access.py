"""Editing access in Chromium: no click and no save grants what nobody chose."""

import itertools
import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.test_console import press, visit
from tests.support.gateways import config_for

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 720}
TOOLS = ("echo", "get-env", "write_file", "a_tool_with_a_name_that_is_long_enough_to_wrap")
ALL = {"allowed_tools": ["mock.*"]}
FORM = {"application/x-www-form-urlencoded": {"schema": {"properties": {"name": {"type": "string"}}}}}
PATHS = {
    "/pets": {
        "get": {"operationId": "list_pets"},
        "post": {"operationId": "create_pet", "requestBody": {"content": FORM}},
        "delete": {"operationId": "delete_pets"},
    },
    "/owners": {"get": {"operationId": "list_owners"}},
}
GUARDED_READ = {"enabled": True, "read_only": True, "approval": "required"}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def mock(harness):
    mock = harness.upstream()
    for name in TOOLS[1:]:
        mock.add_tool(name)
    return mock


@pytest.fixture(scope="module")
def site(harness, mock, tmp_path_factory):
    config = config_for({"mock": mock}, acl={"allowed_tools": ["mock.*", "own*.*"]})
    site = harness.gateway(tmp_path_factory.mktemp("site"), config)
    harness.wait_until(lambda: site.admin.get("/mcp-servers/mock").json()["status"]["tools"])
    return site


@pytest.fixture(autouse=True)
def no_leftovers(site):
    """The tree opens by itself only while it has few tools."""
    yield
    for collection in ("mcp-servers", "apis"):
        for item in site.admin.get(f"/{collection}").json()["items"]:
            if item["source"] == "console":
                site.admin.delete(f"/{collection}/{item['name']}").raise_for_status()


class Stored:
    """A console object as the admin API has it, which stands for another operator's tab too."""

    def __init__(self, site, collection, **fields):
        self.name = f"own{next(_numbers)}"
        self._admin, self._route = site.admin, f"/{collection}/{self.name}"
        self.put(**fields)

    def put(self, **fields):
        response = self._admin.put(self._route, json=fields)
        assert response.is_success, response.text

    def __getitem__(self, field):
        return self._admin.get(self._route).json()[field]


def open_group(page, site, acl, **fields):
    group = Stored(site, "key-groups", mcp_tool_acl=acl, **fields)
    visit(page, site, f"groups/{group.name}")
    return group


def open_server(page, site, mock, **fields):
    server = Stored(site, "mcp-servers", **mock.entry(**fields))
    visit(page, site, f"servers/{server.name}/settings")
    return server


def open_api(page, site, operations):
    content = json.dumps({"openapi": "3.0.3", "info": {"title": "Pets", "version": "1"}, "paths": PATHS})
    document = site.admin.post("/documents", json={"filename": "p.json", "content": content}).json()[
        "document"
    ]
    api = Stored(
        site, "apis", enabled=True, document=document, base_url="http://127.0.0.1:1", operations=operations
    )
    visit(page, site, f"apis/{api.name}/settings")
    return api


def box(page, name):
    return page.get_by_role("checkbox", name=name)


def tick(page, name):
    """Clicks a box of the group's tree, and waits until the gateway's preview is drawn."""
    page.locator(".cost").evaluate("node => node.replaceChildren()")
    box(page, name).click()
    expect(page.locator(".cost")).to_contain_text("allowed")


def lists(page):
    return [
        page.get_by_label(f"{kind} tools", exact=True).input_value().split() for kind in ("Allowed", "Denied")
    ]


def saved(page, *buttons):
    for name in buttons:
        press(page, name)
    expect(page.get_by_text("Saved and applied.")).to_be_visible()


@pytest.mark.parametrize("denial", ["mock.get-env", "*.get-env"])
def test_a_servers_box_toggles_and_lifts_no_denial(page, site, denial):
    open_group(page, site, {"denied_tools": [denial]})
    for allowed in (["mock.*"], [], ["mock.*"]):
        tick(page, "All tools of mock")
        assert lists(page) == [allowed, [denial]]
    expect(box(page, "mock.get-env")).to_be_disabled()


def test_a_denial_goes_only_by_undoing_an_untick_or_by_its_own_button(page, site):
    group = open_group(page, site, {"allowed_tools": ["*"], "denied_tools": ["mock.get-env"]})
    for name, denial in (("mock.echo", "mock.echo"), ("All tools of mock", "mock.*")):
        tick(page, name)
        assert lists(page) == [["*"], ["mock.get-env", denial]]
        tick(page, name)
        assert lists(page) == [["*"], ["mock.get-env"]]
    page.get_by_label("Denied tools").fill("mock.get-env\nmock.*")
    expect(box(page, "All tools of mock")).to_be_disabled()
    page.get_by_label("Denied tools").fill("mock.get-env")

    press(page, "Lift the denial of get-env")
    press(page, "Save changes")
    expect(page.get_by_label("What becomes allowed")).to_have_text(f"Group {group.name} gains mock.get-env.")
    press(page, "Keep editing")
    assert group["mcp_tool_acl"]["denied_tools"] == ["mock.get-env"]
    saved(page, "Save changes", "Allow and save")
    assert group["mcp_tool_acl"]["denied_tools"] == []


def test_a_save_on_top_keeps_the_other_tabs_denials_and_rules(page, site):
    first = {"tools": ["mock.echo"], "action": "approve"}
    group = open_group(page, site, ALL, rules=[first])
    tick(page, "mock.echo")
    press(page, "Add rule")
    page.get_by_label("Tools", exact=True).last.fill("mock.a_*")
    theirs = {
        "tools": ["mock.write_file"],
        "when": {"properties": {"path": {"const": "/etc"}}},
        "action": "deny",
    }
    group.put(mcp_tool_acl=ALL | {"denied_tools": ["mock.get-env"]}, rules=[first, theirs])
    press(page, "Save changes")
    expect(page.get_by_label("Their changes").get_by_role("listitem")).to_have_text(
        [
            "Denied tools: added mock.get-env",
            "Rules: added rule 2: deny mock.write_file when path is the text /etc",
        ]
    )
    expect(page.get_by_label("Your changes").get_by_role("listitem")).to_have_text(
        ["Denied tools: added mock.echo", "Rules: added rule 3: deny mock.a_*"]
    )
    saved(page, "Save my changes on top")
    assert group["mcp_tool_acl"]["denied_tools"] == ["mock.get-env", "mock.echo"]
    assert [rule["tools"] for rule in group["rules"]] == [["mock.echo"], ["mock.write_file"], ["mock.a_*"]]


def test_a_save_on_top_keeps_the_other_tabs_approval_and_names_what_it_replaces(page, site, mock):
    server = open_server(page, site, mock, tools={"echo": {"description": "old"}})
    page.get_by_text("Tags, labels").click()
    page.get_by_label("Replacement description").fill("mine")
    server.put(
        tools={"echo": {"description": "theirs", "approval": "required"}, "get-env": {"enabled": False}}
    )
    press(page, "Save changes")
    expect(page.get_by_label("Their changes")).to_contain_text("Overrides › get-env › Enabled is now off")
    expect(page.get_by_label("Your changes")).to_have_text(
        "Overrides › echo › Replacement description is now mine This replaces their change."
    )
    saved(page, "Save my changes on top")
    tools = server["tools"]
    assert (tools["echo"]["description"], tools["echo"]["approval"]) == ("mine", "required")
    assert tools["get-env"]["enabled"] is False


def test_lists_merge_without_losing_or_reviving_an_item(page, site):
    cases = [  # the base, mine, theirs, and the result
        ("ab", "abm", "abt", "abtm"),
        ("ab", "b", "abt", "bt"),
        ("ab", "abm", "b", "bm"),
        ("ab", "mb", "tb", "tmb"),
        ("ab", "ba", "abt", "bta"),
        ("ab", "ba", "b", "b"),
        ("a", "am", "am", "am"),
        ("ab", "mab", "ba", "mba"),
    ]
    page.goto(f"{site.url}/console")
    script = """async (cases) => {
      const { merge } = await import("/console/static/merge.js");
      return cases.map(([base, mine, theirs]) => merge([[...base], [...mine]], [[...base], [...theirs]]).join(""));
    }"""
    assert page.evaluate(script, cases) == [case[-1] for case in cases]


@pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_nothing_moves_when_a_box_is_ticked(page, site, size):
    def stays_still(names, click):
        for name in names:
            box(page, name).evaluate("node => node.scrollIntoView({block: 'center'})")
            places = "rows => rows.map((row) => Math.round(row.getBoundingClientRect().top))"
            before = page.locator(".pick").evaluate_all(places)
            click(name)
            assert page.locator(".pick").evaluate_all(places) == before, name

    page.set_viewport_size(size)
    open_group(page, site, {}, tool_names="portable", context_budget_tokens=400)
    tools = [f"mock.{tool}" for tool in TOOLS]
    stays_still(tools * 2, lambda name: tick(page, name))

    page.context.clear_cookies()
    page.goto("about:blank")
    open_api(page, site, {})
    stays_still(["create_pet", "list_pets", "delete_pets"], lambda name: box(page, name).click())
    assert page.locator("code", has_text="create_pet").bounding_box()["height"] < 25
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_an_operation_that_is_ticked_back_is_as_it_was(page, site):
    api = open_api(page, site, {"list_pets": GUARDED_READ})
    before = api["etag"]
    for name in ("list_pets", "list_pets", "create_pet"):
        box(page, name).click()
    expect(page.get_by_label("Form bodies", exact=True)).to_be_checked()
    box(page, "create_pet").click()
    saved(page, "Save changes")
    assert api["etag"] == before

    # The approval also outlasts a save while the operation is off.
    page.reload()
    box(page, "list_pets").uncheck()
    saved(page, "Save changes")
    page.reload()
    box(page, "list_pets").check()
    saved(page, "Save changes", "Allow and save")
    assert api["etag"] == before


def test_boxes_show_what_patterns_enable_and_an_untick_holds(page, site):
    operations = {"*": {"enabled": True}, "delete_*": {"enabled": False}, "list_pets": GUARDED_READ}
    api = open_api(page, site, operations)
    expect(box(page, "list_owners")).to_be_checked()
    expect(box(page, "delete_pets")).to_be_disabled()
    for name in ("list_pets", "list_owners"):
        box(page, name).uncheck()
    saved(page, "Save changes")
    assert site.admin.get(f"/apis/{api.name}/tools").json()["items"] == []

    page.reload()
    press(page, "Remove delete_*")
    expect(box(page, "delete_pets")).to_be_checked()
    press(page, "Save changes")
    expect(page.get_by_label("What becomes allowed")).to_contain_text(f"gains {api.name}.delete_pets")


def test_a_misspelt_approval_is_shown_before_it_is_saved(page, site, mock):
    server = open_server(page, site, mock, tools={"write_file": {"approval": "required"}})
    page.get_by_text("Tags, labels").click()
    page.get_by_label("Tool name or pattern").fill("write_files")
    press(page, "Save changes")
    expect(page.get_by_role("dialog")).to_contain_text("Did you mean 'write_file'?")
    expect(page.get_by_label("What becomes allowed")).to_contain_text(
        f"to no approval for {server.name}.write_file"
    )
    expect(page.get_by_role("button", name="Keep editing")).to_be_focused()
    assert list(server["tools"]) == ["write_file"]


def test_the_preview_shows_rules_portable_names_and_a_server_that_is_out(page, site, mock):
    paused = Stored(site, "mcp-servers", **mock.entry())
    site.admin.post(f"/mcp-servers/{paused.name}/pause").raise_for_status()
    rules = [{"tools": ["mock.get-env", "mock.write_files"], "action": "deny"}]
    group = open_group(
        page, site, {"allowed_tools": ["mock.*", f"{paused.name}.*"]}, rules=rules, tool_names="portable"
    )
    cost = page.locator(".cost")
    expect(cost).to_contain_text(re.compile(rf"^7 of .* 4 tools, since {paused.name} is down or paused"))
    expect(cost).not_to_contain_text("To fit")
    expect(page.get_by_label("Tools", exact=True)).to_have_accessible_description(
        re.compile("matches no tool")
    )
    row = page.locator(".pick", has=box(page, "mock.get-env"))
    expect(row).to_contain_text(re.compile("mock__get-env.*Rule 1 denies every call"))
    page.get_by_role("main").get_by_role("link", name="Key groups").click()
    expect(page.get_by_role("row", name=group.name)).to_contain_text("Matches nothing: mock.write_files")


def test_a_rule_is_written_in_a_form_and_keeps_what_the_form_cannot_say(page, site):
    intricate = {"anyOf": [{"required": ["a"]}, {"properties": {"id": {"const": 9007199254740993}}}]}
    first = {"tools": ["mock.echo"], "when": intricate, "after": ["untrusted"], "action": "deny"}
    group = open_group(page, site, ALL, rules=[first])
    [before] = group["rules"]
    page.get_by_label("Tools", exact=True).fill("mock.echo\nmock.get-env")
    press(page, "Add rule")
    rule = page.locator(".ordered > .entry").last
    rule.get_by_label("Tools", exact=True).fill("mock.write_file")
    rule.get_by_label("Action").select_option("approve")
    rule.get_by_label("Only after reading").fill("private")
    exception = rule.get_by_role("group", name="Except when")
    for argument, test, value in (
        ("path", "matches the regex", "^(/tmp"),
        ("size", "is at most", "x"),
    ):
        exception.get_by_role("button", name="Add condition").click()
        exception.get_by_label("Argument").last.fill(argument)
        exception.get_by_label("Test").last.select_option(test)
        exception.get_by_label("Value").last.fill(value)
    expect(exception).to_contain_text("Value must be a number.")
    exception.get_by_label("Value").last.fill("100")
    expect(exception).to_contain_text("A regular expression here is not usable.")
    exception.get_by_label("Value").first.fill("^/tmp/")
    rule.get_by_role("button", name="Move this rule up").click()
    saved(page, "Save changes")
    new, old = group["rules"]
    assert old == before | {"tools": ["mock.echo", "mock.get-env"]}
    unless = {"properties": {"path": {"pattern": "^/tmp/"}, "size": {"maximum": 100}}}
    assert (new["action"], new["after"], new["when"], new["unless"]) == ("approve", ["private"], None, unless)
    expect(page.get_by_label("Value").last).to_have_value("100")


def test_a_rule_keeps_a_field_that_the_console_does_not_know(page, site):
    page.goto(f"{site.url}/console")
    script = """async (schema) => {
      const { rulesControl } = await import("/console/static/rules.js");
      const rules = rulesControl(schema, [{ tools: ["a.b"], action: "deny", newer: { x: null } }]);
      rules.node.querySelector("textarea").value = "a.c";
      return rules.read()[0];
    }"""
    rule = page.evaluate(script, site.admin.get("/config-schema").json()["key_groups"])
    assert (rule["tools"], rule["newer"]) == (["a.c"], {"x": None})


def test_errors_name_controls_and_not_yaml(page, site, mock):
    open_server(page, site, mock, tools={"echo": {"description": "x"}})
    for section in ("Tags, labels", "Time, size"):
        page.get_by_text(section).click()
    page.get_by_label("Endpoint").fill("")
    page.get_by_label("Approver", exact=True).select_option("console")
    page.get_by_label("Limit the rate").check()
    press(page, "Save changes")
    expect(page.locator("p.error:visible")).to_have_text(
        [
            "Endpoint is required.",
            "Approver has no effect, since nothing that it covers requires approval."
            " Set “Approval” to “Required for each call”.",
            "Sets no limit. Add “Requests per second” or “Tokens per minute”.",
        ]
    )


def test_a_phone_shows_the_whole_reason_why_a_server_is_down(page, harness, site):
    server = Stored(site, "mcp-servers", endpoint="http://127.0.0.1:1/mcp")
    harness.wait_until(lambda: server["status"]["reason"])
    page.set_viewport_size(PHONE)
    visit(page, site, "servers")
    reason = page.get_by_role("row", name=server.name).get_by_text(server["status"]["reason"][:15])
    expect(reason).to_be_visible()
    fits = "node => node.scrollWidth <= node.clientWidth && node.getBoundingClientRect().right <= innerWidth"
    assert reason.evaluate(fits)


def test_moving_a_key_to_a_wider_group_shows_what_it_gains(page, site):
    narrow = Stored(site, "key-groups", mcp_tool_acl={"allowed_tools": ["mock.echo"]})
    key = Stored(site, "access-keys", group=narrow.name)
    visit(page, site, "keys")
    press(page, f"Edit {key.name}")
    page.get_by_label("Key group").select_option("everyone")
    press(page, "Save changes")
    expect(page.get_by_label("What becomes allowed")).to_contain_text("to everyone, and gains mock.get-env.")
    press(page, "Keep editing")
    assert key["group"] == narrow.name
    saved(page, "Save changes", "Allow and save")
    assert key["group"] == "everyone"
