"""Runs detectors where their cost allows: on the event loop, or in a helper process. Importing this loads RE2."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from gateway.errors import RpcError
from gateway.offload import pool
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.redaction.json_values import Redacted, redact
from gateway.redaction.scanner import TooCostly, scanner_for

_WITHHELD = "[withheld: too large to redact]"


class Detection:
    """A group's `redact` or its `refuse`. What is awaited raises JobFailed if the value could not be scanned."""

    def __init__(self, names: Iterable[str], patterns: Mapping[str, str]) -> None:
        """A name with no pattern is a built-in detector's."""
        self._scanner = scanner_for(tuple((name, patterns.get(name)) for name in sorted(set(names))))

    async def in_data(self, owner: Hashable, value: Any) -> Redacted | None:
        return await self._run(owner, value, is_message=False)

    async def redacted(self, owner: Hashable, message: Any) -> Any:
        """A result, an error or a request's parameters. It is the same object if nothing matches."""
        found = await self._run(owner, message, is_message=True)
        return found.value if found else message

    async def redacted_question(self, owner: Hashable, params: Json) -> Json:
        try:
            question: Json = await self.redacted(owner, params)
        except pool.JobFailed as error:
            raise RpcError(jsonrpc.INTERNAL_ERROR, f"Redacting the request {error}") from None
        return question

    async def refuse_answer(self, owner: Hashable, answer: Json) -> None:
        """Raises the RpcError that a server gets in place of its client's answer."""
        try:
            found = await self.in_data(owner, answer)
        except pool.JobFailed as error:
            raise RpcError(jsonrpc.INTERNAL_ERROR, f"Scanning the client's answer {error}") from None
        if found:
            text = f"The client's answer holds something that it may not send ({', '.join(found.detectors)})"
            raise RpcError(jsonrpc.INTERNAL_ERROR, text)

    def redacted_notification(self, params: Json) -> Json:
        """It cannot wait for a helper process, which would let the result overtake it."""
        try:
            found = redact(self._scanner, params, is_message=True, cheaply=True)
        except (TooCostly, RecursionError):
            kept = {name: params[name] for name in ("progressToken", "level") if name in params}
            numbers = {n: params[n] for n in ("progress", "total") if isinstance(params.get(n), int | float)}
            return kept | numbers | {"data" if "level" in params else "message": _WITHHELD}
        return found.value if found else params

    async def _run(self, owner: Hashable, value: Any, *, is_message: bool) -> Redacted | None:
        try:
            with suppress(TooCostly):
                return redact(self._scanner, value, is_message, cheaply=True)
            return await pool.run(owner, redact, self._scanner, value, is_message)
        except RecursionError:
            raise pool.LimitExceeded("meets a value that is nested too deeply") from None
