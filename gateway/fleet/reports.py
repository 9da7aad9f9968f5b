"""What each process knows of an upstream, and the one status that their reports add up to."""

from collections.abc import Mapping, Sequence

from gateway.protocol.jsonrpc import Json
from gateway.timestamps import iso
from gateway.upstream.evidence import FRESH_SECS, Evidence
from gateway.upstream.upstream import Upstream

_REFUSING = ("circuit_open", "unhealthy")
_BREAKER_STATES = ("open", "half_open", "closed")


def report_on(upstream: Upstream, queued: int, memory: Mapping[int, int] | None) -> Json:
    """`memory` is by process group, or None where it cannot be measured."""
    health, children = upstream.health, upstream.children
    return {
        "state": upstream.state,
        "reason": health.breaker_reason
        if health.circuit_open
        else upstream.problem and f"It {upstream.problem}",
        "breaker": health.breaker.state,
        "is_checked": health.is_checked,
        "evidence": upstream.evidence.as_json(),
        "in_flight": upstream.calls_in_flight,
        "queued": queued,
        "processes": len(children) if upstream.connector.endpoint is None else None,
        "memory_bytes": None if memory is None else sum(memory.get(child, 0) for child in children),
    }


def combine(reports: Sequence[Json], now: float) -> Json:
    """Fields of the admin API's `status`. One process that refuses calls is enough to show that."""
    evidence = Evidence()
    for report in reports:
        evidence.merge(report["evidence"])
    state, reason = _state_of(reports, evidence, now)
    failure = evidence.failure
    return {
        "state": state,
        "reason": reason,
        "breaker": min((report["breaker"] for report in reports), key=_BREAKER_STATES.index),
        "in_flight": sum(report["in_flight"] for report in reports),
        "queued": sum(report["queued"] for report in reports),
        "last_failure": failure and {"at": iso(failure.at), "reason": _capitalized(failure.reason)},
        "last_answer_at": iso(evidence.reached_at) if evidence.reached_at else None,
        "processes": _processes_of([report for report in reports if report["processes"] is not None]),
    }


def _state_of(reports: Sequence[Json], evidence: Evidence, now: float) -> tuple[str, str | None]:
    for state in _REFUSING:
        if found := [report for report in reports if report["state"] == state]:
            share = f" (in {len(found)} of {len(reports)} gateway processes)" * (len(found) < len(reports))
            return state, found[0]["reason"] + share
    if evidence.failing and evidence.failure:
        return "failing", _capitalized(evidence.failure.reason)
    states = {report["state"] for report in reports}
    if "healthy" not in states:
        return "starting" if "starting" in states else "deferred", None
    is_current = reports[0]["is_checked"] or now - evidence.reached_at < FRESH_SECS
    return "healthy" if evidence.reached_at and is_current else "unchecked", None


def _capitalized(clause: str) -> str:
    return clause[:1].upper() + clause[1:]


def _processes_of(reports: Sequence[Json]) -> Json | None:
    if not reports:
        return None
    sizes = [report["memory_bytes"] for report in reports]
    return {
        "count": sum(report["processes"] for report in reports),
        "memory_bytes": None if None in sizes else sum(sizes),
    }
