"""Connects to a server or an API with the settings that saving would give it. Nothing is saved."""

import trio

from gateway.admin.drafts import build_draft
from gateway.fleet.fleet import Fleet
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.upstream.rest import RestConnector
from gateway.upstream.upstream import Upstream

_TRIAL = "connection-test"
_TIMEOUT_SECS = 15


async def try_connection(config_manager: ConfigManager, section: str, body: Json) -> Json:
    """With the `name` of a stored object, the body is a change to that one, as in a PUT."""
    await config_manager.catch_up()
    stored = config_manager.merged.console.get((section, str(body.get("name"))))
    old = stored.written if stored else {}
    built = await build_draft(config_manager, (section, _TRIAL), old, body | {"enabled": True})
    alone: Json = {"servers": {}, "apis": {}, "key_groups": {}, section: {_TRIAL: built.settings}}
    config, fleet = config_manager.config.model_copy(update=alone), Fleet()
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
        verdict = _verdict(upstream, problem)
        fleet.stop()
    return verdict


def _verdict(upstream: Upstream, problem: str) -> Json:
    # Set only for a REST API with no health path, which is sent HEAD.
    status = upstream.connector.probe_status if isinstance(upstream.connector, RestConnector) else None
    note = None
    if upstream.needs_account:
        whose = "your own on My access" if upstream.is_per_person else "one on its page"
        problem = f"answers, but needs an account, and a test uses none. Save it, and then connect {whose}"
    elif problem:
        pass
    elif status == 401:
        problem = "answered HTTP 401: it does not accept the gateway's credentials"
    elif upstream.settings.credential and upstream.rest:
        note = "It can be reached. A test uses no account, so only a call shows whether one works"
    elif status:
        note = (
            f"It answered HTTP {status} to a HEAD of its address, which shows only that it can be reached. "
            "To test the credentials too, give it a health check path that needs them"
        )
    return {
        "ok": not problem,
        "needs_account": upstream.needs_account,
        "reason": f"It {problem}" if problem else None,
        "note": note,
        "detail": upstream.connector.detail,
        "tools": [
            {"name": tool.name, "description": tool.definition.get("description", "")}
            for tool in upstream.tools or ()
        ],
    }
