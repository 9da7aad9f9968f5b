"""A burst of large messages is spread over turns of the event loop, so that other callers run in between."""

import json
from collections import Counter

import h2.connection
import trio

from gateway import pacing
from gateway.catalog.server_tools import ServerTools
from gateway.offload import large_json
from gateway.web.http.protocols import Protocols
from tests.support.gateways import config_for
from tests.support.waiting import eventually


class TurnCounter(trio.abc.Instrument):
    turn = 0

    def before_io_wait(self, timeout):
        self.turn += 1


async def test_few_large_reads_are_parsed_in_one_turn(gateway, monkeypatch):
    counter, reads, handle = TurnCounter(), Counter(), Protocols.handle

    async def count_and_handle(protocol, event):
        if len(getattr(event, "data", b"")) > 16 * 1024:
            reads[counter.turn] += 1
        await handle(protocol, event)

    monkeypatch.setattr(Protocols, "handle", count_and_handle)
    trio.lowlevel.add_instrument(counter)
    streams = [await trio.open_tcp_stream("127.0.0.1", gateway.port) for _ in range(30)]
    request = b"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 20000\r\n\r\n" + b" " * 20_000
    async with trio.open_nursery() as nursery:
        for stream in streams:
            nursery.start_soon(stream.send_all, request)
    await eventually(lambda: reads.total() == len(streams))
    for stream in streams:
        await stream.aclose()
    assert max(reads.values()) <= 2 * pacing._LARGE_READS_PER_TURN


async def test_few_http2_frames_are_handled_in_one_turn(gateway, monkeypatch):
    counter, pings, client = TurnCounter(), Counter(), h2.connection.H2Connection()
    client.initiate_connection()
    for _ in range(500):
        client.ping(b"pingping")
    receive = h2.connection.H2Connection.receive_data

    def count_and_receive(connection, data):
        pings[counter.turn] += data.count(b"pingping")
        return receive(connection, data)

    monkeypatch.setattr(h2.connection.H2Connection, "receive_data", count_and_receive)
    trio.lowlevel.add_instrument(counter)
    async with await trio.open_tcp_stream("127.0.0.1", gateway.port) as stream:
        await stream.send_all(client.data_to_send())
        await eventually(lambda: pings.total() == 500)
    assert max(pings.values()) <= 16


async def test_only_a_large_message_that_queued_behind_another_waits_again(monkeypatch):
    waits = []

    async def take_turn(size):
        waits.append(size)

    monkeypatch.setattr(large_json, "take_turn", take_turn)
    message = json.dumps({"text": "x" * 300_000}).encode()
    await large_json.decode_message("owner", message)
    assert not waits
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(large_json.decode_message, "owner", message)
    assert len(waits) == 2


async def test_a_groups_first_calls_work_out_its_tools_once_and_in_slices(
    start_gateway, upstream, monkeypatch
):
    gateway = await start_gateway(config_for({f"s{number}": upstream for number in range(4)}))
    counter, turns, expose = TurnCounter(), [], ServerTools._expose
    monkeypatch.setattr(ServerTools, "_expose", lambda *given: turns.append(counter.turn) or expose(*given))
    monkeypatch.setattr(pacing, "_SLICE_SECS", 0)
    trio.lowlevel.add_instrument(counter)
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(gateway.client().call, "s0.echo", {"text": "a"})
    assert len(turns) == 4 and len(set(turns)) > 1
