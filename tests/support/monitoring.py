"""The alert rules and the dashboard in deploy/."""

import json

import yaml

from tests.support.gateways import CHECKOUT

RULES_FILE = CHECKOUT / "deploy/prometheus-alerts.yaml"
[_group] = yaml.safe_load(RULES_FILE.read_text())["groups"]
RULES = _group["rules"]
DASHBOARD = json.loads((CHECKOUT / "deploy/grafana-dashboard.json").read_text())
# Each with the text in which its labels are shown.
PANEL_QUERIES = [
    (target["expr"].replace("$__rate_interval", "5m").replace("$__range", "1h"), target["legendFormat"])
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
]
RULE_QUERIES = [(rule["expr"], " ".join(rule["annotations"].values())) for rule in RULES]
