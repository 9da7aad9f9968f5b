"""Servers, APIs and key groups, whoever owns them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import trio
from pydantic import TypeAdapter, ValidationError

from gateway.admin.accounts import gateway_account
from gateway.admin.state_sync import StateSync
from gateway.admin.validation import check_match, check_name, etag_of, invalid, settable
from gateway.catalog.catalog import GroupView
from gateway.catalog.unmatched import KnownTools
from gateway.config import patch, values
from gateway.config.credential import sign_in_warning
from gateway.config.patch import ObjectKey, Written
from gateway.errors import ConfigError, Conflict, NotFound
from gateway.fleet.fleet import Fleet
from gateway.fleet.pins import Pins
from gateway.policy.rate_limit import tokens_in
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.reload.diff import NOUNS
from gateway.reload.manager import ConfigManager
from gateway.reload.merge import MergedConfig, group_uses, name_clashes
from gateway.store import console, keys, pins
from gateway.store.db import Database
from gateway.store.keys import StoredKey

_FIRST_LIST_SECS = 1


@dataclass(frozen=True)
class ObjectAdmin:
    """Reads the objects of the file and of the console, and edits the console's."""

    database: Database
    config_manager: ConfigManager
    fleet: Fleet
    pins: Pins
    sync: StateSync

    def names(self, section: str) -> list[str]:
        merged = self.config_manager.merged
        return sorted({*getattr(merged.config, section), *merged.console_document.get(section, ())})

    def find(self, place: ObjectKey) -> tuple[Written, Path | None]:
        """The object as written, and its file unless the console owns it."""
        if (found := self._lookup(place)) is None:
            raise NotFound(f"there is no {NOUNS[place[0]]} {place[1][:100]!r}")
        return found

    async def list_items(self, section: str) -> list[Json]:
        stored = await self.database.read(keys.all_keys) if section == "key_groups" else []
        return self._items(section, self.names(section), stored)

    async def read_item(self, place: ObjectKey) -> Json:
        stored = await self.database.read(keys.all_keys) if place[0] == "key_groups" else []
        return self._items(place[0], [place[1]], stored)[0]

    def status(self, place: ObjectKey) -> Json:
        name, trouble = place[1], self._problem_of(place)
        upstream = self.fleet.upstreams.get(name)
        if upstream is None:
            state = "unhealthy" if trouble else "disabled"
            idle = {"detail": "", "tools": 0, "breaker": "closed", "in_flight": 0, "queued": 0}
            unused = {"held_tools": 0, "unmatched_tools": [], "account": None, "needs_account": False}
            return {"state": state, "reason": trouble, "warning": None, **idle, **unused}
        if upstream.state == "circuit_open":
            trouble = upstream.health.breaker_reason
        elif upstream.problem:
            trouble = f"It {upstream.problem}"
        listed = upstream.tools
        return {
            "state": "paused" if name in self.fleet.paused else upstream.state,
            "reason": trouble,
            "detail": upstream.connector.detail,
            "tools": len(self.fleet.catalog.servers[name].tools),
            "held_tools": self.pins.held_count(name),
            "breaker": upstream.health.breaker.state,
            "in_flight": upstream.calls_in_flight,
            "queued": self.fleet.limits[name].queued,
            "unmatched_tools": []
            if listed is None
            else upstream.settings.unmatched_overrides(t.name for t in listed),
            "account": gateway_account(upstream),
            "needs_account": upstream.needs_account,
            "warning": sign_in_warning(
                upstream.settings.credential, self.config_manager.config.sign_in is not None
            ),
        }

    async def put(
        self, place: ObjectKey, body: Json, if_match: str | None, author: str, *, only_new: bool = False
    ) -> bool:
        """Returns whether the object is new."""
        created = False

        def revise() -> Written:
            nonlocal created
            created = self._lookup(place) is None
            return self._revised(place, body, if_match, only_new=only_new)

        await self._edit(place, revise, author)
        upstream = self.fleet.upstreams.get(place[1]) if place[0] == "servers" else None
        if upstream and not upstream.deferred:
            with trio.move_on_after(_FIRST_LIST_SECS):  # so that a client's next list has its tools
                await upstream.settled.wait()
        return created

    async def delete(self, place: ObjectKey, if_match: str | None, author: str) -> None:
        try:
            await self._edit(place, lambda: self._check_deletable(place, if_match), author)
        except ConfigError as error:  # a key in the state uses the group
            raise Conflict("; ".join(problem.message for problem in error.problems)) from None
        if place[0] == "servers":
            await self.database.write(pins.drop_server, place[1])
            await self.pins.sync()

    async def draft(
        self, place: ObjectKey, body: Json | None, if_match: str | None, *, only_new: bool
    ) -> tuple[MergedConfig, MergedConfig]:
        """The config as it is, and as `put` would leave it, or `delete` if there is no body."""
        await self.config_manager.catch_up()
        old, written = self.config_manager.merged, None
        if body is None:
            self._check_deletable(place, if_match)
        else:
            written = self._revised(place, body, if_match, only_new=only_new)
        return old, await trio.to_thread.run_sync(self.config_manager.merger.with_object, old, place, written)

    async def set_paused(self, place: ObjectKey, pause: bool) -> None:
        self.find(place)
        await self.sync.commit_and_apply(lambda db: console.set_paused(db, place[1], pause))

    def tools_of(self, place: ObjectKey) -> list[Json]:
        """Also those that the config switches off."""
        self.find(place)
        server_tools = self.fleet.catalog.servers.get(place[1])
        if server_tools is None:
            return []
        items = []
        for found in server_tools.source or ():
            tool, override = (
                server_tools.tools.get(found.name, found),
                server_tools.settings.override_for(
                    found.name, found.operation.method if found.operation else None
                ),
            )
            items.append(
                {
                    "name": tool.name,
                    "dotted": tool.dotted,
                    "description": tool.definition.get("description", ""),
                    "inputSchema": tool.definition["inputSchema"],
                    "annotations": tool.definition.get("annotations", {}),
                    "enabled": found.name in server_tools.tools,
                    "approver": (override.approver or "user") if override.approval else None,
                }
            )
        return items

    def _lookup(self, place: ObjectKey) -> tuple[Written, Path | None] | None:
        merged = self.config_manager.merged
        return (
            (merged.console[place].written, None) if place in merged.console else merged.file.written(*place)
        )

    def _items(self, section: str, names: list[str], stored: list[StoredKey]) -> list[Json]:
        if section != "key_groups":
            return [self._item((section, name)) | {"status": self.status((section, name))} for name in names]
        known = KnownTools(self.config_manager.config, listed_names(self.fleet))
        return [
            self._item((section, name)) | {"status": self._group_status(name, stored, known)}
            for name in names
        ]

    def _item(self, place: ObjectKey) -> Json:
        section, name = place
        written, file = self.find(place)
        return {
            "name": name,
            **patch.for_display(place, written, getattr(self.config_manager.config, section).get(name)),
            "source": "file" if file else "console",
            "file": str(file) if file else None,
            "etag": etag_of(self.config_manager.sealer, written),
        }

    def _problem_of(self, place: ObjectKey) -> str | None:
        built = self.config_manager.merged.console.get(place)
        return built.problem_summary if built and built.problems else None

    def _group_status(self, name: str, stored: list[StoredKey], known: KnownTools) -> Json:
        view, now = self.fleet.catalog.view(name), time.time()
        listed, tokens = listing_of(view)
        return {
            "keys": sum(key.group == name and key.status(now) != "revoked" for key in stored),
            "tools": sum(len(allowed.tools) for allowed in view.listed_servers),
            "listed": len(listed.keys() - view.builtins),
            "tokens": tokens,
            "reason": self._problem_of(("key_groups", name)),
            "unmatched": [found.pattern for found in known.unmatched_in_group(view.group.settings)],
        }

    def _revised(self, place: ObjectKey, body: Json, if_match: str | None, *, only_new: bool) -> Written:
        old = self._editable(place, if_match)
        if old is None:
            _check_new_name(place)
        elif only_new:
            raise Conflict(f"the {NOUNS[place[0]]} {place[1]!r} exists")
        return patch.apply_changes(place, old or {}, settable(place[1], body))

    def _check_deletable(self, place: ObjectKey, if_match: str | None) -> None:
        self.find(place)
        self._editable(place, if_match)
        for location, group in group_uses(self.config_manager.config):
            if ("key_groups", group) == place:
                user = f"the key {location[1]!r}" if location[0] == "access_keys" else f"{location[0]}.groups"
                raise Conflict(f"{user} in the config file still uses the group {group!r}")

    def _editable(self, place: ObjectKey, if_match: str | None) -> Written | None:
        for rival in name_clashes(place):
            if found := self._lookup(rival):
                what = f"the {NOUNS[rival[0]]} {rival[1]!r}"
                if found[1]:
                    raise Conflict(f"{what} belongs to the file {found[1]}; change it there")
                if rival != place:
                    raise Conflict(f"{what} has that name, and servers and APIs cannot share one")
        written = found[0] if (found := self._lookup(place)) else None
        check_match(if_match, None if written is None else etag_of(self.config_manager.sealer, written))
        return written

    async def _edit(self, place: ObjectKey, revise: Callable[[], Written | None], author: str) -> None:
        await self.config_manager.edit(place, revise, author)
        self.fleet.set_paused(self.config_manager.current.paused)
        await self.sync.broadcast()


def listing_of(view: GroupView) -> tuple[dict[str, Json], int]:
    """The tools as they would be sent, by name, and their cost in tokens."""
    encoded = view.listing(False)
    tools = {tool["name"]: tool for tool in jsonrpc.decode(encoded)["tools"]}
    return tools, tokens_in(len(encoded) - len('{"tools":}'))


def listed_names(fleet: Fleet) -> dict[str, list[str]]:
    """The tools of each upstream that has listed them, also those that are switched off or held back."""
    return {name: [t.name for t in up.tools] for name, up in fleet.upstreams.items() if up.tools is not None}


def _check_new_name(place: ObjectKey) -> None:
    check_name(place[1])
    if place[0] != "key_groups":
        try:
            TypeAdapter(values.ServerName).validate_python(place[1])
        except ValidationError as error:
            cause = error.errors()[0]["ctx"]["error"]
            raise invalid("name", str(cause), cause.fix) from None
