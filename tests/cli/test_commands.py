"""The program as an operator runs it."""

import contextlib
import json
import sqlite3

from tests.support import wire
from tests.support.gateways import KEY, OTHER_KEY, config_for, write_config
from tests.support.services import ApiService
from tests.support.upstream import Gate, hang
from tests.support.waiting import eventually, together

KEY_CHANGE_SECS = 2


def query(database, statement):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(statement).fetchall()


async def wait_for_status(gateway, key, status):
    async def has_status():
        return (await gateway.client("legacy", key).post(wire.request("ping"))).status_code == status

    await eventually(has_status, within=KEY_CHANGE_SECS)


async def test_serve_reports_upstreams_and_drains_on_sigterm(spawn_gateway, start_upstream):
    upstream, down = await start_upstream(), await start_upstream()
    await down.stop()
    upstream.add_tool("held", gate := Gate())
    servers = {
        "working": upstream.entry(endpoint=f"{upstream.endpoint}?key=MARKER"),
        "broken": down.entry(endpoint=f"{down.endpoint}?key=MARKER"),
    }
    gateway = await spawn_gateway(config_for(servers))
    client, sse, listener = [await gateway.connect(kind) for kind in ("modern", "sse", "legacy")]
    await listener.listen()

    async def terminate_mid_call():
        await eventually(lambda: len(upstream.calls) == 2)
        gateway.process.terminate()
        await eventually(listener.stream_ended.is_set)
        gate.open()

    calls = [caller.text("working.held", {"text": "finished"}) for caller in (client, sse)]
    assert await together(*calls, terminate_mid_call()) == ["finished", "finished", None]
    assert await gateway.wait() == 0
    output = gateway.stdout + gateway.stderr
    assert "working" in output and "broken" in output
    assert "Traceback" not in output and "MARKER" not in output and KEY not in output


async def test_drain_has_a_deadline(gateway, upstream):
    upstream.on("tools/call")(hang)

    async def stop_mid_call():
        await eventually(lambda: upstream.calls)
        await gateway.stop()

    result, _ = await together((await gateway.connect()).call("mock.echo"), stop_mid_call())
    assert result["isError"] and "may have" in wire.text_of(result)


async def test_serve_is_the_default_command_and_starts_without_a_file(spawn_gateway):
    gateway = await spawn_gateway(arguments=["--listen", "127.0.0.1:0"])
    assert (await gateway.client("legacy").post(wire.request("ping"))).status_code == 401
    assert await gateway.stop() == 0


async def test_serve_names_a_port_in_use(cli, upstream, tmp_path):
    write_config(tmp_path, config_for())
    done = await cli("serve", "--listen", f"127.0.0.1:{upstream.port}")
    assert done.returncode == 1 and str(upstream.port) in done.stderr


async def test_serve_refuses_a_missing_file(cli):
    done = await cli("serve", "--config", "absent.yaml")
    assert done.returncode == 2 and "absent.yaml" in done.stderr


async def test_demo_serves_a_sample_and_leaves_no_files(spawn_gateway, tmp_path):
    gateway = await spawn_gateway(
        arguments=["demo", "--listen", "127.0.0.1:0"], environ={"TMPDIR": str(tmp_path)}
    )
    client = await gateway.connect("legacy", await gateway.printed(r"Access key +(\S+)\n"))
    assert "sample__add" in await client.tools()
    assert "42" in await client.text("sample__add", {"a": 40, "b": 2})
    assert await gateway.stop() == 0
    assert list(tmp_path.iterdir()) == []


async def test_check_reports_every_problem_with_its_line(cli, tmp_path):
    (tmp_path / "gateway.yaml").write_text(
        "servers:\n"
        "  a:\n"
        "    endpoint: ftp://example.com/?key=MARKER\n"
        "    auth_header: Bearer ${UNSET_TOKEN}\n"
        "key_groups:\n"
        "  g: {mcp_tool_acl: {denyed_tools: [a.b]}}\n"
    )
    done = await cli("check")
    output = done.stdout + done.stderr
    assert done.returncode == 2
    for expected in ("gateway.yaml:3", "gateway.yaml:4", "UNSET_TOKEN", "gateway.yaml:6", "denied_tools"):
        assert expected in output
    assert "MARKER" not in output


async def test_check_reads_the_document_of_an_api_that_has_other_problems(cli, tmp_path):
    paths = {"/pets": {"get": {"operationId": "listPets"}}}
    (tmp_path / "pets.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    operations = {"listPets": {"enabled": True}, "lostPets": {"enabled": True, "read_only": True}}
    api = {
        "enabled": True,
        "document": "pets.json",
        "base_url": "https://127.0.0.1:1",
        "operations": operations,
    }
    write_config(tmp_path, {"apis": {"pets": api | {"headers": {"x-key": "${UNSET_TOKEN}"}}}})
    problems = (await cli("check")).stderr
    assert [
        problems.count(cause) for cause in ("UNSET_TOKEN is", "must state read_only", "operations.lostPets")
    ] == [1] * 3


async def test_check_without_a_file_points_to_init(cli):
    done = await cli("check")
    assert done.returncode == 2 and "`init`" in done.stderr


async def test_check_reaches_upstreams_only_with_connect(cli, upstream, tmp_path):
    write_config(tmp_path, config_for({"mock": upstream.entry(tools={"ecko": {"enabled": False}})}))
    done = await cli("check")
    assert done.returncode == 0 and "set `tool_names: portable`" in done.stderr
    assert not upstream.requests

    done = await cli("check", "--connect")
    assert "ecko" in done.stdout + done.stderr
    assert upstream.received("tools/list") and not upstream.sessions

    await upstream.stop()
    done = await cli("check", "--connect")
    assert done.returncode == 1 and "mock" in done.stdout + done.stderr


async def test_check_says_when_an_api_refuses_its_credentials(cli, nursery, tmp_path):
    api = await ApiService(nursery, tmp_path).start()
    api.handle = lambda http: http.respond(401)
    write_config(tmp_path, api.config())
    done = await cli("check", "--connect")
    assert done.returncode == 0 and "HTTP 401, so check its credentials" in done.stdout


async def test_running_gateway_follows_created_and_revoked_keys(gateway, cli, tmp_path):
    key = (await cli("keys", "create", "carol", "--group", "everyone")).stdout.strip()
    await wait_for_status(gateway, key, 200)
    clients = [await gateway.connect(kind, key) for kind in ("legacy", "modern", "sse")]
    for client in clients:
        await client.listen()
    assert await clients[0].tool_names() == {"mock.echo"}

    listing, revoking = await together(cli("keys", "list", "--json"), cli("keys", "revoke", "carol"))
    assert {item["name"] for item in json.loads(listing.stdout)} == {"alice", "bob", "carol"}
    assert key not in listing.stdout and KEY not in listing.stdout
    assert revoking.returncode == 0
    await wait_for_status(gateway, key, 401)
    assert (await clients[0].post(wire.request("ping"))).status_code == 401
    await eventually(lambda: all(client.stream_ended.is_set() for client in clients))
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.glob("gateway.db*"))


async def test_revoking_a_key_of_the_file_lasts_until_its_secret_changes(start_gateway, cli, tmp_path):
    config = config_for()
    write_config(tmp_path, config)
    assert (await cli("keys", "revoke", "alice")).returncode == 0
    gateway = await start_gateway(config)
    await wait_for_status(gateway, OTHER_KEY, 200)
    await wait_for_status(gateway, KEY, 401)
    await gateway.stop()

    config["access_keys"]["alice"]["key"] = "renewed-0123456789abcdef"
    await wait_for_status(await start_gateway(config), "renewed-0123456789abcdef", 200)


async def test_key_commands_name_what_is_wrong(cli, tmp_path):
    write_config(tmp_path, config_for())
    attempts = {
        "nogroup": cli("keys", "create", "carol", "--group", "nogroup"),
        "alice": cli("keys", "create", "alice", "--group", "everyone"),
        "nobody": cli("keys", "revoke", "nobody"),
    }
    for culprit, done in zip(attempts, await together(*attempts.values()), strict=True):
        assert done.returncode in (1, 2) and culprit in done.stderr and not done.stdout


async def test_backup_taken_while_serving_can_be_served(gateway, start_gateway, cli, tmp_path):
    key = (await cli("keys", "create", "carol", "--group", "everyone")).stdout.strip()
    assert (await cli("backup", "copy.db")).returncode == 0
    assert query(tmp_path / "gateway.db", "PRAGMA journal_mode") == [("wal",)]
    assert query(tmp_path / "copy.db", "PRAGMA integrity_check") == [("ok",)]
    await gateway.stop()

    for leftover in ("gateway.db-wal", "gateway.db-shm"):
        (tmp_path / leftover).unlink(missing_ok=True)
    (tmp_path / "copy.db").replace(tmp_path / "gateway.db")
    await wait_for_status(await start_gateway(config_for()), key, 200)


async def test_newer_state_is_refused_and_left_alone(gateway, cli, tmp_path):
    await gateway.stop()
    query(tmp_path / "gateway.db", "PRAGMA user_version = 9999")
    done = await cli("serve")
    assert done.returncode == 1 and "newer" in done.stderr
    assert query(tmp_path / "gateway.db", "PRAGMA user_version") == [(9999,)]


async def test_check_shows_what_a_failing_program_printed(cli, tmp_path):
    program = {"transport": "stdio", "command": "sh", "env": {"TOKEN": "MARKER-0123456789"}}
    program["args"] = ["./fail.sh"]
    (tmp_path / "fail.sh").write_text('echo "no licence for $TOKEN" >&2; exit 3')
    write_config(tmp_path, config_for({"broken": program}))
    done = await cli("check", "--connect")
    assert done.returncode == 1 and "no licence for" in done.stderr
    assert "MARKER" not in done.stdout + done.stderr
