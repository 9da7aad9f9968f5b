"""Servers, APIs and key groups, whoever owns them."""

import time
from collections.abc import Callable
from pathlib import Path

import trio
from pydantic import TypeAdapter, ValidationError

from gateway.config import editing, values
from gateway.config.editing import Place, Written
from gateway.errors import ConfigError, Conflict, NotFound
from gateway.policy.buckets import tokens_in
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.service import upkeep
from gateway.service.admin.assembly import group_uses, rivals
from gateway.service.admin.changes import NOUNS
from gateway.service.admin.common import check_match, check_name, etag_of, invalid, settable
from gateway.service.core import Core
from gateway.store import console, keys, pins
from gateway.store.keys import StoredKey
from gateway.tools.catalog import View

_FIRST_LIST_SECS = 1


def names(core: Core, section: str) -> list[str]:
    whole = core.configurator.current.whole
    return sorted({*getattr(whole.config, section), *whole.console_document.get(section, ())})


def _lookup(core: Core, place: Place) -> tuple[Written, Path | None] | None:
    whole = core.configurator.current.whole
    return (whole.console[place].written, None) if place in whole.console else whole.file.written(*place)


def find(core: Core, place: Place) -> tuple[Written, Path | None]:
    """The object as written, and its file unless the console owns it."""
    if (found := _lookup(core, place)) is None:
        raise NotFound(f"there is no {NOUNS[place[0]]} {place[1][:100]!r}")
    return found


async def list_items(core: Core, section: str) -> list[Json]:
    stored = await core.database.read(keys.all_keys) if section == "key_groups" else []
    return [_item(core, (section, name), stored) for name in names(core, section)]


async def read_item(core: Core, place: Place) -> Json:
    return _item(core, place, await core.database.read(keys.all_keys) if place[0] == "key_groups" else [])


def _item(core: Core, place: Place, stored: list[StoredKey]) -> Json:
    section, name = place
    written, file = find(core, place)
    return {
        "name": name,
        **editing.shown(place, written, getattr(core.config, section).get(name)),
        "source": "file" if file else "console",
        "file": str(file) if file else None,
        "etag": etag_of(core, written),
        "status": _group_status(core, name, stored) if section == "key_groups" else status(core, place),
    }


def _trouble(core: Core, place: Place) -> str | None:
    built = core.configurator.current.whole.console.get(place)
    return built.trouble if built and built.problems else None


def status(core: Core, place: Place) -> Json:
    name, trouble = place[1], _trouble(core, place)
    upstream = core.fleet.upstreams.get(name)
    if upstream is None:
        state = "unhealthy" if trouble else "disabled"
        idle = {"detail": "", "tools": 0, "breaker": "closed", "in_flight": 0, "queued": 0}
        return {"state": state, "reason": trouble, **idle, "held_tools": 0, "unmatched_tools": []}
    if upstream.state == "circuit_open":
        trouble = upstream.health.breaker_reason
    elif upstream.problem:
        trouble = f"It {upstream.problem}"
    listed = upstream.tools
    return {
        "state": "paused" if name in core.fleet.paused else upstream.state,
        "reason": trouble,
        "detail": upstream.connector.detail,
        "tools": len(core.fleet.catalog.shelves[name].tools),
        "held_tools": core.pins.held_count(name),
        "breaker": upstream.health.breaker.state,
        "in_flight": upstream.calls_in_flight,
        "queued": core.fleet.throttles[name].queued,
        "unmatched_tools": []
        if listed is None
        else upstream.settings.unmatched_overrides(t.name for t in listed),
    }


def listing_of(view: View) -> tuple[dict[str, Json], int]:
    """The tools as they would be sent, by name, and their cost in tokens."""
    encoded = view.listing(False)
    tools = {tool["name"]: tool for tool in jsonrpc.decode(encoded)["tools"]}
    return tools, tokens_in(len(encoded) - len('{"tools":}'))


def _group_status(core: Core, name: str, stored: list[StoredKey]) -> Json:
    view, now = core.fleet.catalog.view(name), time.time()
    listed, tokens = listing_of(view)
    return {
        "keys": sum(key.group == name and key.status(now) != "revoked" for key in stored),
        "tools": sum(len(share.offers) for share in view.listed_shares),
        "listed": len(listed.keys() - view.builtins),
        "tokens": tokens,
        "reason": _trouble(core, ("key_groups", name)),
    }


def _editable(core: Core, place: Place, if_match: str | None) -> Written | None:
    for rival in rivals(place):
        if found := _lookup(core, rival):
            what = f"the {NOUNS[rival[0]]} {rival[1]!r}"
            if found[1]:
                raise Conflict(f"{what} belongs to the file {found[1]}; change it there")
            if rival != place:
                raise Conflict(f"{what} has that name, and servers and APIs cannot share one")
    written = found[0] if (found := _lookup(core, place)) else None
    check_match(if_match, None if written is None else etag_of(core, written))
    return written


def _check_new_name(place: Place) -> None:
    check_name(place[1])
    if place[0] != "key_groups":
        try:
            TypeAdapter(values.ServerName).validate_python(place[1])
        except ValidationError as error:
            cause = error.errors()[0]["ctx"]["error"]
            raise invalid("name", str(cause), cause.fix) from None


async def put(core: Core, place: Place, body: Json, if_match: str | None, *, only_new: bool = False) -> bool:
    """Returns whether the object is new."""
    created = False

    def revise() -> Written:
        nonlocal created
        old = _editable(core, place, if_match)
        if created := old is None:
            _check_new_name(place)
        elif only_new:
            raise Conflict(f"the {NOUNS[place[0]]} {place[1]!r} exists")
        return editing.revised(place, old or {}, settable(place[1], body))

    await _edit(core, place, revise)
    upstream = core.fleet.upstreams.get(place[1]) if place[0] == "servers" else None
    if upstream and not upstream.deferred:
        with trio.move_on_after(_FIRST_LIST_SECS):  # so that a client's next list has its tools
            await upstream.settled.wait()
    return created


async def delete(core: Core, place: Place, if_match: str | None) -> None:
    def revise() -> None:
        find(core, place)
        _editable(core, place, if_match)
        for location, group in group_uses(core.config):
            if ("key_groups", group) == place:
                user = "jwt.groups" if location[0] == "jwt" else f"the key {location[1]!r}"
                raise Conflict(f"{user} in the config file still uses the group {group!r}")

    try:
        await _edit(core, place, revise)
    except ConfigError as error:  # a key in the state uses the group
        raise Conflict("; ".join(problem.message for problem in error.problems)) from None
    if place[0] == "servers":
        await core.database.write(pins.drop_server, place[1])
        await core.pins.sync()


async def _edit(core: Core, place: Place, revise: Callable[[], Written | None]) -> None:
    await core.configurator.edit(place, revise)
    core.fleet.set_paused(core.configurator.current.paused)
    await upkeep.spread(core)


async def set_paused(core: Core, place: Place, pause: bool) -> None:
    find(core, place)
    await upkeep.amend(core, lambda db: console.set_paused(db, place[1], pause))


def tools_of(core: Core, place: Place) -> list[Json]:
    """Also those that the config switches off."""
    find(core, place)
    shelf = core.fleet.catalog.shelves.get(place[1])
    if shelf is None:
        return []
    items = []
    for found in shelf.source or ():
        tool, override = shelf.tools.get(found.name, found), shelf.settings.override_for(found.name)
        items.append(
            {
                "name": tool.name,
                "dotted": tool.dotted,
                "description": tool.definition.get("description", ""),
                "inputSchema": tool.definition["inputSchema"],
                "annotations": tool.definition.get("annotations", {}),
                "enabled": found.name in shelf.tools,
                "approver": (override.approver or "user") if override.approval else None,
            }
        )
    return items
