"""Which labels the config puts on each source of content."""

from collections.abc import Mapping

from gateway.config.model import UpstreamSettings
from gateway.policy.labels import NO_LABELS, Labels


class LabelTable:
    """The labels of one config. It needs no tool list, so it also knows a disabled or unlisted server."""

    def __init__(self, upstreams: Mapping[str, UpstreamSettings]) -> None:
        self._upstreams = {name: settings for name, settings in upstreams.items() if settings.labels_for()}
        self._known: dict[str, Labels] = {}

    def of(self, source: str) -> Labels:
        """`source` is as in a `Delivery`, and never a name that a caller made up."""
        if not self._upstreams:
            return NO_LABELS
        if (labels := self._known.get(source)) is None:
            server, _, tool = source.partition(".")
            settings = self._upstreams.get(server)
            labels = self._known[source] = settings.labels_for(tool or None) if settings else NO_LABELS
        return labels
