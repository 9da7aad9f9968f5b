"""A client's connection, from raw bytes to a small ASGI application and back."""

import random
from contextlib import suppress

import h2.connection
import h2.events
import pytest
import trio

from gateway.config.model import Address, Limits
from gateway.observability.metrics import Metrics
from gateway.web.http import server as web_server
from gateway.web.http.exchange import ClientGone, Exchange
from gateway.web.http.http2 import FrameSplitter
from tests.support import wire
from tests.support.gateways import config_for
from tests.support.upstream import Gate
from tests.support.waiting import TIMEOUT_SECS, eventually


class Site:
    """Echoes a request's path and body. At /held, it first waits to be released."""

    def __init__(self):
        self.metrics = Metrics()
        self.server = web_server.WebServer(None, Limits(), self.metrics)
        self.release, self.stopped = trio.Event(), trio.Event()
        self.begun = self.ended = 0

    async def __call__(self, scope, receive, send):
        exchange = Exchange(scope, receive, send)
        self.begun += 1
        try:
            if scope["path"] == "/fail":
                raise RuntimeError("a bug")
            if scope["path"] == "/held":
                await self.release.wait()
            if scope["path"] == "/early":
                await exchange.begin(401, [])
                await exchange.write(b"no", last=True)
            elif scope["path"] == "/watching":
                await exchange.wait_until_gone()
            elif scope["path"] == "/large":
                await exchange.respond(200, bytes(32_000_000))
            else:
                await exchange.respond(200, scope["raw_path"] + await exchange.read_body(2**30))
        except ClientGone:
            pass
        finally:
            self.ended += 1

    async def run(self):
        await self.server.serve(self)
        self.stopped.set()

    async def connect(self, first_bytes=b""):
        stream = await trio.open_tcp_stream("127.0.0.1", self.port)
        await stream.send_all(first_bytes)
        return stream


@pytest.fixture
async def site(nursery, monkeypatch):
    monkeypatch.setattr(web_server, "_SWEEP_SECS", 0.01)
    site = Site()
    site.port = int((site.server.listen(Address(host="127.0.0.1", port=0))).rpartition(":")[2])
    nursery.start_soon(site.run)
    yield site
    site.release.set()
    site.server.stop(0)
    await site.stopped.wait()


def head(path, method="GET", extra=""):
    return f"{method} {path} HTTP/1.1\r\nhost: localhost\r\n{extra}\r\n".encode()


async def read_until(stream, ending=None):
    """With no ending, until the server closes the connection."""
    data = b""
    with trio.fail_after(TIMEOUT_SECS):
        while not (ending and data.endswith(ending)) and (piece := await stream.receive_some()):
            data += piece
    return data


async def test_head_and_body_come_in_one_piece_with_a_date(site):
    async with await site.connect(head("/one")) as stream:
        reply = await stream.receive_some()
    assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b" GMT\r\n\r\n/one")


async def test_pipelined_requests_are_answered_in_order(site):
    requests = head("/one") + head("/two", "HEAD") + head("/three", extra="connection: close\r\n")
    async with await site.connect(requests) as stream:
        replies = (await read_until(stream)).split(b"HTTP/1.1 200")[1:]
    assert [reply.partition(b"\r\n\r\n")[2] for reply in replies] == [b"/one", b"", b"/three"]


async def test_expect_100_continue_is_answered(site):
    async with await site.connect(
        head("/", "POST", "expect: 100-continue\r\ncontent-length: 4\r\n")
    ) as stream:
        assert (await read_until(stream, b"\r\n\r\n")).startswith(b"HTTP/1.1 100")
        await stream.send_all(b"body")
        assert (await read_until(stream, b"/body")).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(("sent", "status"), [(b"nonsense\r\n\r\n", b"400"), (head("/fail"), b"500")])
async def test_failure_is_answered_and_ends_only_its_connection(site, sent, status):
    async with await site.connect(sent) as stream:
        assert (await read_until(stream)).startswith(b"HTTP/1.1 " + status)
    async with await site.connect(head("/next")) as stream:
        assert (await read_until(stream, b"/next")).startswith(b"HTTP/1.1 200")


async def test_only_idle_connections_time_out(site):
    busy = await site.connect(head("/held"))
    used = await site.connect(head("/one"))
    await read_until(used, b"/one")
    await eventually(lambda: site.begun == 2)
    silent, unfinished = await site.connect(), await site.connect(b"GET / HT")
    site.server.reconfigure(None, Limits(keep_alive_secs=0.05))
    for stream in (used, silent, unfinished):
        async with stream:
            assert await read_until(stream) == b""
    site.release.set()
    async with busy:
        assert (await read_until(busy)).endswith(b"/held")


async def test_stopping_closes_idle_connections_and_lets_requests_finish(site):
    async with await site.connect() as idle, await site.connect(head("/held")) as busy:
        await eventually(lambda: site.begun)
        site.server.stop(60)
        assert await read_until(idle) == b""
        site.release.set()
        reply = await read_until(busy)
        assert reply.endswith(b"/held") and b"\r\nconnection: close\r\n" in reply.lower()
        await eventually(site.stopped.is_set)


async def test_a_request_racing_shutdown_on_a_recently_used_connection_is_answered(site, monkeypatch):
    monkeypatch.setattr(web_server, "_LINGER_SECS", 60)
    async with await site.connect(head("/one")) as stream:
        await read_until(stream, b"/one")
        site.server.stop(60)
        await trio.sleep(0.02)
        await stream.send_all(head("/two"))
        assert (await read_until(stream)).endswith(b"/two")
    await eventually(site.stopped.is_set)


async def test_client_that_never_reads_cannot_hold_up_the_stop(site):
    async with await site.connect(head("/large")) as stream:
        await stream.receive_some(1)
        site.server.stop(0.05)
        await eventually(site.stopped.is_set)


async def test_body_that_no_one_reads_is_not_taken_into_memory(site):
    size = 64_000_000
    async with await site.connect(head("/held", "POST", f"content-length: {size}\r\n")) as stream:
        sent = 0
        while sent < size:
            with trio.move_on_after(0.2) as stalled:
                sent += await stream.socket.send(bytes(65536))
            if stalled.cancelled_caught:
                break
    assert sent < size / 2
    site.release.set()
    await eventually(lambda: site.metrics.connections == 0)


@pytest.mark.parametrize(
    "sent", [b"", head("/", "POST", "content-length: 9\r\n"), head("/large"), head("/large") + head("/large")]
)
async def test_disconnect_at_any_point_leaks_nothing(site, sent):
    async with await site.connect(sent):
        await eventually(lambda: site.metrics.connections == 1 and site.begun == bool(sent))
    await eventually(lambda: site.metrics.connections == 0)
    assert site.ended == site.begun


@pytest.mark.parametrize(
    "sent",
    [
        head("/watching") + b"\r\n",
        head("/watching") + head("/next"),
        head("/watching", "POST", "connection: upgrade\r\nupgrade: h2c\r\ncontent-length: 1\r\n") + b"x",
    ],
)
async def test_disconnect_is_detected_whatever_follows_the_request(site, sent):
    async with await site.connect(sent):
        await eventually(lambda: site.begun)
    await eventually(lambda: site.metrics.connections == 0)
    assert site.ended == site.begun == 1


async def test_requests_that_arrive_behind_an_open_one_are_all_answered(site):
    body = b"x" * 1_000_000  # more than is read ahead
    async with await site.connect(head("/held") + head("/one")) as stream, trio.open_nursery() as nursery:
        await eventually(lambda: site.begun)
        large = head("/two", "POST", f"content-length: {len(body)}\r\nconnection: close\r\n") + body
        nursery.start_soon(stream.send_all, large)
        await trio.sleep(0.02)
        site.release.set()
        replies = (await read_until(stream)).split(b"HTTP/1.1 200")[1:]
    assert [reply.partition(b"\r\n\r\n")[2] for reply in replies] == [b"/held", b"/one", b"/two" + body]


def http2_client(*paths):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    for path in paths:
        fields = {":method": "GET", ":scheme": "http", ":authority": "localhost", ":path": path}
        client.send_headers(client.get_next_available_stream_id(), list(fields.items()), end_stream=True)
    return client


async def test_http2_disconnect_mid_response_leaks_nothing(site):
    async with await site.connect(http2_client("/large").data_to_send()) as stream:
        received = 0
        while received < 65_535:  # all that flow control allows
            received += len(await stream.receive_some())
    await eventually(lambda: site.metrics.connections == 0)
    assert site.ended == 1


async def test_http2_requests_overtake_each_other(site):
    client, bodies = http2_client("/held", "/quick"), []
    async with await site.connect(client.data_to_send()) as stream:
        while len(bodies) < 2:
            for event in client.receive_data(await stream.receive_some()):
                if isinstance(event, h2.events.DataReceived) and event.data:
                    bodies.append(event.data)
                    site.release.set()
    assert bodies == [b"/quick", b"/held"]


async def http2_bodies(client, stream, count):
    bodies = []
    while len(bodies) < count:
        data = await stream.receive_some()
        assert data, "the connection was closed"
        events = client.receive_data(data)
        bodies += [event.data for event in events if isinstance(event, h2.events.DataReceived) and event.data]
    return bodies


async def test_a_burst_of_http2_requests_is_answered_whole(site):
    paths = [f"/{number}" for number in range(90)]
    client = http2_client(*paths)
    async with await site.connect(client.data_to_send()) as stream:
        assert sorted(await http2_bodies(client, stream, 90)) == sorted(path.encode() for path in paths)


async def test_an_http2_body_that_follows_its_answer_is_dropped(site):
    client, fields = http2_client(), {":method": "POST", ":scheme": "http", ":authority": "localhost"}
    client.send_headers(1, [*fields.items(), (":path", "/early")])
    async with await site.connect(client.data_to_send()) as stream:
        assert await http2_bodies(client, stream, 1) == [b"no"]
        await eventually(lambda: site.ended == 1)
        client.send_data(1, b"late", end_stream=True)
        client.send_headers(3, [*fields.items(), (":path", "/next")], end_stream=True)
        await stream.send_all(client.data_to_send())
        assert await http2_bodies(client, stream, 1) == [b"/next"]


@pytest.mark.parametrize(
    ("before", "value", "is_served"),
    [
        (b"\x20\x3f\xe1\x1f", "x" * 60_000, True),  # two changes of the table's size
        (b"\x20\x3f\xe1\x1f\x20", "x", False),
        (b"", "\\" * 30_000, False),  # Huffman's code more than doubles it
    ],
    ids=["long", "size-changes", "long-when-encoded"],
)
async def test_an_http2_header_block_is_bounded_before_it_is_decoded(site, before, value, is_served):
    client = http2_client()
    encode = client.encoder.encode
    client.encoder.encode = lambda headers: before + encode(headers)
    fields = {":method": "GET", ":scheme": "http", ":authority": "localhost", ":path": "/", "a": value}
    client.send_headers(1, list(fields.items()), end_stream=True)
    async with await site.connect(client.data_to_send()) as stream:
        if is_served:
            assert await http2_bodies(client, stream, 1) == [b"/"]
        else:
            with suppress(trio.BrokenResourceError):
                while await stream.receive_some():
                    pass
    assert site.begun == is_served


async def test_a_request_can_upgrade_to_http2(site):
    client = h2.connection.H2Connection()
    settings = client.initiate_upgrade_connection()
    head = b"GET /up HTTP/1.1\r\nhost: localhost\r\nupgrade: h2c\r\nhttp2-settings: %b\r\n\r\n" % settings
    async with await site.connect(head) as stream:
        switching = b""
        while not switching.endswith(b"\r\n\r\n"):
            switching += await stream.receive_some(1)
        assert switching.startswith(b"HTTP/1.1 101")
        await stream.send_all(client.data_to_send())
        assert await http2_bodies(client, stream, 1) == [b"/up"]


@pytest.mark.parametrize("seed", range(5))
def test_http2_input_is_cut_by_its_frames_wherever_the_reads_end(seed):
    chance, client, splitter = random.Random(seed), http2_client(), FrameSplitter()
    fields = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": "/"}
    client.send_headers(1, list(fields.items()))
    for _ in range(3):
        client.send_data(1, bytes(16_000))
    upload = client.data_to_send()
    assert list(FrameSplitter().split(upload)) == [upload]
    for _ in range(2000):
        client.ping(b"pingping")
    data, pieces = upload + client.data_to_send(), []
    rest = data
    while rest:
        size = chance.choice([1, 5, 17, 3000])
        pieces += splitter.split(rest[:size])
        rest = rest[size:]
    assert b"".join(pieces) == data
    assert max(piece.count(b"pingping") for piece in pieces) in (16, 17)  # one may have begun earlier


async def test_slow_call_gets_comments_before_its_result(start_gateway, upstream, monkeypatch):
    monkeypatch.setattr(web_server, "_SWEEP_SECS", 0.01)
    monkeypatch.setattr("gateway.web.mcp.event_stream.KEEP_ALIVE_SECS", 0.05)
    upstream.add_tool("slow", gate := Gate())
    client = (await start_gateway(config_for({"mock": upstream}))).client("legacy")
    call = wire.request("tools/call", {"name": "mock.slow"})
    async with client.http.stream(
        "POST", client.path, json=call, headers=client.headers_for(call)
    ) as response:
        pieces = response.aiter_bytes()
        assert (await anext(pieces)).startswith(b":")
        gate.open()
        assert b'"result"' in b"".join([piece async for piece in pieces])
