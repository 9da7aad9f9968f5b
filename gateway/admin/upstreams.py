"""Running servers and APIs: their status in all processes, their timelines, pauses and restarts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import trio

from gateway.admin.objects import ObjectAdmin
from gateway.admin.validation import invalid
from gateway.cluster.bus import MessageBus, Rpc
from gateway.config.patch import ObjectKey
from gateway.errors import Conflict
from gateway.fleet import reports
from gateway.fleet.fleet import Fleet
from gateway.fleet.process_memory import resident_bytes
from gateway.fleet.restarts import Restarts, living_processes, wait_for_restart
from gateway.fleet.timeline import Timeline
from gateway.logs import printable
from gateway.protocol.jsonrpc import Json
from gateway.store import timeline
from gateway.store.db import Database

_RESTART_WAIT_SECS = 15
_NOT_RUNNING = {"last_failure": None, "last_answer_at": None, "processes": None}


@dataclass(frozen=True)
class UpstreamAdmin:
    """Acts on an upstream, and tells how it is doing, whichever process is asked."""

    database: Database
    objects: ObjectAdmin
    fleet: Fleet
    events: Timeline
    restarts: Restarts
    bus: MessageBus

    async def with_full_status(self, items: Sequence[Json]) -> list[Json]:
        """Each item's `status` is this process's. The copies that are returned have that of all processes."""
        names = {"names": [item["name"] for item in items if item["name"] in self.fleet.upstreams]}
        replies = await self.bus.ask_all("upstreams", names) if names["names"] else []
        replies.insert(0, await self.on_report_request(names))
        completed = []
        for item in items:
            found = [reply[item["name"]] for reply in replies if item["name"] in reply]
            own, combined = item["status"], reports.combine(found, time.time()) if found else _NOT_RUNNING
            status = own | combined | {"reason": combined.get("reason") or own["reason"]}
            completed.append(
                item | {"status": status | ({"state": "paused"} if own["state"] == "paused" else {})}
            )
        return completed

    async def on_report_request(self, content: Json, _: Rpc | None = None) -> Json:
        upstreams = [self.fleet.upstreams[name] for name in content["names"] if name in self.fleet.upstreams]
        queued = {upstream.name: self.fleet.limits[upstream.name].queued for upstream in upstreams}
        children = {child for upstream in upstreams for child in upstream.children}
        memory = await trio.to_thread.run_sync(resident_bytes, children) if children else {}
        return {up.name: reports.report_on(up, queued[up.name], memory) for up in upstreams}

    async def timeline_of(
        self, place: ObjectKey, limit: int, kind: timeline.Kind | None = None
    ) -> list[timeline.Event]:
        self.objects.find(place)
        await self.events.flush()
        return await self.database.read(timeline.newest, place[1], limit, kind)

    async def set_paused(self, place: ObjectKey, pause: bool, actor: str, reason: object) -> None:
        state, was_paused = "paused" if pause else "resumed", place[1] in self.fleet.paused
        event = timeline.Event(time.time(), place[1], "pause", state, _checked(reason), actor)
        await self.objects.set_paused(place, pause)
        if pause != was_paused or await self._is_new_reason(event):
            await self.database.write(timeline.append, [event])

    async def _is_new_reason(self, event: timeline.Event) -> bool:
        """A pause must not wait for its reason to be typed, so that may follow in a second request."""
        latest = await self.database.read(timeline.newest, event.server, 1, "pause")
        return event.reason not in ("", *(each.reason for each in latest))

    async def restart(self, name: str, actor: str, reason: object) -> None:
        """Returns once every process has listed the server's tools again, or failed to, or had its time."""
        self.objects.find(("servers", name))
        if name not in self.fleet.upstreams:
            raise Conflict(f"the server {name!r} is not running; its status says why")
        processes = await trio.to_thread.run_sync(living_processes, self.database)
        request = await self.database.write(
            timeline.request_restart, name, actor, _checked(reason), time.time()
        )
        self.restarts.look_now()  # the others notice at their next poll
        await wait_for_restart(self.database, name, request, processes, _RESTART_WAIT_SECS)


def _checked(reason: object) -> str:
    if not isinstance(reason, str | None) or len(reason or "") > timeline.MAX_REASON_LENGTH:
        raise invalid("reason", f"must be text of up to {timeline.MAX_REASON_LENGTH} characters")
    return printable((reason or "").strip())
