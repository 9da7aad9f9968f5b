import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.protocol import jsonrpc
from gateway.protocol.sse import Decoder, Event, EventTooLarge, encode_event

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
awkward_text = st.text(
    st.one_of(st.sampled_from("\r\n\u2028\u2029\x85: \ud800"), st.characters()), max_size=20
)


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


@seeded
@given(st.lists(awkward_text, max_size=5), st.lists(st.integers(0)), st.sampled_from([b"\n", b"\r", b"\r\n"]))
def test_any_text_survives_any_chunking_and_line_ending(texts, points, line_end):
    wire = b"".join(encode_event(jsonrpc.encode({"text": text})) for text in texts)
    assert len(wire.decode().splitlines()) == 3 * len(texts)
    decoder = Decoder(1000)
    events = [event for chunk in cut(wire.replace(b"\n", line_end), points) for event in decoder.feed(chunk)]
    assert [jsonrpc.decode(event.data)["text"] for event in events] == json.loads(json.dumps(texts))


@seeded
@given(
    st.lists(st.sampled_from([b"data", b"id", b"event", b":", b" ", b"x", b"\r", b"\n"])),
    st.lists(st.integers(0)),
)
def test_chunking_never_changes_what_is_decoded(parts, points):
    wire, decoder = b"".join(parts), Decoder(10_000)
    assert [event for chunk in cut(wire, points) for event in decoder.feed(chunk)] == Decoder(10_000).feed(
        wire
    )


def test_comments_and_empty_events_are_skipped_and_data_lines_joined():
    decoder = Decoder(100)
    events = decoder.feed(b"\xef\xbb\xbfid: 7\nretry: 250\ndata:\n\n: hello\n\ndata: [1,\ndata:2]\n\n")
    assert events == [Event("message", b"[1,\n2]")]
    assert (decoder.last_event_id, decoder.retry_secs) == ("7", 0.25)


@pytest.mark.parametrize("chunk", [b"x" * 40, b"data: " + b"x" * 40 + b"\n", b"data:\n" * 40])
def test_an_unfinished_event_is_bounded(chunk):
    decoder = Decoder(100)
    with pytest.raises(EventTooLarge):
        for _ in range(4):
            decoder.feed(chunk)
