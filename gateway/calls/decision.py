"""Whether a call to a permitted tool may go ahead with these arguments, and who must approve it.

A decision whose cost is provably small is made on the event loop. Any other is made by helper processes.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gateway.catalog import validation
from gateway.catalog.server_tools import ExposedTool
from gateway.errors import CallFailure
from gateway.offload import pool
from gateway.policy import rules
from gateway.policy.approval import Approver, ApproverLists, approver_lists, strictest
from gateway.policy.labels import NO_LABELS, Labels
from gateway.policy.schema_cost import MAX_CHEAP_STEPS, MAX_CHEAP_STEPS_IF_INVALID, value_size
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.rest import request


class CallDecision(NamedTuple):
    """What the rules of a caller's groups and a tool's settings say about one call."""

    denied: bool = False
    approver: Approver | None = None
    rule: int | None = None  # the index of the rule that decided
    approvers: ApproverLists = ()
    group: str | None = None  # the one that has that rule
    after: Labels = NO_LABELS  # those for which a rule denied the call, or asks for approval

    def with_least_approver(self, least: Approver | None) -> "CallDecision":
        """Applies a group's `approver`, which never itself makes a call need approval."""
        return self._replace(approver=strictest((self.approver, least))) if self.approver else self


_ALLOWED = CallDecision()


def decide_if_cheap(exposed: ExposedTool, arguments: Json) -> CallDecision | None:
    """`arguments` have the upstream's names. Raises CallFailure if they do not fit the tool's own schema.

    None means that it takes `decide_off_loop`.
    """
    tool = exposed.tool
    if not (exposed.rules or tool.approver or tool.operation):
        return _ALLOWED  # an MCP server validates its own arguments
    for group, covering in exposed.rules:
        number, first = covering[0]
        if first.action == "deny" and not first.conditional:
            return CallDecision(denied=True, rule=number, group=group, after=first.after)
    size = value_size(arguments)
    steps = schema_steps = validation.steps_to_check(tool, size)
    for rule in exposed.all_rules():
        steps += rule.steps(size)
    if steps > MAX_CHEAP_STEPS:
        return None
    if schema_steps > MAX_CHEAP_STEPS_IF_INVALID and validation.does_not_fit(tool, arguments):
        return None
    validation.check_arguments(tool, arguments, must_compile=_must_compile(exposed))
    decision = decision_from(exposed, rules.first_match_of_each(exposed.rules, arguments))
    if decision.approver and tool.operation:  # no one is asked about a call that cannot be made
        if not request.is_cheap_to_build(tool.operation, arguments):
            return None
        request.build_request(tool.operation, arguments)
    return decision


async def decide_off_loop(owner: Hashable, exposed: ExposedTool, arguments: Json) -> CallDecision:
    """The same decision, whatever it costs. Raises CallFailure too if it cannot be made within the limits."""
    tool = exposed.tool
    try:
        await validation.check_arguments_off_loop(owner, tool, arguments, must_compile=_must_compile(exposed))
        decision = decision_from(exposed, await _first_matches(owner, exposed, arguments))
    except pool.JobFailed as error:
        raise validation.unchecked(error, "checking them against the tool's schema") from None
    if decision.approver and tool.operation:
        await request.build_any_request(owner, tool.operation, arguments)
    return decision


async def _first_matches(owner: Hashable, exposed: ExposedTool, arguments: Json) -> list[rules.Match | None]:
    if not any(rule.conditional for rule in exposed.all_rules()):
        return rules.first_match_of_each(exposed.rules, {})
    try:
        return await pool.run(owner, rules.first_match_of_encoded, exposed.rules, jsonrpc.encode(arguments))
    except pool.LimitExceeded as error:
        text = f"Applying the rules of this key's group to these arguments {error}, so the call did not run."
        raise CallFailure("policy_denied", text) from None


def _must_compile(exposed: ExposedTool) -> bool:
    return exposed.tool.operation is not None or any(rule.conditional for rule in exposed.all_rules())


def decision_from(exposed: ExposedTool, matches: Sequence[rules.Match | None]) -> CallDecision:
    """The strictest outcome. `matches` has the first matching rule of each group in `exposed.rules`."""
    deciding, lists, after = _ALLOWED, list(exposed.tool.approvers), NO_LABELS
    for (group, covering), match in zip(exposed.rules, matches, strict=True):
        if match is None:
            continue
        number, action, asked = match
        rule = next(rule for place, rule in covering if place == number)
        if action == "deny":
            return CallDecision(denied=True, rule=number, group=group, after=rule.after)
        if action == "approve":
            lists += [tuple(rule.approvers)] if rule.approvers else []
            after |= rule.after
        if deciding.rule is None or strictest((deciding.approver, asked)) != deciding.approver:
            deciding = CallDecision(approver=asked, rule=number, group=group)
    if not (approver := strictest((exposed.tool.approver, deciding.approver))):
        return deciding
    return deciding._replace(
        approver="console" if lists else approver, approvers=approver_lists(lists), after=after
    )
