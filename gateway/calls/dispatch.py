"""Sends a call to its upstream: once, past the breaker, and within its time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import trio

from gateway.calls.authorize import AuthorizedCall, ResourceRequest
from gateway.calls.buffers import no_room_for_upstream_reply
from gateway.calls.callbacks import CallCallbacks
from gateway.calls.labels import LabelStep, gives_content
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.calls.request_state import RequestStateCodec
from gateway.calls.tasks.repository import TaskRepository
from gateway.calls.tracing import call_upstream
from gateway.concurrency import SharedDeadline
from gateway.errors import CallFailure, RpcError, UpstreamFailure
from gateway.net.http_client import ReadGate
from gateway.protocol import client_requests, jsonrpc, modern, translate
from gateway.protocol.tracing import trace_context
from gateway.upstream.connector import UpstreamCall, UpstreamResponse
from gateway.upstream.endpoint import REFUSALS
from gateway.upstream.upstream import Upstream

log = logging.getLogger("gateway")

# With these, a proxy in front of the API gave up; the API itself may have gone on.
_PROXY_FAILURES = (502, 504)
# A time-out counts against the breaker once the upstream has been silent for this share of `timeout_secs`.
_SILENCE_SHARE = 0.9


@dataclass(slots=True)
class Attempt:
    """One try at sending a call, inside `Dispatcher.attempt`."""

    request: Request
    call: AuthorizedCall | ResourceRequest
    outgoing: UpstreamCall
    ticket: int  # the breaker's
    scope: trio.CancelScope
    codec: RequestStateCodec

    async def prepare(self) -> None:
        """Before an approval is spent: connect, and check that the tool is still what was approved."""
        self.outgoing.meta = trace_context(self.outgoing.meta)  # no one has approved the rest of `_meta`
        await self.call.upstream.connector.prepare(self.outgoing)

    async def send(self) -> Outcome:
        upstream = self.call.upstream
        if self.call.approval:  # it is never repeated, and runs to its end even if its caller leaves
            self.scope.shield = self.outgoing.once = True
        buffers = self.request.buffers
        with ReadGate(buffers.admit_upstream_reply, self.outgoing.max_result_bytes):
            response = await call_upstream(self.call, self.outgoing, self.scope)
        if buffers.starved:  # a REST body that was cut for lack of room is not the upstream's fault
            response = response._replace(interrupted=False)
        _report_to_breaker(upstream, self.outgoing, response, self.ticket)
        result = response.result
        if response.task:
            if not upstream.may_elicit_urls and client_requests.asks_for_url(result):
                return Outcome.of_failure(_url_withheld(upstream))
            return Outcome("task", result, upstream.name, task=response.task)
        if modern.asks_for_input(result):
            if not upstream.may_elicit_urls and client_requests.asks_for_url(result):
                raise _url_withheld(upstream)
            result = self.codec.wrap(self.request, self.call.label, result)
        return Outcome.of_result(result, upstream.name)


class Dispatcher:
    """Surrounds a send with its deadline, and tells the breaker and the caller how it failed."""

    def __init__(
        self, codec: RequestStateCodec, shutdown: SharedDeadline, labels: LabelStep, tasks: TaskRepository
    ) -> None:
        self._tasks = tasks
        self._labels = labels
        self._codec = codec
        self._shutdown = shutdown

    @contextmanager
    def attempt(
        self, request: Request, call: AuthorizedCall | ResourceRequest, deadline: float
    ) -> Iterator[Attempt]:
        """An UpstreamFailure in the block, or the deadline, comes out as a CallFailure."""
        # An approved call is never handed back to its caller for input, where it could be replayed.
        callbacks = CallCallbacks(
            request,
            self._labels,
            source := call.source,
            handles_input_required=request.is_modern and not call.approval,
            opens_urls=call.upstream.may_elicit_urls,
        )
        upstream, outgoing = call.upstream, self._outgoing(request, call, callbacks)
        breaker, began, ticket = upstream.health.breaker, trio.current_time(), upstream.health.admit()
        upstream.calls_in_flight += 1
        labels, is_answered = self._labels.table.of(source), False
        try:
            with self._shutdown.move_on_at(deadline) as scope:
                yield Attempt(request, call, outgoing, ticket, scope, self._codec)
                is_answered = True
                return
            if scope.deadline < deadline:
                text = "did not answer before the gateway stopped"
                raise UpstreamFailure("timeout", text, may_have_run=outgoing.may_have_run, fault=False)
            if request.buffers.starved:
                raise no_room_for_upstream_reply()
            if outgoing.awaits_task:
                text = f"did not finish its task in {upstream.settings.timeout_secs:g} s, and was told to cancel it"
                raise UpstreamFailure("timeout", text, may_have_run=True, fault=False)
            raise _timeout(upstream, outgoing, 0 if callbacks.asked else deadline - began)
        except RpcError as error:
            is_answered = True
            breaker.succeeded(ticket)
            if error.code == translate.URL_ELICITATION_REQUIRED and not upstream.may_elicit_urls:
                if call.task:  # an error, since a failure would mean that the task goes on
                    raise RpcError(jsonrpc.INTERNAL_ERROR, str(_url_withheld(upstream))) from None
                raise _url_withheld(upstream) from None
            raise
        except UpstreamFailure as failure:
            log.warning("%s failed: the server %s", call.label, failure)
            if failure.fault and not upstream.has_private_processes:
                breaker.failed(ticket, f"it {failure}", trio.current_time())
            raise failure.for_caller(upstream.name, once=outgoing.once) from None
        finally:
            request.may_have_run |= outgoing.may_have_run
            if (is_answered or outgoing.may_have_run) and gives_content(outgoing.method):
                self._labels.note(request, source, labels)
            callbacks.close()
            breaker.abandoned(ticket)
            upstream.end_call()

    def _outgoing(
        self, request: Request, call: AuthorizedCall | ResourceRequest, callbacks: CallCallbacks
    ) -> UpstreamCall:
        upstream = call.upstream
        meta = translate.foreign_meta(request.params)
        if "traceparent" in request.headers and "traceparent" not in meta:
            meta |= trace_context({"traceparent": request.headers["traceparent"]})
        method, tool = (call.method, None) if isinstance(call, ResourceRequest) else ("tools/call", call.tool)
        continues = callbacks.handles_input_required and not call.task
        outgoing = UpstreamCall(
            call.task.method if call.task else method,
            tool,
            call.arguments,
            meta,
            call.headers,
            self._codec.continuation(request, call.label) if continues else {},
            upstream.owner_for(request.owner, call.account),
            call.upstream.settings.max_result_bytes,
            callbacks,
            pinned=call.upstream.pinned,
            task=call.task,
        )
        if request.takes_task and isinstance(call, AuthorizedCall):
            outgoing.keep_task = partial(self._tasks.keep, request, call, self._labels.table.of(call.source))
        elif continues and request.principal.server:  # it is told what the server itself would tell it
            outgoing.allows_task = False
        return outgoing


def _report_to_breaker(
    upstream: Upstream, call: UpstreamCall, response: UpstreamResponse, ticket: int
) -> None:
    status = response.http_status
    if call.once and status in _PROXY_FAILURES:
        text = f"was reached through a proxy that answered HTTP {status}"
        raise UpstreamFailure("upstream_error", text, may_have_run=True)
    if call.owner.account and status in REFUSALS:
        return
    health = upstream.health
    health.silent_secs = 0
    if response.interrupted or (status or 0) >= 500:
        reason = "its reply broke off" if response.interrupted else f"it answered HTTP {status}"
        health.breaker.failed(ticket, reason, trio.current_time())
    else:
        health.breaker.succeeded(ticket)


def _url_withheld(upstream: Upstream) -> CallFailure:
    """Whatever one caller linked at that page, every other caller would get too."""
    text = (
        f"The server {upstream.name} asked for the user to open a page. The gateway does not pass that on, since the "
        "server cannot tell its callers apart. "
        "An administrator can give it a `credential`, or set allow_url_elicitation."
    )
    return CallFailure("upstream_error", text)


def _timeout(upstream: Upstream, call: UpstreamCall, silent_secs: float) -> UpstreamFailure:
    """Time spent in our queue or waiting for the user is not the upstream's fault.

    Time spent waiting for the upstream adds up across calls.
    """
    timeout, health = upstream.settings.timeout_secs, upstream.health
    if call.may_have_run or not call.owner.account:  # else it went on a person's own refresh or handshake
        health.silent_secs += silent_secs
    if fault := health.silent_secs >= timeout * _SILENCE_SHARE:
        health.silent_secs = 0
    return UpstreamFailure(
        "timeout", f"did not answer within {timeout:g} s", may_have_run=call.may_have_run, fault=fault
    )
