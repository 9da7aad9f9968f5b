"""The cases. To add one, write a function under `@case`: its name is the case's, and `--list` shows its docstring."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from benchmarks.isolation.harness import Harness, request
from benchmarks.isolation.program import many_tools
from benchmarks.isolation.upstream import Server
from benchmarks.soak import wire
from benchmarks.soak.wire import Json

Case = Callable[[Harness], Awaitable[None]]
CASES: dict[str, Case] = {}

_LARGE = 8_000_000  # just under the default limits on a request and on a result
# The gateway checks an MCP tool's arguments only if a rule or an approval depends on them.
_GUARDED = {"tools": {"run": {"approval": "required", "approver": "chat"}}}
_HEADERS, _RESET, _SETTINGS, _PING, _CONTINUATION = 1, 3, 4, 6, 9  # kinds of HTTP/2 frame
_GET = b"\x82\x86\x04\x04/mcp\x01\x09localhost"  # in HPACK


def case(function: Case) -> Case:
    CASES[function.__name__.replace("_", "-")] = function
    return function


def _text(size: int) -> Json:
    return {"content": [{"type": "text", "text": "x" * size}]}


@case
async def idle(run: Harness) -> None:
    """Nothing but the second key, for comparison."""
    await run.start()
    await asyncio.sleep(2)


@case
async def recursive_schema(run: Harness) -> None:
    """Invalid arguments, nested four, five and eight deep, for a recursive anyOf of ten objects."""
    node = {"$ref": "#/$defs/node"}
    branches = [
        {"type": "object", "properties": {"child": node, f"field_{n}": {"type": "string"}}} for n in range(10)
    ]
    server = Server(
        schema={"type": "object", "properties": {"child": node}, "$defs": {"node": {"anyOf": branches}}}
    )
    await run.start(await run.serve(server) | _GUARDED)
    client = await run.client()
    for depth in (4, 5, 8):
        await run.call(client, json.loads('{"child":' * (depth + 1) + "1" + "}" * (depth + 1)))
    run.check(not (passed := run.outcomes["approval_pending"]), f"{passed} taken for valid")


@case
async def unique_items(run: Harness) -> None:
    """4,000 integers of 31 digits, under uniqueItems."""
    schema = {"type": "object", "properties": {"ids": {"type": "array", "uniqueItems": True}}}
    await run.start(await run.serve(Server(schema=schema)) | _GUARDED)
    await run.call(await run.client(), {"ids": [10**30 + number for number in range(4000)]})


@case
async def list_batch(run: Harness) -> None:
    """A batch of 100 tools/list over 10,000 tools."""
    await run.start(await run.serve(Server(tools=many_tools())))
    batch = [request("tools/list", {}, number) for number in range(100)]
    await run.post(await run.client("2025-03-26"), wire.encode(batch))


@case
async def unread_results(run: Harness) -> None:
    """100 results of 8 MB, left unread."""
    server = Server(result=_text(_LARGE))
    await run.start(await run.serve(server))
    body = wire.encode(request("tools/call", {"name": "case.run", "arguments": {}}, 2))
    for client in [await run.client() for _ in range(100)]:
        client.connection.write("POST", "/mcp", body)
    # A call is recorded when its result is ready. Calls that wait for memory end only at their timeout.
    ended = await run.wait_for_records("first", 100)
    run.check(server.calls > 0, f"{server.calls} calls sent on, {ended} ended")


async def _large_request(run: Harness, item: bytes) -> None:
    await run.start(await run.serve(Server()))
    items = b",".join([item] * (_LARGE // (len(item) + 1)))
    for name in ("case.missing", "case.run"):
        body = wire.encode(request("tools/call", {"name": name, "arguments": {"items": []}}, 2))
        await run.post(await run.client(), body.replace(b"[]", b"[%s]" % items))


@case
async def nested_lists(run: Harness) -> None:
    """An 8 MB request of nested lists, to an unknown tool and then to a real one."""
    await _large_request(run, b"[" * 20 + b"]" * 20)


@case
async def short_lists(run: Harness) -> None:
    """The same with 1,600,000 lists, which is within the limit on arrays and objects."""
    await _large_request(run, b"[[12345]]")


@case
async def floats(run: Harness) -> None:
    """An 8 MB request of floats, to an unknown tool and then to a real one."""
    await _large_request(run, b"1.5")


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


async def _send_http2(run: Harness, frames: list[bytes]) -> None:
    """Returns once the gateway has handled them all, or closed the connection."""
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0, b"")
    reader, writer = await asyncio.open_connection(wire.HOST, run.port)
    received = b""
    with closing(writer), suppress(ConnectionError):
        writer.write(b"".join([preface, *frames, _frame(_PING, 0, 0, b"the last")]))
        while b"the last" not in received and (more := await reader.read(65536)):
            received = received[-8:] + more
    run.outcomes["answered" if b"the last" in received else "closed"] += 1


@case
async def http2_frames(run: Harness) -> None:
    """With no key, over HTTP/2: 10,000 requests that are reset at once, and then 50,000 pings."""
    await run.start()
    frames = []
    for stream in range(1, 20_000, 2):
        frames += _frame(_HEADERS, 5, stream, _GET), _frame(_RESET, 0, stream, bytes(4))
    await _send_http2(run, frames + [_frame(_PING, 0, 0, bytes(8))] * 50_000)


@case
async def http2_headers(run: Harness) -> None:
    """With no key, over HTTP/2: header blocks of 64 KB and 900 KB that only change the size of HPACK's table."""
    await run.start()
    for count in (4, 56):
        frames = [_frame(_CONTINUATION if n else _HEADERS, 0, 1, b"\x20" * 16_000) for n in range(count)]
        await _send_http2(run, [*frames, _frame(_CONTINUATION, 4, 1, _GET)])


@case
async def changing_tools(run: Harness) -> None:
    """For 8 s, an upstream of 10,000 tools changes one description at each listing, and announces it."""
    await run.start(run.program("changing"))
    client = await run.client()
    await run.call(client, {})
    await asyncio.sleep(8)
    listings = (await run.call(client, {})).get("structuredContent", {}).get("listings", 0)
    run.check(listings > 0, f"{listings} listings")


@case
async def stderr_flood(run: Harness) -> None:
    """A program writes short lines to stderr for 3 s, as fast as it can."""
    await run.start(run.program("stderr"))
    await run.call(await run.client(), {})


@case
async def progress_flood(run: Harness) -> None:
    """Five calls each get up to 50,000 progress notifications, as fast as the upstream can send them."""
    await run.start(await run.serve(Server(progress_secs=3)))
    clients = [await run.client() for _ in range(5)]
    await asyncio.gather(*(run.call(client, {}, _meta={"progressToken": "flood"}) for client in clients))


@case
async def declined_approvals(run: Harness) -> None:
    """A key asks for 60 approvals of 1 MB, and declines each. The state may grow by 32 MiB."""
    await run.start(await run.serve(Server()) | _GUARDED)
    client, before = await run.client(), run.state_mib()
    for number in range(60):
        result = await run.call(client, {"number": number, "text": "x" * 1_000_000})
        if approval := result.get("_meta", {}).get("gateway/approval"):
            await run.call(client, {"id": approval["id"], "approve": False}, "confirm_call")
    growth = run.state_mib() - before
    # 16 MiB of a key's arguments are kept by design. The rest is for the write-ahead log and free pages.
    run.check(growth <= 32, f"the state grew by {growth:.0f} MiB")


@case
async def audit_content(run: Harness) -> None:
    """400 calls at once, with 65 KB of arguments and of result, both audited. Each must leave a record."""
    await run.start(await run.serve(Server(result=_text(65_000))), audit={"arguments": True, "results": True})
    clients = [await run.client() for _ in range(400)]
    await asyncio.gather(*(run.call(client, {"text": "x" * 65_000}) for client in clients))
    records = await run.wait_for_records("first", len(clients))
    run.check(records == len(clients), f"{records} audit records of {len(clients)} calls")


@case
async def costly_query(run: Harness) -> None:
    """Four results of 4 MB are kept at once. One gets a query that doubles its value forty times."""
    rows = [{"number": number, "text": "x" * 20} for number in range(90_000)]
    server = Server(result={"content": [], "structuredContent": {"rows": rows}})
    await run.start(await run.serve(server), {"result_budget_tokens": 8000})
    clients = [await run.client() for _ in range(4)]
    result, *_ = await asyncio.gather(*(run.call(client, {}) for client in clients))
    query = {"id": result["_meta"]["gateway/result"]["id"], "query": "rows" + " | [@, @][]" * 40}
    await run.call(clients[0], query, "read_result")
    run.check(run.outcomes["invalid_arguments"] == 1, "the query is stopped")


@case
async def costly_code(run: Harness) -> None:
    """At once: an endless loop, endless allocation, a value of 2**40 items, endless printing and endless calls."""
    await run.start(await run.serve(Server(result=_text(100_000))), {"code_mode": True})
    programs = (
        "while True:\n    pass",
        "x = []\nwhile True:\n    x.append('a' * 10**5 + str(len(x)))",
        "x = ['a']\nfor _ in range(40):\n    x = [x, x]\nx",
        "while True:\n    print('a' * 1000)",
        "while True:\n    call_many([('case.run',)] * 100)",
    )
    await asyncio.gather(*[run.call(await run.client(), {"code": code}, "run_code") for code in programs])
    stopped = run.outcomes["timeout"] + run.outcomes["code_error"]
    run.check(stopped == len(programs), f"{stopped} of {len(programs)} stopped")
