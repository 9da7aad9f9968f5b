"""The work of `read_result`: finds a kept result, checks the caller's access again, and reads a part of it."""

import logging

from gateway.auth.authenticator import Authenticator
from gateway.calls.kept_results import Header, KeptResults
from gateway.calls.labels import LabelStep
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.calls.result_budget import META_KEY, ResultTurns
from gateway.catalog.catalog import GroupView
from gateway.errors import CallFailure, StateError
from gateway.fleet.fleet import Fleet
from gateway.offload import pool
from gateway.pacing import run_in_slices
from gateway.policy.rate_limit import BYTES_PER_TOKEN
from gateway.policy.rules import denies_every_call
from gateway.protocol import translate
from gateway.protocol.jsonrpc import Json
from gateway.results import reading
from gateway.results.reading import Page, Reading

log = logging.getLogger("gateway")

MAX_PAGE_BYTES = 256 * 1024  # so that cutting a page on the event loop stays cheap, whatever the budget
_ENVELOPE_BYTES = 450  # the note, `_meta`, and what the caller's revision adds


class ResultReader:
    """Reads kept results for their callers."""

    def __init__(
        self,
        fleet: Fleet,
        authenticator: Authenticator,
        kept: KeptResults,
        turns: ResultTurns,
        labels: LabelStep,
    ) -> None:
        self._labels = labels
        self._fleet = fleet
        self._authenticator = authenticator
        self._kept = kept
        self._turns = turns

    async def read(self, request: Request, arguments: Json) -> Outcome:
        asked, owner = reading.read_arguments(arguments), request.principal.id
        tokens = self._fleet.view(request.principal).group.settings.result_budget_tokens
        room = min(tokens * BYTES_PER_TOKEN if tokens else MAX_PAGE_BYTES, MAX_PAGE_BYTES) - _ENVELOPE_BYTES
        try:
            # In turn, or one caller's reads could queue ahead of everyone's use of the state.
            async with pool.turn(("reading results", owner)):
                header = await self._kept.header(owner, asked.id)
                await self._check_access(request, header)
                self._note_origins(request, header)  # a query's error can quote the result too
                page = await self._page(owner, header, asked, room)
        except StateError as error:
            log.error("a kept result cannot be read: %s", error)
            raise CallFailure("unavailable", "The gateway cannot read its state. Try again later.") from None
        except pool.LimitExceeded as error:
            text = f"That was stopped, since it {error}. Use a simpler `query`, or read pages with `offset`."
            raise CallFailure("invalid_arguments", text) from None
        except pool.JobFailed as error:
            raise CallFailure("unavailable", f"Reading the result {error}. Try again later.") from None
        await self._check_access(request, header)  # it may have ended during a long query
        return Outcome("ok", _result(header, page), sources=tuple(header.sources))

    def _note_origins(self, request: Request, header: Header) -> None:
        origins = dict.fromkeys(header.sources, ()) if header.origins is None else header.origins
        for source, labels in origins.items():
            self._labels.note(request, source, frozenset(labels))

    async def _page(self, owner: str, header: Header, asked: Reading, room: int) -> Page:
        if asked.query or asked.find or asked.whole:
            async with self._turns.take(owner):
                return await pool.run(owner, reading.read, await self._kept.whole(header), asked, room)
        rest = await self._kept.text(header, asked.offset, room)
        return reading.page(rest, asked.offset, header.characters, room)

    async def _check_access(self, request: Request, header: Header) -> None:
        await run_in_slices(self._view(request).tool_preparation)
        view = self._view(request)
        if not view.builtins or not all(
            _may_use(view, name, self._fleet.stateful) for name in header.sources
        ):
            text = "This key may no longer use a tool that the result came from, so it cannot be read."
            raise CallFailure("policy_denied", text)

    def _view(self, request: Request) -> GroupView:
        return self._fleet.view(self._authenticator.refreshed(request.principal))


def _may_use(view: GroupView, name: str, stateful: frozenset[str]) -> bool:
    if exposed := view.find(name):
        return not denies_every_call(exposed.rules)
    # This process may not have asked that server for its tools yet, or the tool may be one session's own.
    server = view.unlisted_server_for(name, stateful)
    return server is not None and not denies_every_call(
        view.group.rules_for(server, name.removeprefix(server).removeprefix(".").removeprefix("__"))
    )


def _result(header: Header, page: Page) -> Json:
    about: Json = {"id": header.id, "tokens": header.tokens}
    if page.next_offset is not None:
        about["next_offset"] = page.next_offset
    meta = {META_KEY: about} | ({translate.UNTRUSTED: True} if header.untrusted else {})
    texts = [page.text, page.note] if page.note else [page.text]
    return {"content": list(map(translate.text_block, texts)), "_meta": meta}
