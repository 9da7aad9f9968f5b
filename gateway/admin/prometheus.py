"""The gateway's counts and states as Prometheus text. Imported at the first scrape."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

import trio
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from gateway.admin.metric_sources import MetricSources
from gateway.observability.metrics import LATENCY_BOUNDS
from gateway.protocol.jsonrpc import Json
from gateway.upstream.upstream import Upstream

_REFUSALS = {
    "unknown_tool",
    "denied",
    "policy_denied",
    "invalid_arguments",
    "rate_limited",
    "circuit_open",
    "approval_rejected",
    "approval_invalid",
}
_BREAKER_LEVELS = {"closed": 0, "half_open": 1, "open": 2}


def _registry(sources: MetricSources) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(sources))
    return registry


def render(sources: MetricSources) -> bytes:
    return generate_latest(_registry(sources))


def families_of(sources: MetricSources, worker: int) -> list[Json]:
    """One worker's metrics, in a form that can be sent to another."""
    return [
        {
            "head": [family.name, family.documentation, family.type],
            "samples": [[s.name, s.labels | {"worker": str(worker)}, s.value] for s in family.samples],
        }
        for family in _registry(sources).collect()
    ]


def render_together(families: list[Json]) -> bytes:
    merged: dict[str, Metric] = {}
    for family in families:
        metric = merged.setdefault(family["head"][0], Metric(*family["head"]))
        for sample in family["samples"]:
            metric.add_sample(*sample)
    return generate_latest(_Gathered(list(merged.values())))


class _Gathered(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class _Collector:
    def __init__(self, sources: MetricSources) -> None:
        self._sources = sources

    def collect(self) -> Iterator[Metric]:
        yield from self._calls()
        yield from self._upstreams()
        yield from self._exports()
        yield from self._process()

    def _calls(self) -> Iterator[Metric]:
        metrics = self._sources.metrics
        calls = CounterMetricFamily(
            "gateway_calls", "Tool calls, by how they ended.", labels=["server", "outcome"]
        )
        refusals = CounterMetricFamily(
            "gateway_refusals", "Calls refused unsent.", labels=["server", "reason"]
        )
        for labels, count in metrics.calls.items():
            calls.add_metric(labels, count)
            if labels[1] in _REFUSALS:
                refusals.add_metric(labels, count)
        latency = HistogramMetricFamily(
            "gateway_call_duration_seconds", "Time to answer a call.", labels=["server"]
        )
        bounds = [*map(str, map(float, LATENCY_BOUNDS)), "+Inf"]
        for server, seen in metrics.latencies.items():
            latency.add_metric(
                [server], list(zip(bounds, accumulate(seen.counts), strict=True)), seen.total_secs
            )
        http = CounterMetricFamily("gateway_http_refusals", "MCP requests refused unread.", labels=["status"])
        for status, count in metrics.http_refusals.items():
            http.add_metric([str(status)], count)
        callers = CounterMetricFamily(
            "gateway_caller_calls", "Tool calls, by kind of caller.", labels=["kind"]
        )
        for kind, count in metrics.calls_by_kind.items():
            callers.add_metric([kind], count)
        yield from (calls, callers, refusals, latency, http)

    def _upstreams(self) -> Iterator[Metric]:
        fleet = self._sources.fleet

        def gauge(name: str, meaning: str, value: Callable[[Upstream], float]) -> Metric:
            family = GaugeMetricFamily(name, meaning, labels=["server"])
            for upstream in fleet.upstreams.values():
                family.add_metric([upstream.name], value(upstream))
            return family

        yield gauge(
            "gateway_upstream_healthy", "1 if it takes calls.", lambda up: up.state in ("healthy", "deferred")
        )
        yield gauge(
            "gateway_breaker_state",
            "0 closed, 1 half open, 2 open.",
            lambda up: _BREAKER_LEVELS[up.health.breaker.state],
        )
        yield gauge("gateway_upstream_tools", "Tools that it lists.", lambda up: len(up.tools or ()))
        yield gauge(
            "gateway_calls_in_flight", "Calls sent and not yet answered.", lambda up: up.calls_in_flight
        )
        yield gauge(
            "gateway_queue_depth", "Calls waiting for a slot.", lambda up: fleet.limits[up.name].queued
        )

    def _exports(self) -> Iterator[Metric]:
        for kind, field, meaning in (
            (CounterMetricFamily, "sent", "Audit events or spans delivered."),
            (CounterMetricFamily, "lost", "Audit events or spans dropped."),
            (CounterMetricFamily, "failures", "Failed attempts to deliver them."),
            (GaugeMetricFamily, "waiting", "Audit events or spans not yet delivered."),
        ):
            family = kind(f"gateway_export_{field}", meaning, labels=["export"])
            for name, counts in self._sources.metrics.exports.items():
                family.add_metric([name], getattr(counts, field))
            yield family

    def _process(self) -> Iterator[Metric]:
        sources, metrics = self._sources, self._sources.metrics
        reloads = CounterMetricFamily("gateway_reloads", "Attempts to reload the config.", labels=["result"])
        for result in ("ok", "failed"):
            reloads.add_metric([result], metrics.reloads[result])
        yield reloads
        yield GaugeMetricFamily(
            "gateway_config_stale", "1 if the last reload failed.", bool(sources.config_manager.failure)
        )
        yield CounterMetricFamily(
            "gateway_audit_records_lost", "Audit records dropped.", metrics.audit_records_lost
        )
        yield CounterMetricFamily(
            "gateway_audit_content_omitted",
            "Audit records kept without their content.",
            metrics.audit_content_omitted,
        )
        yield CounterMetricFamily(
            "gateway_audit_write_failures", "Failed audit writes.", metrics.audit_write_failures
        )
        yield GaugeMetricFamily(
            "gateway_audit_records_waiting", "Audit records not yet written.", sources.audit.waiting
        )
        yield GaugeMetricFamily(
            "gateway_approvals_pending", "Approvals not yet decided.", sources.approvals.pending
        )
        if sources.people.settings:
            yield GaugeMetricFamily(
                "gateway_people",
                "People with a client, a personal key or a console login.",
                sources.people.holder_count,
            )
        yield GaugeMetricFamily("gateway_sessions", "Client sessions.", len(sources.sessions))
        yield GaugeMetricFamily("gateway_connections", "Client connections.", metrics.connections)
        yield GaugeMetricFamily(
            "gateway_tasks", "Living tasks.", trio.lowlevel.current_statistics().tasks_living
        )
