"""Running servers and APIs: pauses, restarts and timelines."""

from quart import Blueprint, request
from quart.typing import ResponseReturnValue

from gateway.admin.upstreams import UpstreamAdmin
from gateway.protocol.jsonrpc import Json
from gateway.reload.diff import NOUNS
from gateway.store.timeline import Event
from gateway.timestamps import iso
from gateway.web.admin.common import MAX_PAGE, current_principal, item_reply, page_size
from gateway.web.admin.models.base import LimitQuery, list_of
from gateway.web.admin.models.objects import object_models
from gateway.web.admin.models.upstreams import BreakerChange, TimelineEvent, Tool, UpstreamAction
from gateway.web.admin.operation import Operation


def add_routes(routes: Blueprint, upstreams: UpstreamAdmin, section: str) -> None:
    """`routes` is the blueprint of that section."""
    noun, item = NOUNS[section], object_models(section).item

    def action(summary: str) -> Operation:
        return Operation(summary, item, body=UpstreamAction, body_required=False)

    async def reply(name: str) -> ResponseReturnValue:
        [found] = await upstreams.with_full_status([await upstreams.objects.read_item((section, name))])
        return item_reply(found)

    @routes.post("/<name>/pause")
    @action(f"Stop listing and calling the {noun}")
    async def pause(name: str) -> ResponseReturnValue:
        await upstreams.set_paused((section, name), True, current_principal().name, await _reason())
        return await reply(name)

    @routes.post("/<name>/resume")
    @action(f"End the {noun}'s pause")
    async def resume(name: str) -> ResponseReturnValue:
        await upstreams.set_paused((section, name), False, current_principal().name, await _reason())
        return await reply(name)

    if section == "servers":

        @routes.post("/<name>/restart")
        @action("Restart the program, or reconnect to the server, in every process")
        async def restart(name: str) -> ResponseReturnValue:
            await upstreams.restart(name, current_principal().name, await _reason())
            return await reply(name)

    @routes.get("/<name>/tools")
    @Operation(f"List the {noun}'s tools", list_of(Tool), access="auditor")
    async def list_tools(name: str) -> Json:
        return {"items": upstreams.objects.tools_of((section, name))}

    @routes.get("/<name>/timeline")
    @Operation(
        "List changes of health and of the breaker, pauses and restarts, newest first",
        list_of(TimelineEvent),
        query=LimitQuery,
        access="auditor",
    )
    async def read_timeline(name: str) -> Json:
        return {"items": list(map(_describe, await upstreams.timeline_of((section, name), page_size(200))))}

    @routes.get("/<name>/breaker-history")
    @Operation(
        "List the breaker's changes, newest first",
        list_of(BreakerChange),
        query=LimitQuery,
        access="auditor",
    )
    async def read_breaker_history(name: str) -> Json:
        # Either path has always answered for either kind of upstream.
        place = "apis" if name in upstreams.objects.names("apis") else "servers", name
        events = await upstreams.timeline_of(place, page_size(MAX_PAGE), "breaker")
        return {"items": [{"at": iso(e.at), "state": e.state, "reason": e.reason} for e in events]}


async def _reason() -> object:
    """The body is optional. One that is no JSON object is ignored, since it must not hold up a pause."""
    body = await request.get_json(force=True, silent=True)
    return body.get("reason") if isinstance(body, dict) else None


def _describe(event: Event) -> Json:
    return {
        "at": iso(event.at),
        "kind": event.kind,
        "state": event.state,
        "reason": event.reason,
        "by": event.actor,
        "place": event.place,
    }
