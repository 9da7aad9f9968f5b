"""What a write would allow, and what a group's preview says of rules and misspelt patterns."""

import json

from tests.admin.test_admin_objects import OPENAPI, api
from tests.support.gateways import config_for, write_config

GUARDED = {"echo": {"approval": "required", "approver": "console"}}


async def review(gateway, action, section, name, fields=None, status=None, **rest):
    body = {"action": action, "section": section, "name": name, "fields": fields or {}}
    return await api(gateway, "POST /review", body | rest, status)


async def test_a_review_names_each_gain_and_saves_nothing(start_gateway, upstream):
    gateway = await start_gateway(config_for())
    created = await review(gateway, "create", "servers", "mock", upstream.entry())
    assert "group everyone gains mock.*" in created["gains"]
    saved = await api(gateway, "PUT /mcp-servers/mock", upstream.entry(tools=GUARDED))
    acl = {"allowed_tools": ["mock.*"], "denied_tools": ["mock.echo"]}
    await api(gateway, "PUT /key-groups/team", {"mcp_tool_acl": acl})
    revisions = await gateway.items("revisions")

    misspelt = await review(gateway, "change", "servers", "mock", {"tools": {"echos": GUARDED["echo"]}})
    assert misspelt["gains"] == ["group everyone goes from approval (console) to no approval for mock.echo"]
    assert misspelt["unmatched"] == [
        "'echos' matches no tool, so it makes no call wait for approval. Did you mean 'echo'?"
    ]
    lifted = await review(
        gateway, "change", "key_groups", "team", {"mcp_tool_acl": {"allowed_tools": ["mock.*"]}}
    )
    assert (lifted["widens"], lifted["gains"]) == (True, ["group team gains mock.echo"])
    for action, fields in (("change", {"priority": 1}), ("change", {"enabled": False}), ("delete", None)):
        harmless = await review(gateway, action, "servers", "mock", fields, etag=saved["etag"])
        assert harmless == {"widens": False, "gains": [], "more_gains": 0, "unmatched": []}

    await review(gateway, "change", "servers", "mock", {}, 412, etag='"old"')
    await review(gateway, "create", "servers", "mock", upstream.entry(), 409)
    await review(gateway, "change", "key_groups", "everyone", {}, 409)
    await review(gateway, "delete", "apis", "absent", {}, 404)
    for field, value in {
        "action": "undo",
        "section": ["servers"],
        "name": 7,
        "fields": [],
        "etag": 1,
    }.items():
        body = {"action": "change", "section": "servers", "name": "mock", field: value}
        assert list((await api(gateway, "POST /review", body, 400))["error"]["fields"]) == [field]
    assert await gateway.items("revisions") == revisions

    await api(gateway, "POST /access-keys", {"name": "k", "group": "team", "expires_at": "2999-01-01T00:00Z"})
    moved = await review(gateway, "change", "access_keys", "k", {"group": "everyone", "expires_at": None})
    assert "key k moves from the group team to everyone, and gains mock.echo" in moved["gains"]
    assert moved["gains"][-1] == "key k lasts longer"
    assert not (await review(gateway, "change", "access_keys", "k", {"enabled": False}))["widens"]
    await review(gateway, "change", "access_keys", "k", {}, 412, etag='"old"')
    await review(gateway, "delete", "access_keys", "k", {}, 400)
    assert (await api(gateway, "GET /access-keys/k"))["group"] == "team"


async def test_a_long_list_of_gains_is_given_as_patterns(start_gateway, upstream):
    for number in range(100):
        upstream.add_tool(f"tool_{number}")
    gateway = await start_gateway(config_for({"mock": upstream}))
    await (await gateway.connect()).call("mock.echo")
    for pattern, gains in {"mock.e*": ["mock.echo", "mock.e*"], "mock.*o*": ["mock.*o*"]}.items():
        seen = await review(
            gateway, "create", "key_groups", "g", {"mcp_tool_acl": {"allowed_tools": [pattern]}}
        )
        assert seen["gains"] == [f"group g gains {name}" for name in gains]


async def test_a_new_document_gains_what_a_pattern_enables_in_it(start_gateway):
    async def upload(paths):
        content = json.dumps(OPENAPI | {"paths": OPENAPI["paths"] | paths})
        return (await api(gateway, "POST /documents", {"filename": "p.json", "content": content}))["document"]

    gateway = await start_gateway(config_for())
    pets = {"enabled": True, "document": await upload({}), "operations": {"*": {"enabled": True}}}
    await api(gateway, "PUT /apis/pets", pets)
    longer = await upload({"/owners": {"get": {"operationId": "listOwners"}}})
    seen = await review(gateway, "change", "apis", "pets", {"document": longer})
    assert seen["gains"] == ["group everyone gains pets.listOwners"]


async def test_the_preview_follows_rules_and_flags_what_matches_nothing(start_gateway, upstream):
    off = upstream.entry(enabled=False)
    gateway = await start_gateway(config_for({"mock": upstream.entry(tags=["own"]), "off": off}))
    await (await gateway.connect()).call("mock.echo")
    rules = [
        {"tools": ["mock.ecko", "mock.e*"], "when": {"required": ["text"]}, "action": "approve"},
        {"tools": ["mock.*"], "after": ["untrusted"], "action": "deny"},
        {"tools": ["*"], "action": "deny"},
        {"tools": ["mock.echo"], "action": "allow"},
    ]
    acl = {"denied_tools": ["off.any", "*.any", "mock.x*", "mocks.*"], "allowed_tags": ["own", "owned"]}
    group = {"tool_names": "portable", "mcp_tool_acl": acl, "rules": rules}
    seen = await api(gateway, "POST /preview", group)
    [tool] = seen["tools"]
    assert tool["listed_name"] == "mock__echo"
    assert [tuple(rule.values()) for rule in tool["rules"]] == [
        (0, "approve", True),
        (1, "deny", True),
        (2, "deny", False),
    ]
    assert [(found["field"], found["pattern"]) for found in seen["unmatched"]] == [
        ("mcp_tool_acl.denied_tools", "mock.x*"),
        ("mcp_tool_acl.denied_tools", "mocks.*"),
        ("mcp_tool_acl.allowed_tags", "owned"),
        ("rules[0].tools", "mock.ecko"),
    ]
    status = (await api(gateway, "PUT /key-groups/team", group))["status"]
    assert status["unmatched"] == ["mock.x*", "mocks.*", "owned", "mock.ecko"]
    assert await api(gateway, "GET /key-groups/team/preview") == seen


async def test_check_fails_only_for_an_exact_name_that_requires_approval(cli, upstream, tmp_path):
    async def check(tools, pattern):
        group = {"rules": [{"tools": [pattern], "action": "approve"}]}
        acl = {"allowed_tools": ["*"], "denied_tools": ["mock.wipe"]}
        write_config(tmp_path, config_for({"mock": upstream.entry(tools=tools)}, acl=acl, group=group))
        return await cli("check", "--connect")

    required = {"approval": "required"}
    done = await check({"write_*": required, "gone": {"description": "x"}}, "mock.send_*")
    assert done.returncode == 0
    assert "warning: key_groups.everyone.mcp_tool_acl.denied_tools: 'mock.wipe' matches no" in done.stderr
    assert "warning: key_groups.everyone.rules[0].tools: 'mock.send_*' matches no" in done.stderr
    done = await check({"echos": required}, "mock.echos")
    assert done.returncode == 1 and "Did you mean 'mock.echo'?" in done.stderr
    assert "error: servers.mock.tools: 'echos'" in done.stderr
    assert "error: key_groups.everyone.rules[0].tools: 'mock.echos'" in done.stderr
