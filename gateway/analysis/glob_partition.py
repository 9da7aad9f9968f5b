"""Divides all possible names by which wildcard patterns they match, so that policies compare exactly."""

from collections import deque
from collections.abc import Collection, Iterable
from itertools import count

from gateway.policy.globs import glob_matches, is_exact

MAX_STATES = 20_000
MAX_CLASSES = 1_000

_State = frozenset[tuple[str, int]]  # each pattern that may still match, with the positions reached in it


class TooComplex(Exception):
    """The patterns need more states or classes than the limits allow."""


def partition(globs: Collection[str]) -> dict[frozenset[str], str]:
    """The classes of names that match the same patterns: each set of patterns, with its shortest name.

    It runs all the patterns as one automaton, breadth first. Raises TooComplex past its bounds.
    """
    used = set("".join(globs))
    other = next(letter for letter in map(chr, count(ord("a"))) if letter not in used)
    exact = [glob for glob in globs if is_exact(glob)]
    max_states, max_classes = MAX_STATES + sum(map(len, exact)), MAX_CLASSES + len(exact)
    found: dict[frozenset[str], str] = {}
    seen: set[_State] = set()
    pending = deque([(_epsilon_closure((glob, 0) for glob in globs), "")])
    while pending:
        state, name = pending.popleft()
        ahead = [(glob, at, glob[at]) for glob, at in state if at < len(glob)]
        for letter in [other, *sorted({symbol for _, _, symbol in ahead} - {"*", "?"})]:
            after = _epsilon_closure(
                (glob, at + (symbol != "*")) for glob, at, symbol in ahead if symbol in (letter, "*", "?")
            )
            if after not in seen:
                seen.add(after)
                pending.append((after, name + letter))
                found.setdefault(frozenset(glob for glob, at in after if at == len(glob)), name + letter)
        if len(seen) > max_states or len(found) > max_classes:
            raise TooComplex
    return found


def tool_globs(patterns: Iterable[str], server: str) -> set[str]:
    """The tool halves of those `server.tool` patterns that name this server."""
    halves = (pattern.partition(".") for pattern in patterns)
    return {tool or "*" for server_glob, _, tool in halves if glob_matches(server_glob, server)}


def describe_class(server: str, matched: frozenset[str]) -> str:
    """The names that match these patterns, such as `git.get_* & git.*_file`."""
    shown = [glob for glob in matched if is_exact(glob)] or matched - {"*"} or {"*"}
    return " & ".join(f"{server}.{glob}" for glob in sorted(shown))


def _epsilon_closure(positions: Iterable[tuple[str, int]]) -> _State:
    reached = set()
    for glob, at in positions:
        reached.add((glob, at))
        while glob[at : at + 1] == "*":
            at += 1
            reached.add((glob, at))
    # A pattern that has reached its closing star matches whatever follows, so drop its other positions.
    settled = {glob for glob, at in reached if at == len(glob) and glob.endswith("*")}
    return frozenset((glob, at) for glob, at in reached if glob not in settled or at >= len(glob) - 1)
