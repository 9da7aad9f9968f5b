"""The services that the web layer is given."""

from dataclasses import dataclass, field

import trio

from gateway.config.model import Config
from gateway.service.approvals.ledger import Ledger
from gateway.service.fleet import Fleet
from gateway.service.keyring import Keyring
from gateway.service.methods import Methods
from gateway.service.sessions import Sessions


@dataclass
class Core:
    config: Config
    keyring: Keyring
    sessions: Sessions
    fleet: Fleet
    methods: Methods
    ledger: Ledger
    # Set at shutdown: streams that only wait must end, while calls may finish.
    draining: trio.Event = field(default_factory=trio.Event)
