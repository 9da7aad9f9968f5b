"""The gateway at a glance."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gateway import __version__
from gateway.admin.upstreams import UpstreamAdmin
from gateway.calls.client_sessions import ClientSessions
from gateway.errors import UsageError
from gateway.policy.rate_limit import tokens_in
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.store import console, result_sizes, traffic
from gateway.store.db import Database
from gateway.store.traffic import TrafficRow
from gateway.timestamps import iso

_LARGEST_TOOLS = 10


@dataclass(frozen=True)
class Overview:
    """Gathers the figures of the console's first page."""

    database: Database
    config_manager: ConfigManager
    upstreams: UpstreamAdmin
    sessions: ClientSessions

    async def read(self, span: str) -> Json:
        if span not in traffic.RANGES:
            raise UsageError(f"range must be one of {', '.join(traffic.RANGES)}")
        step, count = traffic.RANGES[span]
        now = time.time()
        start = (int(now) // step - count + 1) * step
        by_time: dict[int, list[TrafficRow]] = defaultdict(list)
        by_server: dict[str, list[TrafficRow]] = defaultdict(list)
        for row in await self.database.read(traffic.since, step, start):
            (by_server[row.server] if row.band == traffic.NO_BAND else by_time[row.at]).append(row)
        pending, unknown = await self.database.read(console.approval_counts, now)
        config_manager = self.config_manager
        merged = config_manager.merged
        return {
            "version": __version__,
            "revision": config_manager.current.revision,
            "file": str(merged.file.path) if merged.file.path else None,
            "reload_failure": config_manager.failure,
            "restart_needed": config_manager.restart_needed,
            "pending_approvals": pending,
            "unknown_approvals": unknown,
            "sessions": len(self.sessions),
            "console_variables": self.config_manager.config.console_variables,
            "totals": _figures([row for rows in by_time.values() for row in rows]),
            "step_secs": step,
            "series": [
                {"at": iso(at), **_figures(by_time[at])} for at in range(start, start + step * count, step)
            ],
            "servers": await self.upstreams.with_full_status(
                [
                    {
                        "name": name,
                        "kind": kind,
                        "source": "console" if (section, name) in merged.console else "file",
                        "status": self.upstreams.objects.status((section, name)),
                        **_counts(by_server[name]),
                    }
                    for section, kind in (("servers", "server"), ("apis", "api"))
                    for name in self.upstreams.objects.names(section)
                ]
            ),
            **await self._result_sizes(step, start),
        }

    async def _result_sizes(self, step: int, start: int) -> Json:
        largest = await self.database.read(result_sizes.largest, step, start, _LARGEST_TOOLS)
        return {
            "saved_tokens": tokens_in(
                max(0, await self.database.read(result_sizes.saved_bytes, step, start))
            ),
            "largest_tools": [
                {
                    "tool": tool,
                    "results": calls,
                    "tokens": tokens_in(returned),
                    "saved_tokens": tokens_in(saved),
                }
                for tool, calls, returned, saved in largest
            ],
        }


def _counts(rows: Sequence[TrafficRow]) -> Json:
    calls = sum(row.calls for row in rows)
    mean = round(sum(row.total_ms for row in rows) / calls, 2) if calls else None
    return {"calls": calls, "errors": sum(row.errors for row in rows), "mean_ms": mean}


def _figures(rows: Sequence[TrafficRow]) -> Json:
    """The 95th percentile is the mean of the band of durations that holds it."""
    counts, seen = _counts(rows), 0
    for row in sorted(rows, key=lambda row: row.band):
        if (seen := seen + row.calls) * 100 >= counts["calls"] * 95:
            return counts | {"p95_ms": _counts([same for same in rows if same.band == row.band])["mean_ms"]}
    return counts | {"p95_ms": None}
