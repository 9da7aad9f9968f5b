import re
from pathlib import Path

import pytest

from gateway.config import model
from gateway.config.load import load_config
from gateway.errors import ConfigError

PAGE = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
ENVIRON = {name: f"{name}-0123456789abcdef" for name in re.findall(r"\$\{(\w+)\}", PAGE)}
HEADINGS = {
    model.Config: "Top level",
    model.Tls: "TLS",
    model.Limits: "Limits",
    model.Server: "Servers",
    model.ToolOverride: "Tool overrides",
    model.Approvals: "Approvals",
    model.Audit: "Audit",
    model.Telemetry: "Telemetry",
    model.Log: "Log",
    model.Search: "Search",
    model.Embeddings: "Embeddings",
    model.OAuth: "OAuth",
    model.Credential: "Credential",
    model.Rule: "Rules",
    model.SignIn: "Sign-in",
    model.Jwt: "JWT",
    model.Webhook: "Webhook",
    model.Api: "APIs",
    model.OperationPolicy: "Operations",
    model.RateLimit: "Rate limit",
    model.CircuitBreaker: "Circuit breaker",
    model.HealthCheck: "Health check",
    model.Check: "Checks",
    model.KeyGroup: "Key groups",
    model.ToolAcl: "Tool ACL",
    model.AccessKey: "Access keys",
}


SECTIONS = [*model.Section.__subclasses__(), *model.UpstreamSettings.__subclasses__()]


@pytest.mark.parametrize("section", [s for s in SECTIONS if s not in (model.Address, model.UpstreamSettings)])
def test_every_field_is_documented_with_its_default(section):
    text = PAGE.split(f"\n## {HEADINGS[section]}\n")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", text, re.MULTILINE))
    assert rows.keys() == section.model_fields.keys()
    for name, field in section.model_fields.items():
        assert (rows[name].strip() == "required") == field.is_required()
        if isinstance(field.default, int | float | str | Path | model.Address):
            assert rows[name].strip(" `").lower() == (str(field.default).strip().lower() or "empty")


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_examples_load(tmp_path, number):
    (tmp_path / "gateway.yaml").write_text(EXAMPLES[number], encoding="utf-8")
    assert load_config(tmp_path / "gateway.yaml", ENVIRON).config != model.Config(
        state=tmp_path / "gateway.db"
    )


def test_the_error_shown_is_the_real_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gateway.yaml").write_text(EXAMPLES[0].replace("denied_tools", "denyed_tools"), encoding="utf-8")
    with pytest.raises(ConfigError) as refusal:
        load_config(Path("gateway.yaml"), ENVIRON)
    assert f"```text\n{refusal.value}\n```" in PAGE
