"""Prometheus's own tool accepts the queries in deploy/, and each alert fires when it should."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.gateways import CHECKOUT
from tests.support.monitoring import PANEL_QUERIES, RULES, RULES_FILE

pytestmark = pytest.mark.packaging

RISING, FLAT = "0+100x30", "100x30"  # a value a minute
# Each alert's series, with its values when all is well and when it is not.
CASES = {
    "McpGatewayDown": ("up{}", "1x30", "0x30"),
    "McpGatewayUpstreamDown": ('gateway_upstream_healthy{server="a",}', "1x30", "0x30"),
    "McpGatewayCallsFailing": ('gateway_calls_total{server="a",outcome="timeout",}', "0+1x30", RISING),
    "McpGatewayCallsQueueing": ('gateway_queue_depth{server="a",}', "0x15 1x15", "1x30"),
    "McpGatewayOutcomeUnknown": (
        'gateway_calls_total{server="a",outcome="outcome_unknown",}',
        FLAT,
        "_x15 1x15",
    ),
    "McpGatewayManyRefusedCredentials": ('gateway_http_refusals_total{status="401",}', "0+5x30", RISING),
    "McpGatewayConfigStale": ("gateway_config_stale{}", "0x30", "1x30"),
    "McpGatewayAuditLogFailing": ("gateway_audit_write_failures_total{}", FLAT, RISING),
    "McpGatewayExportFailing": ('gateway_export_failures_total{export="otlp_traces",}', FLAT, RISING),
    "McpGatewayAuditEventsLost": ('gateway_export_lost_total{export="audit_stream",}', FLAT, RISING),
}


@pytest.fixture
def promtool(tmp_path):
    program = shutil.which("promtool") or shutil.which("promtool", path=CHECKOUT / ".cache/promtool")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run scripts/install-promtool.sh")

    def run(verb, document):
        (file := tmp_path / "input.yaml").write_text(yaml.safe_dump(document))
        done = subprocess.run([program, verb, "rules", file], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_the_dashboards_queries_parse(promtool):
    rules = [{"record": f"panel{number}", "expr": query} for number, (query, _) in enumerate(PANEL_QUERIES)]
    promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]})


def test_each_alert_fires_for_its_own_trouble_alone(promtool):
    assert [rule["alert"] for rule in RULES] == list(CASES)

    def scenario(troubled):
        series = {name: bad if alert == troubled else good for alert, (name, good, bad) in CASES.items()}
        series['gateway_calls_total{server="a",outcome="ok",}'] = RISING
        firing = [{"labels": f'{{alertname="{troubled}"}}', "value": 1}] if troubled else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [
                {"series": name.replace("}", 'job="mcp-gateway",instance="one"}'), "values": values}
                for name, values in series.items()
            ],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": firing}],
        }

    promtool(
        "test", {"rule_files": [str(RULES_FILE)], "tests": [scenario(alert) for alert in (None, *CASES)]}
    )
