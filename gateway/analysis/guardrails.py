"""What `explain` and `check --against` say of a group's `redact`, `refuse` and `checks`."""

from collections.abc import Iterator, Mapping

from gateway.config.model import Config, KeyGroup
from gateway.offload import pool
from gateway.protocol.jsonrpc import Json


async def refusal_of(
    config: Config, groups: Mapping[str, KeyGroup], arguments: Json
) -> tuple[str, str] | None:
    """The first group that refuses these arguments, and the detector that matches."""
    for name, group in groups.items():
        if group.refuse:
            from gateway.calls.detection import Detection  # loads RE2

            try:
                found = await Detection(group.refuse, config.detectors).in_data("explain", arguments)
            except pool.JobFailed:
                return name, group.refuse[0]
            if found:
                return name, found.detectors[0]
    return None


def describe(config: Config, group: KeyGroup, *, has_arguments: bool) -> Iterator[str]:
    """What else may stop or change a call that the rules allow. No check is asked."""
    if group.refuse and not has_arguments:
        yield f"It is refused if its arguments match {' or '.join(group.refuse)}."
    for name in dict.fromkeys(group.checks):
        yield f"The check {name} judges its {' and '.join(config.checks[name].stages)}."
    if group.redact:
        yield f"Matches of {' and '.join(group.redact)} are redacted in what it returns."


def guardrail_changes(
    old: tuple[Config, KeyGroup], new: tuple[Config, KeyGroup]
) -> Iterator[tuple[bool, str]]:
    """Each change, and whether it widens. Another pattern or address may let anything through."""
    before, after = _effects(*old), _effects(*new)
    for effect, definition in before.items():
        if effect not in after:
            yield True, f"no longer {effect}"
        elif after[effect] != definition:
            yield True, f"{effect}, whose definition changes"
    yield from ((False, f"now {effect}") for effect in after if effect not in before)


def _effects(config: Config, group: KeyGroup) -> dict[str, object]:
    effects: dict[str, object] = {f"redacts {name}": config.detectors.get(name) for name in group.redact}
    effects |= {f"refuses {name}": config.detectors.get(name) for name in group.refuse}
    for name in group.checks:
        check = config.checks.get(name)
        for stage in check.stages if check else ("arguments", "result"):
            subject = "results" if stage == "result" else stage
            effects[f"has its {subject} checked by {name}"] = check and check.url
    return effects
