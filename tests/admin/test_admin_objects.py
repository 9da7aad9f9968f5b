"""Servers, APIs, groups and keys through the admin API. Every reply is held to the API's own description."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
import trio
import yaml

from gateway.config.values import key_digest
from gateway.config.yaml_reader import parse_yaml
from gateway.store import pins
from tests.support import wire
from tests.support.admin_api import checked_content, document
from tests.support.gateways import ADMIN_TOKEN, KEY, config_for, write_config
from tests.support.waiting import eventually

MASK = "********"
MARKER = "marker-credential-0123456789"
EVERYTHING = {"mcp_tool_acl": {"allowed_tools": ["*"]}}
OPENAPI = {
    "openapi": "3.1.0",
    "info": {"title": "Pets"},
    "servers": [{"url": "https://127.0.0.1:1/v1"}],
    "paths": {"/pets": {"get": {"operationId": "listPets", "summary": "All pets"}}},
}
PETS = {"enabled": True, "operations": {"listPets": {"enabled": True, "read_only": True}}}


async def api(gateway, line, body=None, status=None, **headers):
    """The reply's content. Without `status`, the request must succeed."""
    method, target = line.split(" ", 1)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["authorization"] = f"Bearer {gateway.admin_token}"
    response = await gateway.http.request(method, f"/console/api{target}", json=body, headers=headers)
    assert response.status_code == status if status else response.is_success, response.text
    assert (response.headers["cache-control"], response.headers["x-content-type-options"]) == (
        "no-store",
        "nosniff",
    )
    assert MARKER not in response.text
    return await checked_content(gateway, method, target, response)


async def faults(gateway, line, body):
    return (await api(gateway, line, body, 400))["error"]["fields"]


async def conflict(gateway, line, body=None):
    return (await api(gateway, line, body, 409))["error"]["message"]


async def listed(gateway, key=KEY):
    response = await gateway.client("modern", key).request("tools/list")
    return [tool["name"] for tool in response["result"]["tools"] if tool["name"] != "search_tools"]


async def status_for(gateway, key):
    return (await gateway.client("legacy", key).post(wire.request("ping"))).status_code


@pytest.fixture
async def recorder(start_http_server):
    """A REST service that remembers each request."""
    seen = []

    async def handle(exchange):
        seen.append(exchange)
        await exchange.respond(200)

    server = await start_http_server(handle)
    server.seen = seen
    return server


def bridge(url, **fields):
    operations = [{"operation_id": "get", "method": "GET", "path": "/thing"}]
    return {
        "endpoint": url,
        "connection_type": "rest_bridge",
        "extra_config": {"operations": operations},
        **fields,
    }


async def test_from_no_file_to_a_call_and_through_a_restart(spawn_gateway, upstream, cli, tmp_path):
    arguments = ["serve", "--listen", "127.0.0.1:0"]
    gateway = await spawn_gateway(arguments=arguments)
    assert await gateway.printed(r"Console +(\S+)\n") == f"{gateway.url}/console"
    gateway.admin_token = await gateway.printed(r"Admin token +(\S+)")
    await api(gateway, "POST /mcp-servers", upstream.entry() | {"name": "mock", "auth_header": MARKER}, 201)
    await api(gateway, "PUT /mcp-servers/idle", upstream.entry(), 201)
    await api(gateway, "POST /mcp-servers/idle/pause")
    upload = await api(gateway, "POST /documents", {"filename": "pets.json", "content": json.dumps(OPENAPI)})
    await api(gateway, "PUT /apis/pets", PETS | {"document": upload["document"]})
    await api(gateway, "POST /key-groups", EVERYTHING | {"name": "team"}, 201)

    old_token, gateway.admin_token = gateway.admin_token, (await cli("admin-token", "reset")).stdout.strip()
    key = (await cli("keys", "create", "ci", "--group", "team")).stdout.strip()
    headers = {"authorization": f"Bearer {gateway.admin_token}"}

    async def has_read_both_changes():
        return await status_for(gateway, key) != 401

    await eventually(has_read_both_changes)
    assert (await gateway.http.get("/console/api/session", headers=headers)).status_code == 200
    assert (await gateway.http.post("/console/api/session", json={"token": old_token})).status_code == 401
    assert await listed(gateway, key) == ["mock.echo", "openapi__pets__listPets"]
    assert await gateway.stop() == 0
    assert not any(MARKER.encode() in path.read_bytes() for path in tmp_path.iterdir())

    write_config(tmp_path, {"access_keys": {"alice": {"group": "team", "key": KEY}}})
    again = await spawn_gateway(arguments=arguments)
    again.admin_token = gateway.admin_token
    assert await listed(again) == ["mock.echo", "openapi__pets__listPets"]
    assert (await api(again, "GET /access-keys/ci"))["last_used_at"]

    write_config(tmp_path, {"servers": {"mock": upstream.entry()}})
    checked = await cli("check")
    assert checked.returncode == 2
    assert "servers.mock: a different one of this name was made in the console" in checked.stderr


async def test_put_changes_only_the_fields_given(gateway, upstream):
    first = await api(gateway, "PUT /mcp-servers/a", upstream.entry() | {"priority": 5, "tags": ["x"]}, 201)
    assert (first["source"], first["file"], first["timeout_secs"]) == ("console", None, 50)
    assert (await api(gateway, "PUT /mcp-servers/a", first, 200))["etag"] == first["etag"]

    changes = {"priority": None, "tools": {"echo": {"enabled": False}}}
    second = await api(gateway, "PUT /mcp-servers/a", changes, if_match=first["etag"])
    assert (second["priority"], second["tags"]) == (100, ["x"])
    [tool] = await eventually(lambda: gateway.items("mcp-servers/a/tools"))
    assert (tool["dotted"], tool["enabled"]) == ("a.echo", False)
    assert (await api(gateway, "PUT /mcp-servers/a", {"tools": {}}))["tools"] == {}
    assert await listed(gateway) == ["a.echo", "mock.echo"]

    await api(gateway, "PUT /mcp-servers/a", {"priority": 1}, 412, if_match=first["etag"])
    await api(gateway, "DELETE /mcp-servers/a", None, 412, if_match=first["etag"])
    await api(gateway, "DELETE /mcp-servers/a", None, 204)
    await api(gateway, "PUT /mcp-servers/a", first, 412, if_match=first["etag"])
    await api(gateway, "GET /mcp-servers/a", None, 404)
    assert await listed(gateway) == ["mock.echo"]


async def test_of_two_editors_one_wins(gateway):
    headers = {"authorization": f"Bearer {gateway.admin_token}"}
    headers["if-match"] = (await api(gateway, "PUT /key-groups/g", {}))["etag"]
    statuses = []

    async def edit(text):
        response = await gateway.http.put(
            "/console/api/key-groups/g", json={"description": text}, headers=headers
        )
        statuses.append(response.status_code)

    async with trio.open_nursery() as nursery:
        for text in "abcd":
            nursery.start_soon(edit, text)
    assert sorted(statuses) == [200, 412, 412, 412]


async def test_refusals_name_their_field_and_change_nothing(start_gateway, upstream, tmp_path):
    gateway = await start_gateway(config_for({"mock": upstream}), {"HIDDEN": MARKER})
    for fields, wanted in [
        ({"name": "Bad Name"}, "name"),
        ({"name": None}, "name"),
        ({"priority": 1000}, "priority"),
        ({"rate_limit": {"tokens_per_minute": 10**400}}, "rate_limit.tokens_per_minute"),
        ({"timeout_secs": 1e300}, "timeout_secs"),
        (
            json.loads(json.dumps(bridge("http://127.0.0.1:1")).replace("/thing", "thing")),
            "extra_config.operations[0].path",
        ),
        ({"prioritty": 1}, "prioritty"),
        ({"health_check": {"path": "x"}}, "health_check.path"),
        ({"auth_header": MASK}, "auth_header"),
        ({"auth_header": "Bearer ${HIDDEN}"}, "auth_header"),
        ({"description": "${HIDDEN}"}, "description"),
        ({"transport": "stdio"}, "transport"),
        ({"command": "true"}, "command"),
        ({"endpoint": f"ftp://user:{MARKER}@127.0.0.1"}, "endpoint"),
        ({"endpoint": ["x"]}, "endpoint"),
        ({"extra_headers": "x"}, "extra_headers"),
        (bridge("http://127.0.0.1:1") | {"extra_config": {"operations": 1}}, "extra_config.operations"),
    ]:
        assert wanted in await faults(
            gateway, "POST /mcp-servers", upstream.entry() | {"name": "a"} | fields
        ), fields
    for line in (
        "PUT /mcp-servers/mock",
        "DELETE /mcp-servers/mock",
        "PUT /apis/mock",
        "PUT /access-keys/alice",
    ):
        assert str(tmp_path / "gateway.yaml") in await conflict(gateway, line, {})
    assert [revision["number"] for revision in await gateway.items("revisions")] == [1]


async def test_a_masked_or_omitted_secret_keeps_its_value(gateway, recorder):
    url = recorder.origin.replace("//", f"//user:{MARKER}@") + f"/{MARKER}?key={MARKER}"
    secrets = {"auth_header": f"Bearer {MARKER}", "extra_headers": {"X-Key": MARKER, "X-Old": "1"}}
    item = await api(gateway, "PUT /mcp-servers/rest", bridge(url, **secrets))
    assert item["endpoint"] == url.replace(f"user:{MARKER}", MASK).replace(MARKER, MASK)

    moved = item["endpoint"].replace("?", "/v2?")
    await api(gateway, "PUT /mcp-servers/rest", item | {"endpoint": moved, "extra_headers": {"x-key": MASK}})
    await api(gateway, "PUT /mcp-servers/rest", {"description": "Changed"})
    await gateway.client().request("tools/call", {"name": "rest.get"})
    [sent] = recorder.seen
    assert sent.target == f"/{MARKER}/v2/thing?key={MARKER}"
    assert (sent.headers["authorization"], sent.headers["x-key"]) == (f"Bearer {MARKER}", MARKER)
    assert "x-old" not in sent.headers


async def test_a_new_origin_needs_every_secret_again(gateway, recorder, upstream):
    secrets = {"auth_header": MARKER, "extra_headers": {"X-Key": MARKER}}
    item = await api(
        gateway, "PUT /mcp-servers/rest", bridge(f"{upstream.entry()['endpoint']}?key={MARKER}", **secrets)
    )
    for line in ("PUT /mcp-servers/rest", "POST /test-connection"):
        moved = item | {"endpoint": f"{recorder.origin}/?key={MASK}"}
        assert (await faults(gateway, line, moved)).keys() == {
            "endpoint",
            "auth_header",
            "extra_headers.X-Key",
        }
        moved = {"name": "rest", "endpoint": recorder.origin, "auth_header": "new"}
        assert (await faults(gateway, line, moved)).keys() == {"extra_headers.X-Key"}
    assert not recorder.seen
    assert (await api(gateway, "POST /test-connection", moved | {"extra_headers": None}))["ok"]
    assert [sent.headers["authorization"] for sent in recorder.seen] == ["new"]

    oauth = {"token_url": f"{recorder.origin}/token", "client_id": "a"}
    server = upstream.entry() | {"enabled": False, "oauth": oauth | {"client_secret": MARKER}}
    await api(gateway, "PUT /mcp-servers/o", server)
    kept = await api(gateway, "PUT /mcp-servers/o", {"oauth": oauth | {"scope": "read"}})
    assert kept["oauth"]["client_secret"] == MASK
    moved = {"oauth": oauth | {"token_url": upstream.entry()["endpoint"]}}
    assert "oauth.client_secret" in await faults(gateway, "PUT /mcp-servers/o", moved)

    async def upload(url):
        content = json.dumps(OPENAPI | {"servers": [{"url": url}]})
        return (await api(gateway, "POST /documents", {"filename": "a.json", "content": content}))["document"]

    pets = {"document": await upload("https://127.0.0.1:1"), "headers": {"K": MARKER}}
    assert "base_url" in await faults(gateway, "PUT /apis/pets", pets)
    await api(gateway, "PUT /apis/pets", pets | {"base_url": "https://127.0.0.1:1"})
    assert "headers.K" in await faults(gateway, "PUT /apis/pets", {"base_url": "https://127.0.0.1:2"})


async def test_no_route_or_log_shows_a_secret(start_gateway, start_http_server, caplog):
    async def never_answer(exchange):
        await trio.sleep_forever()

    silent = await start_http_server(never_answer)
    url = silent.origin.replace("//", f"//u:{MARKER}@") + f"/{MARKER}?{MARKER}&key={MARKER}#{MARKER}"
    secretive = bridge(
        url, timeout_secs=0.05, extra_headers={"X-Hook": f"https://{MARKER}.test", "X-V": "${V}"}
    )
    config = config_for({"filed": secretive}, acl={"allowed_tools": ["filed.*"]}, console_variables=["V"])
    program = {"command": "true", "args": [MARKER], "env": {"TOKEN": MARKER}, "enabled": False}
    config["servers"]["program"] = program | {"transport": "stdio"}
    config["access_keys"]["marked"] = {"group": "everyone", "key": MARKER + "-key"}
    gateway = await start_gateway(config | {"metrics_token": MARKER + "-metrics"}, {"V": MARKER})
    assert (await api(gateway, "PUT /mcp-servers/made", secretive))["extra_headers"] == {
        "X-Hook": MASK,
        "X-V": "${V}",
    }
    await api(gateway, "PUT /key-groups/g", {"mcp_tool_acl": {"allowed_tools": ["${V}"]}}, 400)

    def play(name):
        return api(
            gateway, "POST /playground", {"key": "alice", "method": "tools/call", "params": {"name": name}}
        )

    assert wire.failure_code((await play("filed.get"))["result"]) == "timeout"
    assert (await play("made.get"))["error"]["code"] == -32602
    await gateway.reload(config | {"servers": {"filed": secretive | {"endpoint": f"ftp://x?key={MARKER}"}}})
    assert "servers.filed.endpoint" in (await api(gateway, "GET /overview"))["reload_failure"]
    await gateway.audited(2)
    for path, methods in (await document(gateway))["paths"].items():
        if "get" in methods and not re.match("/apis/|/approvals/|/me(/|$)", path):
            names = {"mcp-servers": ("filed", "made"), "access-keys": ("marked",), "revisions": "12"}
            for name in names.get(path.split("/")[1], ("everyone",)):
                await api(gateway, "GET " + re.sub(r"\{\w+\}", name, path))
    assert MARKER not in caplog.text


async def test_the_file_adopts_an_export_but_not_a_rival(start_gateway, upstream, tmp_path):
    environ = {"A_AUTH_HEADER": MARKER}
    gateway = await start_gateway(config_for(), environ)
    upload = await api(gateway, "POST /documents", {"filename": "pets.json", "content": json.dumps(OPENAPI)})
    await api(gateway, "PUT /apis/pets", PETS | {"document": upload["document"]})
    await api(gateway, "PUT /mcp-servers/a", upstream.entry() | {"auth_header": MARKER})
    await api(gateway, "PUT /key-groups/team", EVERYTHING)
    key = (
        await api(gateway, "POST /access-keys", {"name": "ci", "group": "team", "expires_at": "2099-01-01"})
    )["key"]
    revision = await api(gateway, "GET /revisions/3")
    assert (revision["author"], revision["summary"]) == ("console", "added server a")
    assert f"+      auth_header: '{MASK}'" in revision["diff"]

    await gateway.reload(config_for({"a": upstream}))
    assert "made in the console" in (await api(gateway, "GET /overview"))["reload_failure"]
    await api(gateway, "PUT /key-groups/meanwhile", {}, 201)

    (tmp_path / "pets.json").write_text(json.dumps(OPENAPI))
    await gateway.reload(yaml.safe_load(await api(gateway, "GET /export")))
    for path in ("mcp-servers", "apis", "key-groups", "access-keys"):
        assert {item["source"] for item in await gateway.items(path)} == {"file"}
    assert await listed(gateway, key) == ["a.echo", "openapi__pets__listPets"]


async def test_a_group_in_use_stays(gateway, upstream):
    await api(gateway, "PUT /key-groups/team", EVERYTHING)
    key = (await api(gateway, "PUT /access-keys/ci", {"group": "team"}, 201))["key"]
    assert "exists" in await conflict(gateway, "POST /access-keys", {"name": "ci", "group": "team"})
    assert "'ci'" in await conflict(gateway, "DELETE /key-groups/team")
    assert (await faults(gateway, "PUT /access-keys/ci", {"group": "x", "expires_at": 1})).keys() == {
        "group",
        "expires_at",
    }
    item = await api(gateway, "PUT /access-keys/ci", {"group": "everyone", "expires_at": "2001-01-01"}, 200)
    assert (item["status"], "key" in item, await status_for(gateway, key)) == ("expired", False, 401)
    await api(gateway, "PUT /access-keys/ci", item | {"expires_at": None})
    assert await listed(gateway, key) == ["mock.echo"]
    await api(gateway, "DELETE /access-keys/ci")
    assert await status_for(gateway, key) == 401

    config = config_for({"mock": upstream})
    config["access_keys"]["alice"]["group"] = "team"
    await gateway.reload(config)
    assert "'alice'" in await conflict(gateway, "DELETE /key-groups/team")
    assert (await api(gateway, "GET /key-groups/team"))["status"]["keys"] == 1


async def test_pause_and_revoke_hold_for_the_files_objects(gateway, upstream):
    assert (await api(gateway, "POST /mcp-servers/mock/pause"))["status"]["state"] == "paused"
    await gateway.reload(config_for({"mock": upstream.entry() | {"priority": 1}}))
    assert await listed(gateway) == []
    await api(gateway, "POST /mcp-servers/mock/resume")
    assert await listed(gateway) == ["mock.echo"]
    assert (await api(gateway, "POST /access-keys/alice/revoke"))["status"] == "revoked"
    await gateway.reload(config_for({"mock": upstream}))
    assert await status_for(gateway, KEY) == 401


async def test_an_object_that_lost_its_variable_is_set_aside(start_gateway, upstream):
    config = config_for({"mock": upstream}, console_variables=["TOKEN"], admin_token=ADMIN_TOKEN)
    gateway = await start_gateway(config, {"TOKEN": MARKER})
    await api(gateway, "PUT /mcp-servers/a", upstream.entry() | {"auth_header": "Bearer ${TOKEN}"})
    await gateway.stop()

    gateway = await start_gateway(config)
    status = (await api(gateway, "GET /mcp-servers/a"))["status"]
    assert (status["state"], "TOKEN is not set" in status["reason"]) == ("unhealthy", True)
    assert await listed(gateway) == ["mock.echo"]
    await api(gateway, "PUT /mcp-servers/a", {"auth_header": None})
    await eventually(lambda: gateway.items("mcp-servers/a/tools"))


async def test_paths_tell_nothing_of_the_hosts_files(gateway, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "there.json").write_text(json.dumps(OPENAPI))
    (tmp_path / "link.json").symlink_to(outside / "there.json")
    paths = [
        str(outside / "there.json"),
        str(outside / "absent"),
        f"../{outside.name}/there.json",
        "link.json",
    ]
    (tmp_path / "pets.json").write_text(json.dumps(OPENAPI))
    for field in ("document", "ca_file"):
        for path in paths:
            found = await faults(gateway, "PUT /apis/a", {"document": "pets.json", field: path})
            assert found == {field: "must be inside the config file's folder"}

    (tmp_path / "private.yaml").write_text(f"openapi: {MARKER}")
    assert "document" in await faults(gateway, "PUT /apis/a", PETS | {"document": "private.yaml"})
    assert "document" in await faults(gateway, "PUT /apis/a", PETS | {"document": "upload:../../x"})
    await api(gateway, "PUT /apis/a", {"document": "private.yaml"})
    await api(gateway, "GET /apis/a/operations", None, 400)
    await api(gateway, "PUT /apis/a", PETS | {"document": "pets.json"})
    assert (await api(gateway, "GET /apis/a/operations"))["items"][0]["summary"] == "All pets"
    assert "ca_file" in await faults(gateway, "PUT /apis/a", {"ca_file": "private.yaml"})


async def test_an_export_keeps_text_that_looks_like_a_number(gateway):
    rules = [{"tools": ["*"], "action": "deny", "when": {"properties": {"a": {"enum": ["1234e56", "089"]}}}}]
    await api(gateway, "PUT /key-groups/g", {"rules": rules})
    exported, _ = parse_yaml(await api(gateway, "GET /export"), max_repeated=0)
    assert exported["key_groups"]["g"]["rules"] == rules


async def test_a_mask_that_moved_is_refused(gateway, recorder):
    await api(gateway, "PUT /mcp-servers/a", bridge(f"{recorder.origin}/s/{MARKER}/mcp"))
    moved = {"endpoint": f"{recorder.origin}/s/v2/{MASK}/mcp"}
    assert "endpoint" in await faults(gateway, "PUT /mcp-servers/a", moved)


async def test_a_listed_variable_is_only_for_secret_fields(start_gateway, upstream):
    gateway = await start_gateway(config_for(console_variables=["TOK"]), {"TOK": MARKER})
    entry = upstream.entry(auth_header="${TOK}", tools={"echo": {"description": "${TOK}"}})
    assert (await faults(gateway, "PUT /mcp-servers/a", entry)).keys() == {"tools.echo.description"}


async def test_a_health_checks_query_is_a_secret(gateway, recorder, upstream):
    check = {"path": f"/h?token={MARKER}"}
    item = await api(gateway, "PUT /mcp-servers/a", bridge(recorder.origin, health_check=check))
    assert item["health_check"]["path"] == f"/h?token={MASK}"
    assert (await api(gateway, "PUT /mcp-servers/a", item))["etag"] == item["etag"]
    await api(gateway, "PUT /mcp-servers/a", {"health_check": {"path": f"/up?token={MASK}"}})
    await eventually(lambda: f"/up?token={MARKER}" in [sent.target for sent in recorder.seen])
    for line in ("GET /export", "GET /revisions/2", "GET /revisions/3"):
        await api(gateway, line)
    assert "health_check.path" in await faults(gateway, "PUT /mcp-servers/a", upstream.entry())


async def test_a_deleted_servers_pins_leave_the_state(gateway, upstream):
    database = gateway.running.services.database
    await api(gateway, "PUT /mcp-servers/a", upstream.entry(pin_tools=True))
    await eventually(lambda: database.read(pins.accepted))
    await api(gateway, "DELETE /mcp-servers/a")
    assert await database.read(pins.accepted) == {}
    upstream.tools[0]["description"] = "Another tool of that name"
    await api(gateway, "PUT /mcp-servers/a", upstream.entry(pin_tools=True))
    await eventually(lambda: gateway.items("mcp-servers/a/tools"))
    assert "a.echo" in await listed(gateway)


async def test_a_key_may_bring_its_own_secret(gateway):
    first, second, key = "first-0123456789abcdef", "second-0123456789abcdef", {"group": "everyone"}
    await api(gateway, "POST /access-keys", key | {"name": "a", "key": first}, 201)
    await api(gateway, "PUT /access-keys/b", key | {"key_sha256": key_digest(second).upper()}, 201)
    assert await listed(gateway, first) == await listed(gateway, second) == ["mock.echo"]
    assert "key" in await faults(gateway, "PUT /access-keys/a", {"key": second})
    await api(gateway, "DELETE /access-keys/b")
    for taken in (first, second, KEY, gateway.admin_token):
        assert "in use" in await conflict(gateway, "PUT /access-keys/c", key | {"key": taken})
    for bad in ({"key": "short"}, {"key": 1}, {"key": "${A_LONG_VARIABLE_NAME}"}, {"key_sha256": "x"}):
        assert (await faults(gateway, "PUT /access-keys/c", key | bad)).keys() == bad.keys()


async def test_a_switch_reads_back_as_a_boolean(gateway, upstream):
    assert (await api(gateway, "PUT /mcp-servers/a", upstream.entry(enabled=0)))["enabled"] is False
    assert (await api(gateway, "PUT /access-keys/a", {"group": "everyone", "enabled": 0}))["enabled"] is False


async def test_a_call_is_in_the_log_at_once_and_a_locked_state_is_not_waited_for(gateway, tmp_path):
    await gateway.client().request("tools/call", {"name": "mock.echo"})
    assert len((await api(gateway, "GET /calls"))["items"]) == 1
    await gateway.client().request("tools/call", {"name": "mock.echo"})
    assert (await api(gateway, "GET /calls.csv")).count("mock.echo") == 2
    with closing(sqlite3.connect(tmp_path / "gateway.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await gateway.client().request("tools/call", {"name": "mock.echo"})
        assert len((await api(gateway, "GET /calls"))["items"]) == 2


async def test_a_server_just_added_is_in_the_next_list(start_gateway, upstream):
    @upstream.on("tools/list")
    async def list_slowly(call):
        await trio.sleep(0.1)
        await call.reply({"tools": upstream.tools})

    gateway = await start_gateway(config_for(admin_token=ADMIN_TOKEN))
    client = await gateway.connect()
    await api(gateway, "POST /mcp-servers", upstream.entry(name="added"), 201)
    assert await client.tool_names() == {"added.echo"}
