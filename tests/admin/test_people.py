"""People in the admin API: the directory, one's own access, the audit log and the playground."""

import csv
import io
import time
from urllib.parse import quote

import pytest

from gateway.policy.people import Identity
from gateway.store import people
from gateway.timestamps import iso
from tests.admin.test_admin_objects import EVERYTHING, api
from tests.support.admin_api import checked_content

ANN = "ann@example.com"
ECHO = {"method": "tools/call", "params": {"name": "mock.echo", "arguments": {"text": "hi"}}}


@pytest.fixture
async def company(start_company, upstream):
    upstream.add_tool("hidden")
    return await start_company({"mock": upstream.entry(tools={"hidden": {"enabled": False}})})


async def console(company, account):
    """A function that makes requests as this person, and checks each reply against its model."""
    browser = await company.browser(account).sign_in_to_console()

    async def send(line, body=None, status=200):
        method, target = line.split()
        response = await browser.api(method, target, body)
        assert response.status_code == status, response.text
        return await checked_content(company.gateway, method, target, response)

    return send


async def test_people_are_listed_with_why_they_are_refused_and_can_be_blocked(company):
    client = await company.signed_in("ann")
    await client.mcp().text("mock.echo")
    await (await company.register()).authorize("guest")
    ada = await console(company, "ada")
    admin, ann, guest = (await ada("GET /people"))["items"]
    assert (admin["role"], sorted(admin["groups"])) == ("admin", ["platform", "staff"])
    assert (ann["key_groups"], ann["status"], ann["clients"][0]["name"]) == (["everyone"], "active", "Editor")
    assert ann["last_used_at"] == ann["clients"][0]["last_used_at"] is not None
    assert guest["status"] == "no_key_group" and "sign_in.groups" in guest["refusal"]

    assert (await ada(f"POST /people/{ANN}/block"))["clients"] == []
    assert await company.status(client.token) == 401
    assert [person["name"] for person in (await ada("GET /people?blocked=true"))["items"]] == [ANN]
    assert "blocked" not in (await ada(f"POST /people/{ANN}/unblock"))["refusal"]
    assert await company.status((await company.signed_in("ann")).token) == 200
    await ada("POST /people/nobody/block", status=404)
    await ada("POST /people/a%00b/block", status=404)


async def test_people_are_searched_and_paged(company):
    def add(db):
        for number in range(450):
            people.record_sign_in(db, f"id{number}", "issuer", f"s/{number}", "", None, 1)
            email = f"p{number // 2:03}@example.com" if number else None
            people.set_identity(
                db, f"id{number}", Identity(("Équipe_1",) if number < 3 else ("x",), email), 1
            )

    await company.gateway.running.services.database.write(add)

    async def ids(query):
        found, cursor = [], ""
        while cursor is not None:
            page = await api(company.gateway, f"GET /people?{query}&cursor={quote(cursor)}")
            found, cursor = found + [person["id"] for person in page["items"]], page["next_cursor"]
        return found

    assert sorted(await ids("limit=222")) == sorted(f"id{number}" for number in range(450))
    assert await ids("search=P007&limit=1") == ["id14", "id15"]
    assert await ids("search=_") == await ids("search=Équipe") == ["id1", "id2", "id0"]
    assert await ids("search=%25") == await ids("search=!") == []
    ada = await company.browser("ada").sign_in_to_console()
    assert (await ada.api("POST", "/people/s%2F0/block")).json()["id"] == "id0"


async def test_two_people_of_one_name_share_nothing(company):
    company.provider.accounts["twin"] = company.provider.accounts["ann"]
    client = await company.signed_in("ann")
    await client.mcp().text("mock.echo")
    ann, twin, ada = [await console(company, account) for account in ("ann", "twin", "ada")]
    me = await ann("GET /me")
    assert [call["tool"] for call in (await ann("GET /me/calls"))["items"]] == ["mock.echo"]
    assert (await twin("GET /me/calls"))["items"] == (await twin("GET /me"))["clients"] == []
    await twin(f"POST /me/clients/{me['clients'][0]['id']}/revoke", status=404)
    await twin("POST /playground", {"person": me["id"], "method": "tools/list"}, 403)
    assert me["id"] in (await ada(f"POST /people/{ANN}/block", status=409))["error"]["message"]
    await ada("POST /explain", {"key": ANN, "tool": "mock.echo"}, 409)
    await ann(f"POST /me/clients/{me['clients'][0]['id']}/revoke", status=204)
    assert await company.status(client.token) == 401


async def test_a_personal_key_acts_as_its_owner_and_is_audited_so(company):
    gateway, ann = company.gateway, await console(company, "ann")
    assert (await ann("GET /me"))["mcp_url"] == f"{company.url}/mcp"
    assert [tool["name"] for tool in (await ann("GET /me/tools"))["items"]] == ["mock.echo"]
    for expiry in ("soon", 5, iso(time.time() - 1), iso(time.time() + 400 * 86400)):
        refused = await ann("POST /me/keys", {"name": "cron", "expires_at": expiry}, 400)
        assert "expires_at" in refused["error"]["fields"]
    key = await ann("POST /me/keys", {"name": "cron"}, 201)
    assert key["key"] not in str(await ann("GET /me"))
    await gateway.client(key=key["key"]).text("mock.echo")
    await (await gateway.connect()).text("mock.echo")

    by_key, by_person = (await api(gateway, "GET /calls"))["items"]
    assert (by_key["person"], by_key["client"]) == (None, None)
    assert (by_person["person"], by_person["client"]) == (ANN, "personal key cron")
    for query in (f"person={ANN}", f"person_id={by_person['person_id']}", "client=personal+key+cron"):
        assert (await api(gateway, f"GET /calls?{query}"))["items"] == [by_person]
    assert (await api(gateway, "GET /calls?person=alice"))["items"] == []
    rows = csv.DictReader(io.StringIO(await api(gateway, "GET /calls.csv")))
    assert [(row["person"], row["content_omitted"]) for row in rows] == [("", ""), (ANN, "")]
    assert await gateway.metric("gateway_caller_calls_total", kind="person") == 1
    assert await gateway.metric("gateway_people") == 1

    await ann(f"POST /me/keys/{key['id']}/revoke", status=204)
    assert await company.status(key["key"]) == 401
    await (await console(company, "sam"))("POST /me/keys", {"name": "cron"}, 409)


async def test_only_an_admin_may_send_a_body_that_is_costly_to_parse(company):
    ann, sam, ada = [await console(company, account) for account in ("ann", "sam", "ada")]
    asked = {"key": ANN, "tool": "mock.echo", "arguments": {"text": "a,[{" * 25_000 + "1" * 200}}
    costly = asked | {"arguments": {"items": [[]] * 10_000}}
    for send in (ann, sam, ada):
        await send("POST /explain", asked)
    await ada("POST /explain", costly)
    for send, route in [(sam, "/explain"), *((ann, r) for r in ("/explain", "/playground", "/me/keys"))]:
        assert "10,000 values" in (await send(f"POST {route}", costly, 400))["error"]["message"]


async def test_the_playground_calls_only_as_oneself_or_for_an_admin_as_a_key(company):
    ann, sam, ada = [await console(company, account) for account in ("ann", "sam", "ada")]
    for send, name in [(ada, ANN), (sam, ANN), (sam, "alice"), (ann, ANN)]:
        listed = await send("POST /playground", {"key": name, "method": "tools/list"})
        assert "mock.echo" in [tool["name"] for tool in listed["result"]["tools"]]
        assert (await send("POST /explain", {"key": name, "tool": "mock.echo"}))["allowed"]
    for send, name in [(ada, ANN), (sam, ANN), (sam, "alice"), (ann, "alice"), (ann, "ada@example.com")]:
        await send("POST /playground", ECHO | {"key": name}, 403)
    for name in ("alice", "ada@example.com", "nobody"):
        await ann("POST /playground", {"key": name, "method": "tools/list"}, 403)
        await ann("POST /explain", {"key": name, "tool": "mock.echo"}, 403)
    await ann("POST /playground", ECHO | {"key": ANN})
    await ada("POST /playground", ECHO | {"key": "alice"})
    calls = [(call["key"], call["client"], call["outcome"]) for call in (await sam("GET /calls"))["items"]]
    assert calls == [("alice (playground)", None, "ok"), (ANN, "playground", "ok")]
    await ada(f"POST /people/{ANN}/block")
    assert "blocked" in (await ada("POST /explain", {"key": ANN, "tool": "mock.echo"}))["sentence"]


async def test_a_person_cannot_tell_a_forbidden_tool_from_a_missing_one(start_company, upstream):
    company = await start_company({"mock": upstream}, sign_in={"groups": {}})
    admin = await console(company, "ada")
    await admin("POST /key-groups", {"name": "none"}, 201)
    assert (await admin("GET /revisions"))["items"][0]["author"] == "ada@example.com"
    await api(company.gateway, "PUT /key-groups/other", EVERYTHING)
    assert [r["author"] for r in (await admin("GET /revisions"))["items"][:3:2]] == ["console", "file"]
    company.config["sign_in"]["groups"] = {"staff": "none"}
    await company.gateway.reload(company.config)

    ann, seen = await console(company, "ann"), []
    for tool in ("mock.echo", "mock.absent"):
        await ann("POST /playground", {"key": ANN, "method": "tools/call", "params": {"name": tool}})
        call = (await ann("GET /me/calls"))["items"][0]
        seen.append((call["outcome"], call["server"], await ann("POST /explain", {"key": ANN, "tool": tool})))
    assert seen[0] == seen[1]
    assert [call["outcome"] for call in (await admin("GET /calls"))["items"]] == ["unknown_tool", "denied"]


async def test_an_auditor_wakes_no_deferred_server(start_company, upstream):
    company = await start_company({"mock": upstream.entry(defer_loading=True)})
    sam = await console(company, "sam")
    await sam("POST /playground", {"key": "alice", "method": "tools/list"})
    await sam("POST /explain", {"key": "alice", "tool": "mock.echo"})
    assert (await sam("GET /mcp-servers/mock"))["status"]["state"] == "deferred"
