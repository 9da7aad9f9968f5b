"""`explain` and `check --against` know of redaction, refusal and outside checks."""

from click.testing import CliRunner

from gateway.analysis.access_diff import AccessDiff
from gateway.cli.check import check
from gateway.cli.explain import explain
from gateway.config.load import build_config
from tests.redaction.samples import AWS_KEY
from tests.support.gateways import config_for, write_config
from tests.support.policy import explained

GROUP = {"redact": ["emails", "badge"], "refuse": ["secrets"], "checks": ["dlp"]}
SECTIONS = {"detectors": {"badge": r"E-\d+"}, "checks": {"dlp": {"url": "http://127.0.0.1:1/check"}}}


async def test_explain_names_a_refusal_and_what_else_applies(start_gateway, upstream):
    gateway = await start_gateway(config_for({"mock": upstream}, group=GROUP, **SECTIONS))
    assert (await explained(gateway, "mock.echo"))["sentence"] == (
        "alice may call mock.echo. It is refused if its arguments match secrets. The check dlp judges its "
        "arguments and result. Matches of emails and badge are redacted in what it returns."
    )
    assert (await explained(gateway, "mock.echo", {"text": "hello"}))["verdict"] == "allow"
    refused = await explained(gateway, "mock.echo", {"text": AWS_KEY})
    assert (refused["verdict"], refused["field"]) == ("deny", "key_groups.everyone.refuse")


def test_the_commands_read_detectors_and_checks_without_their_secrets(tmp_path):
    servers = {"mock": {"endpoint": "http://127.0.0.1:1/mcp"}}
    unset = {"url": "${UNSET_URL}", "secret": "${UNSET_SECRET}", "ca_file": "${UNSET_FILE}"}
    old = config_for(servers, group=GROUP | {"refuse": ["badge"]}, **SECTIONS | {"checks": {"dlp": unset}})
    old_path = write_config(tmp_path, old).rename(tmp_path / "old.yaml")
    new_path = write_config(tmp_path, config_for(servers))
    asked = ["alice", "mock.echo", "--arguments", '{"text": "E-1"}', "--config", str(old_path)]
    assert "field: key_groups.everyone.refuse" in CliRunner().invoke(explain, asked).output
    compared = CliRunner().invoke(check, ["--config", str(new_path), "--against", str(old_path)])
    assert "no longer has its results checked by dlp" in compared.output


def test_losing_or_editing_any_of_them_widens(tmp_path):
    def changes(old, new):
        configs = [build_config(document, tmp_path, {})[0] for document in (old, new)]
        return [(change.widens, change.text) for change in AccessDiff(*configs, {}).changes()]

    guarded, plain = config_for(group=GROUP, **SECTIONS), config_for()
    effects = ["redacts emails", "redacts badge", "refuses secrets"]
    effects += ["has its arguments checked by dlp", "has its results checked by dlp"]
    assert changes(guarded, guarded) == []
    assert changes(guarded, plain) == [(True, f"group everyone no longer {effect}") for effect in effects]
    assert changes(plain, guarded) == [(False, f"group everyone now {effect}") for effect in effects]
    edited = {
        "detectors": {"badge": "E-1"},
        "checks": {"dlp": SECTIONS["checks"]["dlp"] | {"stages": ["result"]}},
    }
    assert changes(guarded, guarded | edited) == [
        (True, "group everyone redacts badge, whose definition changes"),
        (True, "group everyone no longer has its arguments checked by dlp"),
    ]

    # A group that grants nothing still guards what its people get from another.
    def with_people(mapping):
        sign_in = {
            "issuer": "https://login.example.com",
            "client_id": "a",
            "client_secret": "b",
            "groups": mapping,
        }
        groups = plain["key_groups"] | {"guard": {"refuse": ["secrets"]}}
        return plain | {"public_url": "https://mcp.example.com", "sign_in": sign_in, "key_groups": groups}

    lost = changes(with_people({"staff": "everyone", "temps": "guard"}), with_people({"staff": "everyone"}))
    assert [text.endswith("another group no longer refuses secrets") for widens, text in lost if widens] == [
        True
    ]
