"""The services, wired together. The web layer is given this and nothing else."""

import secrets

import trio

from gateway.service.announcements import Announcements
from gateway.service.approvals.desk import ApprovalDesk
from gateway.service.approvals.ledger import Ledger
from gateway.service.approvals.notices import Notices
from gateway.service.approvals.running import Runner
from gateway.service.audit import AuditLog
from gateway.service.calls import Calls
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.identity import Identity
from gateway.service.keyring import Keyring
from gateway.service.library import Librarian
from gateway.service.methods import Methods
from gateway.service.metrics import Metrics
from gateway.service.pins import Pins
from gateway.service.reload import Accepted, Configurator
from gateway.service.rounds import LiveCalls, RelayedState
from gateway.service.search import Search
from gateway.service.sessions import ClientSession, Sessions
from gateway.service.vetting import Vetting
from gateway.store.db import Database
from gateway.store.sealing import Sealer
from gateway.upstream.connector import Owner


class Core:
    def __init__(
        self, configurator: Configurator, database: Database, sealer: Sealer, metrics: Metrics, url: str
    ) -> None:
        self.configurator = configurator
        self.database = database
        self.metrics = metrics
        self._url = url
        self.config = configurator.current.config
        # Set at shutdown: streams that only wait must end, while calls may finish.
        self.draining = trio.Event()

        self.keyring = Keyring()
        self.identity = Identity(self.keyring)
        self.audit = AuditLog(database, sealer, metrics, lambda: self.config.audit)
        self.pins = Pins(database)
        self.fleet = Fleet(self.audit.record_breaker, self.pins)
        self.pins.on_change = self.fleet.reshelve
        self.sessions = Sessions(self.config.limits, self._session_ended)
        self.vetting = Vetting(self.fleet, self.keyring)
        self._dispatcher = Dispatcher(self.fleet, self.vetting, RelayedState(sealer))
        self.ledger = Ledger(database, sealer, process=secrets.token_hex(8))
        self.runner = Runner(self.ledger, self.vetting, self._dispatcher)
        self.notices = Notices(lambda: self.config.approvals.webhook, lambda: self.public_url)
        self._desk = ApprovalDesk(
            self.ledger, self.runner, self.keyring, self.notices, lambda: self.config.approvals
        )
        self.search = Search(self.fleet, self.keyring, database, lambda: self.config.search)
        calls = Calls(
            self.fleet,
            self.vetting,
            self._desk,
            self._dispatcher,
            self.search,
            self.audit,
            lambda: self.config.limits,
        )
        self.announcements = Announcements(self.fleet, self.keyring)
        self.live_calls = LiveCalls(self.ledger.process)
        librarian = Librarian(self.fleet, self.keyring, self._dispatcher)
        self.methods = Methods(
            self.fleet, self.keyring, calls, self.search, librarian, self.announcements, self.live_calls
        )
        self._admit(configurator.current)

    @property
    def public_url(self) -> str:
        return self.config.public_url or self._url

    def apply(self, accepted: Accepted) -> None:
        self.config, self.sessions.limits = accepted.config, accepted.config.limits
        self._admit(accepted)
        self.fleet.apply(accepted.config, accepted.rest)
        self.ledger.nudge()

    def begin_draining(self) -> None:
        self.draining.set()
        self._desk.closed = True
        self.ledger.nudge()
        self._dispatcher.cut_off_after(self.config.limits.drain_secs)

    def _admit(self, accepted: Accepted) -> None:
        self.keyring.admin_digest = accepted.admin_digest
        self.keyring.load(accepted.keys)
        self.identity.configure(accepted.config)

    def _session_ended(self, session: ClientSession) -> None:
        self.fleet.release(Owner(session.key_id, session.id).__eq__)
