"""Sends a vetted call to its upstream: past the breaker and the limits, once, and within its time."""

import logging
import math
from collections.abc import Awaitable, Callable

import trio

from gateway.errors import CallFailure, RpcError, UpstreamFailure
from gateway.protocol import jsonrpc, translate
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tracing import trace_context
from gateway.service.fleet import Fleet
from gateway.service.request import Request
from gateway.service.vetting import Intent, UnknownTool, Vetting
from gateway.upstream.connector import Owner, ToolCall
from gateway.upstream.supervisor import Supervisor

log = logging.getLogger("gateway")

Claim = Callable[[], Awaitable[None]]

_NOT_RUN = "The call did not run."
_MAY_HAVE_RUN = "The outcome is unknown: the call may have run all the same, so check before you repeat it."
# A proxy in front of the API gave up; the API itself may have gone on.
_LOST_BY_PROXY = (502, 504)
# An upstream that had less than this share of the call's time is not blamed for running out of it.
_FAIR_SHARE = 0.9


class Dispatcher:
    def __init__(self, fleet: Fleet, vetting: Vetting) -> None:
        self._fleet = fleet
        self._vetting = vetting
        self._in_flight: set[trio.CancelScope] = set()
        self._cutoff = math.inf

    def cut_off_after(self, seconds: float) -> None:
        """At shutdown: calls that are still running by then are answered rather than dropped."""
        self._cutoff = min(self._cutoff, trio.current_time() + seconds)
        for scope in self._in_flight:
            scope.deadline = min(scope.deadline, self._cutoff)

    async def send(self, request: Request, intent: Intent, claim: Claim | None = None) -> Json:
        """With `claim`, that is the last step before sending, and the call then outlasts its caller."""
        key_id, throttle = request.caller.id, self._fleet.throttles[intent.tool.server]
        deadline = trio.current_time() + intent.upstream.settings.timeout_secs
        self._refuse_if_paused(intent.tool.server)
        intent.upstream.health.refuse_if_unwell()
        throttle.check_rate(key_id, intent.arguments)
        slots = throttle.slots(key_id)
        queued = slots is not None and await self._take_slot(slots, intent.tool.server, deadline)
        try:
            if queued:
                intent = self._vet_again(request, intent)
            result = await self._send_now(request, intent, claim, deadline)
        finally:
            if slots is not None:
                slots.release()
        throttle.charge(key_id, result)
        return result

    def _refuse_if_paused(self, server: str) -> None:
        if server in self._fleet.paused:
            raise CallFailure("unavailable", f"An administrator has paused the server {server}. {_NOT_RUN}")

    async def _take_slot(self, slots: trio.CapacityLimiter, server: str, deadline: float) -> bool:
        """Returns whether the call had to wait."""
        try:
            slots.acquire_nowait()
            return False
        except trio.WouldBlock:
            scope = self._scope_until(deadline)
        try:
            with scope:
                await slots.acquire()
                return True
        finally:
            self._in_flight.remove(scope)
        text = f"Time ran out while this key's other calls to {server} went first (max_concurrency)."
        raise CallFailure("timeout", f"{text} {_NOT_RUN}")

    def _vet_again(self, request: Request, intent: Intent) -> Intent:
        current = self._vetting.again(request.caller, intent.tool.dotted, intent.arguments)
        if current is None:
            raise UnknownTool(intent.tool.dotted)
        self._refuse_if_paused(intent.tool.server)
        if current.approver and not intent.approver:
            raise CallFailure("unavailable", f"The tool now needs approval; call it again. {_NOT_RUN}")
        return current

    async def _send_now(self, request: Request, intent: Intent, claim: Claim | None, deadline: float) -> Json:
        upstream, call = intent.upstream, _tool_call(request, intent)
        timeout, breaker = upstream.settings.timeout_secs, upstream.health.breaker
        had_its_time = deadline - trio.current_time() >= timeout * _FAIR_SHARE
        ticket, scope = upstream.health.admit(), self._scope_until(deadline)
        upstream.calls_in_flight += 1
        try:
            with scope:
                if claim:
                    call.meta = trace_context(call.meta)  # no one has approved the rest of it
                    await upstream.connector.prepare(call)
                    await claim()
                    scope.shield = call.once = True
                result = await upstream.connector.call(call)
                _judge_response(upstream, call, ticket)
                return result
            stopped = scope.deadline < deadline
            text = "did not answer " + ("before the gateway stopped" if stopped else f"within {timeout:g} s")
            raise UpstreamFailure(
                "timeout", text, may_have_run=call.may_have_run, fault=had_its_time and not stopped
            )
        except RpcError:
            breaker.succeeded(ticket)
            raise
        except UpstreamFailure as failure:
            log.warning("%s failed: the server %s", intent.tool.dotted, failure)
            if failure.fault:
                breaker.failed(ticket, f"it {failure}", trio.current_time())
            raise _explained(upstream.name, call, failure) from None
        finally:
            breaker.abandoned(ticket)
            upstream.end_call()
            self._in_flight.remove(scope)

    def _scope_until(self, deadline: float) -> trio.CancelScope:
        scope = trio.CancelScope(deadline=min(deadline, self._cutoff))
        self._in_flight.add(scope)
        return scope


def _judge_response(upstream: Supervisor, call: ToolCall, ticket: int) -> None:
    if call.once and call.status in _LOST_BY_PROXY:
        text = f"was reached through a proxy that answered HTTP {call.status}"
        raise UpstreamFailure("upstream_error", text, may_have_run=True)
    if call.status is not None and call.status >= 500:
        upstream.health.breaker.failed(ticket, f"it answered HTTP {call.status}", trio.current_time())
    else:
        upstream.health.breaker.succeeded(ticket)


def _explained(server: str, call: ToolCall, failure: UpstreamFailure) -> CallFailure:
    code = "outcome_unknown" if call.once and failure.may_have_run else failure.code
    return CallFailure(
        code, f"The server {server} {failure}. {_MAY_HAVE_RUN if failure.may_have_run else _NOT_RUN}"
    )


def _tool_call(request: Request, intent: Intent) -> ToolCall:
    owner = Owner(request.caller.id, request.session.id if request.session else None)
    meta = translate.foreign_meta(request.params)
    if "traceparent" in request.headers and "traceparent" not in meta:
        meta |= trace_context(request.headers)
    limit = intent.upstream.settings.max_result_bytes
    return ToolCall(intent.tool, intent.arguments, meta, owner, limit, _progress_relay(request))


def _progress_relay(request: Request) -> Callable[[Json], None] | None:
    token = jsonrpc.meta_of(request.params).get("progressToken")
    if not jsonrpc.is_id(token):
        return None

    def relay(progress: Json) -> None:
        params = {**progress, "progressToken": token}
        request.client.notify(jsonrpc.notification("notifications/progress", params))

    return relay
