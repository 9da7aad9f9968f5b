"""A sealed value opens only as it was written."""

import string
import time

import pytest

from gateway.calls import request_state
from gateway.errors import StateError
from gateway.store.encryption import Sealer
from tests.support import wire
from tests.support.approvals import GUARDED, approval_config
from tests.support.questions import METHODS, Answerer, ask_in_turn


def variants(text):
    """Changes that a lax base64 decoder overlooks."""
    body = text.rstrip("=")
    padding = text[len(body) :]
    changed = [text + end for end in ("-TAMPERED", "=", "====", "AAAA", " ", "\n", "é")]
    changed += [text[:-9] + stray + text[-9:] for stray in ("!", "\n", "!!!!", "=")]
    changed += [body[:-1] + last + padding for last in string.ascii_letters + string.digits]
    changed += [body, text.replace("1:", "", 1), text.partition(".")[2]]
    return [each for each in changed if each != text]


def test_no_other_spelling_opens():
    sealer = Sealer("a phrase that is long enough", "salt")
    for value in (b"", b"a", b"ab"):  # each amount of padding
        sealed = sealer.seal(value, "place")
        assert sealer.open(sealed, "place") == value
        for changed in [*variants(sealed), "1:"]:
            with pytest.raises(StateError):
                sealer.open(changed, "place")


async def test_request_states_are_strict_and_expire(start_gateway, start_upstream, monkeypatch):
    upstream = await start_upstream("modern-json")
    upstream.add_tool("ask", ask_in_turn)
    upstream.add_tool("user")
    gateway = await start_gateway(approval_config({"mock": upstream.entry(tools=GUARDED)}))
    alice = await Answerer.connect(gateway, "modern")

    guarded = {"name": "mock.user", "arguments": {}}
    asked = (await alice.round(guarded))["result"]
    for changed in (asked["requestState"] + "-TAMPERED", asked["requestState"].partition(".")[2]):
        refused = await alice.round(guarded, asked | {"requestState": changed})
        assert wire.failure_code(refused["result"]) == "approval_invalid"

    relayed = {"name": "mock.ask", "arguments": {"methods": METHODS[:2]}}
    asked = (await alice.round(relayed))["result"]
    for changed in variants(asked["requestState"]):
        assert (await alice.round(relayed, asked | {"requestState": changed}))["error"]["code"] == -32602
    with monkeypatch.context() as patch:
        later = time.time() + request_state.LIFETIME_SECS + 2
        patch.setattr("gateway.sign_in.sealed.time", type("Clock", (), {"time": lambda: later}))
        assert (await alice.round(relayed, asked))["error"]["code"] == -32602
    assert len(upstream.calls) == 1
    assert "result" in await alice.round(relayed, asked)
