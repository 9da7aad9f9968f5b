"""Shows who holds which labels, and clears them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.auth.principal import Principal
from gateway.calls.label_registry import LabelRegistry
from gateway.logs import printable
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.store.labels import LabelRow
from gateway.timestamps import iso

log = logging.getLogger("gateway")

_MOST_SOURCES = 10


@dataclass(frozen=True)
class LabelAdmin:
    """The labels that keys and people hold, as the console shows them."""

    registry: LabelRegistry
    config_manager: ConfigManager

    async def holders(self, search: str, limit: int) -> list[Json]:
        """Those who were given labelled content last come first."""
        by_holder: dict[str, list[LabelRow]] = {}
        for row in _newest_first(await self.registry.newest(limit, search)):
            by_holder.setdefault(row.holder, []).append(row)
        return [
            {"id": holder, "name": rows[0].name, "labels": self._describe(rows)}
            for holder, rows in by_holder.items()
        ]

    async def of(self, holder: str) -> list[Json]:
        return self._describe(_newest_first(await self.registry.rows_of(holder)))

    async def clear(self, holder: str, label: str | None, by: Principal) -> list[Json]:
        """Returns what the holder still has: other labels, and any that it was given again meanwhile."""
        if rows := await self.registry.clear(holder, label):
            cleared = ", ".join(sorted({row.label for row in rows}))
            log.info("%s cleared the labels of %s: %s", printable(by.name), printable(rows[0].name), cleared)
        return await self.of(holder)

    def _describe(self, rows: list[LabelRow]) -> list[Json]:
        label_secs = self.config_manager.config.limits.label_secs
        by_label: dict[str, list[LabelRow]] = {}
        for row in rows:
            by_label.setdefault(row.label, []).append(row)
        return [
            {
                "label": label,
                "expires_at": iso(max(row.covers_until for row in own) + label_secs),
                "sources": [{"source": r.source, "at": iso(r.delivered_at)} for r in own[:_MOST_SOURCES]],
            }
            for label, own in sorted(by_label.items())
        ]


def _newest_first(rows: Iterable[LabelRow]) -> list[LabelRow]:
    return sorted(rows, key=lambda row: (-row.delivered_at, row.source))
