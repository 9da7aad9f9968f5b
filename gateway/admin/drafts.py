"""Trying an object before it is saved: its settings as they would be, and a server's connection."""

import trio

from gateway.admin.validation import settable
from gateway.config import patch
from gateway.config.patch import ObjectKey
from gateway.fleet.fleet import Fleet
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.reload.merge import ConsoleObject

_TRIAL = "connection-test"
_TIMEOUT_SECS = 15


async def build_draft(
    config_manager: ConfigManager, place: ObjectKey, old: Json, body: Json
) -> ConsoleObject:
    written = patch.apply_changes(place, old, settable(body.get("name", ""), body))
    file = config_manager.merged.file
    return await trio.to_thread.run_sync(config_manager.merger.build_or_raise, file, place, written)


async def try_connection(config_manager: ConfigManager, body: Json) -> Json:
    stored = config_manager.merged.console.get(("servers", str(body.get("name"))))
    built = await build_draft(
        config_manager, ("servers", _TRIAL), stored.written if stored else {}, body | {"enabled": True}
    )
    config = config_manager.config.model_copy(
        update={"servers": {_TRIAL: built.settings}, "apis": {}, "key_groups": {}}
    )
    fleet = Fleet()
    async with trio.open_nursery() as nursery:
        await nursery.start(fleet.run, config, {_TRIAL: built.rest} if built.rest else {})
        upstream = fleet.upstreams[_TRIAL]
        problem = f"did not answer within {_TIMEOUT_SECS} s"
        with trio.move_on_after(_TIMEOUT_SECS):
            upstream.wake()
            await upstream.settled.wait()
            if not upstream.problem:
                await upstream.health.check_now()
            problem = upstream.problem or ""
        tools = [
            {"name": t.name, "description": t.definition.get("description", "")} for t in upstream.tools or ()
        ]
        detail, needs_account = upstream.connector.detail, upstream.needs_account
        fleet.stop()
    if needs_account:
        whose = "your own on My access" if upstream.is_per_person else "one on its page"
        problem = f"answers, but needs an account, and a test uses none. Save it, and then connect {whose}"
    return {
        "ok": not problem,
        "needs_account": needs_account,
        "reason": f"It {problem}" if problem else None,
        "detail": detail,
        "tools": tools,
    }
