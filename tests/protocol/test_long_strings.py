"""The shortcuts for long strings must give what the standard library gives, and refuse what it refuses."""

import random

import pytest

from gateway.protocol import jsonrpc, long_strings

IN_STRINGS = [
    *(b"a", b",[{", b"1.5", b"\\n", b'\\"', b"\\\\", b"\\/", b"\\u00e9", b"\\u0000", b"\\ud83d\\ude00", b"\x7f"),
    *("é😀\u2028".encode(), b"\\ud800", b"\\udc00", b"\\x", b"\\u12", b"\n", b"\0", b"\xff", b"\xed\xa0\x80"),
    *(b'"', b"\\"),
]  # fmt: skip
VALUES = [
    *(b"1", b"-0", b"01", b"-", b"1.10", b"1e400", b"1E2", b"9" * 19, b"9" * 30, b"NaN", b"-Infinity", b"null"),
    *(b"true", b"tru", b"[]", b"[1,]", b"{}", b'{"a":1,"a":2}', b"[" * 9 + b"]" * 9, b"\t1\r\n", b"\x0c1", b""),
]  # fmt: skip


def outcome(decode, *arguments):
    try:
        return repr(value := decode(*arguments)), jsonrpc.encode(value)
    except ValueError as error:
        return str(error)


def test_parsing_agrees_with_the_standard_library_on_sound_and_broken_json():
    chance, parsed = random.Random(1), 0
    for _ in range(4000):
        text = b"".join(chance.choices(IN_STRINGS, k=chance.randrange(4)))
        data = b'{"result":{"text":"%b","structuredContent":%b}}' % (text, chance.choice(VALUES))
        data = chance.choice([data] * 8 + [data[:-1], data + b"x", data + data, b"\xef\xbb\xbf" + data])
        arguments = data, 10, chance.random() < 0.5
        expected = outcome(jsonrpc.decode_message, *arguments)
        assert outcome(long_strings.decode_message, *arguments) == expected, data
        parsed += isinstance(expected, tuple)
    assert 500 < parsed < 3500


@pytest.mark.parametrize("text", ["".join(map(chr, range(300))), "😀\u2028", "\ud800"])
def test_encoded_content_has_the_same_bytes(text, monkeypatch):
    monkeypatch.setattr(long_strings, "_SLICE", 1001)
    text *= 20_000 // len(text)
    result = {
        "content": [{"type": "text", "text": text}, {"data": text}, {"text": 1}, None],
        "isError": False,
    }
    assert jsonrpc.encode(long_strings.with_content_encoded(result)) == jsonrpc.encode(result)


def test_the_structure_is_what_lies_outside_strings_unless_there_is_much():
    assert long_strings.structure(b'{"text":"%b\\"%b"}' % (b"a," * 20_000, b"9" * 200)) == b'{"":""}'
    for before in (b'"a"', b'"\\""', b'"\\\\"', b'"\\\\\\""'):
        assert long_strings.structure(b"[%b%b]" % (before, b",1" * 20_000)) is None
    assert long_strings.structure(b"[%b1]" % (b'"",' * 600)) is None
