"""`${file:PATH}` in the config file, and which parts of an address are masked."""

import base64
import os
import random
import uuid

import pytest

from gateway.config.load import build_config, load_config, load_summary
from gateway.config.masking import MASK, mask, mask_url
from gateway.config.partial import load_without_secrets
from gateway.config.values import key_digest
from gateway.errors import ConfigError
from tests.support.gateways import KEY, write_config


def header_from(folder, reference="Bearer ${file:token}"):
    server = {"endpoint": "https://a.example", "auth_header": reference}
    config, files = build_config({"servers": {"a": server}}, folder, {})
    return config.servers["a"].auth_header.get_secret_value(), files


@pytest.mark.parametrize(
    "saved", [b"hush", b"hush\n", b"hush\r\n", b"\xef\xbb\xbfhush\r\n", "hush\r\n".encode("utf-16")]
)
def test_a_file_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    assert header_from(tmp_path) == ("Bearer hush", (tmp_path / "token",))


def test_it_works_in_any_field_and_its_content_is_not_expanded(tmp_path):
    for name, text in {"n": "7\n", "pem": "${HOME}\n${file:n}\n\n", "which": "policy.yaml"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "policy.yaml").write_text("version: 1")
    env = {"PEM": f"${{file:{tmp_path}/pem}}", "PLAIN": "$${file:n}"}
    program = {"transport": "stdio", "command": "x", "env": env, "timeout_secs": "${file:n}"}
    path = write_config(tmp_path, {"servers": {"a": program}, "openapi_config": "${file:which}"})
    loaded = load_config(path, {})
    server = loaded.config.servers["a"]
    assert [value.get_secret_value() for value in server.env.values()] == [
        "${HOME}\n${file:n}\n",
        "${file:n}",
    ]
    assert (server.timeout_secs, loaded.policy.path) == (7, tmp_path / "policy.yaml")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text(" \n"), "is empty"),
        (lambda path: path.write_bytes(b"\xff\xfa\xfb"), "not UTF-8"),
        (lambda path: path.write_text("x" * (2**20 + 1)), "larger than the limit"),
        (os.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
    ],
)
def test_an_unusable_file_is_named(tmp_path, make, cause):
    make(tmp_path / "token")
    with pytest.raises(ConfigError) as raised:
        header_from(tmp_path)
    [problem] = raised.value.problems
    assert problem.field == "servers.a.auth_header"
    assert cause in problem.message and str(tmp_path / "token") in problem.message


@pytest.mark.parametrize("reference", ["${file:}", "${file:token", "${file:${DIR}/token}"])
def test_a_malformed_reference_is_refused(tmp_path, reference):
    with pytest.raises(ConfigError, match="starts no variable reference"):
        header_from(tmp_path, reference)


def test_an_error_does_not_quote_the_content(tmp_path):
    (tmp_path / "token").write_text("hush-hush\n")
    with pytest.raises(ConfigError, match=r"no key group '\$\{file:token\}'"):
        build_config({"access_keys": {"a": {"key": KEY, "group": "${file:token}"}}}, tmp_path, {})


def test_commands_work_whether_or_not_their_user_can_read_the_file(tmp_path):
    keys = {"a": {"group": "g", "key": "${file:key}"}}
    path = write_config(tmp_path, {"key_groups": {"g": {}}, "access_keys": keys})
    assert load_summary(path, {}).keys["a"].digest is None
    assert load_without_secrets(path, {}).incomplete == {("access_keys", "a")}
    (tmp_path / "key").write_text(KEY)
    assert load_summary(path, {}).keys["a"].digest == key_digest(KEY)
    assert not load_without_secrets(path, {}).incomplete


def test_a_reference_is_shown_as_written():
    for endpoint in ("${file:/run/secrets/url}", "https://${file:/run/a}@a.example/${file:/run/b}/mcp"):
        document = {"servers": {"a": {"endpoint": endpoint, "auth_header": "Bearer ${file:/run/token}"}}}
        assert mask(document) == document


@pytest.mark.parametrize(
    "segment",
    [
        "knowledge-base-server",
        "streamable-http-mcp",
        "customer_accounts_v2",
        "CustomerService.svc",
        "api-version-2031-06-30",
        "oauth2-protected-resource",
        "kubernetes-v1beta1",
    ],
)
def test_a_path_segment_that_reads_as_a_name_is_shown(segment):
    assert mask_url(url := f"https://a.example/{segment}/mcp") == url


def test_a_path_segment_that_may_be_a_token_is_masked():
    chance = random.Random(1)
    tokens = ["abcd-efgh-ijkl-mnop", "my-very-secret-path", "hook-1234-5678-9012", "qwertyuiopasdfgh"]
    for _ in range(2000):
        raw = chance.randbytes(16)
        tokens += [raw.hex()[:16], str(uuid.UUID(bytes=raw)), "sk-live-" + raw.hex()[:8]]
        tokens += [base64.urlsafe_b64encode(raw).decode()[:16], base64.b32encode(raw).decode()[:16].lower()]
    assert [t for t in tokens if mask_url(f"https://a.example/{t}") != f"https://a.example/{MASK}"] == []
