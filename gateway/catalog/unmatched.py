"""Patterns in the config that match no tool. A misspelt denial or approval leaves the tool that it meant open."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from gateway.config.model import Api, Config, KeyGroup, Server
from gateway.policy.acl import matches_any, names_server
from gateway.policy.globs import is_exact


class Unmatched(NamedTuple):
    """A pattern or a tag that matches nothing."""

    field: str  # relative to its group or server
    pattern: str
    noun: str = "tool"
    skips_approval: bool = False  # it is an exact name, and was meant to require approval


class KnownTools:
    """The tools that each upstream has listed. One that has not is taken to have any tool at all."""

    def __init__(self, config: Config, listed: Mapping[str, Collection[str]]) -> None:
        self._upstreams = config.upstreams
        self._tools = {name: set(listed[name]) for name in self._upstreams if name in listed}
        for name, settings in self._upstreams.items():
            # A rule may name an operation that is switched off for now.
            if isinstance(settings, Api) and name in self._tools:
                self._tools[name].update(filter(is_exact, settings.operations))
        self._matched: dict[str, bool] = {}

    def unmatched_in_group(self, group: KeyGroup) -> Iterator[Unmatched]:
        acl = group.mcp_tool_acl
        for name, patterns in (("allowed_tools", acl.allowed_tools), ("denied_tools", acl.denied_tools)):
            yield from (Unmatched(f"mcp_tool_acl.{name}", p) for p in patterns if not self._matches(p))
        for tag in acl.allowed_tags:
            if not any(tag in settings.tags for settings in self._upstreams.values()):
                yield Unmatched("mcp_tool_acl.allowed_tags", tag, "server's tag")
        for number, rule in enumerate(group.rules):
            for pattern in rule.tools:
                if not self._matches(pattern):
                    skips_approval = rule.action == "approve" and is_exact(pattern)
                    yield Unmatched(f"rules[{number}].tools", pattern, skips_approval=skips_approval)

    def unmatched_in_server(self, name: str) -> Iterator[Unmatched]:
        """An API has none: an operation that its document lacks is a config error."""
        if isinstance(settings := self._upstreams.get(name), Server) and name in self._tools:
            for pattern in settings.unmatched_overrides(self._tools[name]):
                skips_approval = bool(settings.tools[pattern].approval) and is_exact(pattern)
                yield Unmatched("tools", pattern, skips_approval=skips_approval)

    def describe(self, unmatched: Unmatched, server: str | None = None) -> str:
        """What is wrong, and the likely fix. `server` is the one whose own `tools` has the pattern."""
        text = f"{unmatched.pattern!r} matches no {unmatched.noun}"
        if unmatched.skips_approval:
            text += ", so it makes no call wait for approval"
        close = unmatched.noun == "tool" and self._closest(unmatched.pattern, server)
        return f"{text}. Did you mean {close!r}?" if close else f"{text}."

    def _closest(self, pattern: str, server: str | None) -> str | None:
        if server is not None:
            return _closest(pattern, self._tools[server])
        prefix, _, tool = pattern.partition(".")
        if prefix in self._tools:
            return (close := _closest(tool, self._tools[prefix])) and f"{prefix}.{close}"
        return (close := _closest(prefix, self._upstreams)) and f"{close}.{tool}"

    def _matches(self, pattern: str) -> bool:
        if pattern not in self._matched:
            self._matched[pattern] = pattern == "*" or any(
                self._matches_on(server, pattern)
                for server in self._upstreams
                if names_server([pattern], server)
            )
        return self._matched[pattern]

    def _matches_on(self, server: str, pattern: str) -> bool:
        tools, glob = self._tools.get(server), pattern.partition(".")[2]
        # A whole server may be granted for its prompts and resources alone.
        if tools is None or glob == "*" or glob in tools:
            return True
        return not is_exact(glob) and any(matches_any([pattern], server, tool) for tool in tools)


def _closest(word: str, choices: Collection[str]) -> str | None:
    return next(iter(get_close_matches(word, choices, n=1, cutoff=0.75)), None) if is_exact(word) else None
