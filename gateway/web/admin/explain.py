"""The route that says what would happen to a call."""

import trio
from quart import Blueprint

from gateway.admin.callers import CallerLookup
from gateway.admin.validation import invalid
from gateway.analysis.explain import Explanation, Facts, explain_fully, group_of, holder_of
from gateway.calls.label_registry import LabelRegistry
from gateway.fleet.fleet import Fleet
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.store.people import Person
from gateway.web.admin.common import current_principal, json_body
from gateway.web.admin.models.trials import ExplainRequest
from gateway.web.admin.models.trials import Explanation as ExplanationModel
from gateway.web.admin.operation import Operation

_LISTING_SECS = 3
_NOT_YOURS = Explanation("deny", "You have no tool of that name.")


def add_routes(
    api: Blueprint, config_manager: ConfigManager, fleet: Fleet, callers: CallerLookup, labels: LabelRegistry
) -> None:
    @api.post("/explain")
    @Operation(
        "See what a call would meet, without making it",
        ExplanationModel,
        body=ExplainRequest,
        access="everyone",
    )
    async def explain_call() -> Json:
        body = await json_body(config_manager.config.limits.max_json_depth, relayed=True)
        if not isinstance(body.get("tool"), str):
            raise invalid("tool", "is required, as text")
        if not isinstance(body.get("arguments"), dict | None):
            raise invalid("arguments", "must be an object")
        after = body.get("after")
        if not (after is None or (isinstance(after, list) and all(isinstance(each, str) for each in after))):
            raise invalid("after", "must be a list of labels")
        asker = current_principal()
        caller = await callers.find(body, asker)
        is_own = isinstance(caller, Person) and caller.id == asker.id
        read, supposed = await labels.held_by(holder_of(caller)), None if after is None else frozenset(after)

        async def ask() -> Explanation:
            listed = {name: up.tools for name, up in fleet.upstreams.items() if up.tools is not None}
            facts = Facts(
                config_manager.config, fleet.catalog, listed, fleet.paused, read=read, after=supposed
            )
            return await explain_fully(facts, caller, body["tool"], body.get("arguments"))

        answer = await ask()
        if answer.wanted and (is_own or asker.role == "admin"):  # an auditor makes no connection
            await _wake(fleet, group_of(config_manager.config, caller), answer.wanted)
            answer = await ask()
        # As in a call, a tool that one may not use looks like one that does not exist.
        if asker.role is None and answer.verdict == "deny" and not fleet.view(asker).find(body["tool"]):
            answer = _NOT_YOURS
        return answer.as_json()


async def _wake(fleet: Fleet, group: str, servers: tuple[str, ...]) -> None:
    """A deferred server is woken only for a caller who may use it."""
    wanted = [fleet.upstreams[name] for name in servers if fleet.catalog.offers_server(group, name)]
    with trio.move_on_after(_LISTING_SECS):
        for upstream in wanted:
            upstream.wake()
            await upstream.settled.wait()
