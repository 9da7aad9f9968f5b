"""Trying things out: a connection, a key group, or a call as some key."""

import time

import trio

from gateway.config import editing
from gateway.config.editing import Place
from gateway.config.model import KeyGroup
from gateway.errors import Conflict
from gateway.policy.buckets import tokens_in
from gateway.protocol import jsonrpc, revisions
from gateway.protocol.jsonrpc import Json
from gateway.service.admin import access
from gateway.service.admin.assembly import Built
from gateway.service.admin.common import invalid, settable
from gateway.service.admin.objects import listing_of
from gateway.service.core import Core
from gateway.service.fleet import Fleet
from gateway.service.keyring import Caller
from gateway.service.request import Request
from gateway.service.tripwire import Tripwire
from gateway.tools.catalog import View
from gateway.tools.shelf import Group

PLAYGROUND_METHODS = ("tools/list", "tools/search", "tools/call")
_TRIAL = "connection-test"
_PATIENCE_SECS = 15


async def _draft(core: Core, place: Place, old: Json, body: Json) -> Built:
    configurator = core.configurator
    written = editing.revised(place, old, settable(body.get("name", ""), body))
    file = configurator.current.whole.file
    return await trio.to_thread.run_sync(configurator.assembler.checked, file, place, written)


async def try_connection(core: Core, body: Json) -> Json:
    stored = core.configurator.current.whole.console.get(("servers", str(body.get("name"))))
    built = await _draft(
        core, ("servers", _TRIAL), stored.written if stored else {}, body | {"enabled": True}
    )
    config = core.config.model_copy(
        update={"servers": {_TRIAL: built.settings}, "apis": {}, "key_groups": {}}
    )
    fleet = Fleet()
    async with trio.open_nursery() as nursery:
        await nursery.start(fleet.run, config, {_TRIAL: built.rest} if built.rest else {})
        upstream = fleet.upstreams[_TRIAL]
        problem = f"did not answer within {_PATIENCE_SECS} s"
        with trio.move_on_after(_PATIENCE_SECS):
            upstream.wake()
            await upstream.settled.wait()
            if not upstream.problem:
                await upstream.health.check_now()
            problem = upstream.problem or ""
        tools = [
            {"name": t.name, "description": t.definition.get("description", "")} for t in upstream.tools or ()
        ]
        detail = upstream.connector.detail
        fleet.stop()
    return {
        "ok": not problem,
        "reason": f"It {problem}" if problem else None,
        "detail": detail,
        "tools": tools,
    }


async def preview(core: Core, body: Json) -> Json:
    settings = (await _draft(core, ("key_groups", "preview"), {}, body)).settings
    assert isinstance(settings, KeyGroup)
    catalog, group = core.fleet.catalog, Group(settings)
    listed, tokens = listing_of(View(catalog, group))
    whole_tokens = tokens
    if settings.context_budget_tokens is not None:
        unlimited = Group(settings.model_copy(update={"context_budget_tokens": None}))
        whole_tokens = listing_of(View(catalog, unlimited))[1]
    rows = []
    for shelf in catalog.shelves.values():
        offers = shelf.share(group).offers
        for tool in shelf.tools.values():
            decision, offer = (
                group.acl.decide(shelf.name, tool.name, shelf.settings.tags),
                offers.get(tool.name),
            )
            sent = listed.get(offer.name) if offer else None
            rows.append(
                {
                    "server": shelf.name,
                    "tool": tool.name,
                    "name": offer.name if offer else tool.dotted,
                    "allowed": decision.allowed,
                    "field": decision.field,
                    "pattern": decision.pattern,
                    "listed": sent is not None,
                    "described": sent is not None
                    and ("description" in sent) == ("description" in tool.definition),
                    "tokens": tokens_in(len(jsonrpc.encode(sent or tool.definition))),
                }
            )
    return {
        "tools": rows,
        "tokens": tokens,
        "whole_tokens": whole_tokens,
        "budget": settings.context_budget_tokens,
    }


class _Spectator:
    """A client that takes nothing but the response."""

    streams = False

    def __init__(self) -> None:
        self.gone = Tripwire()

    def send(self, message: bytes) -> None:
        pass

    def notify(self, message: Json) -> None:
        pass


async def play(core: Core, body: Json) -> Json:
    name, method, params = body.get("key"), body.get("method"), body.get("params")
    if not isinstance(name, str):
        raise invalid("key", "must be the name of an access key")
    if method not in PLAYGROUND_METHODS:
        raise invalid("method", f"must be one of {', '.join(PLAYGROUND_METHODS)}")
    if not isinstance(params, dict | None):
        raise invalid("params", "must be an object")
    key = await access.find(core, name)
    if core.keyring.current(key.digest) is None:
        raise Conflict(f"the key {name!r} is {key.status(time.time())}")
    caller = Caller(key.digest, f"{name} (playground)", key.group, key.expires_at)
    request = Request(
        1, str(method), params or {}, revisions.NEWEST_LEGACY, {}, caller, None, {}, _Spectator()
    )
    began = time.perf_counter()
    reply = jsonrpc.decode((await core.methods.answer(request))[1], max_depth=600)
    outcome = {part: reply[part] for part in ("result", "error") if part in reply}
    return outcome | {"duration_ms": round((time.perf_counter() - began) * 1000, 2)}
