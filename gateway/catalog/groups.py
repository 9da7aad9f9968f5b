"""Key groups, compiled, and how several of them add up for a caller who holds them all."""

from collections.abc import Callable, Collection, Sequence
from weakref import WeakValueDictionary

from gateway.catalog.lru_cache import LruCache
from gateway.catalog.names import portable_name, portable_tool_name
from gateway.config.model import KeyGroup, ToolAcl
from gateway.policy.acl import Acl, names_server
from gateway.policy.approval import strictest
from gateway.policy.rules import GroupRules, Rule

# A cached combination weighs as many tools as it keeps entries for, so at most 1,000 are cached.
MAX_CACHED_WEIGHT = 250_000
MIN_WEIGHT = 250


class GroupPolicy:
    """A key group's ACL and rules, compiled."""

    is_combination = False

    def __init__(self, settings: KeyGroup, name: str = "", *, checks_results: bool = False) -> None:
        self.name = name
        self.settings = settings
        self.checks_results = checks_results  # whether one of its checks has the stage `result`
        acl = settings.mcp_tool_acl
        self.acl = Acl(acl.allowed_tools, acl.denied_tools, acl.allowed_tags)
        self._rules = [
            Rule(rule.tools, rule.when, rule.unless, rule.action, rule.approver, rule.approvers, rule.after)
            for rule in settings.rules
        ]
        self._distinct: dict[tuple[GroupRules, ...], tuple[GroupRules, ...]] = {}

    @property
    def members(self) -> tuple["GroupPolicy", ...]:
        """The groups of the config that make up this policy."""
        return (self,)

    @property
    def name_length(self) -> int | None:
        """The longest portable name, or None if names are dotted."""
        return self.settings.max_name_length if self.settings.tool_names == "portable" else None

    @property
    def rewrites_results(self) -> bool:
        """Whether any result may be changed so that it no longer meets its tool's `outputSchema`."""
        return self.checks_results or bool(self.settings.redact)

    @property
    def lists_output_schemas(self) -> bool:
        """Clients enforce `outputSchema`, which an outline in place of a result would not meet."""
        return self.settings.result_budget_tokens is None

    def listed_name(self, server: str, tool: str, *, openapi: bool) -> str:
        if length := self.name_length:
            return portable_tool_name(server, tool, length, openapi=openapi)
        return f"openapi__{server}__{tool}" if openapi else f"{server}.{tool}"

    def unlisted_name(self, server: str, tool: str, *, openapi: bool) -> str | None:
        """A portable name that starts with a digit is not listed, but clients may have stored it."""
        if (length := self.name_length) and not openapi and server[:1].isdigit():
            return portable_name(server, tool, length)
        return None

    def rules_for(self, server: str, tool: str) -> tuple[GroupRules, ...]:
        """The rules that cover a tool: one entry for each member that has any."""
        rules = tuple((number, rule) for number, rule in enumerate(self._rules) if rule.covers(server, tool))
        return self._interned((GroupRules(self.name, rules),) if rules else ())

    def _interned(self, rules: tuple[GroupRules, ...]) -> tuple[GroupRules, ...]:
        """Thousands of tools may have the same rules, so one copy is kept."""
        return self._distinct.setdefault(rules, rules)

    def for_server(self, server: str, tags: tuple[str, ...]) -> "GroupPolicy":
        """A policy that treats this server's tools the same, and that other combinations may share."""
        return self

    def affects(self, server: str, tags: Collection[str]) -> bool:
        patterns = [*self.acl.allowed_tools, *self.acl.denied_tools]
        patterns += [pattern for rule in self.settings.rules for pattern in rule.tools]
        return names_server(patterns, server) or any(tag in tags for tag in self.acl.allowed_tags)


def add_up(groups: Sequence[KeyGroup]) -> KeyGroup:
    """The settings of someone who holds all these groups, but for the rules, which stay apart by group."""
    acls = [group.mcp_tool_acl for group in groups]
    budgets = [group.context_budget_tokens for group in groups if group.context_budget_tokens is not None]
    result_budgets = [
        group.result_budget_tokens for group in groups if group.result_budget_tokens is not None
    ]
    return KeyGroup.model_construct(
        mcp_tool_acl=ToolAcl.model_construct(
            allowed_tools=tuple(pattern for acl in acls for pattern in acl.allowed_tools),
            denied_tools=tuple(pattern for acl in acls for pattern in acl.denied_tools),
            allowed_tags=tuple(tag for acl in acls for tag in acl.allowed_tags),
        ),
        context_budget_tokens=min(budgets, default=None),
        result_budget_tokens=min(result_budgets, default=None),
        redact=tuple(dict.fromkeys(name for group in groups for name in group.redact)),
        refuse=tuple(dict.fromkeys(name for group in groups for name in group.refuse)),
        checks=tuple(dict.fromkeys(name for group in groups for name in group.checks)),
        approver=strictest(group.approver for group in groups),
        code_mode=any(group.code_mode for group in groups),
        tool_names="portable" if any(group.tool_names == "portable" for group in groups) else "dotted",
        max_name_length=min(group.max_name_length for group in groups),
    )


_Members = tuple[GroupPolicy, ...]
# By the members that affect a server, and by how its tools are listed.
_ServerPolicies = WeakValueDictionary[tuple[_Members, tuple[object, ...]], GroupPolicy]


def _list_format(group: GroupPolicy) -> tuple[object, ...]:
    """All that the work cached for a server's tools depends on, besides the ACL and the rules."""
    is_budgeted = group.settings.context_budget_tokens is not None
    return group.name_length, is_budgeted, group.lists_output_schemas, group.rewrites_results


class Combination(GroupPolicy):
    """The policy of a caller who holds several key groups."""

    is_combination = True

    def __init__(
        self, members: _Members, settings: KeyGroup, shared: _ServerPolicies, checks_results: bool
    ) -> None:
        super().__init__(settings, checks_results=checks_results)
        self._members = members
        self._shared = shared
        self._by_server: dict[str, tuple[tuple[str, ...], GroupPolicy]] = {}

    @property
    def members(self) -> _Members:
        return self._members

    def rules_for(self, server: str, tool: str) -> tuple[GroupRules, ...]:
        return self._interned(
            tuple(rules for member in self._members for rules in member.rules_for(server, tool))
        )

    def for_server(self, server: str, tags: tuple[str, ...]) -> GroupPolicy:
        # Most groups name few servers, so hundreds of combinations come down to a few for each server.
        known = self._by_server.get(server)
        if known is None or known[0] != tags:
            members = tuple(member for member in self._members if member.affects(server, tags))
            known = self._by_server[server] = tags, self._narrowed_to(members)
        return known[1]

    def _narrowed_to(self, members: _Members) -> GroupPolicy:
        if not members:
            return NO_ACCESS
        if len(members) == 1 and _list_format(members[0]) == _list_format(self):
            return members[0]
        key = members, _list_format(self)
        if (policy := self._shared.get(key)) is None:
            acl = add_up([member.settings for member in members]).mcp_tool_acl
            settings = self.settings.model_copy(update={"mcp_tool_acl": acl})
            policy = self._shared[key] = _ServerCombination(
                members, settings, self._shared, self.checks_results
            )
        return policy


class _ServerCombination(Combination):
    """The members of a combination that affect one server."""

    def for_server(self, server: str, tags: tuple[str, ...]) -> GroupPolicy:
        return self


class Combinations:
    """The combinations that were used last. One outlasts a reload if none of its members changes."""

    def __init__(self) -> None:
        self._recent = LruCache[_Members, Combination](MAX_CACHED_WEIGHT)
        self._shared = _ServerPolicies()

    def of(self, members: _Members, weigh: Callable[[GroupPolicy], int]) -> Combination:
        """`weigh` is asked each time, since servers gain and lose tools."""
        group = self._recent.get(members) or Combination(
            members,
            add_up([member.settings for member in members]),
            self._shared,
            any(member.checks_results for member in members),
        )
        return self._recent.put(members, group, weigh(group))

    def keep_only(self, groups: Collection[GroupPolicy]) -> None:
        """Drop each combination that has a member other than these."""
        current = set(groups)
        for members in self._recent.snapshot():
            if not current.issuperset(members):
                self._recent.pop(members)


NO_ACCESS = GroupPolicy(KeyGroup())
