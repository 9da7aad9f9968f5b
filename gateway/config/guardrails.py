"""The config of detectors and outside checks."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from gateway.config import values
from gateway.config.section import Conflicts, Section, entries_of
from gateway.config.values import Invalid

BUILT_IN_DETECTORS = ("secrets", "payment_cards", "ibans", "us_ssns", "emails")

Stage = Literal["arguments", "result"]


def _detector_name(name: str) -> str:
    if name in BUILT_IN_DETECTORS:
        raise Invalid("a built-in detector has this name", "rename it; a group can use both")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise Invalid("a detector's name takes up to 64 letters, digits, _ and -")
    return name


def _detector_pattern(pattern: str) -> str:
    from gateway.redaction.scanner import pattern_problem  # loads RE2

    if problem := pattern_problem(pattern):
        raise Invalid(problem, r"write it like 'E-\d{6}', with no lookaround or backreference")
    return pattern


DetectorName = Annotated[str, AfterValidator(_detector_name)]
DetectorPattern = Annotated[str, AfterValidator(_detector_pattern)]


class Check(Section):
    """An outside service that judges arguments or results."""

    url: values.Endpoint
    secret: values.Token | None = None
    stages: tuple[Stage, ...] = Field(default=("arguments", "result"), min_length=1)
    timeout_secs: values.Seconds = 5
    ca_file: values.CaFile | None = None


def undefined_names(config: Mapping[str, Any]) -> Conflicts:
    """The detectors and checks that key groups name, and that do not exist."""
    detectors = [*BUILT_IN_DETECTORS, *map(str, entries_of(config.get("detectors")))]
    checks = list(map(str, entries_of(config.get("checks"))))
    for group, settings in entries_of(config.get("key_groups")).items():
        for field, kind, known in (
            ("redact", "detector", detectors),
            ("refuse", "detector", detectors),
            ("checks", "check", checks),
        ):
            names = entries_of(settings).get(field)
            for name in names if isinstance(names, list | tuple) else ():
                if isinstance(name, str) and name not in known:
                    close = get_close_matches(name, known, n=1)
                    fix = (
                        f"did you mean '{close[0]}'?"
                        if close
                        else f"define it under {kind}s, in the config file"
                    )
                    yield ("key_groups", group, field), Invalid(f"there is no {kind} {name!r}", fix)
