"""What the detectors find and leave, in text and in JSON of every form."""

import base64
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.config.guardrails import BUILT_IN_DETECTORS
from gateway.protocol import json_folding, jsonrpc
from gateway.protocol.jsonrpc import RawJson
from gateway.redaction.detectors import FORMS
from gateway.redaction.json_values import redact
from gateway.redaction.scanner import TooCostly, pattern_problem, scanner_for
from tests.redaction.samples import AWS_KEY, CARD, EMAIL, FILLER, IBAN, PEM, SSN

BUILT_IN = tuple((name, None) for name in BUILT_IN_DETECTORS)
PREFIXES = (
    "ghp_",
    "github_pat_",
    "glpat-",
    "xoxb-1",
    "sk_live_",
    "sk-ant-",
    "sk-",
    "AIza",
    "npm_",
    "hf_",
    "mgk_",
)


def redacted(value, pattern=None, *, is_message=False):
    found = redact(scanner_for(BUILT_IN + ((("own", pattern),) if pattern else ())), value, is_message)
    return jsonrpc.decode(jsonrpc.encode(found.value if found else value))


def encoded(value):
    return RawJson(jsonrpc.encode(value))


def test_the_config_knows_the_same_names():
    assert {form.detector for form in FORMS} | {"emails"} == set(BUILT_IN_DETECTORS)


def test_each_detector_finds_its_forms():
    forms = {
        "secrets": [
            AWS_KEY,
            PEM,
            f"eyJ{FILLER}.{FILLER}.{FILLER}",
            *(prefix + FILLER for prefix in PREFIXES),
        ],
        "payment_cards": [CARD, "5555 5555 5555 4444", "2223-0031-2200-3222", "3782 822463 10005"],
        "ibans": [IBAN, "GB82 WEST 1234 5698 7654 32", "NO9386011117947", "BE68 5390 0754 7034"],
        "us_ssns": [SSN],
        "emails": [EMAIL, "o'neil+tag@mail.example.co.uk"],
    }
    for name, texts in forms.items():
        for text in texts:
            for before, after in (("", ""), ("Use '", "'. AND"), ("é=", " 12"), ("(", ")\n")):
                assert redacted(before + text + after) == f"{before}[redacted:{name}]{after}"


@pytest.mark.parametrize(
    ("text", "secret", "name"),
    [
        ("aws_secret_access_key = {}", FILLER[:40], "secrets"),
        ('{{"SecretAccessKey": "{}"}}', FILLER[:40], "secrets"),
        ("Authorization: Bearer {}", FILLER, "secrets"),
        ("postgres://ann:{}@db.example.com/shop", "made-up", "secrets"),
        ("cut short: {}", PEM.partition("\nAB")[0], "secrets"),
        ("SSN: {}", "123456789", "us_ssns"),
        ("card 4000 {}", "4111 1111 1111 1111", "payment_cards"),
    ],
)
def test_some_are_known_by_what_is_around_them(text, secret, name):
    assert redacted(text.format(secret)) == text.format(f"[redacted:{name}]")


def test_ordinary_ids_hashes_and_code_pass():
    ordinary = [
        *("4111111111111112", f"0.{CARD}", f"{CARD}0", f"id_{CARD}", "1767225600000008", "1767225600002"),
        *("DE88370400440532013000", "ZZ89370400440532013000", "000-12-3456", "666-12-3456", "123456789"),
        *(
            "1-123-45-6789",
            "123e4567-e89b-12d3-a456-426614174000",
            "9fceb02d0ae598e95dc970b74767f19372d61af8",
        ),
        *(
            "logo@2x.png",
            "git@example.com:shop.git",
            "react@18.2.0",
            "@scope/name",
            "https://ann@example.com/",
        ),
        *("sk-learn", "task-" + FILLER, "ghp_" + "x" * 36, "eyJ" + FILLER, "postgres://ann:${PASSWORD}@db/"),
        *("Authorization: Bearer YOUR_ACCESS_TOKEN", "https://ann:password@example.com"),
        PEM.partition("\n")[0] + " begins a key",
    ]
    assert redacted(ordinary) == ordinary


def test_an_address_is_found_with_no_other_detector():
    text = (
        f"'git@a.co digit@a.co a.git@a.co ...{EMAIL}, {'a' * 70}@a.co http://a.co?to={EMAIL} ftp://a:b!c@a.co"
    )
    expected = "'git@a.co # # ...#, aaaaaa# http://a.co?to=# ftp://a:b!c@a.co"
    found = redact(scanner_for((("emails", None),)), text, False)
    assert found.value == expected.replace("#", "[redacted:emails]")


def test_escapes_hide_nothing_and_json_in_text_stays_json():
    value = {"a": f'x\n{AWS_KEY}\t{EMAIL}"{CARD}', "b": f"界{SSN}界😀{IBAN}", "c": PEM, "d": "C:\\users"}
    expected, text = redacted(value), json.dumps(value)
    assert json.dumps(expected).count("[redacted:") == 6
    hidden = text.replace("@", "\\u0040").replace("AKIA", "\\u0041KIA")
    assert json.loads(redacted(text)) == json.loads(redacted(hidden)) == expected
    assert json.loads(json.loads(redacted(json.dumps(hidden)))) == expected
    usual = {"a": value["a"], "c": PEM, "d": f'SecretAccessKey="{FILLER[:40]}"'}  # no \u escapes
    assert json.loads(json.loads(redacted(json.dumps(json.dumps(usual))))) == redacted(usual) != usual
    assert redacted(f"C:\\users {hidden}").removeprefix("C:\\users ") == redacted(hidden)


def test_keys_and_numbers_are_covered_and_no_entry_is_lost():
    value = {EMAIL: 1, "bob@example.com": [int(CARD), 1.5, True, None], "ssn": 123456789}
    expected = {
        "[redacted:emails]": 1,
        "[redacted:emails] 2": ["[redacted:payment_cards]", 1.5, True, None],
        "ssn": "[redacted:us_ssns]",
    }
    assert redacted(value) == redacted(encoded(value)) == expected


def test_an_operators_pattern_sees_each_text_as_it_is():
    for pattern, text in [(r'pin="\d+"', 'pin="12"'), (r"CORP\\\w+", "CORP\\ted"), ("机密.+", "机密文件")]:
        for value in ([text, "next"], encoded([text, "next"])):
            assert redacted(value, pattern) == ["[redacted:own]", "next"]
        assert json.loads(redacted(json.dumps({"a": text}), pattern.replace(".+", ".."))) == {
            "a": "[redacted:own]"
        }
    assert redacted(f"to {EMAIL}!", r"to \w+") == "[redacted:own]!"  # matches that overlap are joined


@pytest.mark.parametrize("pattern", [r"^E-\d$", r"\AE-\d\z"])
def test_an_anchor_means_the_start_or_end_of_each_text(pattern):
    value = ["E-1", "not E-2", "E-3", "E-4 neither"]
    expected = ["[redacted:own]", "not E-2", "[redacted:own]", "E-4 neither"]
    assert redacted(value, pattern) == redacted(encoded(value), pattern) == expected


def test_a_message_keeps_its_protocol_and_its_media():
    data, text = f"AAA/{AWS_KEY}/AAA", base64.b64encode(f"to {EMAIL}".encode()).decode()
    image = {"type": "image", "data": data, "mimeType": "image/png"}
    binary = {"type": "resource", "resource": {"uri": "f:", "blob": f"////{data}"}}
    blocks = [image, binary, {"type": "resource", "resource": {"uri": "f:", "blob": text}}]
    message = {"content": blocks, "structuredContent": {"a": [image, 7]}, "maxTokens": 7, "requestState": "7"}
    folded = message | {name: encoded(message[name]) for name in ("content", "structuredContent")}
    for form in (message, folded):
        result = redacted(form, r"\b7\b", is_message=True)
        assert base64.b64decode(result["content"].pop()["resource"]["blob"]) == b"to [redacted:emails]"
        assert result == message | {
            "content": [image, binary],
            "structuredContent": {"a": [image, "[redacted:own]"]},
        }


def test_data_with_a_member_named_like_media_is_scanned():
    rows = [{"blob": AWS_KEY}, {"type": "image", "data": AWS_KEY}]
    for form in (rows, encoded(rows)):
        assert AWS_KEY not in json.dumps(redacted({"structuredContent": {"rows": form}}, is_message=True))


PIECES = st.sampled_from([AWS_KEY, CARD, EMAIL, "E-1", *'"\\\n\x01 ,:é😀', "\\n", "\\u0040", "\\ud83d"])
TEXTS = st.lists(PIECES, max_size=4).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([int(CARD), -int(CARD), 1, 2.5, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(VALUES, st.sampled_from([r"E-\d", r'[1"].', r"^.", r"\s+$"]))
def test_a_value_gives_the_same_whether_it_is_parsed_or_encoded(value, pattern):
    assert redacted(encoded([value]), pattern) == redacted([value], pattern)


@pytest.mark.parametrize("at", ["@", "\\u0040"])
def test_encoded_keys_that_are_redacted_alike_both_stay(at):
    value = [{f"ann{at}example.com @x": 1, f"bob{at}example.com @x": 2}]
    [entries] = redacted(encoded(value))
    assert list(entries.values()) == [1, 2] and "example" not in str(entries)


def test_a_folded_array_keeps_its_slices():
    folded = json_folding.fold([{"to": EMAIL, "n": n} for n in range(4000)], 10)
    changed = redact(scanner_for(BUILT_IN), folded, False).value
    runs = [json.loads(b"[%b]" % changed.text[start:end]) for start, end, _ in changed.slices]
    assert len(runs) > 1
    assert [row for run in runs for row in run] == [{"to": "[redacted:emails]", "n": n} for n in range(4000)]


@pytest.mark.parametrize(
    "value", ["a" * 70_000, [1] * 5000, "a@b.co " * 600, "\\" * 5000, encoded("a")], ids=type
)
def test_what_is_costly_is_left_for_a_helper_process(value):
    scanner = scanner_for(BUILT_IN)
    with pytest.raises(TooCostly):
        redact(scanner, value, False, cheaply=True)
    assert pickle.loads(pickle.dumps(scanner)) is scanner


def test_a_pattern_that_cannot_be_used_says_why():
    assert pattern_problem(r"(a+)+b|\\C") is None
    assert "RE2" in pattern_problem(r"(?<=a)b")
    assert "empty" in pattern_problem("a*")
    assert "part of a character" in pattern_problem(r"a\C")
