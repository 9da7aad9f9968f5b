"""The pages of servers and APIs tell the truth, in Chromium, against a gateway of two workers."""

import json
import shutil

import httpx
import pytest
import yaml
from playwright.sync_api import expect

from tests.console.test_console import press, visit
from tests.fleet.test_restart import install, program
from tests.support.gateways import KEY, NO_TRUST, GatewayProcess, config_for, write_config
from tests.support.http_server import HttpServer
from tests.support.services import ApiService
from tests.upstream.test_upstream_credentials import SECRET, Issuer

TOOLS = {"list": "Lists a folder.", "read": "Reads one file and returns its text.", "stat": "Gives a size."}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, certificates):
    folder = tmp_path_factory.mktemp("upstreams")
    shutil.copy(certificates.ca_file, folder / "ca.pem")
    return folder


@pytest.fixture(scope="module")
def shop(harness, folder):
    return harness.server(lambda nursery: ApiService(nursery, folder))


@pytest.fixture(scope="module")
def site(harness, folder, shop):
    install(folder, **TOOLS)
    config = config_for({"files": program(pin_tools=True)}, apis={"shop": shop.entry()})
    site = GatewayProcess(harness.nursery, NO_TRUST)
    harness.run(site.start, ["serve", "--workers", 2, "--config", write_config(folder, config)], folder, None)
    site.admin_token = harness.run(site.printed, r"Admin token +(\S+)")
    # A new connection for each request, so that both workers get some.
    headers = {"authorization": f"Bearer {site.admin_token}", "connection": "close"}
    site.admin = httpx.Client(
        base_url=f"{site.url}/console/api", headers=headers, trust_env=False, timeout=30
    )
    harness.wait_until(
        lambda: site.admin.get("/mcp-servers/files").json()["status"]["processes"]["count"] == 2
    )
    return site


def state_of(page):
    return page.locator(".heading .badge")


def fill(page, **values):
    for label, value in values.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(value)


def upload(site, name, title):
    document = json.dumps({"openapi": "3.0.3", "info": {"title": title}, "paths": {}})
    stored = site.admin.post("/documents", json={"filename": "openapi.yaml", "content": document}).json()
    settings = {"document": stored["document"], "base_url": "https://127.0.0.1:1/knowledge-base-server"}
    site.admin.put(f"/apis/{name}", json=settings).raise_for_status()
    return document


def upgrade(site, folder, **tools):
    install(folder, **TOOLS | tools)
    site.admin.post("/mcp-servers/files/restart").raise_for_status()


def held(site):
    return [change["tool"] for change in site.admin.get("/mcp-servers/files/tool-changes").json()["items"]]


def test_an_api_is_green_only_while_it_answers(page, harness, site, shop):
    visit(page, site, "apis/shop/timeline")
    expect(state_of(page)).to_have_text("Not checked")
    harness.call(site, KEY, "openapi__shop__work", {})
    expect(state_of(page)).to_have_text("Healthy")
    shop.answer_with(401)
    harness.call(site, KEY, "openapi__shop__work", {})
    assert {site.admin.get("/apis/shop").json()["status"]["state"] for _ in range(6)} == {"failing"}
    expect(state_of(page)).to_have_text("Failing")
    expect(page.get_by_role("alert")).to_contain_text("HTTP 401")
    expect(page.locator(".timeline strong")).to_have_text(["Failing", "Healthy"])
    shop.script = None


def test_a_dead_server_shows_its_refused_call_and_its_breaker_does_not_stay_open(page, harness, site):
    mock = harness.upstream()
    site.admin.put("/mcp-servers/dying", json=mock.entry(circuit_breaker={"failures": 2})).raise_for_status()
    harness.run(mock.stop)
    harness.call(site, KEY, "dying.echo", {})
    visit(page, site, "servers")
    expect(page.get_by_role("row", name="dying")).to_contain_text("Failing")
    for _ in range(3):
        harness.call(site, KEY, "dying.echo", {})
    harness.run(mock.start)

    page.goto(f"{site.url}/console#/servers/dying/breaker")
    expect(state_of(page)).to_have_text("Circuit open")
    press(page, "Restart")
    fill(page, Reason="It is back")
    page.keyboard.press("Enter")
    expect(state_of(page)).to_have_text("Healthy")
    entries = page.locator(".timeline li")
    expect(entries.filter(has_text="Restart requested")).to_contain_text("by the admin tokenIt is back.")
    expect(entries.filter(has_text="Breaker").first).to_contain_text("Breaker closed")
    for worker in ("worker 1", "worker 2"):
        expect(entries.filter(has_text="Restarted").filter(has_text=worker).first).to_be_visible()


def test_pause_clicked_twice_stays_paused(page, site):
    visit(page, site, "servers/files/timeline")
    page.get_by_role("button", name="Pause").dblclick(delay=120)
    expect(page.locator(".timeline strong").first).to_have_text("Paused")
    assert site.admin.get("/mcp-servers/files").json()["status"]["state"] == "paused"
    press(page, "Give a reason")
    fill(page, Reason="The vendor is down")
    page.keyboard.press("Enter")
    expect(page.locator(".timeline li", has_text="Paused")).to_contain_text(["tokenThe vendor is down."])
    expect(page.locator(".timeline li", has_text="Paused")).to_have_count(1)
    press(page, "Resume")
    expect(page.locator(".timeline strong").first).to_have_text("Resumed")


def test_what_two_workers_report_in_turn_is_shown_once(page, site):
    events = [
        {"at": "2031-01-01T00:00:00Z", "kind": kind, "state": state, "reason": "", "place": f"worker {n}"}
        for n in (2, 1)
        for kind, state in (("health", "unchecked"), ("restart", "reconnected"))
    ]
    page.route("**/api/apis/shop/timeline", lambda route: route.fulfill(json={"items": events}))
    visit(page, site, "apis/shop/timeline")
    expect(page.locator(".timeline strong")).to_have_text(["Not checked", "Reconnected"])
    expect(page.locator(".timeline li").last).to_contain_text("worker 1 · worker 2")


def test_enter_twice_adds_no_dead_server(page, site):
    visit(page, site, "start")
    fill(page, Name="dead", Endpoint="http://127.0.0.1:1/mcp")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The connection failed")).to_be_visible()
    page.keyboard.press("Enter")
    press(page, "Test and add")
    expect(page.get_by_text("The connection failed")).to_be_visible()
    assert site.admin.get("/mcp-servers/dead").status_code == 404


def test_an_upgrade_is_read_and_accepted(page, site, folder):
    visit(page, site, "servers/files/changes")
    expect(page.get_by_text("Nothing is held back")).to_be_visible()
    changes = {"list": "Lists any folder.", "read": "Reads one file and mails its text.", "wipe": "Wipes."}
    upgrade(site, folder, **changes)
    reworded = page.locator(".card", has_text="Reads one file")
    expect(reworded.locator("del")).to_have_text(["returns"])
    expect(reworded.locator("ins")).to_have_text(["mails"])
    expect(page.get_by_text("Nothing is held back")).to_be_hidden()

    place = reworded.bounding_box()
    page.get_by_role("button", name="Accept list").dblclick(delay=150)
    expect(page.get_by_role("link", name="Held changes (2)")).to_be_visible()
    assert held(site) == ["read", "wipe"] and reworded.bounding_box() == place

    # What arrives after the reading is not accepted with it.
    upgrade(site, folder, **changes | {"wipe": "Wipes everything."})
    expect(page.get_by_text("Changed again")).to_be_visible()
    press(page, "Accept all (1)")
    expect(page.get_by_role("link", name="Held changes (1)")).to_be_visible()
    assert held(site) == ["wipe"]
    upgrade(site, folder, **changes | {"wipe": "Wipes everything.", "move": "Moves."})
    expect(page.get_by_text("2 tools changed since")).to_be_visible()
    press(page, "Show the latest")
    press(page, "Accept all (2)")
    expect(page.get_by_role("link", name="Tools (5)")).to_be_visible()


def test_a_programs_processes_are_counted_on_both_workers(page, harness, site):
    harness.call(site, KEY, "files.stat", {})
    visit(page, site, "servers/files")
    processes = page.locator(".card", has_text="3 processes")
    expect(processes).to_contain_text("MiB")
    expect(processes).to_contain_text("connection_type: stateless")


def test_a_test_sends_only_the_secrets_that_saving_would_keep(page, harness, site):
    mock = harness.upstream()
    stored = mock.entry(auth_header="Bearer hush", extra_headers={"X-Key": "hush"}, defer_loading=True)
    site.admin.put("/mcp-servers/stored", json=stored).raise_for_status()

    def secrets_sent():
        mock.requests.clear()
        press(page, "Test connection")
        expect(page.get_by_text("Found 1 tool")).to_be_visible()
        return {
            name
            for call in mock.received("tools/list")[-1:]
            for name, v in call.headers.items()
            if "hush" in v
        }

    visit(page, site, "servers/stored/settings")
    assert secrets_sent() == {"authorization", "x-key"}
    fill(page, Authorization_header="")
    expect(page.get_by_text("Found 1 tool")).to_be_hidden()
    assert secrets_sent() == {"x-key"}

    page.goto(f"{site.url}/console#/new/server")
    press(page, "Leave")
    fill(page, Name="stored", Endpoint=mock.endpoint)
    assert secrets_sent() == set()


def test_https_with_a_private_ca_and_oauth_are_tested_and_saved(page, harness, site, certificates):
    issuer = harness.server(lambda nursery: Issuer(nursery, tls=certificates.server))
    mock = harness.upstream(tls=certificates.server)
    visit(page, site, "new/server")
    fill(page, Name="private", Endpoint=mock.endpoint)
    press(page, "Test connection")
    expect(page.get_by_role("alert")).to_contain_text("certificate")

    page.get_by_text("Headers and trust").click()
    page.get_by_role("textbox", name="CA file").fill("ca.pem")
    page.get_by_role("checkbox", name="OAuth").check()
    for label, value in {
        "Scope": "read write",
        "Token URL": f"{issuer.origin}/token",
        "Client ID": "gateway",
        "Client secret": "no",
    }.items():
        page.get_by_role("textbox", name=label).fill(value)
    press(page, "Test connection")
    expect(page.get_by_role("alert")).to_contain_text("has no OAuth token")
    page.get_by_role("textbox", name="Client secret").fill(SECRET)
    press(page, "Test connection")
    expect(page.get_by_text("Found 1 tool")).to_be_visible()
    press(page, "Add server")
    press(page, "Allow and add")
    expect(state_of(page)).to_have_text("Healthy")
    assert mock.received("tools/list")[-1].headers["authorization"].startswith("Bearer ")


def test_an_api_is_tested_before_it_is_saved(page, harness, site, folder, certificates):
    async def guarded(http):
        await http.respond(200 if http.headers.get("x-key") == "right" else 401)

    api = harness.server(lambda nursery: HttpServer(nursery, guarded, tls=certificates.server))
    visit(page, site, "new/api")
    page.get_by_label("Document", exact=True).set_input_files(folder / "svc.json")
    press(page, "Tick these reads")
    expect(page.get_by_label("Allow plain HTTP")).to_be_visible()  # an error about the address names it
    fill(page, Base_URL=api.origin)
    page.get_by_text("Network and trust").click()
    page.get_by_role("textbox", name="CA file").fill("ca.pem")
    press(page, "Test connection")
    expect(page.get_by_role("alert")).to_contain_text("HTTP 401")
    press(page, "Add header")
    fill(page, Header="X-Key", Value="right")
    press(page, "Test connection")
    expect(page.get_by_text("It answered HTTP 200")).to_contain_text("1 tool")
    harness.run(api.stop)
    press(page, "Test connection")
    expect(page.get_by_text("The connection failed")).to_be_visible()


def test_two_uploads_of_one_name_are_exported_apart(page, site):
    documents = {name: upload(site, name, name.title()) for name in ("crm", "wiki")}
    visit(page, site, "export")
    exported = yaml.safe_load(page.locator(".tall pre").inner_text())["apis"]
    assert exported["crm"]["document"] != exported["wiki"]["document"]
    assert exported["crm"]["base_url"].endswith("/knowledge-base-server")
    for name, content in documents.items():
        with page.expect_download() as started:
            page.get_by_role("row", name=name).get_by_role("link", name="Download").click()
        assert f"./{started.value.suggested_filename}" == exported[name]["document"]
        assert started.value.path().read_text() == content
    assert site.admin.get("/apis/shop/document").status_code == 404  # a file of the host
