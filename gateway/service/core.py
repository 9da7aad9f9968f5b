"""The services, wired together. The web layer is given this and nothing else."""

from collections.abc import Mapping

import trio

from gateway.errors import RpcError
from gateway.protocol import jsonrpc
from gateway.service.announcements import Announcements
from gateway.service.approvals.desk import ApprovalDesk
from gateway.service.approvals.ledger import Ledger
from gateway.service.approvals.notices import Notices
from gateway.service.approvals.running import Runner
from gateway.service.audit import AuditLog
from gateway.service.calls import Calls
from gateway.service.cluster.forwarding import Forwarding
from gateway.service.cluster.limits import SharedLimits
from gateway.service.cluster.mail import Mail
from gateway.service.cluster.members import Members
from gateway.service.cluster.roaming import Roaming
from gateway.service.dispatch import Dispatcher
from gateway.service.fleet import Fleet
from gateway.service.identity import Identity, Refused
from gateway.service.keyring import Caller, Keyring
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
        self,
        configurator: Configurator,
        database: Database,
        sealer: Sealer,
        members: Members,
        metrics: Metrics,
        url: str,
    ) -> None:
        self.configurator = configurator
        self.database = database
        self.members = members
        self.metrics = metrics
        self._url = url
        self.config = configurator.current.config
        # Set at shutdown: streams that only wait must end, while calls may finish.
        self.draining = trio.Event()

        self.keyring = Keyring()
        self.identity = Identity(self.keyring)
        self.audit = AuditLog(database, sealer, metrics, lambda: self.config.audit)
        self.pins = Pins(database)
        self.shared_limits = SharedLimits(database, members)
        self.fleet = Fleet(
            self.audit.record_breaker, self.pins, self.shared_limits if members.shared else None
        )
        self.pins.on_change = self.fleet.reshelve
        self.sessions = Sessions(self.config.limits, self._session_ended, self._tell_upstreams)
        self.vetting = Vetting(self.fleet, self.keyring)
        self._dispatcher = Dispatcher(self.fleet, self.vetting, RelayedState(sealer))
        self.ledger = Ledger(database, sealer, members.process)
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
        self.mail = Mail(database, sealer, members)
        self.roaming = Roaming(self.sessions, database, sealer, members, self.mail)
        self._forwarding = Forwarding(
            self.methods, self.fleet, self.roaming, database, members, self.mail, self.audit, self.caller_of
        )
        self.answer = self._forwarding.answer if members.shared else self.methods.answer
        self._admit(configurator.current)

    async def caller_of(self, headers: Mapping[str, str]) -> Caller:
        """For a request that another process has admitted and passed on."""
        token = headers.get("authorization", "").partition(" ")[2].strip()
        try:
            return self.keyring.authenticate(token) or await self.identity.authenticate(token)
        except Refused:
            raise RpcError(jsonrpc.INVALID_REQUEST, "The access key no longer works", status=401) from None

    @property
    def out_of_touch(self) -> bool:
        """A host that cannot see the shared state may have missed revocations, so it serves only for a while."""
        return self.members.across_hosts and self.members.cut_off_secs > self.config.limits.state_grace_secs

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
        self._desk.closed = self._forwarding.closed = True
        self.ledger.nudge()
        self._dispatcher.cut_off_after(self.config.limits.drain_secs)

    def _admit(self, accepted: Accepted) -> None:
        self.keyring.admin_digest = accepted.admin_digest
        self.keyring.load(accepted.keys)
        self.identity.configure(accepted.config)

    def _session_ended(self, session: ClientSession) -> None:
        self.fleet.release(Owner(session.key_id, session.id).__eq__)

    def _tell_upstreams(self, session: ClientSession, method: str) -> None:
        self.fleet.tell(Owner(session.key_id, session.id), method)
