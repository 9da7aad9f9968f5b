"""A server's streams are resumed with `Last-Event-ID`, and no call is sent twice."""

import pytest
import trio

from gateway.protocol.sse import Decoder
from gateway.upstream.mcp.transports import resumption
from tests.support import peers, wire
from tests.support.approvals import GUARDED, Admin, approval_config, verdict
from tests.support.gateways import config_for
from tests.support.waiting import Background, eventually


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(resumption, "_MIN_CALL_SECS", 0.001)
    monkeypatch.setattr(resumption, "_MIN_LISTEN_SECS", 0.01)
    monkeypatch.setattr("gateway.upstream.mcp.transports.streamable_http._REPLAY_SECS", 0.2)


def on_resume(upstream, script):
    """Gives `script` each GET that has a `Last-Event-ID`. Returns the list of those ids."""
    ids = []

    async def route(http):
        if "last-event-id" not in http.headers:
            return await upstream._handle_legacy(http)
        ids.append(http.headers["last-event-id"])
        return await script(http)

    upstream.intercept = route
    return ids


def cut_after(events):
    async def script(call):
        await call.http.start()
        await call.http.write(events)
        await call.http.drop()

    return script


def test_retry_is_honoured_within_bounds():
    assert [resumption.call_delay(asked, 0) for asked in (None, 0, 0.5, 86400)] == [1, 0.05, 0.5, 10]
    assert [resumption.call_delay(0, fruitless) for fruitless in (1, 3, 10**6)] == pytest.approx([0.15, 1, 1])
    waits = [resumption.listen_delay(*case) for case in ((0, 0), (0.1, 30), (5, 0), (86400, 0))]
    assert waits == [1, 0.1, 5, 60]


@pytest.mark.parametrize(
    "event_id", [b"", b" a", b"a ", b"a\x0bb", b"a\x7f", "é".encode(), b"\xff", b"a" * 1025]
)
def test_an_id_that_a_header_cannot_carry_is_not_sent(event_id):
    decoder = Decoder(4096)
    decoder.feed(b"id: fine: 1\n\n")
    assert resumption.resume_header(decoder) == {"last-event-id": "fine: 1"}
    decoder.feed(b"id: %b\n\n" % event_id)
    assert resumption.resume_header(decoder) == {}


async def test_a_call_survives_failed_reconnections(quick, gateway, upstream):
    async def reconnect(http):
        if len(ids) in (1, 2, 5, 6):
            await http.respond(409 if len(ids) % 2 else 503)
        elif len(ids) == 3:
            await http.drop()
        else:
            await http.start()
            reply = wire.encode_event(upstream.calls[0].response(wire.text_result("whole")))
            await http.write(b"id: e2\ndata:\n\n" if len(ids) == 4 else reply)

    upstream.on("tools/call")(cut_after(b"id: e1\nretry: 0\ndata: {}\n\n"))
    ids = on_resume(upstream, reconnect)
    assert await (await gateway.connect()).text("mock.echo") == "whole"
    assert ids == ["e1"] * 4 + ["e2"] * 3
    assert len(upstream.calls) == 1


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (503, resumption.MAX_FAILURES)])
async def test_the_outcome_is_unknown_once_resuming_fails(
    quick, nursery, start_gateway, upstream, status, attempts
):
    upstream.add_tool("console", cut_after(b"id: e1\nretry: 0\ndata:\n\n"))
    gateway = await start_gateway(approval_config({"mock": upstream.entry(tools=GUARDED)}))
    ids, admin = on_resume(upstream, lambda http: http.respond(status)), Admin(gateway)
    call = Background(nursery, (await gateway.connect()).call, "mock.console")
    await admin.approve(await admin.pending_id())
    assert verdict(await call.result()) == ("outcome_unknown", "unknown")
    assert (len(ids), len(upstream.calls)) == (attempts, 1)


async def test_polling_ends_with_the_calls_time(quick, start_gateway, upstream):
    upstream.on("tools/call")(cut_after(b"id: e1\nretry: 0\ndata:\n\n"))
    gateway = await start_gateway(config_for({"mock": upstream.entry(timeout_secs=0.5)}))
    on_resume(upstream, lambda http: http.start())
    assert wire.failure_code(await (await gateway.connect()).call("mock.echo")) == "timeout"
    [call] = upstream.calls
    await eventually(lambda: upstream.saw_cancellation_of(call))


@pytest.mark.parametrize("answer", ["replays", "refuses", "fails", "ends", "ignores"])
async def test_the_notification_stream_is_resumed_or_else_replaced(quick, gateway, upstream, answer):
    async def reconnect(http):
        waited.append(trio.current_time() - closed_at)
        if answer in ("refuses", "fails"):
            return await http.respond(400 if answer == "refuses" else 500)
        await http.start()
        if answer == "replays" and len(ids) == 1:
            return await http.write(b"id: n2\ndata:\n\n")
        return None if answer == "ends" else await trio.sleep_forever()

    [first] = await eventually(lambda: list(upstream.listeners))
    ids, waited, closed_at = on_resume(upstream, reconnect), [], trio.current_time()
    await first.write(b"id: n1\nretry: 300\ndata:\n\n")
    await upstream.close_streams()
    await eventually(lambda: set(upstream.listeners) - {first})
    assert ids == (["n1", "n2"] if answer == "replays" else ["n1"])
    assert waited[0] >= 0.3


async def test_an_oversized_notification_is_not_asked_for_again(quick, start_gateway, upstream, monkeypatch):
    monkeypatch.setattr("gateway.upstream.mcp.transports.base.MAX_LISTING_BYTES", 10_000)
    await start_gateway(config_for({"mock": upstream}))
    [first] = await eventually(lambda: list(upstream.listeners))
    ids = on_resume(upstream, lambda http: http.respond(400))
    await first.write(b"id: n1\ndata:\n\nid: n2\ndata: %b\n\n" % (b"x" * 20_000))
    await eventually(lambda: set(upstream.listeners) - {first})
    assert not ids


async def test_a_server_of_the_typescript_sdk_that_closes_its_streams(quick, start_gateway):
    with peers.serving("typescript", "resumable_server") as entry:
        gateway = await start_gateway(config_for({"sdk": entry}))
        client = await gateway.connect()
        assert await client.text("sdk.poll", meta={"progressToken": "p"}) == "1"
        assert [each["progress"] for each in client.notified("notifications/progress")] == [1, 2, 3]

        # The first change gives the notification stream an id to resume from.
        await client.wait_for_tool("sdk." + await client.text("sdk.add_tool"))
        await client.text("sdk.close_notifications")
        for _ in range(3):  # a reopening lists the tools, so only the later ones need the stream
            await client.wait_for_tool("sdk." + await client.text("sdk.add_tool"))
        await gateway.stop()
