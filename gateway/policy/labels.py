"""The labels that a caller holds for what they have read, and how that is put into words."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

Labels = frozenset[str]
NO_LABELS: Labels = frozenset()

# `check` and the console know these two by name. To the rules they are labels like any other.
UNTRUSTED, PRIVATE = "untrusted", "private"

_SOURCES_PER_LABEL = 3
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


class Delivery(NamedTuple):
    """A caller was given content with this label."""

    label: str
    source: str  # `server.tool`; or `server` alone, for its prompts, resources and messages between calls
    at: float


Deliveries = tuple[Delivery, ...]


def labels_in(deliveries: Iterable[Delivery]) -> Labels:
    return frozenset([delivery.label for delivery in deliveries])


def latest(deliveries: Iterable[Delivery], labels: Collection[str]) -> Deliveries:
    """The newest few sources of each of these labels, newest first."""
    by_label: dict[str, dict[str, Delivery]] = {label: {} for label in labels}
    for delivery in sorted(deliveries, key=_newest_first):
        sources = by_label.get(delivery.label)
        if sources is not None and len(sources) < _SOURCES_PER_LABEL:
            sources.setdefault(delivery.source, delivery)
    return tuple(sorted((d for sources in by_label.values() for d in sources.values()), key=_newest_first))


def _newest_first(delivery: Delivery) -> tuple[float, str, str]:
    return -delivery.at, delivery.source, delivery.label


def ago(secs: float) -> str:
    for unit, length in _UNITS:
        if (count := int(secs // length)) >= 1:
            number = _NUMBERS[count - 1] if count <= len(_NUMBERS) else count
            return f"{number} {unit}{'' if count == 1 else 's'} ago"
    return "less than a minute ago"
