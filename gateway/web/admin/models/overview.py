"""The overview."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from gateway.store.traffic import RANGES
from gateway.web.admin.models.base import Model, Source
from gateway.web.admin.models.objects import UpstreamStatus


class OverviewQuery(Model):
    """The span of time that the traffic covers."""

    range: str = Field("1h", json_schema_extra={"enum": [*RANGES]})


class Counts(Model):
    """The number and mean duration of calls."""

    calls: int
    errors: int
    mean_ms: float | None


class Traffic(Counts):
    """Counts, with the 95th percentile of the durations."""

    p95_ms: float | None


class TrafficStep(Traffic):
    """The traffic in the step that starts `at`."""

    at: datetime


class UpstreamSummary(Counts):
    """The state and traffic of one server or API."""

    name: str
    kind: Literal["server", "api"]
    source: Source
    status: UpstreamStatus


class ToolResults(Model):
    """The sums of one tool's results of 250 tokens or more."""

    tool: str
    results: int
    tokens: int
    saved_tokens: int


class Overview(Model):
    """The gateway at a glance."""

    version: str
    revision: int
    file: str | None
    reload_failure: str | None
    restart_needed: list[str]
    pending_approvals: int
    unknown_approvals: int
    sessions: int
    console_variables: list[str]
    totals: Traffic
    step_secs: int
    series: list[TrafficStep]
    servers: list[UpstreamSummary]
    saved_tokens: int
    largest_tools: list[ToolResults]
