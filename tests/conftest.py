import contextlib
import functools
import gc
import hashlib
import itertools
import logging
import ssl
from types import SimpleNamespace

import pytest
from werkzeug.routing import Rule

pytest.register_assert_rewrite("tests.support")

from tests.support import peers  # noqa: E402
from tests.support.gateways import (  # noqa: E402
    NO_TRUST,
    GatewayProcess,
    InProcessGateway,
    config_for,
    run_command,
    with_quick_drain,
    write_config,
)
from tests.support.http_server import HttpServer  # noqa: E402
from tests.support.nodes import start_nodes  # noqa: E402, F401
from tests.support.postgres import postgres_server, postgres_url  # noqa: E402, F401
from tests.support.services import SERVICE_KINDS  # noqa: E402
from tests.support.sign_in import provider, start_company  # noqa: E402, F401
from tests.support.upstream import UPSTREAM_KINDS, MockUpstream  # noqa: E402
from tests.support.waiting import eventually  # noqa: E402


@pytest.fixture
async def start_upstream(nursery):
    """Starts a mock MCP server of one of `UPSTREAM_KINDS`."""

    async def start(kind="legacy-json", **options):
        return await MockUpstream(nursery, **UPSTREAM_KINDS[kind] | options).start()

    return start


@pytest.fixture
async def start_http_server(nursery):
    """Starts a plain HTTP server around an async function of an `Exchange`."""

    async def start(handler, **options):
        return await HttpServer(nursery, handler, **options).start()

    return start


@pytest.fixture
async def start_service(nursery, tmp_path):
    """Starts a service of one of `SERVICE_KINDS`."""

    async def start(kind="mcp"):
        return await SERVICE_KINDS[kind](nursery, tmp_path).start()

    return start


@pytest.fixture(params=SERVICE_KINDS)
async def service(request, start_service):
    """A service of each kind in turn."""
    return await start_service(request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """pytest-trio drops the reason for a skip inside an async test."""
    try:
        return (yield)
    except pytest.skip.Exception as skip:
        cause = skip.__context__
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise (cause if isinstance(cause, pytest.skip.Exception) else skip) from None


def pytest_collection_finish():
    gc.freeze()  # else each full collection walks every test and module


@pytest.fixture(autouse=True, scope="session")
def lazy_url_builders():
    """Werkzeug compiles two URL builders for each route, which is a fifth of the cost of an in-process gateway."""
    compile_now = Rule._compile_builder

    def compile_when_used(rule, append_unknown=True):
        return lambda *arguments, **values: compile_now(rule, append_unknown)(*arguments, **values)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rule, "_compile_builder", compile_when_used)
        yield


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    """Hundreds of gateways stop with a connection just used, and each would wait for a last request."""
    monkeypatch.setattr("gateway.web.http.server._LINGER_SECS", 0)


_derive_once = functools.cache(hashlib.pbkdf2_hmac)


@pytest.fixture
def repeated_keys(monkeypatch):
    """Deriving a key is half the cost of starting a gateway. So keys and salts differ only within a test."""
    numbers = itertools.count()

    def numbered(size):
        return f"{next(numbers):0{2 * size}x}"

    monkeypatch.setattr(hashlib, "pbkdf2_hmac", _derive_once)
    monkeypatch.setattr(
        "gateway.store.encryption.secrets", SimpleNamespace(token_hex=numbered, token_urlsafe=numbered)
    )


@pytest.fixture
async def start_gateway(
    nursery, tmp_path, caplog, repeated_keys, start_upstream, start_http_server, start_service
):
    """Starts a gateway in this process. Its log is in `caplog`, and its files are in `tmp_path`.

    It depends on the mocks' fixtures so that they outlive it.
    """
    caplog.set_level(logging.DEBUG, logger="gateway")
    started = []

    async def start(config, environ=None, *, ready=True, trust=NO_TRUST):
        gateway = InProcessGateway(nursery, trust)
        await gateway.start(write_config(tmp_path, with_quick_drain(config)), environ or {})
        started.append(gateway)
        if ready:
            await eventually(gateway.is_ready)
        return gateway

    yield start
    for gateway in started:
        await gateway.stop()
        await gateway.http.aclose()
    crashes = [record for record in caplog.get_records("call") if record.exc_info]
    assert not crashes, "\n".join(map(logging.Formatter().format, crashes))


@pytest.fixture
async def spawn_gateway(nursery, tmp_path):
    """Starts the gateway as a program in `tmp_path`: `serve` with a config, or any other arguments."""
    started = []

    async def spawn(config=None, environ=None, *, arguments=None, ready=True, trust=NO_TRUST):
        if arguments is None:
            arguments = ["serve", "--config", write_config(tmp_path, config)]
        gateway = GatewayProcess(nursery, trust)
        await gateway.start(arguments, tmp_path, environ)
        started.append(gateway)
        if ready:
            await eventually(gateway.is_ready)
        return gateway

    yield spawn
    for gateway in started:
        gateway.process.kill()
        await gateway.http.aclose()


@pytest.fixture
def cli(tmp_path):
    """Runs a command to its end in `tmp_path`, where `gateway.yaml` is the default config."""

    async def run(*arguments, environ=None):
        return await run_command(arguments, tmp_path, environ)

    return run


@pytest.fixture
async def upstream(start_upstream):
    """A mock with the tool `echo`."""
    return await start_upstream()


@pytest.fixture
async def gateway(start_gateway, upstream):
    """A gateway that serves `upstream` as `mock`."""
    return await start_gateway(config_for({"mock": upstream}))


@pytest.fixture(scope="session")
def sdk_servers():
    """A function from an SDK's name to its servers' config entries. Each SDK starts once, when first used."""
    entries = {}
    with contextlib.ExitStack() as stack:

        def servers_of(sdk):
            if sdk not in entries:
                entries[sdk] = stack.enter_context(peers.serving(sdk))
            return entries[sdk]

        yield servers_of


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A private CA and a certificate for 127.0.0.1, as files and as contexts for either side."""
    import trustme

    folder = tmp_path_factory.mktemp("certificates")
    ca = trustme.CA()
    issued = ca.issue_cert("127.0.0.1")
    made = SimpleNamespace(
        ca_file=str(folder / "ca.pem"),
        cert_file=str(folder / "cert.pem"),
        key_file=str(folder / "key.pem"),
        client=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        server=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    ca.cert_pem.write_to_path(made.ca_file)
    issued.cert_chain_pems[0].write_to_path(made.cert_file)
    issued.private_key_pem.write_to_path(made.key_file)
    ca.configure_trust(made.client)
    issued.configure_cert(made.server)
    return made
