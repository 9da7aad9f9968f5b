"""Whatever a client sends and the server answers, the shortcut must do what h11 alone does."""

import random

import h11

from gateway.web.http.h11_shortcut import END, H11Shortcut, OkHead

FIRST_LINES = [
    b"GET / HTTP/1.1",
    b"POST / HTTP/1.0",
    b"POST  / HTTP/1.1",
    b"POST /\xff HTTP/1.1",
    b"\r\nPOST / HTTP/1.1",
]
LINES = [
    *(b"Connection: keep-alive", b"Connection: close", b"connection: Keep-Alive, close", b"Upgrade: h2c", b"Host: b"),
    *(b"Transfer-Encoding: chunked", b"Transfer-Encoding : chunked", b"Expect: 100-continue", b"Content-Length: 4"),
    *(b"Content-Length: 2", b"content-length: +4", b"A: b c", b"A:b", b"A:  b", b"A: b ", b"A: ", b"A: b\t", b"A"),
    *(b" A: b", b"A: \xe9", b"A: \0", b"A: b\nB: c", b"A: b\rB: c", b"A B: c", b"A_b: c", b": b", b""),
]  # fmt: skip
LENGTH = (b"Content-Length", b"2")
HEAD = OkHead([LENGTH, (b"A", b"b")])
ODD_FIELDS = [
    *((b"connection", b"close"), (b"transfer-encoding", b"chunked"), (b"content-length", b"3"), (b"Host", b"a")),
    *((b"A", value) for value in (b"b\r\nB: c", b"b\nB: c", b"b\r", b"\0", b" b", b"b ", b"", b"\xe9")),
    *((name, b"b") for name in (b"", b"A B", b"A: b\r\nB", b"A: b", b"A_b")),
]  # fmt: skip
REPLIES = [
    [HEAD, h11.Data(b"o"), h11.Data(b"k"), END],
    [HEAD, h11.Data(b"o"), END],
    [HEAD, h11.Data(b"long"), END],
    [HEAD, HEAD],
    [HEAD, h11.Data(b"ok"), END, END],
    [h11.Data(b"ok")],
    [h11.Response(status_code=204, headers=[LENGTH]), END],
    *([OkHead(fields), h11.Data(b"ok"), END] for fields in ([], [(b"content-length", b"+2")])),
    *([OkHead([LENGTH, field]), h11.Data(b"ok"), END] for field in ODD_FIELDS),
]


def ordinary_or(chance, ordinary, others):
    return ordinary if chance.random() < 0.85 else chance.choice(others)


def exchange(chance):
    lines = [ordinary_or(chance, line, LINES) for line in (b"Host: a", b"Content-Length: 4", b"Accept: */*")]
    first = ordinary_or(chance, b"POST /mcp?a HTTP/1.1", FIRST_LINES)
    data = b"\r\n".join(
        [first, *lines, b"", ordinary_or(chance, b"body", [b"", b"bo", b"bodyPOST", b"0\r\n\r\n"])]
    )
    cut = chance.choice([0, 0, -4, -1, chance.randrange(len(data))])
    steps = [step for piece in (data[:cut], data[cut:]) if piece for step in (piece, "read")]
    steps += [
        *ordinary_or(chance, [HEAD, h11.Data(b"ok"), END], REPLIES),
        "our_state",
        "their_state",
        "recycle",
    ]
    if chance.random() < 0.3:
        steps.insert(
            chance.randrange(len(steps)), chance.choice([b"", b"x", data, HEAD, "trailing_data", "recycle"])
        )
    return steps


def read(connection):
    seen = []
    while True:
        seen.append(connection.they_are_waiting_for_100_continue)
        event = connection.next_event()
        if isinstance(event, h11.Request):
            event = event.method, event.target, event.http_version, list(event.headers)
        seen.append(event)
        if event in (h11.NEED_DATA, h11.PAUSED, h11.ConnectionClosed()):
            return seen


def take(connection, step):
    try:
        if isinstance(step, bytes):
            return connection.receive_data(step)
        if isinstance(step, OkHead) and isinstance(connection, h11.Connection):
            step = h11.Response(status_code=200, headers=step.fields)
        if isinstance(step, h11.Event | OkHead):
            return connection.send(step)
        if step == "read":
            return read(connection)
        return connection.start_next_cycle() if step == "recycle" else getattr(connection, step)
    except (h11.ProtocolError, RuntimeError, AttributeError) as error:  # h11 raises all three
        return type(error), str(error)


def test_the_shortcut_agrees_with_h11_at_every_step():
    chance, spared = random.Random(1), 0
    for _ in range(1500):
        plain, behind = h11.Connection(h11.SERVER), h11.Connection(h11.SERVER)
        shortcut, steps = H11Shortcut(behind), [step for _ in range(3) for step in exchange(chance)]
        for step in steps:
            assert take(shortcut, step) == take(plain, step), (step, steps)
            spared += step is END and behind.their_state is h11.IDLE and plain.our_state is h11.DONE
    assert spared > 300
