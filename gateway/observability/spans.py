"""Spans, as the steps of a call see them. Outside a sampled request they do nothing, and need no SDK.

    with spans.child("check dlp", {"gateway.check.stage": "arguments"}, client=True) as span:
        headers |= span.context()
        ...
        span.set({"gateway.check.action": "deny"})

Names and attributes come from the config or from fixed lists. They never hold an argument, a result or an error's text.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Self

Attributes = Mapping[str, str | int | None]  # None leaves the attribute out


class Span:
    """A span that records nothing. `otel.py` has the kind that does."""

    __slots__ = ()
    is_recording = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """An exception marks the span as failed, by its code or its class."""

    @property
    def attributes(self) -> Attributes:
        return {}

    def child(self, name: str, attributes: Attributes | None = None, *, client: bool = False) -> "Span":
        return self

    def set(self, attributes: Attributes, name: str | None = None) -> None:
        """Add attributes, and perhaps rename the span. `error.type` marks it as failed."""

    def context(self) -> dict[str, str]:
        """The W3C fields that make this span the parent of a peer's."""
        return {}


UNSAMPLED = Span()
current: ContextVar[Span] = ContextVar("span", default=UNSAMPLED)


def child(name: str, attributes: Attributes | None = None, *, client: bool = False) -> Span:
    """A span under the current one, for a `with` block. `client` is for a request to another service."""
    return current.get().child(name, attributes, client=client)


def rpc_error(code: int) -> Attributes:
    return {"error.type": str(code), "rpc.response.status_code": str(code)}
