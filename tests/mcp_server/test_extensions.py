"""Each side learns of the other's extensions, if the gateway can carry them."""

import pytest

from gateway.protocol import extensions
from tests.support import wire
from tests.support.gateways import config_for

APPS = {extensions.APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}
DECLARED = {"extensions": APPS | {"com.example/own-methods": {}}}


def test_only_known_extensions_and_bounded_settings_are_carried():
    bloated = {"mimeTypes": ["a", 7, "b" * 101, *["c"] * 1000], "padding": "x" * 1000}
    assert extensions.carried({"extensions": {extensions.APPS: bloated}}) == {
        extensions.APPS: {"mimeTypes": ["a", "c"]}
    }
    for malformed in (None, [], {"extensions": []}, {"extensions": {extensions.APPS: True}}):
        assert extensions.carried(malformed) == {}


@pytest.mark.parametrize("kind", ["legacy-json", "modern-json"])
async def test_extensions_pass_both_ways(start_gateway, start_upstream, kind):
    shared, stateful, plain = [await start_upstream(kind) for _ in range(3)]
    shared.capabilities |= DECLARED
    servers = {"shared": shared, "stateful": stateful.entry(connection_type="stateful"), "plain": plain}
    gateway = await start_gateway(config_for(servers))

    for path, expected in {"/mcp": APPS, "/mcp/servers/shared": APPS, "/mcp/servers/plain": {}}.items():
        legacy, modern = [await gateway.connect(era, path=path) for era in ("legacy", "modern")]
        for offer in (legacy.handshake, await modern.result("server/discover")):
            offered = offer["capabilities"].get("extensions", {})
            assert {name: offered[name] for name in offered.keys() & DECLARED["extensions"]} == expected

    def declared_for(upstream, call):
        if kind == "modern-json":
            return call.meta[wire.CAPABILITIES].get("extensions")
        [opening] = [sent for sent in upstream.received("initialize") if sent.session is call.session]
        return opening.params["capabilities"].get("extensions")

    assert declared_for(shared, shared.received("tools/list")[0]) == APPS
    for capabilities, expected in ((DECLARED, APPS), ({}, None)):
        client = await (await gateway.connect("legacy")).open(capabilities=capabilities)
        await client.call("stateful.echo")
        assert declared_for(stateful, stateful.calls[-1]) == expected
    await (await gateway.connect("modern")).call("shared.echo", meta={wire.CAPABILITIES: DECLARED})
    assert declared_for(shared, shared.calls[-1]) == APPS
