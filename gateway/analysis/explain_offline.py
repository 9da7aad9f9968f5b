"""`explain` with no gateway running: from the file, the state, and at most a brief look at one server."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import trio

from gateway.analysis.explain import Caller, Explanation, Facts, explain_fully, holder_of
from gateway.auth.keys import keys_of_file
from gateway.calls import builtin_tools
from gateway.catalog.catalog import Catalog
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import Tool
from gateway.config.model import Config, Server
from gateway.config.partial import UNSET_URL, PartialConfig, with_placeholders
from gateway.errors import UsageError
from gateway.fleet.pins import as_accepted
from gateway.policy.labels import Deliveries, Labels
from gateway.protocol.jsonrpc import Json
from gateway.rest.compile import RestApi, compile_rest
from gateway.store import console, encryption, keys, labels, people, pins
from gateway.store.db import Database

_LISTING_SECS = 3


class Offline:
    """Explains calls from the config file and the state, with no running gateway."""

    def __init__(self, partial: PartialConfig, environ: Mapping[str, str]) -> None:
        self._config, self._incomplete = partial.loaded.config, set(partial.incomplete)
        self._keys = {key.name: key for key in keys_of_file(self._config)}
        self._accepted: dict[str, dict[str, str]] = {}
        self._held: list[tuple[str, str]] = []
        self._paused = frozenset[str]()
        rest = None
        if self._config.state.exists():
            with Database(self._config.state) as database:
                self._add_keys(database)
                self._accepted, self._paused = database.query(pins.accepted), database.query(console.paused)
                self._held = [row[:2] for row in database.query(pins.held)]
                if database.query(console.names):  # only then is the master key needed
                    rest = self._add_console(database, partial, environ)
        rest = compile_rest(partial.loaded) if rest is None else rest
        self._listed = {name: api.tools for name, api in rest.items()}

    def _add_keys(self, database: Database) -> None:
        stored = {key.name: key for key in database.query(keys.all_keys)}
        revoked = database.query(keys.revoked_digests)
        for name, key in self._keys.items():
            # Without its variable, a key is taken to have the secret that it was last served with.
            served = stored.get(name, key) if ("access_keys", name) in self._incomplete else key
            self._keys[name] = replace(key, digest=served.digest, revoked=served.digest in revoked)
        self._keys = {name: key for name, key in stored.items() if key.source == "console"} | self._keys

    def _add_console(
        self, database: Database, partial: PartialConfig, environ: Mapping[str, str]
    ) -> Mapping[str, RestApi]:
        """Returns the compiled APIs of both the file and the console."""
        from gateway.reload.merge import ConfigMerger, stored_console

        sealer = database.transact(encryption.open_sealer, self._config.state, environ)
        stored, incomplete = with_placeholders(database.query(stored_console, sealer), environ)
        merger = ConfigMerger(environ, database, sealer)
        with closing(merger.uploads):
            merged = merger.merge(partial.loaded, stored)
        self._config = merged.config
        self._incomplete |= incomplete
        return merged.rest

    def _caller(self, name: str) -> Caller:
        """A key's name wins over a person's, who can also be named by id."""
        if key := self._keys.get(name):
            if key.group not in self._config.key_groups and not key.revoked:
                raise UsageError(f"the key {key.name!r} is in the group {key.group!r}, which does not exist")
            return key
        found = []
        if self._config.state.exists() and name.isprintable():
            with Database(self._config.state) as database:
                found = database.query(people.named, name)
        if len(found) > 1:
            ids = ", ".join(person.id for person in found)
            raise UsageError(f"that name fits {len(found)} people; name one by id: {ids}")
        if not found:
            # The name is not repeated, since it may be the secret.
            nobody = ", and nobody of that name has signed in" if self._config.sign_in else ""
            raise UsageError(f"there is no key of that name{nobody}; `keys list` shows the names")
        if self._config.sign_in and self._config.sign_in.issuer == UNSET_URL:
            # Without its variable, the issuer is taken to be the one that they signed in at.
            return replace(found[0], issuer=UNSET_URL)
        return found[0]

    def explain(
        self, name: str, tool: str, arguments: Json | None, after: Labels | None = None
    ) -> Explanation:
        """`name` is a key's or a person's. Without `after`, the labels that they hold now count."""
        caller = self._caller(name)
        read = self._read_by(caller)
        answer = trio.run(explain_fully, self._facts(read, after), caller, tool, arguments)
        reachable = {
            name: self._config.servers[name]
            for name in answer.wanted
            if ("servers", name) not in self._incomplete
        }
        if not reachable:
            return answer
        self._listed |= trio.run(_list_tools, Config.model_construct(servers=reachable))
        return trio.run(explain_fully, self._facts(read, after), caller, tool, arguments)

    def _read_by(self, caller: Caller) -> Deliveries:
        if not self._config.state.exists():
            return ()
        since = time.time() - self._config.limits.label_secs
        with Database(self._config.state) as database:
            return tuple(row.delivery for row in database.query(labels.of_holder, holder_of(caller), since))

    def _facts(self, read: Deliveries, after: Labels | None) -> Facts:
        servers = []
        for name, settings in self._config.upstreams.items():
            tools = self._listed.get(name)
            if tools and isinstance(settings, Server) and settings.pin_tools and name in self._accepted:
                tools = as_accepted(tools, self._accepted[name])
            servers += [ServerTools(name, settings, tools)] if settings.enabled else []
        groups = {name: GroupPolicy(group, name) for name, group in self._config.key_groups.items()}
        by_chat = self._config.approvals.fallback == "chat"
        catalog = Catalog(servers, groups, builtins=builtin_tools.ALL, chat_fallback=by_chat)
        return Facts(self._config, catalog, self._listed, self._paused, self._held, read, after)


async def _list_tools(config: Config) -> dict[str, list[Tool]]:
    from gateway.fleet.fleet import Fleet

    fleet = Fleet()
    async with trio.open_nursery() as nursery:
        await nursery.start(fleet.run, config, {})
        for upstream in fleet.upstreams.values():
            upstream.wake()
        with trio.move_on_after(_LISTING_SECS):
            for upstream in fleet.upstreams.values():
                await upstream.settled.wait()
        listed = {name: up.tools for name, up in fleet.upstreams.items() if up.tools is not None}
        fleet.stop()
    return listed
