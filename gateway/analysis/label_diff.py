"""How labels differ between two configs. A label that is lost lets calls past the rules that name it."""

from collections.abc import Iterator
from itertools import product

from gateway.analysis.glob_partition import TooComplex, describe_class, partition
from gateway.analysis.group_diff import Change
from gateway.config.model import Config, Rule, UpstreamSettings
from gateway.policy.globs import globs_overlap
from gateway.policy.labels import Labels


def label_changes(old: Config, new: Config) -> Iterator[Change]:
    loosening = _loosening_labels(new)
    before, after = old.upstreams, new.upstreams
    for name in sorted(before.keys() & after.keys()):
        if before[name].enabled and after[name].enabled:
            yield from _upstream_changes(name, before[name], after[name], loosening)
    for name, settings in sorted(after.items()):
        if settings.enabled and not (name in before and before[name].enabled):
            yield from _changes(name, frozenset(), settings.labels_for() & loosening, loosening)
    was, now = old.limits.label_secs, new.limits.label_secs
    if was != now and any(rule.after for group in new.key_groups.values() for rule in group.rules):
        yield Change(now < was or bool(loosening), f"limits.label_secs goes from {was:g} to {now:g}")


def _upstream_changes(
    name: str, old: UpstreamSettings, new: UpstreamSettings, loosening: Labels
) -> Iterator[Change]:
    sides = [
        {glob: entry.labels for glob, entry in s.tool_entries.items() if entry.labels} for s in (old, new)
    ]
    if (old.labels, sides[0]) == (new.labels, sides[1]):
        return
    try:
        examples = partition({"*", *sides[0], *sides[1]})
    except TooComplex:
        yield Change(True, f"{name} has patterns that are too intricate to compare, so it may lose labels")
        return
    reported: list[tuple[frozenset[str], Labels]] = []
    for matched in sorted(examples, key=lambda matched: (len(matched), sorted(matched))):
        was, now = old.labels_for(examples[matched]), new.labels_for(examples[matched])
        # A change to a broader set of names is not repeated for its parts.
        said = frozenset[str]().union(*(changed for broad, changed in reported if broad <= matched))
        reported.append((matched, was ^ now))
        yield from _changes(describe_class(name, matched), was - said, now - said, loosening)


def _changes(subject: str, was: Labels, now: Labels, loosening: Labels) -> Iterator[Change]:
    for label in sorted(was - now):
        yield Change(True, f"{subject} loses the label {label}")
    for label in sorted(now - was):
        effect = ", for which a rule may let more through" if label in loosening else ""
        yield Change(label in loosening, f"{subject} gains the label {label}{effect}")


def _loosening_labels(config: Config) -> Labels:
    """Those with which a call may match a rule that skips a later, stricter one."""
    return frozenset(
        label
        for group in config.key_groups.values()
        for position, rule in enumerate(group.rules)
        if rule.after and any(_may_skip_stricter(rule, later) for later in group.rules[position + 1 :])
        for label in rule.after
    )


def _may_skip_stricter(rule: Rule, later: Rule) -> bool:
    if rule.action == "deny" or later.action == "allow":
        return False
    asks = [(each.approver or "console", set(each.approvers or ())) for each in (rule, later)]
    if rule.action == later.action and (asks[0] == asks[1] or asks[0] == ("console", set())):
        return False
    return any(
        all(map(globs_overlap, _halves(first), _halves(second)))
        for first, second in product(rule.tools, later.tools)
    )


def _halves(pattern: str) -> tuple[str, str]:
    server, _, tool = pattern.partition(".")
    return server, tool or "*"
