import pytest

from gateway.protocol import jsonrpc


def test_large_integers_stay_exact():
    assert (
        jsonrpc.encode(jsonrpc.decode(b"[123456789012345678901234567890]"))
        == b"[123456789012345678901234567890]"
    )


@pytest.mark.parametrize("text", [b"NaN", b"[-Infinity]", b"1e999", b"\xff", b"", b"[" * 100_000])
def test_what_could_not_be_sent_on_is_refused(text):
    with pytest.raises(ValueError):
        jsonrpc.decode(text)


def test_the_depth_limit_is_exact_and_ignores_brackets_in_text():
    assert jsonrpc.decode(b'[[{"a": "[[[[[["}]]', 3) == [[{"a": "[[[[[["}]]
    with pytest.raises(ValueError, match="more than 3 deep"):
        jsonrpc.decode(b'[[{"a": []}]]', 3)
