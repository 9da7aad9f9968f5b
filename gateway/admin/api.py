"""The parts behind the admin API."""

from collections.abc import Callable
from typing import NamedTuple

from gateway.accounts.oauth import UpstreamOAuth
from gateway.accounts.registry import Accounts
from gateway.admin.callers import CallerLookup
from gateway.admin.documents import DocumentAdmin
from gateway.admin.keys import KeyAdmin
from gateway.admin.labels import LabelAdmin
from gateway.admin.metric_sources import MetricSources
from gateway.admin.metrics import MetricsExporter
from gateway.admin.objects import ObjectAdmin
from gateway.admin.overview import Overview
from gateway.admin.people import PeopleAdmin
from gateway.admin.playground import Playground
from gateway.admin.state_sync import StateSync
from gateway.admin.upstreams import UpstreamAdmin
from gateway.auth.authenticator import Authenticator
from gateway.auth.console_sessions import ConsoleSessions
from gateway.calls.approvals.repository import ApprovalRepository
from gateway.calls.buffers import BufferBudgets
from gateway.calls.label_registry import LabelRegistry
from gateway.cluster.membership import Membership
from gateway.fleet.fleet import Fleet
from gateway.fleet.pins import Pins
from gateway.fleet.timeline import Timeline
from gateway.mcp_server.tracing import Answer
from gateway.observability.audit import AuditLog
from gateway.observability.metrics import Metrics
from gateway.reload.manager import ConfigManager
from gateway.sign_in.directory import Directory
from gateway.store.db import Database


class AdminApi(NamedTuple):
    """The parts that the admin routes use. Each group of routes is given only its own."""

    config_manager: ConfigManager
    database: Database
    authenticator: Authenticator
    console_sessions: ConsoleSessions
    objects: ObjectAdmin
    upstreams: UpstreamAdmin
    keys: KeyAdmin
    people: PeopleAdmin
    documents: DocumentAdmin
    overview: Overview
    playground: Playground
    approvals: ApprovalRepository
    audit: AuditLog
    fleet: Fleet
    pins: Pins
    metrics: MetricsExporter
    accounts: Accounts
    upstream_oauth: UpstreamOAuth
    labels: LabelAdmin


def build(
    sync: StateSync,
    members: Membership,
    metrics: Metrics,
    audit: AuditLog,
    pins: Pins,
    timeline: Timeline,
    directory: Directory,
    accounts: Accounts,
    upstream_oauth: UpstreamOAuth,
    labels: LabelRegistry,
    answer: Answer,
    budgets: BufferBudgets,
    public_url: Callable[[], str],
) -> AdminApi:
    manager, database, authenticator, fleet = (
        sync.config_manager,
        sync.database,
        sync.authenticator,
        sync.fleet,
    )
    objects = ObjectAdmin(database, manager, fleet, pins, sync)
    keys = KeyAdmin(database, manager, authenticator, sync)
    upstreams = UpstreamAdmin(database, objects, fleet, timeline, sync.restarts, sync.bus)
    sources = MetricSources(
        metrics, fleet, manager, audit, sync.approvals, sync.sessions, authenticator.people
    )
    return AdminApi(
        manager,
        database,
        authenticator,
        ConsoleSessions(authenticator, database, manager.sealer),
        objects,
        upstreams,
        keys,
        PeopleAdmin(directory, fleet, public_url),
        DocumentAdmin(database, manager, objects),
        Overview(database, manager, upstreams, sync.sessions),
        Playground(CallerLookup(keys, directory), fleet, authenticator, answer, budgets),
        sync.approvals,
        audit,
        fleet,
        pins,
        MetricsExporter(sources, members, sync.bus),
        accounts,
        upstream_oauth,
        LabelAdmin(labels, manager),
    )
