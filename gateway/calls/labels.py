"""The step that puts a label on record before the content that carries it reaches a caller."""

import logging
from collections.abc import Awaitable, Callable, Mapping

from gateway.auth.principal import Principal
from gateway.calls.label_registry import LabelRegistry, Mark, holder_of
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.catalog.labels import LabelTable
from gateway.errors import CallFailure, RpcError, StateError
from gateway.policy.labels import NO_LABELS, Deliveries, Labels
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json

log = logging.getLogger("gateway")

_CANNOT_RECORD = "The gateway cannot record what this caller reads just now"
_WITHHELD = (
    f"{_CANNOT_RECORD}, so the answer is withheld. The request may have run; repeat it only if that is safe."
)
_KEPT = f"{_CANNOT_RECORD}. The call ran, and its result is kept: make the same call later to pick it up."

# Keeps a withheld outcome for a repeat of its call. Returns whether it did.
Keep = Callable[[Outcome], Awaitable[bool]]


def gives_content(method: str) -> bool:
    """Clients list prompts and resources whenever they connect, so a list gives no label."""
    return not method.endswith("/list")


class LabelStep:
    """Whatever obtains content notes its source in `Request.origins`. Whatever delivers it calls a `record` method.

    Content carries the labels that its source had when it was asked for, and those that it has at delivery.
    """

    def __init__(self, registry: LabelRegistry) -> None:
        self.registry = registry
        self.table = LabelTable({})

    def note(self, request: Request, source: str, labels: Labels = NO_LABELS) -> None:
        """The reply to this request may hold content from `source`."""
        if known := request.origins.get(source):
            labels |= known
        request.origins[source] = labels

    async def record(self, request: Request, outcome: Outcome, keep: Keep) -> Outcome:
        """The outcome, or a failure in its place if its labels cannot be recorded."""
        marks = self._unrecorded(request.principal, request.origins)
        if not marks or await self._write(request.principal, marks):
            return outcome
        text = _KEPT if await keep(outcome) else _WITHHELD
        return Outcome.of_failure(CallFailure("unavailable", text), outcome.approval)

    async def record_or_raise(self, principal: Principal, origins: Mapping[str, Labels]) -> None:
        """For content that is not a tool's result. Raises RpcError."""
        if (marks := self._unrecorded(principal, origins)) and not await self._write(principal, marks):
            code = {"gateway/error": {"code": "unavailable"}}
            raise RpcError(jsonrpc.INTERNAL_ERROR, _WITHHELD, code)

    async def record_ahead(self, request: Request, source: str) -> None:
        """While the state fails, a call is better refused than run for an answer that must be withheld."""
        if not self.registry.is_failing:
            return
        marks = gives_content(request.method) and self._unrecorded(request.principal, {source: NO_LABELS})
        if marks and not await self._write(request.principal, marks):
            raise CallFailure("unavailable", f"{_CANNOT_RECORD}. The call did not run; try again later.")

    def notify(self, principal: Principal, source: str, send: Callable[[Json], None], message: Json) -> None:
        """Send a notification from `source`, at once or as soon as its labels are recorded."""
        if marks := self._unrecorded(principal, {source: NO_LABELS}):
            size = len(jsonrpc.encode(message))
            self.registry.send_once_recorded(marks[0], _name_of(principal), lambda: send(message), size)
        else:
            send(message)

    def cached_for(self, principal: Principal) -> Deliveries | None:
        return self.registry.cached_for(holder_of(principal))

    async def held_by(self, principal: Principal) -> Deliveries:
        """What the rules need to know. Raises CallFailure."""
        try:
            return await self.registry.held_by(holder_of(principal))
        except StateError:
            text = "The gateway cannot tell just now what this caller has read, and a rule depends on that."
            raise CallFailure("unavailable", f"{text} The call did not run; try again later.") from None

    def _unrecorded(self, principal: Principal, origins: Mapping[str, Labels]) -> list[Mark]:
        """The marks of this content, unless all of them are covered."""
        marks, is_covered = [], True
        for source, earlier in origins.items():
            labels = self.table.of(source)
            if earlier and earlier is not labels:
                labels |= earlier
            if labels:
                marks.append(Mark(holder_of(principal), source, labels))
                is_covered = is_covered and self.registry.covers(marks[-1])
        return [] if is_covered else marks

    async def _write(self, principal: Principal, marks: list[Mark]) -> bool:
        try:
            await self.registry.record(marks, _name_of(principal))
        except StateError as error:
            log.debug("content is withheld from %s: %s", principal.name, error)
            return False
        return True


def _name_of(principal: Principal) -> str:
    return principal.name.removesuffix(" (playground)") if principal.kind == "key" else principal.name
