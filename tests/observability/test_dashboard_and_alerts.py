"""The dashboard and the alert rules ask only for what a real scrape has."""

import re
import sys
from collections import defaultdict
from typing import get_args

from gateway.errors import FailureCode
from tests.support.gateways import config_for
from tests.support.monitoring import DASHBOARD, PANEL_QUERIES, RULE_QUERIES

ADDED_BY_PROMETHEUS = {"job", "instance"}
OUTCOMES = {
    "ok",
    "tool_error",
    "input_required",
    "task",
    "cancelled",
    "internal_error",
    *get_args(FailureCode),
}


async def test_every_metric_label_and_value_exists(start_gateway, upstream, collector):
    sections = {"audit": {"stream": "audit.jsonl"}, "telemetry": {"otlp_endpoint": collector.origin}}
    gateway = await start_gateway(config_for({"mock": upstream}, **sections))
    client = await gateway.connect()
    await client.text("mock.echo")
    await client.error("tools/call", {"name": "mock.missing"})
    for headers in ({}, {"origin": "https://example.com"}):
        await gateway.http.post("/mcp", headers=headers)
    scraped = defaultdict(lambda: defaultdict(set))
    for sample in await gateway.samples():
        for label, value in (sample.labels | dict.fromkeys(ADDED_BY_PROMETHEUS)).items():
            scraped[sample.name][label].add(value)
    scraped["gateway_calls_total"]["outcome"] |= OUTCOMES

    variables = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    for query in variables:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", query).groups()
        assert label in scraped[metric], query
    assert variables and PANEL_QUERIES and RULE_QUERIES
    for query, text in PANEL_QUERIES + RULE_QUERIES:
        if query.startswith("up{") or ("process_" in query and sys.platform != "linux"):
            continue
        selectors = re.findall(r"\b((?:gateway|process)_\w+)(?:\{(.*?)\})?", query)
        grouped = {label for labels in re.findall(r" by \((.*?)\)", query) for label in labels.split(", ")}
        assert selectors, query
        assert set(re.findall(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", text)) <= grouped, query
        for metric, matchers in selectors:
            labels = scraped[metric]
            assert labels and grouped <= labels.keys(), query
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                assert label in labels, query
                assert values.startswith("$") or set(values.split("|")) <= labels[label], query
