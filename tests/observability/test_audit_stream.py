"""The audit stream: which events it gets, and what a bad destination does to it."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest
import trio
from click.testing import CliRunner
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from gateway.cli.approvals import approvals
from gateway.cli.keys import keys
from gateway.cli.pins import pins
from gateway.config.load import load_config
from gateway.errors import ConfigError
from gateway.observability import audit_stream, exports
from gateway.observability.export_queue import QueueLimits
from gateway.policy.approval import TRANSITIONS
from gateway.store import approvals as stored_approvals
from gateway.store import events
from gateway.store.db import Database
from tests.support.accounts import Person
from tests.support.approvals import GUARDED, Admin, Caller, PendingCall, add_guarded_tools
from tests.support.gateways import (
    ADMIN_TOKEN,
    CHECKOUT,
    COMMAND,
    KEY,
    NO_TRUST,
    Gateway,
    config_for,
    write_config,
)
from tests.support.upstream import hang
from tests.support.waiting import eventually, together

pytestmark = pytest.mark.usefixtures("quick_exports")

STREAM = {"stream": "audit.jsonl"}
PRIVATE = "private-text"


class Lines:
    """The events in a file."""

    def __init__(self, path):
        self.path = path

    def read(self, *names):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [event for event in map(json.loads, lines) if not names or event["event"] in names]

    async def wait_for(self, name, count=1):
        await eventually(lambda: len(self.read(name)) >= count)
        return self.read(name)

    def doers(self, *left_out):
        return [(event["event"], event["by"]) for event in self.read() if event["event"] not in left_out]


@pytest.fixture
def stream(tmp_path):
    return Lines(tmp_path / "audit.jsonl")


async def as_admin(gateway, method, path, body=None):
    headers = {"authorization": f"Bearer {gateway.admin_token}"}
    response = await gateway.http.request(method, f"/console/api{path}", json=body, headers=headers)
    assert response.is_success, response.text
    return response


async def in_shell(tmp_path, command, *arguments):
    """Runs a command in a thread, which is quicker than a process."""
    arguments = [*arguments, "--config", str(tmp_path / "gateway.yaml")]
    done = await trio.to_thread.run_sync(CliRunner().invoke, command, arguments)
    assert done.exit_code == 0, done.output
    return done.stdout.strip()


async def test_calls_and_changes_are_streamed_and_sent_as_logs(
    start_gateway, upstream, collector, stream, tmp_path
):
    config = config_for(
        {"mock": upstream.entry(pin_tools=True, labels=["untrusted"])},
        admin_token=ADMIN_TOKEN,
        audit=STREAM | {"arguments": True, "results": True},
        telemetry={"otlp_endpoint": collector.origin, "sample": 0},
    )
    gateway = await start_gateway(config)
    client = await gateway.connect()
    await client.text("mock.echo", {"text": PRIVATE})
    await client.error("tools/call", {"name": "no\ntool\u2028"})
    calls = await stream.wait_for("call", 2)
    for event, record in zip(calls, reversed(await gateway.audited(2)), strict=True):
        shown = {name: value for name, value in record.items() if name not in ("id", "arguments", "result")}
        assert event == shown | {"event": "call", "event_id": event["event_id"], "by": "alice"}

    [holder] = await gateway.items("labels")
    await as_admin(gateway, "POST", f"/labels/{holder['id']}/clear", {})
    for action in ("restart", "pause", "pause", "resume"):
        await as_admin(gateway, "POST", f"/mcp-servers/mock/{action}")
    await as_admin(gateway, "POST", "/key-groups", {"name": "new"})
    await as_admin(gateway, "POST", "/access-keys", {"name": "web", "group": "new"})
    await as_admin(gateway, "PUT", "/access-keys/web", {"enabled": False})
    await as_admin(gateway, "DELETE", "/access-keys/web")
    await gateway.http.post("/console/api/session", json={"token": ADMIN_TOKEN})
    secret = await in_shell(tmp_path, keys, "create", "ci", "--group", "everyone")
    await in_shell(tmp_path, keys, "revoke", "ci")
    upstream.add_tool("added", None)
    gateway.running.services.fleet.upstreams["mock"].refresh_soon()
    await eventually(lambda: gateway.items("mcp-servers/mock/tool-changes"))
    await in_shell(tmp_path, pins, "accept", "mock", "added")
    config["access_keys"]["bob"]["key"] = "another-key-0123456789abcdef"
    await gateway.reload(config | {"audit": {}, "telemetry": {}})
    await eventually(lambda: len(collector.events) == len(stream.read()) and stream.read("key_rotated"))
    await eventually(lambda: not gateway.running.services.database.query(events.are_wanted))
    await client.text("mock.echo")
    await as_admin(gateway, "POST", "/mcp-servers/mock/pause")
    await gateway.stop()

    assert stream.doers("call") == [
        ("config_changed", "file"),
        ("labels_cleared", "console"),
        ("upstream_restarted", "console"),
        ("upstream_paused", "console"),
        ("upstream_resumed", "console"),
        ("config_changed", "console"),
        ("key_created", "console"),
        ("key_changed", "console"),
        ("key_revoked", "console"),
        ("key_deleted", "console"),
        ("sign_in", "console"),
        ("key_created", "shell"),
        ("key_revoked", "shell"),
        ("pin_accepted", "shell"),
        ("key_rotated", "file"),
        ("config_changed", "file"),
    ]
    assert stream.read("call") == calls
    assert stream.read("upstream_paused")[0]["address"] == "127.0.0.1"
    assert stream.read("pin_accepted")[0]["os_user"]
    assert "changed audit" in stream.read("config_changed")[-1]["changes"]
    assert collector.events == stream.read() and collector.spans == []
    assert [log.event_name for log in collector.logs] == [event["event"] for event in stream.read()]
    assert not re.search("|".join([PRIVATE, KEY, ADMIN_TOKEN, secret]), stream.path.read_text())
    with Database(tmp_path / "gateway.db") as database:
        assert not database.query(events.are_waiting)


async def test_each_step_of_an_approval_is_streamed_once_by_two_nodes(
    start_nodes, upstream, stream, nursery, tmp_path
):
    add_guarded_tools(upstream)
    config = config_for({"mock": upstream.entry(tools=GUARDED)}, audit=STREAM, approvals={"wait_secs": 0})
    nodes = await start_nodes(config)
    caller, admin = await Caller.connect(nursery, nodes, "modern"), Admin(nodes)
    form = await PendingCall.open(caller, admin, "mock.user", {"text": PRIVATE})
    await form.approve()
    held = await PendingCall.open(caller, admin, "mock.console", {"text": PRIVATE})
    await held.attempt.result()
    await in_shell(tmp_path, approvals, "approve", held.id)
    await as_admin(nodes, "POST", f"/approvals/{held.id}/withdraw", {"reason": "too soon"})
    chat = await PendingCall.open(caller, admin, "mock.chat", {})
    await as_admin(nodes, "POST", "/access-keys/alice/revoke")
    await stream.wait_for("approval_voided")
    await together(nodes.first.stop(), nodes.second.stop())

    def steps(approval):
        own = [e for e in stream.read() if e["event"] != "call" and e.get("approval_id") == approval.id]
        assert {(event["key"], event["tool"]) for event in own} == {("alice", f"mock.{approval.approver}")}
        own.sort(key=lambda event: event["at"])
        return [(event["event"].removeprefix("approval_"), event["by"]) for event in own]

    assert steps(form) == [
        ("requested", "alice"),
        ("approved", "alice"),
        ("claimed", "gateway"),
        ("succeeded", "gateway"),
    ]
    assert steps(held) == [("requested", "alice"), ("approved", "shell"), ("withdrawn", "console")]
    assert steps(chat) == [("requested", "alice"), ("voided", "console")]
    assert stream.read("approval_withdrawn")[0]["reason"] == "too soon"
    assert len(stream.read("config_changed")) == 1
    assert len({event["event_id"] for event in stream.read()}) == len(stream.read())
    assert PRIVATE not in stream.path.read_text()


async def test_a_connected_account_is_streamed_without_its_token(start_company, upstream, stream):
    company = await start_company({"hub": upstream.entry(credential={"type": "token"})}, audit=STREAM)
    await (await Person.of(company, "ann")).connect("hub.echo", token=PRIVATE)
    [event] = await stream.wait_for("account_connected")
    assert (event["by"], event["person"], event["server"]) == ("ann@example.com", "ann@example.com", "hub")
    assert PRIVATE not in stream.path.read_text()


async def test_what_people_do_and_are_refused_names_them(start_company, upstream, stream):
    company = await start_company({"mock": upstream}, audit=STREAM)
    client = await company.signed_in("ann")
    browser = await company.browser("ann").sign_in_to_console()
    key = (await browser.api("POST", "/me/keys", {"name": "laptop"})).json()
    await browser.api("POST", f"/me/keys/{key['id']}/revoke")
    assert (await browser.api("POST", "/access-keys/bob/revoke")).status_code == 403
    await client.post("revoke", token=client.token)
    await client.refresh()
    ann = (await stream.wait_for("sign_in"))[0]["person"]
    await as_admin(company.gateway, "POST", f"/people/{ann}/block")
    await client.authorize("ann")
    await as_admin(company.gateway, "POST", f"/people/{ann}/unblock")
    await company.gateway.stop()

    assert stream.doers("config_changed", "refusal") == [
        ("sign_in", ann),
        ("client_authorized", ann),
        ("sign_in", ann),
        ("key_created", ann),
        ("key_revoked", ann),
        ("client_revoked", "gateway"),
        ("person_blocked", "console"),
        ("access_ended", "console"),
        ("sign_in_refused", ann),
        ("person_unblocked", "console"),
    ]
    assert [(event["by"], event["status"], event["path"]) for event in stream.read("refusal")] == [
        (ann, 403, "/console/api/access-keys/bob/revoke"),
        (None, 400, "/oauth/token"),
        (None, 303, "/oauth/callback"),
    ]
    assert all(event["by_id"] and event["address"] for event in stream.read() if event["by"] == ann)
    assert not re.search("|".join([client.token, key["key"]]), stream.path.read_text())


async def test_refusals_are_named_up_to_a_limit_and_then_counted(start_gateway, stream, monkeypatch):
    monkeypatch.setattr(audit_stream, "REFUSALS_PER_ADDRESS", 3)
    monkeypatch.setattr(audit_stream, "REFUSAL_WINDOW_SECS", 1000)
    gateway = await start_gateway(config_for(admin_token=ADMIN_TOKEN, audit=STREAM))
    await as_admin(gateway, "POST", "/access-keys/alice/revoke")
    await gateway.http.get("/console/api/session")
    await gateway.http.post("/console/api/session", json={"token": PRIVATE})
    for key in (KEY, *[PRIVATE] * 6):
        await gateway.client(key=key).post({"method": "ping"})
    await gateway.stop()
    assert [(event["by"], event["status"], event["path"]) for event in stream.read("refusal")] == [
        (None, 401, "/console/api/session"),
        ("alice", 401, "/mcp"),
        (None, 401, "/mcp"),
    ]
    assert [(event["address"], event["count"]) for event in stream.read("refusals_omitted")] == [
        ("127.0.0.1", 5)
    ]
    assert PRIVATE not in stream.path.read_text()


async def test_the_file_may_be_rotated_or_lost_for_a_while(start_gateway, upstream, tmp_path, caplog):
    (folder := tmp_path / "logs").mkdir()
    stream = Lines(folder / "audit.jsonl")
    gateway = await start_gateway(config_for({"mock": upstream}, audit={"stream": "logs/audit.jsonl"}))
    client = await gateway.connect()
    await stream.wait_for("config_changed")
    for rotate in (partial(stream.path.rename, folder / "old"), partial(os.truncate, stream.path, 0)):
        rotate()
        await client.text("mock.echo")
        await stream.wait_for("call")
        assert stream.doers() == [("call", "alice")]

    folder.rename(tmp_path / "gone")
    await client.text("mock.echo")
    await eventually(lambda: "audit_stream: 0 lost, 1 waiting: it cannot be written" in caplog.text)
    with pytest.raises(ConfigError, match="there is no folder"):
        load_config(tmp_path / "gateway.yaml", {})
    folder.mkdir()
    await stream.wait_for("call")
    await gateway.wait_for_metric("gateway_export_sent_total", 4, export="audit_stream")
    assert await gateway.metric("gateway_export_lost_total") == 0


async def test_a_full_pipe_and_a_hung_receiver_hold_up_no_call_and_no_shutdown(
    start_gateway, upstream, collector, stream, monkeypatch, caplog
):
    for name in exports.LIMITS:
        monkeypatch.setitem(exports.LIMITS, name, QueueLimits(10, 5, 0.02))
    os.mkfifo(stream.path)
    pipe = os.open(stream.path, os.O_RDWR | os.O_NONBLOCK)
    try:
        with pytest.raises(BlockingIOError):
            while True:
                os.write(pipe, b"\n" * 4096)
        collector.script = hang
        config = config_for({"mock": upstream}, audit=STREAM, telemetry={"otlp_endpoint": collector.origin})
        gateway = await start_gateway(config)
        await gateway.wait_for_metric("gateway_export_waiting", 1, export="otlp_logs")
        client = await gateway.connect()
        for _ in range(15):
            await client.text("mock.echo")
        for name in ("audit_stream", "otlp_logs"):
            assert await gateway.metric("gateway_export_lost_total", export=name) == 6
        assert await gateway.metric("gateway_export_lost_total", export="otlp_traces") >= 20
        await as_admin(gateway, "POST", "/mcp-servers/mock/pause")
        await gateway.wait_for_metric(
            "gateway_export_waiting", 11, export="audit_stream"
        )  # a change has room
        await gateway.stop()
    finally:
        os.close(pipe)
    assert sum(map(int, re.findall(r"audit_stream: (\d+) lost", caplog.text))) == 17


async def test_a_receiver_is_tried_again_only_where_the_protocol_allows(start_gateway, upstream, collector):
    config = config_for({"mock": upstream}, telemetry={"otlp_endpoint": collector.origin, "sample": 0})
    collector.script = lambda http: http.respond(503)
    gateway = await start_gateway(config)
    client = await gateway.connect()
    await eventually(lambda: len(collector.requests) >= 2)
    collector.script = None
    await eventually(lambda: collector.events)

    partly = ExportLogsServiceResponse(partial_success={"rejected_log_records": 1}).SerializeToString()
    for lost, (status, body) in enumerate([(400, b""), (200, partly)], 1):
        collector.script = lambda http, status=status, body=body: http.respond(status, body)
        await client.text("mock.echo")
        await gateway.wait_for_metric("gateway_export_lost_total", lost, export="otlp_logs")

    collector.script = lambda http: http.respond(503) if "fixed" not in http.path else fixed(http)

    async def fixed(http):
        collector.script = None
        await collector.handle(http)

    await client.text("mock.echo")
    await gateway.reload(config | {"telemetry": {"otlp_endpoint": f"{collector.origin}/fixed", "sample": 0}})
    await gateway.wait_for_metric("gateway_export_sent_total", 3, export="otlp_logs")
    assert [event["event"] for event in collector.events] == ["config_changed", "call", "config_changed"]


def test_a_write_that_fills_the_disk_leaves_no_half_line(tmp_path):
    """A limit on the size of files acts as a full disk does. It holds for a whole process."""
    code = """if True:
        import resource, trio
        from pathlib import Path
        from gateway.observability.event import Event
        from gateway.observability.stream_file import StreamFile

        file, events = StreamFile(Path.cwd() / "audit.jsonl"), [Event("e", 0, str(n), {}) for n in range(4)]
        for limit, batch in ((200, events[:1]), (200, events[1:]), (10_000, events[1:])):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, 10_000))
            print(trio.run(file.send, batch).sent)
    """
    environ = {"PYTHONPATH": str(CHECKOUT), "PYTHONDONTWRITEBYTECODE": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environ).split() == [
        b"1",
        b"0",
        b"3",
    ]
    assert [event["event_id"] for event in Lines(tmp_path / "audit.jsonl").read()] == ["0", "1", "2", "3"]


async def test_workers_share_standard_output_and_it_holds_only_events(nursery, upstream, tmp_path):
    write_config(tmp_path, config_for({"mock": upstream}, audit={"stream": "stdout"}))
    errors, output = tmp_path / "stderr", bytearray()
    with errors.open("w") as stderr:
        start = partial(trio.run_process, [*COMMAND, "serve", "--workers", "2"], cwd=tmp_path, stderr=stderr)
        process = await nursery.start(
            partial(start, env={"PYTHONPATH": str(CHECKOUT)}, stdout=subprocess.PIPE)
        )
    await eventually(lambda: errors.read_text().count("server mock: healthy") == 2, 60)
    gateway = Gateway(nursery, NO_TRUST)
    gateway._aim_at(re.search(r"MCP endpoint +(\S+)/mcp", errors.read_text())[1])
    async with gateway.http:
        client = gateway.client("legacy")
        # Each name becomes 3,600 bytes of escapes, so that the pipe fills while both workers write.
        await together(*(client.error("tools/call", {"name": "\U0001f600" * 300}) for _ in range(60)))
    process.terminate()
    async with process.stdout:
        async for chunk in process.stdout:
            output += chunk
    assert Counter(json.loads(line)["event"] for line in output.splitlines()) == {
        "call": 60,
        "config_changed": 1,
    }
    assert "Admin token" in errors.read_text()


def test_the_manual_lists_exactly_the_events_that_there_are():
    source = "".join(path.read_text() for path in (CHECKOUT / "gateway").rglob("*.py"))
    named = r'(?:events\.record|record_event)\(\s*db,\s*"(\w+)"(?: if \w+ else "(\w+)")?|(?:_put|\bEvent)\(\s*"(\w+)"'
    found = {name for names in re.findall(named, source) for name in names if name}
    table = (CHECKOUT / "docs/reference/audit-events.md").read_text().split("## Events")[1].split("###")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert set(listed) == found | set(stored_approvals._AUDIT_EVENTS.values())
    assert stored_approvals._AUDIT_EVENTS.keys() == TRANSITIONS.keys()
