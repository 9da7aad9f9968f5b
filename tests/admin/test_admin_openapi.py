"""The admin API's OpenAPI document says what the running gateway does."""

import json

import httpx
import jsonschema
import pytest
from quart import Quart

from gateway.web.admin import openapi
from tests.admin.test_admin_objects import EVERYTHING, OPENAPI, PETS, api
from tests.support.admin_api import checked_content, document, route_of
from tests.support.gateways import config_for
from tests.support.waiting import eventually


async def test_every_route_replies_as_documented(start_gateway, upstream):
    upstream.add_tool("write")
    upstream.add_tool("lost", lambda call: call.http.respond(502))
    server = upstream.entry(
        pin_tools=True,
        labels=["private"],
        tools={name: {"approval": "required", "approver": "console"} for name in ("write", "lost")},
        circuit_breaker={"failures": 2},
    )
    audit = {"arguments": True, "results": True}
    gateway = await start_gateway(config_for({"mock": server}, audit=audit, approvals={"wait_secs": 0}))
    described, client, visited = await document(gateway), await gateway.connect(), set()

    async def send(line, body=None):
        method, target = line.lower().split()[0], line.split()[1]
        path = await route_of(gateway, target)
        visited.add((method, path))
        if body is not None:
            schema = described["paths"][path][method]["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.Draft202012Validator(schema | {"components": described["components"]}).validate(body)
        return await api(gateway, line, body)

    async def items(target):
        """Waits for a list to have items, since an empty one would fit any model."""

        async def listed():
            return (await send(f"GET {target}"))["items"]

        return await eventually(listed)

    upload = await send("POST /documents", {"filename": "pets.json", "content": json.dumps(OPENAPI)})
    objects = {
        "/mcp-servers": upstream.entry(),
        "/apis": PETS | {"document": upload["document"]},
        "/key-groups": EVERYTHING,
        "/access-keys": {"group": "everyone"},
    }
    for path, fields in objects.items():
        await send(f"POST {path}", fields | {"name": "made"})
        await send(f"PUT {path}/made", fields)
        await send(f"GET {path}/made")
        await items(path)
        if path in ("/mcp-servers", "/apis"):
            await items(f"{path}/made/tools")
            await send(f"GET {path}/made/breaker-history")
            await send(f"POST {path}/made/pause")
            await send(f"POST {path}/made/resume", {"reason": "done"})
            await items(f"{path}/made/timeline")
        if path == "/mcp-servers":
            await send("POST /mcp-servers/made/restart")
        if path == "/apis":
            await items("/apis/made/operations")
            await items("/documents")
            await send("GET /apis/made/document")
            await send("POST /test-api-connection", {"name": "made", "base_url": f"{gateway.url}/healthz"})
        if path == "/access-keys":
            await send("POST /access-keys/made/revoke")
        await send(f"DELETE {path}/made")

    for path in ("/mcp-servers", "/apis"):
        hosted = {"name": "made", "credential": {"type": "token", "per": "gateway"}}
        await send(f"POST {path}", objects[path] | hosted)
        await send(f"POST {path}/made/connect")
        await send(f"POST {path}/made/disconnect")
        await send(f"DELETE {path}/made")
    await send("POST /test-connection", upstream.entry())
    await send("POST /preview", EVERYTHING)
    await send("GET /key-groups/everyone/preview")
    await send(
        "POST /review", {"action": "create", "section": "key_groups", "name": "g", "fields": EVERYTHING}
    )
    await send("POST /explain", {"key": "alice", "tool": "mock.write"})
    await send("POST /playground", {"key": "alice", "method": "tools/call", "params": {"name": "mock.echo"}})
    for decision in ("approve", "reject"):
        await client.call("mock.write", {"text": decision})
        [approval] = await items("/approvals?state=pending")
        await send(f"GET /approvals/{approval['id']}")
        await send(f"POST /approvals/{approval['id']}/{decision}")
    [approved] = await items("/approvals?state=approved&brief=true")
    await send(f"POST /approvals/{approved['id']}/withdraw", {"reason": "Too soon."})
    await client.call("mock.lost")
    [lost] = await items("/approvals?state=pending")
    await send(f"POST /approvals/{lost['id']}/approve")
    await client.call("mock.lost")
    await send(f"POST /approvals/{lost['id']}/check", {"note": "It ran."})
    await items("/call-outcomes")

    [holder] = await items("/labels")
    await send(f"POST /labels/{holder['id']}/clear", {"label": "other"})

    upstream.add_tool("added")
    await eventually(lambda: upstream.listeners)
    await upstream.announce_new_tools()
    [change] = await items("/mcp-servers/mock/tool-changes")
    await send("POST /mcp-servers/mock/tool-changes/added/accept", {"digest": change["digest"]})
    upstream.add_tool("another")
    await upstream.announce_new_tools()
    [change] = await items("/mcp-servers/mock/tool-changes")
    await send("POST /mcp-servers/mock/tool-changes/accept", {"digests": {"another": change["digest"]}})

    upstream.intercept = lambda http: http.respond(500)
    for _ in range(2):
        await client.call("mock.echo")
    for target in ("/mcp-servers/mock/breaker-history", "/calls", "/revisions"):
        await items(target)
    for target in ("/overview", "/calls.csv", "/revisions/2", "/export", "/config-schema", "/openapi.json"):
        await send(f"GET {target}")
    await send("POST /session", {"token": gateway.admin_token})
    await send("GET /login-options")
    await send("GET /session")
    await send("DELETE /session")

    # test_people.py checks the replies of the routes that need sign-in.
    paths = {
        path: item for path, item in described["paths"].items() if path.split("/")[1] not in ("people", "me")
    }
    assert visited == {(method, path) for path, methods in paths.items() for method in methods}


@pytest.mark.parametrize("reply", [{}, {"csrf": 1}, {"csrf": None, "unknown": 1}])
async def test_a_reply_that_differs_from_its_model_is_caught(start_gateway, reply):
    gateway = await start_gateway(config_for())
    with pytest.raises(jsonschema.ValidationError):
        await checked_content(gateway, "GET", "/session", httpx.Response(200, json=reply))


def test_a_route_without_a_description_is_named():
    app = Quart("test", static_folder=None)

    @app.get("/console/api/people")
    async def list_people():
        return {}

    with pytest.raises(TypeError, match="list_people needs an @Operation"):
        openapi.document(app)
