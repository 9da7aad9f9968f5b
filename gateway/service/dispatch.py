"""Sends a vetted call to its upstream, once and within its time."""

import math
from collections.abc import Awaitable, Callable

import trio

from gateway.errors import CallFailure, UpstreamFailure
from gateway.protocol import jsonrpc, translate
from gateway.protocol.jsonrpc import Json
from gateway.service.request import Request
from gateway.service.vetting import Intent
from gateway.upstream.connector import Owner, ToolCall

Claim = Callable[[], Awaitable[None]]

_NOT_RUN = "The call did not run."
_MAY_HAVE_RUN = "The outcome is unknown: the call may have run all the same, so check before you repeat it."
# A proxy in front of the API gave up; the API itself may have gone on.
_LOST_BY_PROXY = (502, 504)


class Dispatcher:
    def __init__(self) -> None:
        self._in_flight: set[trio.CancelScope] = set()
        self._cutoff = math.inf

    def cut_off_after(self, seconds: float) -> None:
        """At shutdown: calls that are still running by then are answered rather than dropped."""
        self._cutoff = min(self._cutoff, trio.current_time() + seconds)
        for scope in self._in_flight:
            scope.deadline = min(scope.deadline, self._cutoff)

    async def send(self, request: Request, intent: Intent, claim: Claim | None = None) -> Json:
        """With `claim`, that is the last step before sending, and the call then outlasts its caller."""
        upstream = intent.upstream
        owner = Owner(request.caller.id, request.session.id if request.session else None)
        meta = translate.foreign_meta(request.params)
        call = ToolCall(intent.tool, intent.arguments, meta, owner, _progress_relay(request))
        timeout = upstream.settings.timeout_secs
        scope = trio.CancelScope(deadline=min(trio.current_time() + timeout, self._cutoff))
        self._in_flight.add(scope)
        try:
            with scope:
                if claim:
                    await upstream.connector.prepare(call)
                    await claim()
                    scope.shield = call.once = True
                result = await upstream.connector.call(call)
                if claim and call.status in _LOST_BY_PROXY:
                    text = f"was reached through a proxy that answered HTTP {call.status}"
                    raise UpstreamFailure("upstream_error", text, may_have_run=True)
                return result
            limit = (
                "before the gateway stopped" if scope.deadline == self._cutoff else f"within {timeout:g} s"
            )
            raise UpstreamFailure("timeout", f"did not answer {limit}", may_have_run=call.may_have_run)
        except UpstreamFailure as failure:
            text = (
                f"The server {upstream.name} {failure}. {_MAY_HAVE_RUN if failure.may_have_run else _NOT_RUN}"
            )
            raise CallFailure(
                "outcome_unknown" if call.once and failure.may_have_run else failure.code, text
            ) from None
        finally:
            self._in_flight.remove(scope)


def _progress_relay(request: Request) -> Callable[[Json], None] | None:
    token = jsonrpc.meta_of(request.params).get("progressToken")
    if not jsonrpc.is_id(token):
        return None

    def relay(progress: Json) -> None:
        params = {**progress, "progressToken": token}
        request.client.notify(jsonrpc.notification("notifications/progress", params))

    return relay
