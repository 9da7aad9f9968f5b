"""A key group's tool list as it would be, before the group is saved."""

from gateway.admin.drafts import build_draft
from gateway.admin.objects import listing_of
from gateway.catalog.catalog import Catalog, GroupView
from gateway.catalog.groups import GroupPolicy
from gateway.config.model import KeyGroup
from gateway.policy.rate_limit import tokens_in
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager


async def preview(config_manager: ConfigManager, catalog: Catalog, body: Json) -> Json:
    settings = (await build_draft(config_manager, ("key_groups", "preview"), {}, body)).settings
    assert isinstance(settings, KeyGroup)
    group = GroupPolicy(settings)
    listed, tokens = listing_of(GroupView(catalog, group))
    whole_tokens = tokens
    if settings.context_budget_tokens is not None:
        unlimited = GroupPolicy(settings.model_copy(update={"context_budget_tokens": None}))
        whole_tokens = listing_of(GroupView(catalog, unlimited))[1]
    rows = []
    for server_tools in catalog.servers.values():
        tools = server_tools.allowed_for(group).tools
        for tool in server_tools.tools.values():
            decision, exposed = (
                group.acl.decide(server_tools.name, tool.name, server_tools.settings.tags),
                tools.get(tool.name),
            )
            sent = listed.get(exposed.name) if exposed else None
            rows.append(
                {
                    "server": server_tools.name,
                    "tool": tool.name,
                    "name": exposed.name if exposed else tool.dotted,
                    "allowed": decision.allowed,
                    "field": decision.field,
                    "pattern": decision.pattern,
                    "listed": sent is not None,
                    "described": sent is not None
                    and ("description" in sent) == ("description" in tool.definition),
                    "tokens": tokens_in(len(jsonrpc.encode(sent or tool.definition))),
                }
            )
    return {
        "tools": rows,
        "tokens": tokens,
        "whole_tokens": whole_tokens,
        "budget": settings.context_budget_tokens,
    }
