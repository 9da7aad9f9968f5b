"""Outbound requests through Tinyproxy."""

import json
import re
import socket
import ssl
from types import SimpleNamespace

import pytest
import trio
import trustme
from pydantic import SecretStr

from gateway.errors import UpstreamFailure
from gateway.net.json_client import JsonClient
from tests.auth.test_jwt import Provider as KeyProvider
from tests.support import wire
from tests.support.accounts import AuthorizationServer, Person, protect
from tests.support.approvals import GUARDED, add_guarded_tools
from tests.support.gateways import config_for
from tests.support.programs import free_port, installed, start_program
from tests.support.services import outcome
from tests.support.sign_in import OAuthClient
from tests.support.waiting import eventually
from tests.upstream.test_programs import about, program_config
from tests.upstream.test_upstream_credentials import Issuer

pytestmark = pytest.mark.packaging

PASSWORD = "hush-proxy-password"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
async def proxy(nursery, tmp_path):
    port, log, settings = free_port(), tmp_path / "tinyproxy.log", tmp_path / "tinyproxy.conf"
    settings.write_text(f"Listen 127.0.0.1\nPort {port}\nLogLevel Info\nBasicAuth me {PASSWORD}\n")
    await start_program(nursery, [installed("tinyproxy"), "-d", "-c", settings], log, "Accepting connections")
    return SimpleNamespace(
        port=port,
        url=f"http://me:{PASSWORD}@127.0.0.1:{port}",
        tunnels=lambda: re.findall(r": CONNECT (\S+) HTTP", log.read_text()),
    )


@pytest.fixture
async def secure_site(start_http_server, certificates):
    return await start_http_server(lambda http: http.respond(200, {"ok": True}), tls=certificates.server)


def proxied(server):
    """The set of answers to "did this request come through the proxy?"."""
    assert not any("proxy-authorization" in request.headers for request in server.requests)
    return {"tinyproxy" in request.headers.get("via", "") for request in server.requests}


async def test_each_kind_of_upstream_and_its_token_endpoint(proxy, service, nursery, start_gateway, caplog):
    issuer = await Issuer(nursery).start()
    client = await (await start_gateway(issuer.protect(service) | {"proxy": proxy.url})).connect()
    assert [await outcome(client) for _ in range(20)] == ["ok"] * 20
    assert proxied(service) == proxied(issuer) == {True}
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize("kind", ["legacy-events", "sse"])
@pytest.mark.parametrize("secure", [False, True])
async def test_streams_pass_and_https_is_tunnelled(
    proxy, start_upstream, start_gateway, certificates, kind, secure
):
    upstream = await start_upstream(kind, tls=certificates.server if secure else None)

    @upstream.tool("work")
    async def work(call):
        await call.progress(1)
        await eventually(lambda: client.notified("notifications/progress"))
        return wire.text_result("done")

    entry = upstream.entry(proxy=proxy.url, ca_file=certificates.ca_file)
    client = await (await start_gateway(config_for({"mock": entry}))).connect()
    assert await client.text("mock.work", meta={"progressToken": 1}) == "done"
    assert proxied(upstream) == {not secure}
    assert proxy.tunnels() == [f"127.0.0.1:{upstream.port}"] * (upstream.connections_made if secure else 0)


async def test_sign_in_accounts_keys_webhooks_and_embeddings(
    proxy, nursery, provider, start_company, start_upstream, start_http_server, certificates
):
    server, keys = await AuthorizationServer(nursery).start(), await KeyProvider(nursery).start()
    hub, shop = protect(await start_upstream(), server), await start_upstream()
    add_guarded_tools(shop)
    receiver, model = [await start_http_server(lambda http: http.respond(200, {})) for _ in range(2)]
    publisher = await start_http_server(lambda http: http.respond(200, document), tls=certificates.server)
    document = {
        "client_id": f"{publisher.origin}/c",
        "client_name": "Chat",
        "redirect_uris": ["https://c.example/"],
    }
    company = await start_company(
        {"hub": hub.entry(credential={"type": "oauth"}), "shop": shop.entry(tools=GUARDED)},
        sign_in={"ca_file": certificates.ca_file},
        proxy=proxy.url,
        allowed_private_hosts=["127.0.0.1"],
        jwt=keys.settings(groups={"sre": "everyone"}),
        approvals={"wait_secs": 0, "webhook": {"url": receiver.origin, "format": "slack"}},
        search={"embeddings": {"url": model.origin, "model": "small"}},
    )
    company.origins.append(server.origin)
    ann = await Person.of(company, "ann")
    await ann.connect("hub.whoami")
    assert await ann.mcp.text("hub.whoami") == "ann"
    await ann.mcp.call("shop.console", {})
    assert await company.status(keys.token()) == 200
    assert await company.status((await OAuthClient(company, document).sign_in()).token) == 200
    await eventually(lambda: receiver.requests and model.requests)

    for mock in (provider, server):  # the browser goes there directly
        mock.requests[:] = [request for request in mock.requests if "x-account" not in request.headers]
    for mock in (provider, server, keys, hub, shop, receiver, model):
        assert proxied(mock) == {True}
    assert proxy.tunnels() == [f"127.0.0.1:{publisher.port}"]


async def test_variables_no_proxy_none_and_a_reload(proxy, start_upstream, start_gateway, monkeypatch):
    mocks = usual, listed, direct = [await start_upstream() for _ in range(3)]
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", f"example.com,127.0.0.1:{listed.port}")
    config = config_for({"usual": usual, "listed": listed, "direct": direct.entry(proxy="none")})
    gateway = await start_gateway(config)
    assert [proxied(mock) for mock in mocks] == [{False}] * 3
    await gateway.reload(config | {"proxy": "env"})
    client = await gateway.connect()
    for name in config["servers"]:
        await client.text(f"{name}.echo", {"text": "x"})
    assert ["via" in mock.calls[-1].http.headers for mock in mocks] == [True, False, False]


async def test_a_failure_names_the_proxy_and_sends_nothing(
    proxy, secure_site, upstream, certificates, tmp_path
):
    async def failure(address, url=secure_site.origin):
        with pytest.raises(UpstreamFailure) as raised:
            await JsonClient(tmp_path / certificates.ca_file, SecretStr(address)).get(url)
        assert not raised.value.may_have_run and "hush" not in str(raised.value)
        return str(raised.value)

    for url in (secure_site.origin, upstream.origin):
        text = await failure(f"http://127.0.0.1:{proxy.port}", url)
        assert "the proxy answered HTTP 407: it needs a user name and password" in text
    assert "it refuses the user name and password" in await failure(proxy.url.replace(PASSWORD, "hush-wrong"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "at the proxy, connection refused" in await failure(f"http://{address}")
        assert "the proxy answered HTTP 500" in await failure(proxy.url, f"https://{address}")
    assert secure_site.requests == upstream.requests == []


async def test_a_failure_mentions_an_unused_variable(monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with socket.socket() as closed, pytest.raises(UpstreamFailure) as raised:
        closed.bind(("127.0.0.1", 0))
        await JsonClient(None, None).get(f"https://127.0.0.1:{closed.getsockname()[1]}")
    assert str(raised.value).endswith(
        "(connection refused; HTTPS_PROXY is set, but unused without `proxy: env`)"
    )


async def test_a_proxy_that_is_itself_behind_tls(proxy, nursery, secure_site, certificates, tmp_path):
    async def end_tls(client):
        async def pump(source, sink):
            try:
                async for data in source:
                    await sink.send_all(data)
            except trio.BrokenResourceError:
                pass
            both.cancel_scope.cancel()

        async with await trio.open_tcp_stream("127.0.0.1", proxy.port) as inner, trio.open_nursery() as both:
            both.start_soon(pump, client, inner)
            both.start_soon(pump, inner, client)

    [listener] = await trio.open_ssl_over_tcp_listeners(0, certificates.server, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, end_tls, [listener])
    address = f"https://me:{PASSWORD}@127.0.0.1:{listener.transport_listener.socket.getsockname()[1]}"
    reply = await JsonClient(tmp_path / certificates.ca_file, SecretStr(address)).get(secure_site.origin)
    assert reply.body == {"ok": True} and proxy.tunnels() == [f"127.0.0.1:{secure_site.port}"]


async def test_a_proxy_is_no_way_to_a_private_host(proxy, start_http_server, monkeypatch, tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("localhost").configure_cert(context)
    ca.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    site = await start_http_server(lambda http: http.respond(200, {"ok": True}), tls=context)

    async def fetch(host, *listed):
        return await JsonClient(ca_file, SecretStr(proxy.url), listed).get(f"https://{host}:{site.port}")

    for host in ("127.0.0.1", "localhost"):
        with pytest.raises(UpstreamFailure, match="is at a private address"):
            await fetch(host)

    def without_names(host, *others, look_up=socket.getaddrinfo):
        if host == b"localhost":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return look_up(host, *others)

    monkeypatch.setattr(socket, "getaddrinfo", without_names)
    with pytest.raises(UpstreamFailure, match=r"cannot look up.*allowed_private_hosts"):
        await fetch("localhost")
    assert proxy.tunnels() == []
    assert (await fetch("localhost", "localhost")).body == {"ok": True}


async def test_a_program_gets_the_proxy_and_its_log_does_not(proxy, start_gateway, monkeypatch, caplog):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "company.pem")
    config = program_config(env={"HTTP_PROXY": "its own"}) | {"proxy": proxy.url}
    client = await (await start_gateway(config)).connect()
    given = (await about(client))["env"]
    # The program has the password, since only its echo is masked.
    assert given["HTTPS_PROXY"] == given["https_proxy"] == proxy.url.replace(PASSWORD, "[redacted]")
    assert given["HTTP_PROXY"] == "its own" and "http_proxy" not in given
    assert given["NODE_EXTRA_CA_CERTS"] == "company.pem"
    await about(client, "complain", also=[PASSWORD, "the end"])
    await eventually(lambda: "stderr: the end" in caplog.text)
    assert PASSWORD not in caplog.text


async def test_commands_use_the_proxy(proxy, cli, upstream, start_http_server, tmp_path):
    document = {"openapi": "3.1.0", "info": {"title": "T", "version": "1"}, "paths": {}}
    site = await start_http_server(lambda http: http.respond(200, document))
    assert (await cli("openapi", "inspect", site.origin, environ={"http_proxy": proxy.url})).returncode == 0
    await cli("init")
    path = tmp_path / "gateway.yaml"
    path.write_text(
        path.read_text().replace("servers:\n", f"servers:\n  a: {json.dumps(upstream.entry())}\n")
    )
    assert (await cli("check", "--connect", environ={"http_proxy": proxy.url})).returncode == 0
    path.write_text(f"proxy: {proxy.url}")
    assert (await cli("openapi", "inspect", site.origin)).returncode == 0
    assert proxied(site) == proxied(upstream) == {True} and len(site.requests) == 2
