"""How a call ended, in no particular protocol revision."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gateway.errors import CallFailure, FailureCode
from gateway.policy.approval import State
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import UpstreamTask

Status = Literal["ok", "tool_error", "input_required", "task"] | FailureCode


class ApprovalRef(NamedTuple):
    """The approval that a call needed, and its state when the call ended."""

    id: str
    state: State


@dataclass(frozen=True, slots=True)
class Outcome:
    """A call's result, with what the gateway knows about it. `status` is what the audit log shows."""

    status: Status
    result: Json  # of a tool, it always has `content` unless it asks for input
    server: str = ""  # the upstream that gave the result, if one did
    approval: ApprovalRef | None = None
    url: str | None = None  # where the account that the call lacks can be connected
    sources: tuple[str, ...] = ()  # of a built-in tool: the tools that the result came from
    task: UpstreamTask | None = None  # with the status `task`: the server's, which has no result

    @classmethod
    def of_result(cls, result: Json, server: str = "") -> "Outcome":
        if modern.asks_for_input(result):
            return cls("input_required", result, server)
        return cls("tool_error" if result.get("isError") else "ok", result, server)

    @classmethod
    def of_json(cls, value: Json) -> "Outcome":
        """A built-in tool's success, as structured content and as text."""
        return cls("ok", {"content": [translate.json_block(value)], "structuredContent": value})

    @classmethod
    def of_failure(cls, failure: CallFailure, approval: ApprovalRef | None = None) -> "Outcome":
        return cls(failure.code, translate.failure_result(failure), approval=approval, url=failure.url)

    def tagged_result(self) -> Json:
        """The result with its approval in `_meta`, as callers and the state hold it."""
        if self.approval is None:
            return self.result
        meta = {**jsonrpc.meta_of(self.result), "gateway/approval": self.approval._asdict()}
        return {**self.result, "_meta": meta}


class CallEnded(Exception):
    """Raised by a step that answers a call itself, so that the later steps are skipped."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Reply(NamedTuple):
    """An outcome, and its result as encoded for the caller's revision."""

    outcome: Outcome
    encoded: bytes
