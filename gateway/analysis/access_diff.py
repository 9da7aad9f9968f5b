"""How access differs between two configs. A change counts as widening unless it is proven not to."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations
from typing import get_args

from gateway.analysis.group_diff import Change, group_changes
from gateway.analysis.label_diff import label_changes
from gateway.catalog.groups import add_up
from gateway.config.model import AccessKey, Config, KeyGroup
from gateway.policy.people import Role


def _group(config: Config, name: str | None) -> KeyGroup:
    return config.key_groups.get(name or "") or KeyGroup()


class AccessDiff:
    """The changes in access between two configs. `live` has the tool names that servers listed, if any."""

    def __init__(self, old: Config, new: Config, live: Mapping[str, Collection[str]]) -> None:
        self._old, self._new, self._live = old, new, live

    def changes(self) -> Iterator[Change]:
        old, new = self._old, self._new
        for name in sorted(old.key_groups.keys() | new.key_groups.keys()):
            yield from (Change(c.widens, f"group {name} {c.text}") for c in self._group_changes(name, name))
        for name in sorted(old.servers.keys() & new.servers.keys()):
            if old.servers[name].pin_tools != (pinned := new.servers[name].pin_tools):
                yield Change(not pinned, f"server {name} has pin_tools turned {'on' if pinned else 'off'}")
        yield from label_changes(old, new)
        for name in sorted(old.access_keys.keys() | new.access_keys.keys()):
            yield from self.key_changes(f"key {name}", old.access_keys.get(name), new.access_keys.get(name))
        # Several values may be mapped to one group, whose change is then reported once.
        yield from dict.fromkeys([*self._jwt_changes(), *self._sign_in_changes()])

    def _group_changes(self, old_group: str, new_group: str) -> Iterator[Change]:
        old, new = _group(self._old, old_group), _group(self._new, new_group)
        return group_changes((self._old, old), (self._new, new), self._live)

    def _gains_beside(self, old: KeyGroup, new: KeyGroup, other_names: Collection[str]) -> list[str]:
        """What someone who also holds any of the other groups may gain when `old` becomes `new`.

        A group's denials and rules also bind the tools that only another group allows.
        """
        if not (others := [_group(self._new, name) for name in sorted(other_names)]):
            return []
        grants = add_up(others).mcp_tool_acl

        def with_grants(group: KeyGroup) -> tuple[Config, KeyGroup]:
            acl = grants.model_copy(update={"denied_tools": group.mcp_tool_acl.denied_tools})
            return self._new, group.model_copy(update={"mcp_tool_acl": acl})

        changes = group_changes(with_grants(old), with_grants(new), self._live, others)
        return [change.text for change in changes if change.widens]

    def _reassignment(self, who: str, old_group: str, new_group: str) -> Iterator[Change]:
        if old_group != new_group:
            gains = [change.text for change in self._group_changes(old_group, new_group) if change.widens]
            text = f"{who} moves from the group {old_group} to {new_group}"
            yield from [Change(True, f"{text}, and {gain}") for gain in gains] or [Change(False, text)]

    def key_changes(self, who: str, old: AccessKey | None, new: AccessKey | None) -> Iterator[Change]:
        if not (new and new.enabled):
            if old and old.enabled:
                yield Change(False, f"{who} is {'disabled' if new else 'removed'}")
        elif not (old and old.enabled):
            yield Change(True, f"{who} is {'enabled again' if old else 'added'}, in the group {new.group}")
        else:
            yield from self._reassignment(who, old.group, new.group)
            was, now = (key.expires_at.timestamp() if key.expires_at else math.inf for key in (old, new))
            if was != now:
                yield Change(now > was, f"{who} lasts {'longer' if now > was else 'less long'}")

    def _jwt_changes(self) -> Iterator[Change]:
        old, new = self._old.jwt, self._new.jwt
        before, after = old.groups if old else {}, new.groups if new else {}
        for field in ("issuer", "audience", "jwks_url", "groups_claim"):
            if old and new and getattr(old, field) != getattr(new, field):
                yield Change(True, f"jwt.{field} changes, so other tokens are admitted")
        yield from self._mapping_changes("jwt group", before, after)
        was_all, is_all = bool(old and old.all_groups), bool(new and new.all_groups)
        if old and new and was_all != is_all:
            yield from (
                self._all_groups_turned_on(before, after) if is_all else self._all_groups_turned_off(after)
            )
        if was_all:
            yield from self._combination_changes("jwt group", before, after)
            return
        # Of the values that one token holds, the first that is mapped decides.
        order, positions = list(before), {value: position for position, value in enumerate(after)}
        for position, first in enumerate(order):
            for second in order[position + 1 :]:
                if positions.get(second, math.inf) < positions.get(first, math.inf):
                    moves = self._reassignment(
                        f"a token with both {first} and {second}", before[first], after[second]
                    )
                    yield from (change for change in moves if change.widens)

    def _all_groups_turned_on(self, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Change]:
        changes = []
        for first, second in combinations([value for value in before if value in after], 2):
            if after[first] == after[second]:
                continue
            held, added = _group(self._new, after[first]), _group(self._new, after[second])
            both = held.model_copy(update={"mcp_tool_acl": add_up([held, added]).mcp_tool_acl})
            gains = [
                c.text for c in group_changes((self._new, held), (self._new, both), self._live) if c.widens
            ]
            gains += self._gains_beside(KeyGroup(), added, set(after.values()) - {after[second]})
            changes += [
                Change(True, f"jwt.all_groups is turned on, so a token with both {first} and {second} {gain}")
                for gain in gains
            ]
        yield from changes or [Change(False, "jwt.all_groups is turned on")]

    def _all_groups_turned_off(self, mapping: Mapping[str, str]) -> Iterator[Change]:
        changes = [
            Change(True, f"jwt.all_groups is turned off, so a token with both {first} and {second} {gain}")
            for first, second in combinations(mapping, 2)
            for gain in self._gains_beside(
                _group(self._new, mapping[second]), KeyGroup(), {mapping[first]} - {mapping[second]}
            )
        ]
        yield from changes or [Change(False, "jwt.all_groups is turned off")]

    def _sign_in_changes(self) -> Iterator[Change]:
        old, new = self._old.sign_in, self._new.sign_in
        for field in ("issuer", "client_id", "groups_claim"):
            if old and new and getattr(old, field) != getattr(new, field):
                yield Change(True, f"sign_in.{field} changes, so other people may be admitted")
        before, after = old.groups if old else {}, new.groups if new else {}
        yield from self._mapping_changes("sign_in group", before, after)
        yield from self._combination_changes("sign_in group", before, after, after.get("*"))
        old_roles, new_roles = old.roles if old else {}, new.roles if new else {}
        for role in get_args(Role):
            was, now = set(old_roles.get(role, ())), set(new_roles.get(role, ()))
            already = {*was, *old_roles.get("admin", ())}
            for who in sorted(now - was):
                yield Change(already.isdisjoint((who, "*")), f"role {role} is given to {who}")
            yield from (Change(False, f"role {role} is taken from {who}") for who in sorted(was - now))

    def _mapping_changes(
        self, label: str, before: Mapping[str, str], after: Mapping[str, str]
    ) -> Iterator[Change]:
        for value in sorted(before.keys() | after.keys()):
            who = f"{label} {value}"
            if value not in after:
                yield Change(False, f"{who} is no longer mapped")
            elif value not in before:
                yield Change(True, f"{who} is newly mapped, to the group {after[value]}")
            else:
                yield from self._reassignment(who, before[value], after[value])

    def _combination_changes(
        self, label: str, before: Mapping[str, str], after: Mapping[str, str], everyones: str | None = None
    ) -> Iterator[Change]:
        """Where groups add up, losing or editing one can lift a denial or a rule from another's tools.

        Nobody loses the group `everyones`.
        """
        for value, was in sorted(before.items()):
            now = was if was == everyones else after.get(value)
            old, new = _group(self._old, was), _group(self._new, now)
            others = sorted(set(after.values()) - {was, now})
            beside = [_group(self._new, name) for name in others]
            on_own_tools = group_changes((self._old, old), (self._new, new), self._live, beside)
            gains = self._gains_beside(old, new, others) + [c.text for c in on_own_tools if c.widens]
            reported = {change.text for change in self._group_changes(was, now)} if gains and now else set()
            cause = f"group {was} changes" if was == now else f"{label} {value} loses the group {was}"
            for gain in gains:
                if gain not in reported:
                    yield Change(True, f"{cause}, so someone who also has another group {gain}")
