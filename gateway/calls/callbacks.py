"""Carries an upstream's notifications and requests to the client that caused them."""

import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from gateway.calls.client_sessions import ClientSession
from gateway.calls.labels import LabelStep
from gateway.calls.request import Ask, Request
from gateway.concurrency import CancelEvent
from gateway.errors import RpcError
from gateway.policy.labels import NO_LABELS
from gateway.protocol import client_requests, jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.upstream.callbacks import Recipient

if TYPE_CHECKING:
    from gateway.calls.detection import Detection

_MAX_OPEN_QUESTIONS = 16


class CallCallbacks:
    """The way back to the client during one call. `close` ends the questions that it leaves open."""

    __slots__ = (
        "_closed",
        "_labels",
        "_open_questions",
        "_request",
        "_source",
        "_token",
        "asked",
        "between_calls",
        "capabilities",
        "handles_input_required",
        "log_level",
        "wants_progress",
    )

    def __init__(
        self,
        request: Request,
        labels: LabelStep,
        source: str,
        *,
        handles_input_required: bool,
        opens_urls: bool,
    ) -> None:
        meta, session = jsonrpc.meta_of(request.params), request.session
        self._request = request
        self._labels, self._source = labels, source
        self._token = meta.get("progressToken")
        self._closed = CancelEvent()
        self._open_questions = 0
        self.asked = False
        self.handles_input_required = handles_input_required
        self.wants_progress = jsonrpc.is_id(self._token)
        self.capabilities = client_requests.relayable(request.capabilities) if request.capabilities else {}
        if self.capabilities and not opens_urls:
            self.capabilities = client_requests.without_url_elicitation(self.capabilities)
        self.between_calls: Recipient | None = (
            SessionCallbacks(session, self.capabilities, labels, request, source) if session else None
        )
        level = meta.get(modern.LOG_LEVEL) if request.is_modern else session.log_level if session else None
        self.log_level: str | None = level if level in client_requests.LOG_LEVELS else None

    def notify(self, method: str, params: Json) -> None:
        request = self._request
        if method == "notifications/progress":
            wanted, params = self.wants_progress, {**params, "progressToken": self._token}
            if request.progress_sent:
                params = _counted_from(request.progress_sent, params)
        elif method == "notifications/message":
            wanted = client_requests.is_logged(params.get("level"), self.log_level)
        else:
            wanted = not request.is_modern
        if wanted and not self._closed.is_set():
            if request.redaction:
                params = request.redaction.redacted_notification(params)
            message = jsonrpc.notification(method, params)
            self._labels.notify(request.principal, self._source, request.client.notify, message)

    async def ask(self, method: str, params: Json) -> Json:
        request = self._request
        ask = request.ask or (
            request.session and request.client.streams and _on_stream(request.session, request.client.send)
        )
        if (
            not ask
            or not client_requests.can_be_asked(self.capabilities, method, params)
            or self._open_questions >= _MAX_OPEN_QUESTIONS
        ):
            raise _cannot_be_asked(method)
        self.asked = True
        self._open_questions += 1
        try:
            with self._closed.cancels(), request.client.gone.cancels():
                if request.redaction:
                    params = await request.redaction.redacted_question(request.principal.id, params)
                self._labels.note(request, self._source)
                await self._labels.record_or_raise(request.principal, request.origins)
                asking = ask(method, _neutral(request.revision, method, params))
                return await _unless_refused(request.refusal, request.principal.id, asking)
        finally:
            self._open_questions -= 1
        raise RpcError(jsonrpc.INTERNAL_ERROR, "The client has gone")

    def close(self) -> None:
        self._closed.set()


class SessionCallbacks:
    """The way back to a legacy client between calls: its session's stream, if one is open.

    What a server sends then belongs to no one tool, so it carries the labels of them all.
    """

    __slots__ = ("_capabilities", "_labels", "_principal", "_redaction", "_refusal", "_server", "_session")

    def __init__(
        self, session: ClientSession, capabilities: Json, labels: LabelStep, request: Request, source: str
    ) -> None:
        self._labels, self._principal, self._server = labels, request.principal, source.partition(".")[0]
        self._redaction, self._refusal = request.redaction, request.refusal  # as at the session's latest call
        self._session = session
        self._capabilities = capabilities

    def notify(self, method: str, params: Json) -> None:
        if method != "notifications/message" or client_requests.is_logged(
            params.get("level"), self._session.log_level
        ):
            if self._redaction:
                params = self._redaction.redacted_notification(params)
            message = jsonrpc.notification(method, params)
            self._labels.notify(self._principal, self._server, self._session.notify, message)

    async def ask(self, method: str, params: Json) -> Json:
        session = self._session
        if session.streams and client_requests.can_be_asked(self._capabilities, method, params):
            stream = session.streams[-1]
            with stream.gone.cancels(), session.ended.cancels():
                if self._redaction:
                    params = await self._redaction.redacted_question(self._principal.id, params)
                await self._labels.record_or_raise(self._principal, {self._server: NO_LABELS})
                asking = session.ask(stream.send, method, _neutral(session.revision, method, params))
                return await _unless_refused(self._refusal, self._principal.id, asking)
        raise _cannot_be_asked(method)


async def _unless_refused(refusal: "Detection | None", owner: str, asking: Awaitable[Json]) -> Json:
    """A client's error is passed on to the server too."""
    if not refusal:
        return await asking
    try:
        answer = await asking
    except RpcError as error:
        await refusal.refuse_answer(owner, {"message": error.message, "data": error.data})
        raise
    await refusal.refuse_answer(owner, answer)
    return answer


def _counted_from(start: int, progress: Json) -> Json:
    """Progress must increase, so an upstream's count goes on from the gateway's own."""
    shifted = dict(progress)
    for name in ("progress", "total"):
        value = progress.get(name)
        if isinstance(value, jsonrpc.Number):
            value = float(value.text)
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            shifted[name] = start + value
    return shifted


def _on_stream(session: ClientSession, send: Callable[[bytes], None]) -> Ask:
    return lambda method, params: session.ask(send, method, params)


def _neutral(revision: str, method: str, params: Json) -> Json:
    return client_requests.params_for(revision, method, translate.neutral_result(params))


def _cannot_be_asked(method: str) -> RpcError:
    return RpcError(jsonrpc.METHOD_NOT_FOUND, f"The client cannot be asked {method[:100]}")
