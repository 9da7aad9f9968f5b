"""The parts behind the admin API."""

from typing import NamedTuple

from gateway.accounts.oauth import UpstreamOAuth
from gateway.accounts.registry import Accounts
from gateway.admin.documents import DocumentAdmin
from gateway.admin.keys import KeyAdmin
from gateway.admin.labels import LabelAdmin
from gateway.admin.metrics import MetricsExporter
from gateway.admin.objects import ObjectAdmin
from gateway.admin.overview import Overview
from gateway.admin.people import PeopleAdmin
from gateway.admin.playground import Playground
from gateway.admin.upstreams import UpstreamAdmin
from gateway.auth.authenticator import Authenticator
from gateway.auth.console_sessions import ConsoleSessions
from gateway.calls.approvals.repository import ApprovalRepository
from gateway.fleet.fleet import Fleet
from gateway.fleet.pins import Pins
from gateway.observability.audit import AuditLog
from gateway.reload.manager import ConfigManager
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
