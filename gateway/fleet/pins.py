"""Holds back a pinned server's new or changed tools and instructions, until an administrator accepts them."""

import difflib
import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import trio

from gateway.catalog.profile import ServerProfile
from gateway.catalog.tool import PRESENTATION, Tool, behaviour, is_in_app
from gateway.concurrency import next_tick
from gateway.errors import Conflict, NotFound, StateError
from gateway.logs import printable
from gateway.pacing import Steps
from gateway.protocol.jsonrpc import Json
from gateway.store import events, meta, pins
from gateway.store.db import Connection, Database

log = logging.getLogger("gateway")

_SHORT_DIGEST_LENGTH = 16  # as earlier releases showed it, perhaps just before an upgrade

# A server's instructions are pinned like a tool of this name. A real one is never served by a pinned server.
INSTRUCTIONS = "@instructions"

_POLL_SECS = 0.5
# Of one server's tools that only some sessions have, this much waits for review at a time.
_MAX_SESSION_TOOLS = 200
_MAX_SESSION_CHARACTERS = 2 * 1024 * 1024

_canonical: WeakKeyDictionary[Tool, str] = WeakKeyDictionary()
_plain_forms: WeakKeyDictionary[Tool, tuple[str, Tool | None]] = WeakKeyDictionary()


def canonical(tool: Tool) -> str:
    if (text := _canonical.get(tool)) is not None:
        return text
    pinned = tool.definition | (
        {"request": f"{tool.operation.method} {tool.operation.path}"} if tool.operation else {}
    )
    text = _canonical[tool] = json.dumps(pinned, sort_keys=True, separators=(",", ":"))
    return text


def prepare_pins(tools: list[Tool]) -> Steps:
    """Run this first, in slices, and `Pins.admit` takes little time."""
    for tool in tools:
        canonical(tool)
        yield


def as_accepted(tools: list[Tool], accepted: Mapping[str, str]) -> list[Tool]:
    served = (
        tool if accepted.get(tool.name) == canonical(tool) else _without_view(tool, accepted.get(tool.name))
        for tool in tools
    )
    return [tool for tool in served if tool]


def _without_view(tool: Tool, accepted: str | None) -> Tool | None:
    """The accepted definition, if the server now lists that tool's form for hosts of MCP Apps."""
    if accepted is None or not tool.is_in_app:
        return None
    if (known := _plain_forms.get(tool)) is None or known[0] != accepted:
        plain, kept, form = json.loads(accepted), behaviour(tool.definition), None
        if not is_in_app(plain) and behaviour(plain) == kept:
            shown = {key: plain[key] for key in PRESENTATION if key in plain}
            form = replace(tool, definition=kept | shown, as_listed=tool.definition)
        known = _plain_forms[tool] = accepted, form
    return known[1]


@dataclass
class _Listing:
    source: list[Tool]
    instructions: str | None
    texts: dict[str, str]
    admitted: list[Tool] | None = None
    held: frozenset[str] = frozenset()
    recorded: bool = False

    @cached_property
    def unread_pin(self) -> str:
        """For instructions that an earlier release served unpinned. They reach no new place until accepted."""
        return json.dumps({"served only on the server's own endpoint": _digest(self.texts[INSTRUCTIONS])})


class Pins:
    """The accepted tool definitions of pinned servers, kept in step with the state."""

    def __init__(self, database: Database) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._database = database
        self._accepted = database.query(pins.accepted)
        self._listings: dict[str, _Listing] = {}
        # Servers with changes on record, which must go once the server is no longer pinned.
        self._recorded = {row[0] for row in database.query(pins.held)}
        self._unpinned: set[str] = set()
        # Held tools that only a session has. They outlast it, so that there is time to review them.
        self._of_sessions: dict[str, dict[str, str]] = {}
        self._unrecorded: set[tuple[str, str]] = set()
        self._on_record: dict[str, set[str]] = {}  # the names that any process holds back
        self._counter = -1
        self._syncing = trio.Lock()
        self._wait = trio.CancelScope()

    def admit(self, server: str, tools: list[Tool], instructions: str | None = None) -> list[Tool]:
        """The tools that are as accepted: the same list object for as long as nothing changes."""
        listing = self._listings.get(server)
        if listing is None or listing.source is not tools or listing.instructions != instructions:
            texts = {tool.name: canonical(tool) for tool in tools if tool.name != INSTRUCTIONS}
            if instructions:  # as lines, for a difference that can be read
                texts[INSTRUCTIONS] = json.dumps({"instructions": instructions.split("\n")})
            listing = self._listings[server] = _Listing(tools, instructions, texts)
            self._unpinned.discard(server)
            self._on_record.pop(server, None)
            self._wait.cancel()
        if listing.admitted is None:
            accepted = self._accepted.setdefault(server, listing.texts)
            listing.admitted = as_accepted(tools, accepted)
            listing.held = frozenset(
                name for name, text in listing.texts.items() if accepted.get(name) != text
            )
            if held := len(listing.held - {INSTRUCTIONS}):
                log.warning("server %s: %d new or changed tools are held back; see `pins list`", server, held)
            if INSTRUCTIONS in listing.held:
                log.warning("server %s: its instructions are held back; see `pins list`", server)
        return listing.admitted

    def admit_of_session(self, server: str, tools: list[Tool]) -> list[Tool]:
        """Those that are as accepted, of the tools that one session has beside the server's list."""
        accepted, held = self._accepted.get(server, {}), self._of_sessions.setdefault(server, {})
        for tool in tools:
            if (
                canonical(tool) not in (accepted.get(tool.name), held.get(tool.name))
                and tool.name != INSTRUCTIONS
            ):
                if not held:
                    log.warning("server %s: a session's new tools are held back; see `pins list`", server)
                held[tool.name] = canonical(tool)
                self._unrecorded.add((server, tool.name))
                self._wait.cancel()
        while len(held) > _MAX_SESSION_TOOLS or sum(map(len, held.values())) > _MAX_SESSION_CHARACTERS:
            del held[oldest := next(iter(held))]
            self._unrecorded.discard((server, oldest))
        return as_accepted(tools, accepted)

    def admit_profile(self, server: str, profile: ServerProfile) -> ServerProfile:
        """Without its instructions, if those that `admit` was last given are held."""
        listing = self._listings.get(server)
        if listing and INSTRUCTIONS not in listing.held:
            return profile
        if listing and self._accepted.get(server, {}).get(INSTRUCTIONS) == listing.unread_pin:
            return replace(profile, own_endpoint_only=True)
        return replace(profile, instructions=None)

    def forget(self, server: str) -> None:
        """It is no longer pinned. What was accepted stays, in case it is pinned again."""
        self._listings.pop(server, None)
        self._of_sessions.pop(server, None)
        if server in self._recorded:
            self._unpinned.add(server)

    def held_count(self, server: str) -> int:
        listing = self._listings.get(server)
        return (
            len(listing.held | (self._on_record.get(server, set()) - listing.texts.keys())) if listing else 0
        )

    async def sync(self) -> None:
        """Record what was seen, and take up what was accepted elsewhere."""
        async with self._syncing:
            for server in list(self._unpinned):
                await self._database.write(pins.clear_offered, server)
                self._unpinned.discard(server)
                self._recorded.discard(server)
            for server, listing in list(self._listings.items()):
                if not listing.recorded:
                    self._recorded.add(server)
                    first_seen = self._accepted.get(server, listing.texts)
                    unread = {INSTRUCTIONS: listing.unread_pin} if listing.instructions else {}
                    await self._database.write(pins.save_listing, server, first_seen, listing.texts, unread)
                    listing.recorded = True
            if (counter := await self._database.read(meta.change_counter)) != self._counter:
                stored, self._counter = await self._database.read(pins.accepted), counter
                changed = [server for server in stored if stored[server] != self._accepted.get(server)]
                # What the state has dropped, with a deleted server, goes here too.
                self._accepted = {s: a for s, a in self._accepted.items() if s in self._listings} | stored
                for server in self._listings.keys() & changed:
                    self._listings[server].admitted = None
                if changed:
                    self.on_change()
            if self._listings:
                await self._record_session_tools()

    async def _record_session_tools(self) -> None:
        """Also those that were recorded before: any process that saves a server's list clears them."""
        on_record = await self._database.read(pins.held_names)
        for server, held in list(self._of_sessions.items()):
            listing, accepted = self._listings.get(server), self._accepted.get(server, {})
            for name in list(held):
                if not listing or name in listing.texts or accepted.get(name) == held[name]:
                    del held[name]
                    self._unrecorded.discard((server, name))
            names = on_record.setdefault(server, set())
            # Others' count too, or sessions with ever new tools would fill the state.
            room = _MAX_SESSION_TOOLS - len(names - listing.texts.keys()) if listing else 0
            due = [name for name in held if name not in names][: max(room, 0)]
            due += [name for name in held if name in names and (server, name) in self._unrecorded]
            if due:
                self._unrecorded -= {(server, name) for name in due}
                await self._database.write(pins.offer, server, {name: held[name] for name in due})
                names.update(due)
        self._on_record = on_record

    async def run(self) -> None:
        """What cannot be recorded holds in memory meanwhile."""
        try:
            while True:
                with trio.move_on_at(next_tick(_POLL_SECS)) as self._wait:
                    await trio.sleep_forever()
                with suppress(StateError):
                    if self._accepted or self._unpinned:
                        await self.sync()
        finally:
            with trio.CancelScope(shield=True), suppress(StateError):
                await self.sync()


def tool_changes(db: Connection, server: str | None = None) -> list[Json]:
    return [
        {
            "server": owner,
            "tool": tool,
            "change": "changed" if accepted else "new",
            "diff": "\n".join(
                difflib.unified_diff(_lines(accepted), _lines(offered), "accepted", "offered", lineterm="")
            ),
            "digest": _digest(offered),
        }
        for owner, tool, accepted, offered in pins.held(db)
        if server in (None, owner)
    ]


def accept(db: Connection, server: str, tool: str, digest: str | None) -> None:
    """With `digest`, only the very definition that the administrator was shown is accepted."""
    accept_all(db, server, {tool: digest})


def accept_all(db: Connection, server: str, digests: Mapping[str, str | None]) -> None:
    """Accepts these tools, or none of them if one is no longer as it was shown."""
    offered = {row[1]: row[3] for row in pins.held(db) if row[0] == server}
    for tool, digest in digests.items():
        if tool not in offered:
            raise NotFound(f"no change to {tool[:300]!r} of {server[:100]!r} is waiting")
        current = _digest(offered[tool])
        if digest not in (None, current, current[:_SHORT_DIGEST_LENGTH]):
            raise Conflict(
                f"the tool {tool[:300]!r} has changed again since it was shown; look at the new difference"
            )
    for tool in digests:
        pins.accept(db, server, tool)
        events.record(db, "pin_accepted", server=server, tool=tool, digest=_digest(offered[tool]))


def _lines(definition: str | None) -> list[str]:
    if definition is None:
        return []
    return [
        printable(line)
        for line in json.dumps(json.loads(definition), indent=2, ensure_ascii=False).split("\n")
    ]


def _digest(definition: str) -> str:
    """Long enough that a server cannot prepare two definitions with one digest."""
    return hashlib.sha256(definition.encode()).hexdigest()[:40]
