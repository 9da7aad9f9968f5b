"""A cookie belongs to the upstream session that got it."""

import itertools

import pytest

from gateway.net.cookies import MAX_COOKIES
from tests.support import wire
from tests.support.gateways import OTHER_KEY, config_for


async def cookie(call):
    """Returns the cookies that it got, and sets one if asked."""
    if "set" in call.arguments:
        call.http.reply_headers["set-cookie"] = call.arguments["set"]
    return wire.text_result(call.headers.get("cookie", ""))


@pytest.mark.parametrize("connection_type", ["stateless", "stateful"])
@pytest.mark.parametrize("kind", ["legacy-json", "sse"])
async def test_replicas_behind_a_stickiness_cookie(
    start_gateway, start_upstream, start_http_server, kind, connection_type
):
    replicas, turns = [await start_upstream(kind) for _ in range(2)], itertools.count()

    async def balance(http):
        if not (chosen := http.headers.get("cookie", "").removeprefix("replica=")):
            chosen = next(turns) % 2
            http.reply_headers["set-cookie"] = f"replica={chosen}; Path=/; HttpOnly; Max-Age=600"
        await replicas[int(chosen)].handle(http)

    endpoint = replicas[0].endpoint.replace(replicas[0].origin, (await start_http_server(balance)).origin)
    entry = replicas[0].entry(endpoint=endpoint, connection_type=connection_type)
    gateway = await start_gateway(config_for({"mock": entry}))
    for client in [await gateway.connect("legacy"), await gateway.connect("legacy", OTHER_KEY)] * 3:
        assert await client.text("mock.echo", {"text": "hi"}) == "hi"
    assert sum(len(replica.calls) for replica in replicas) == 6


@pytest.mark.parametrize("kind", ["legacy-json", "modern-json"])
async def test_a_shared_session_keeps_only_the_cookies_of_its_handshake(start_gateway, start_upstream, kind):
    upstream = await start_upstream(kind)
    upstream.add_tool("cookie", cookie)
    usual = upstream.handle

    async def handle(http):
        if b'"initialize"' in http.body or b'"server/discover"' in http.body:
            http.reply_headers["set-cookie"] = "route=a"
        await usual(http)

    upstream.handle = handle
    gateway = await start_gateway(config_for({"mock": upstream}))
    alice, bob = await gateway.connect(), await gateway.connect("modern", OTHER_KEY)
    for line in ("user=alice", "route=b", "route=; Max-Age=0"):
        assert await alice.text("mock.cookie", {"set": line}) == "route=a"
    assert await bob.text("mock.cookie") == "route=a"


async def test_an_own_session_keeps_its_cookies_to_itself(start_gateway, upstream):
    upstream.add_tool("cookie", cookie)
    entry = upstream.entry(connection_type="stateful", extra_headers={"Cookie": "fixed=1"})
    gateway = await start_gateway(config_for({"mock": entry}))
    alice = await gateway.connect("legacy")
    others = [await gateway.connect("legacy"), await gateway.connect("modern", OTHER_KEY)]
    unsent = (
        "fixed=2",
        "a=1; Path=/else",
        "b=1; Secure",
        "c=1; Domain=example.com",
        "d=\t1",
        "e=" + "x" * 5000,
    )
    for line in ("user=alice", *unsent):
        await alice.text("mock.cookie", {"set": line})
    fixed = "[redacted]"  # a configured cookie is a credential, so its echo is masked
    assert [await other.text("mock.cookie") for other in others] == [fixed] * 2
    assert await alice.text("mock.cookie", {"set": "user=; Max-Age=0"}) == f"{fixed}; user=alice"
    assert await alice.text("mock.cookie", {"set": "user=again"}) == fixed

    upstream.sessions.clear()
    assert await alice.text("mock.cookie") == fixed
    for number in range(MAX_COOKIES + 2):
        sent = await alice.text("mock.cookie", {"set": f"n{number}=1"})
    assert len(sent.split("; ")) == 1 + MAX_COOKIES
