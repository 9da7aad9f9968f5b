"""What `initialize` and `server/discover` tell a caller about its servers."""

import logging
from weakref import WeakKeyDictionary

import trio

from gateway.auth.authenticator import Authenticator
from gateway.calls.guardrails import Guardrails
from gateway.calls.request import Request
from gateway.catalog import instructions
from gateway.catalog.catalog import GroupView
from gateway.errors import CallFailure
from gateway.fleet.fleet import Fleet
from gateway.pacing import run_in_slices
from gateway.protocol import extensions
from gateway.protocol.jsonrpc import Json

log = logging.getLogger("gateway")

_FEATURES: Json = {
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
# A session is told all this once, so one that begins as the gateway starts waits a little for the servers.
_STARTUP_SECS = 1
# Texts are redacted before they are cut, since a detector would miss half a secret.
_SCANNED_CHARACTERS = 4 * instructions.MAX_SERVER_BYTES


class Handshake:
    """Works out a caller's capabilities and instructions."""

    def __init__(self, fleet: Fleet, authenticator: Authenticator, guardrails: Guardrails) -> None:
        self._fleet = fleet
        self._authenticator = authenticator
        self._guardrails = guardrails
        self._instructions: WeakKeyDictionary[GroupView, str] = WeakKeyDictionary()

    async def offer(self, request: Request) -> Json:
        if not self._fleet.ready.is_set():
            with trio.move_on_after(_STARTUP_SECS):
                await self._fleet.ready.wait()
        text = await self._instructions_for(request)
        return {"capabilities": self._capabilities(request)} | ({"instructions": text} if text else {})

    def _view(self, request: Request) -> GroupView:
        return self._fleet.view(self._authenticator.refreshed(request.principal))

    def _capabilities(self, request: Request) -> Json:
        """What the caller's servers offer. One that has yet to be heard from may offer anything."""
        view, features = self._view(request), self._fleet.resource_router(request.principal).features
        offered: Json = {"tools": {"listChanged": True}} | {
            f: v for f, v in _FEATURES.items() if f in features
        }
        carried = view.extensions
        if view.app_tools or (
            request.is_from_host and not all(server_tools.known for server_tools in view.servers)
        ):
            # Few servers declare the extension, and a key needs no whole server to read a view.
            offered.setdefault("resources", {})
            carried = {extensions.APPS: {}} | carried
        return offered | ({"extensions": carried} if carried else {})

    async def _instructions_for(self, request: Request) -> str:
        if not any(profile.instructions for profile in self._fleet.catalog.profiles.values()):
            return ""
        await run_in_slices(self._view(request).tool_preparation)
        view = self._view(request)
        if (text := self._instructions.get(view)) is not None:
            return text
        limit = None if request.principal.server else _SCANNED_CHARACTERS
        try:
            shown = await self._guardrails.redact_list(
                request, {"texts": [text[:limit] for text in view.instructions.values()]}
            )
        except CallFailure:
            log.warning(
                "instructions are withheld from %s: they could not be redacted", request.principal.name
            )
            return ""
        assert isinstance(shown, dict)
        texts = dict(zip(view.instructions, shown["texts"], strict=True))
        if request.principal.server:
            text = texts.get(request.principal.server, "")
        else:
            text = instructions.join(texts, view.instruction_bytes)
        return self._instructions.setdefault(view, text)
