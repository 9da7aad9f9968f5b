"""Finds the account for a call, in memory, and keeps that memory in step with the state."""

import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Concatenate, NoReturn, ParamSpec

import trio

from gateway.accounts import derived, stored
from gateway.accounts.derived import AssertionSigner, DerivedAccount
from gateway.accounts.discovery import CannotConnect
from gateway.accounts.stored import AccountContext, Secrets, StoredAccount
from gateway.auth.principal import Principal
from gateway.cluster.bus import MessageBus, Rpc
from gateway.concurrency import next_tick
from gateway.config.credential import Credential
from gateway.errors import CallFailure, StateError
from gateway.fleet.fleet import Fleet
from gateway.net.oauth_client import Tokens
from gateway.protocol.jsonrpc import Json
from gateway.sign_in.service import SignInService
from gateway.store import accounts, events, people, revisions
from gateway.store.accounts import GATEWAY, AccountRow
from gateway.store.db import Connection
from gateway.store.people import Person
from gateway.upstream.account import Account
from gateway.upstream.upstream import Upstream

log = logging.getLogger("gateway")

P = ParamSpec("P")

_PAGE = 500
_POLL_SECS = 0.5
_DERIVED = ("exchange", "assertion")


class Accounts:
    """Every account at every upstream. It reads nothing until an upstream has a `credential`."""

    def __init__(
        self, context: AccountContext, fleet: Fleet, sign_in: SignInService, bus: MessageBus
    ) -> None:
        self.links = context.links
        self.signer = AssertionSigner(context.database, context.sealer)
        self._context = context
        self._fleet = fleet
        self._sign_in = sign_in
        self._bus = bus
        self._stored: dict[tuple[str, str], StoredAccount] = {}  # by holder and upstream
        self._shared: dict[str, dict[str, StoredAccount]] = {}  # the gateway's and those offered, by upstream
        self._derived: dict[tuple[str, str], DerivedAccount] = {}
        # By id. Read from the state, since the directory holds only people who have a grant.
        self._offerers: dict[str, Person] = {}
        self._version = 0
        self._syncing = trio.Lock()
        self._synced_at = -math.inf
        self._changed = trio.Event()
        fleet.shared_account = self._shared_account

    def find(self, principal: Principal, upstream: Upstream) -> Account | None:
        """The account that would act for this caller. Never anyone else's."""
        if (credential := upstream.settings.credential) is None:
            return None
        if credential.per == "gateway":
            return upstream.shared_account
        if principal.kind != "person":
            return None
        if credential.type in _DERIVED:
            return self._derive(principal.id, upstream.name, credential, upstream.account_binding)
        return self.stored(principal.id, upstream)

    def stored(self, holder: str, upstream: Upstream) -> StoredAccount | None:
        account = self._stored.get((holder, upstream.name))
        return (
            account
            if account and account.row.sealed and account.row.binding == upstream.account_binding
            else None
        )

    async def require(
        self, principal: Principal, upstream: Upstream, *, wait_secs: float = 0
    ) -> Account | None:
        """Like `find`, but raises CallFailure if the upstream needs an account and there is none."""
        could_connect = not upstream.is_per_person or principal.kind == "person"
        if upstream.settings.credential and could_connect and not self.find(principal, upstream):
            await self.on_change()  # it may have been connected on another process a moment ago
            with trio.move_on_after(wait_secs):
                while not self.find(principal, upstream):
                    await self._changed.wait()
        return self.require_now(principal, upstream)

    def require_now(self, principal: Principal, upstream: Upstream) -> Account | None:
        """Like `require`, from memory alone."""
        account, credential = self.find(principal, upstream), upstream.settings.credential
        if account or credential is None:
            return account
        if credential.per == "person" and principal.kind != "person":
            text = f"The server {upstream.name} is used under each person's own account, and this caller is no person."
            raise CallFailure(
                "account_required", f"{text} The call did not run. Sign in, or use a personal key."
            )
        holder = GATEWAY if credential.per == "gateway" else principal.id
        failure = self.links.required(upstream.name, holder, "needs {} account, which is not connected")
        raise failure.for_caller(upstream.name)

    async def scopes_to_keep(self, holder: str, upstream: Upstream) -> str:
        """For connecting again after the upstream has asked for more: those that it has, and those that it wants."""
        await self.on_change()
        account = self.stored(holder, upstream)
        return (
            f"{account.secrets.scope} {account.row.wanted_scope}"
            if account and account.row.wanted_scope
            else ""
        )

    async def connect(self, holder: str, upstream: Upstream, given: Secrets, *, offered: bool) -> None:
        row = AccountRow(
            holder,
            upstream.name,
            secrets.token_hex(12),
            upstream.account_binding,
            time.time(),
            int(offered),
            None,
        )

        def put(db: Connection) -> None:
            person = people.get(db, holder)
            if holder != GATEWAY and not (person and self._sign_in.directory.people.is_active(person)):
                raise CannotConnect("Your access to the gateway has ended.")
            accounts.put(db, row._replace(sealed=stored.seal(self._context.sealer, row, given)))
            if person:
                people.record_event(db, "account_connected", holder, own=True, server=upstream.name)
            else:
                events.record(db, "account_connected", server=upstream.name)

        await self._change(put)

    async def disconnect(self, holder: str, upstream: str) -> None:
        if row := await self._context.database.read(accounts.get, holder, upstream):
            await self._change(accounts.drop, row)

    async def set_offered(self, account: StoredAccount, offered: bool) -> None:
        await self._change(accounts.set_offered, account.row, offered)

    async def _change(
        self, operation: Callable[Concatenate[Connection, P], object], /, *a: P.args, **k: P.kwargs
    ) -> None:
        with trio.CancelScope(shield=True):
            await self._context.database.write(operation, *a, **k)
            await self.on_change()
        await self._bus.ask_all("accounts", {})

    def load(self) -> None:
        """At start, so that upstreams connect with their shared account at once. It blocks."""
        while rows := self._context.database.query(accounts.changed_since, self._version, _PAGE):
            self._take(rows)
        self._offerers = self._context.database.query(_read_people, self._offerer_ids())

    async def on_change(self, _content: Json | None = None, _: Rpc | None = None) -> Json:
        """Read what has changed. Those who ask at the same time share one read."""
        asked_at = trio.current_time()
        async with self._syncing:
            with suppress(StateError):  # the next poll reads it instead
                if self._synced_at <= asked_at:
                    began = trio.current_time()
                    while rows := await self._context.database.read(
                        accounts.changed_since, self._version, _PAGE
                    ):
                        self._take(rows)
                        if len(rows) < _PAGE:
                            break
                    if ids := self._offerer_ids():
                        self._offerers = await self._context.database.read(_read_people, ids)
                    self._synced_at = began
            self._fleet.apply_shared_accounts()
        return {}

    def _take(self, rows: list[AccountRow]) -> None:
        ended = set()
        for row in rows:
            key, shared = (row.holder, row.upstream), self._shared.setdefault(row.upstream, {})
            shared.pop(row.holder, None)
            if account := self._stored.pop(key, None):
                account.update(row)
                if account.row.sealed is None:
                    ended.add(account)
            if row.sealed:
                account = self._stored[key] = (
                    account if account and account.id == row.id else StoredAccount(row, self._context)
                )
                if row.offered or row.holder == GATEWAY:
                    shared[row.holder] = account
        if ended:
            self._fleet.release(lambda owner: owner.account in ended)
        self._version = rows[-1].version
        changed, self._changed = self._changed, trio.Event()
        changed.set()

    def _offerer_ids(self) -> set[str]:
        return {holder for shared in self._shared.values() for holder in shared} - {GATEWAY}

    def _is_admin(self, person_id: str) -> bool:
        known, person = self._sign_in.directory.people, self._offerers.get(person_id)
        return person is not None and known.is_active(person) and known.principal_for(person).role == "admin"

    def _shared_account(self, upstream: str, credential: Credential, binding: str) -> Account | None:
        """The gateway's own account, or the newest that is offered by someone who is still an admin."""
        usable = [
            account
            for holder, account in self._shared.get(upstream, {}).items()
            if account.row.binding == binding and (holder == GATEWAY or self._is_admin(holder))
        ]
        newest = max(usable, key=lambda account: account.row.connected_at, default=None)
        if newest and credential.type in _DERIVED:  # its row only records the offer
            return self._derive(newest.holder, upstream, credential, binding)
        return newest

    def _derive(self, person_id: str, upstream: str, credential: Credential, binding: str) -> Account:
        account = self._derived.get((person_id, upstream))
        if account is None or account.id != binding:
            account = DerivedAccount(
                person_id, binding, partial(self._make_token, person_id, upstream, binding)
            )
            self._derived[person_id, upstream] = account
        person = self._sign_in.directory.people.find(person_id)
        if account.made_for != (made_for := (credential, person and person.identity)):
            # So that new groups reach the upstream at once.
            account.made_for, account.renew_at = made_for, -math.inf
        return account

    async def _make_token(self, person_id: str, name: str, binding: str) -> Tokens:
        directory, upstream = self._sign_in.directory, self._fleet.upstreams.get(name)
        person = directory.people.find(person_id) or await directory.database.read(people.get, person_id)
        credential = (
            upstream.settings.credential if upstream and upstream.account_binding == binding else None
        )
        if not (credential and person and directory.people.is_active(person)):
            raise self.links.required(name, person_id, "needs {} sign-in, which has ended")
        if credential.type == "assertion":
            return await self.signer.sign(self.links.public_url(), name, person)
        return await derived.exchange(self._sign_in, self.links, person_id, name, credential)

    async def run(self, revision: Callable[[], int]) -> NoReturn:
        """Follows other processes' changes, retries failed writes, and drops a moved upstream's accounts."""
        checked: dict[str, str] = {}

        def drop_moved(db: Connection, name: str, binding: str, served: int) -> bool:
            # A process that serves an older revision would drop the accounts of the new place.
            if is_latest := revisions.latest_number(db) == served:
                accounts.drop_moved(db, name, binding)
            return is_latest

        while True:
            replaced, served = self._fleet.catalog_replaced, revision()
            bindings = {name: upstream.account_binding for name, upstream in self._fleet.upstreams.items()}
            for name, binding in bindings.items() - checked.items():
                with suppress(StateError):  # tried again in the next round; they are not used meanwhile
                    has_none = not binding and name not in self._shared
                    if has_none or await self._context.database.write(drop_moved, name, binding, served):
                        checked[name] = binding
            with suppress(StateError):  # tried again in the next round
                for account in list(self._context.unsaved):
                    await account.retry_save()
            if any(bindings.values()):
                await self.on_change()
            with trio.move_on_at(next_tick(_POLL_SECS) if any(bindings.values()) else math.inf):
                await replaced.wait()


def _read_people(db: Connection, ids: set[str]) -> dict[str, Person]:
    return {id: person for id in ids if (person := people.get(db, id))}
