"""A key group's tool list as it is, or as it would be once the group is saved."""

from collections.abc import Iterator

import trio

from gateway.admin.drafts import build_draft
from gateway.admin.objects import listed_names, listing_of
from gateway.analysis.exposure import Exposure, assess
from gateway.catalog.catalog import Catalog, GroupView
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import Tool
from gateway.catalog.unmatched import KnownTools
from gateway.config.model import Config, KeyGroup
from gateway.errors import NotFound
from gateway.fleet.fleet import Fleet
from gateway.pacing import Steps, run_in_slices
from gateway.policy.rate_limit import tokens_in
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager

_MOST_ARGUMENTS = 200


async def preview(config_manager: ConfigManager, fleet: Fleet, body: Json) -> Json:
    """Of a group with the fields in `body`."""
    settings = (await build_draft(config_manager, ("key_groups", "preview"), {}, body)).settings
    assert isinstance(settings, KeyGroup)
    return await _describe(config_manager.config, fleet, settings)


async def preview_saved(config: Config, fleet: Fleet, name: str) -> Json:
    """A group of the config file may use variables that a draft may not."""
    if name not in config.key_groups:
        raise NotFound(f"there is no key group {name[:100]!r}")
    return await _describe(config, fleet, config.key_groups[name])


async def _describe(config: Config, fleet: Fleet, settings: KeyGroup) -> Json:
    checks_results = config.checks_results_of(settings)
    group, catalog = GroupPolicy(settings, checks_results=checks_results), fleet.catalog
    listed, tokens = await _listing(catalog, group)
    whole_tokens = tokens
    if settings.context_budget_tokens is not None:
        unlimited = settings.model_copy(update={"context_budget_tokens": None})
        _, whole_tokens = await _listing(catalog, GroupPolicy(unlimited, checks_results=checks_results))
    rows: list[Json] = []
    arguments: list[set[str]] = [set() for _ in settings.rules]

    def describe_tools() -> Steps:
        for server_tools in catalog.servers.values():
            for tool in server_tools.tools.values():
                rows.append(_row(group, server_tools, tool, listed))
                for _, rules in group.rules_for(tool.server, tool.name):
                    for number, _ in rules:
                        arguments[number].update(_argument_names(tool))
                yield

    await run_in_slices(describe_tools())
    await run_in_slices(assess(config, group, catalog.servers.values(), exposure := Exposure()))
    known = KnownTools(config, listed_names(fleet))
    return {
        "tools": rows,
        "tokens": tokens,
        "whole_tokens": whole_tokens,
        "budget": settings.context_budget_tokens,
        "unavailable": sorted(catalog.hidden),
        "unmatched": await trio.to_thread.run_sync(list, _unmatched(known, settings)),
        "exposure": [{"level": level, "message": text} for level, text in exposure.findings()],
        "rule_arguments": [sorted(names)[:_MOST_ARGUMENTS] for names in arguments],
    }


async def _listing(catalog: Catalog, group: GroupPolicy) -> tuple[dict[str, Json], int]:
    view = GroupView(catalog, group)
    await run_in_slices(view.preparation)
    return listing_of(view)


def _row(group: GroupPolicy, server_tools: ServerTools, tool: Tool, listed: dict[str, Json]) -> Json:
    decision = group.acl.decide(tool.server, tool.name, server_tools.settings.tags)
    name = group.listed_name(tool.server, tool.name, openapi=tool.from_openapi)
    sent = listed.get(name) if decision.allowed else None
    return {
        "server": tool.server,
        "tool": tool.name,
        "name": name if decision.allowed else tool.dotted,
        "listed_name": name,
        "allowed": decision.allowed,
        "field": decision.field,
        "pattern": decision.pattern,
        "listed": sent is not None,
        "described": sent is not None and ("description" in sent) == ("description" in tool.definition),
        "tokens": tokens_in(len(jsonrpc.encode(sent or tool.definition))),
        "needs_approval": tool.approver is not None,
        "rules": list(_reachable_rules(group, tool)),
    }


def _reachable_rules(group: GroupPolicy, tool: Tool) -> Iterator[Json]:
    """The rules that a call of this tool can meet: none after one that matches every call."""
    for _, rules in group.rules_for(tool.server, tool.name):
        for number, rule in rules:
            is_conditional = rule.conditional or bool(rule.after)
            yield {"index": number, "action": rule.action, "conditional": is_conditional}
            if not is_conditional:
                return


def _argument_names(tool: Tool) -> list[str]:
    properties = tool.definition["inputSchema"].get("properties")
    return list(properties) if isinstance(properties, dict) else []


def _unmatched(known: KnownTools, group: KeyGroup) -> Iterator[Json]:
    for unmatched in known.unmatched_in_group(group):
        yield {"field": unmatched.field, "pattern": unmatched.pattern, "message": known.describe(unmatched)}
