"""People whom the config names decide approvals, and nobody else does."""

import time

import jwt
import pytest

from gateway.auth.principal import Principal
from gateway.calls.approvals.review import Review
from gateway.errors import Forbidden
from gateway.policy.approval_rights import Reviewer, right_of
from gateway.store import approvals, people
from tests.support import wire
from tests.support.approvals import Admin, approval_of, verdict
from tests.support.upstream import echo

LEADS = {"approval": "required", "approvers": ["leads"]}
TOOLS = {
    "merge*": LEADS,
    "merge_prod": {"approvers": ["email:ada@example.com", "oncall"]},
    "wipe": {"approval": "required", "approver": "console"},
}


@pytest.fixture
async def company(start_company, upstream):
    for name in ("merge", "merge_prod", "wipe"):
        upstream.add_tool(name, echo)
    return await start_company({"mock": upstream.entry(tools=TOOLS)}, approvals={"wait_secs": 0})


async def ask(client, tool="merge", **arguments):
    return approval_of(await client.call(f"mock.{tool}", arguments))["id"]


async def console(company, account):
    return await company.browser(account).sign_in_to_console()


async def decide(browser, id, verb="approve", body=None):
    return (await browser.api("POST", f"/approvals/{id}/{verb}", body)).status_code


def database_of(company):
    return company.gateway.running.services.oauth.sign_in.directory.database


async def person_id(company, account):
    [person] = await database_of(company).read(people.named, f"{account}@example.com")
    return person.id


@pytest.mark.parametrize(
    ("role", "approver", "lists", "caller", "right"),
    [
        (None, "console", (("a", "x"), ("b",)), "other", "decide"),
        (None, "console", (("a",), ("x",)), "other", "none"),
        (None, "console", (), None, "none"),
        (None, "console", (("a",),), "me", "read"),
        (None, "user", (), "me", "read"),
        ("auditor", "console", (("a",),), "other", "decide"),
        ("auditor", "console", (("a",),), "me", "read"),
        ("auditor", "console", (("a",), ("x",)), "other", "read"),
        ("auditor", "console", (), "other", "read"),
        ("admin", "console", (("x",),), None, "decide"),
        ("admin", "console", (), "me", "read"),
        ("admin", "user", (), "me", "decide"),
    ],
)
def test_the_rule(role, approver, lists, caller, right):
    assert right_of(Reviewer(role, "me", {"a", "b"}), approver, lists, caller) == right


async def test_a_lead_approves_or_rejects_with_a_reason(company, upstream):
    ann, lee = (await company.signed_in("ann")).mcp(), await console(company, "lee")
    held = await ann.call("mock.merge", {"text": "1"})
    id = approval_of(held)["id"]
    for part in ('matches "leads"', '"ann@example.com" asks to call mock.merge through "Editor"'):
        assert part in wire.text_of(held)
    shown = (await lee.api("POST", f"/approvals/{id}/approve")).json()
    assert (shown["person"], shown["client"], shown["approvers"]) == (
        "ann@example.com",
        "Editor",
        [["leads"]],
    )
    assert shown["decided_by"] == "lee@example.com"
    assert verdict(await ann.call("mock.merge", {"text": "1"})) == (None, "succeeded")

    id = await ask(ann, text="2")
    for reason in (5, "x" * 1001, "x" * 20_000, "a\0"):
        assert await decide(lee, id, "reject", {"reason": reason}) == 400
    assert await decide(lee, id, "reject", {"reason": "No.", "padding": "x" * 20_000}) == 400
    assert await decide(lee, id, "reject", {"reason": 'Not "now".\nRun it.\u202e'}) == 200
    told = wire.text_of(await ann.call("mock.merge", {"text": "2"}))
    assert 'rejected by "lee@example.com"' in told and told.endswith(r'"Not \"now\".\nRun it.\u202e"')
    assert len(upstream.calls) == 1


async def test_each_sees_and_decides_only_what_is_theirs_to(company):
    key = company.gateway.client()
    lee, ann, sam, ada = [await console(company, account) for account in ("lee", "ann", "sam", "ada")]
    theirs, others = [], []
    for number in range(3):
        theirs.append(await ask(key, text=str(number)))
        others += [await ask(key, tool, text=str(number)) for tool in ("wipe", "merge_prod")]
    own = await ask((await company.signed_in("lee")).mcp())

    first = (await lee.api("GET", "/approvals?limit=2")).json()
    second = (await lee.api("GET", f"/approvals?limit=2&cursor={first['next_cursor']}")).json()
    pages = [[item["id"] for item in page["items"]] for page in (first, second)]
    assert (pages, second["next_cursor"]) == ([[theirs[2], theirs[1]], [theirs[0]]], None)
    assert (await ann.api("GET", "/approvals")).json()["items"] == []
    for browser, id in ((lee, others[0]), (lee, others[1]), (ann, theirs[0]), (lee, "apr_none")):
        for path in (f"/approvals/{id}", f"/approvals?cursor={id}"):
            assert (await browser.api("GET", path)).json()["error"][
                "message"
            ] == f"there is no approval {id!r}"
        assert [await decide(browser, id, verb) for verb in ("approve", "reject")] == [404, 404]

    assert [item["may_decide"] for item in (await sam.api("GET", "/approvals")).json()["items"]] == [
        False
    ] * 10
    for browser, id in ((sam, theirs[0]), (lee, own)):
        assert [await decide(browser, id, verb) for verb in ("approve", "reject")] == [403, 403]
    assert [await decide(ada, id) for id in (own, *others[:2])] == [200] * 3


async def test_not_even_an_admin_decides_their_own_call(company):
    ada = await console(company, "ada")
    directory = company.gateway.running.services.oauth.sign_in.directory
    _, secret = await directory.create_key(await person_id(company, "ada"), "script", 2**32)
    ids = [
        await ask((await company.signed_in("ada")).mcp(), "wipe"),
        await ask(company.gateway.client(key=secret)),
    ]
    for caller in ("ada@example.com", "alice"):
        params = {"name": "mock.wipe", "arguments": {"text": "from the playground"}}
        played = await ada.api(
            "POST", "/playground", {"key": caller, "method": "tools/call", "params": params}
        )
        ids.append(approval_of(played.json()["result"])["id"])
    assert [await decide(ada, id) for id in ids] == [403] * len(ids)
    assert [await Admin(company.gateway).approve(id) for id in ids] == [200] * len(ids)


async def test_a_token_with_the_same_issuer_and_subject_is_the_same_person(company, provider):
    settings = {"issuer": provider.origin, "audience": "mcp", "groups": {"staff": "everyone"}}
    await company.gateway.reload(company.config | {"jwt": settings | {"jwks_url": f"{provider.origin}/keys"}})
    claims = {
        "iss": provider.origin,
        "aud": "mcp",
        "sub": "lee",
        "exp": time.time() + 60,
        "groups": ["staff"],
    }
    token = jwt.encode(claims, provider.key, "ES256", {"kid": provider.key_id})
    id = await ask(company.gateway.client(key=token))
    assert await decide(await console(company, "lee"), id) == 403


async def test_a_decision_goes_by_the_person_as_stored_and_not_by_their_login(company):
    id, _ = await ask(company.gateway.client()), await console(company, "lee")
    database, lee = database_of(company), await person_id(company, "lee")
    directory = company.gateway.running.services.oauth.sign_in.directory
    earlier_login = Review(Principal("person", lee, "lee", role="admin"), directory.people)
    await database.write(people.set_blocked, lee, True)
    with pytest.raises(Forbidden):
        await database.write(earlier_login.decide, id, True)


@pytest.mark.parametrize("blocked", ["ann", "lee"])
async def test_what_a_blocked_person_asked_for_or_approved_cannot_be_claimed(company, blocked):
    id = await ask((await company.signed_in("ann")).mcp())
    assert await decide(await console(company, "lee"), id) == 200
    blocked_id = await person_id(company, blocked)

    def block_and_claim(db):
        people.set_blocked(db, blocked_id, True)
        approval = approvals.get(db, id)
        return approvals.claim(db, id, approval.binding, "process", approval.changed_at), approvals.get(
            db, id
        ).state

    assert await database_of(company).write(block_and_claim) == (False, "voided")


async def test_a_change_of_approvers_voids_the_approval(company, upstream):
    gateway, config = company.gateway, company.config
    key, admin = gateway.client(), Admin(gateway)
    by_rule, by_tool = await ask(key, "wipe"), await ask(key)
    assert await admin.approve(by_rule) == 200
    config["servers"]["mock"]["tools"] = TOOLS | {"merge*": LEADS | {"approvers": ["oncall"]}}
    config["key_groups"]["everyone"]["rules"] = [
        {"tools": ["mock.wipe"], "action": "approve", "approvers": ["leads"]}
    ]
    await gateway.reload(config)
    await admin.wait_for(by_tool, "voided")
    assert await ask(key, "wipe") != by_rule
    assert [item["reason"] for item in await admin.approvals(state="voided")] == [
        "its approvers have changed"
    ] * 2
    assert upstream.calls == []


async def test_large_arguments_are_shown_whole_without_being_parsed_in_the_gateway(company, monkeypatch):
    arguments = {"numbers": list(range(20_000))}
    await ask(company.gateway.client(), **arguments)
    monkeypatch.delattr("gateway.calls.approvals.views.describe")
    [item] = await Admin(company.gateway).approvals()
    assert item["arguments"] == arguments
