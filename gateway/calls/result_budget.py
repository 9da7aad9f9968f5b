"""The step that replaces a result over its caller's `result_budget_tokens` with an outline."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace

import trio

from gateway.calls import kept_results
from gateway.calls.encoding import with_public_uris
from gateway.calls.kept_results import Header, KeptResults, NotKept
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.errors import RpcError
from gateway.fleet.fleet import Fleet
from gateway.offload import pool
from gateway.policy.rate_limit import BYTES_PER_TOKEN, tokens_in
from gateway.protocol import jsonrpc, modern, translate
from gateway.protocol.jsonrpc import Json
from gateway.results import outline
from gateway.results.text import fit, is_media

META_KEY = "gateway/result"

# An outline takes this share of the budget, since its reader will mostly want some other part.
_OUTLINE_SHARE = 4
_MIN_OUTLINE_BYTES = 2000
_MAX_OUTLINE_BYTES = 32 * 1024
_MAX_META_BYTES = 300  # of the original's `_meta`, beside the outline
_AT_ONCE = 4


class ResultTurns:
    """Bounds the work on whole results, which holds megabytes: one at a time for a caller, and a few in all."""

    def __init__(self) -> None:
        self._all = trio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def take(self, owner: str) -> AsyncIterator[None]:
        async with pool.turn(("whole results", owner)), self._all:
            yield


class ResultBudget:
    """Keeps what is over the budget. It never fails a call, which has already run."""

    def __init__(self, fleet: Fleet, kept: KeptResults, turns: ResultTurns) -> None:
        self._fleet = fleet
        self._kept = kept
        self._turns = turns

    def of(self, request: Request) -> int | None:
        """The bytes that this call's reply may take, or None if it has no budget."""
        tokens = self._fleet.view(request.principal).group.settings.result_budget_tokens
        if tokens is None or request.principal.server or request.is_nested or request.from_view:
            return None
        view = self._fleet.view(request.principal, request.owner)
        exposed = view.find(request.audit.tool) if request.audit.server else None
        return None if exposed and exposed.tool.has_view else tokens * BYTES_PER_TOKEN

    async def apply(self, request: Request, outcome: Outcome, budget: int) -> Outcome:
        if outcome.status in ("input_required", "task"):
            return outcome
        result = with_public_uris(request, outcome.server, outcome.result, self._fleet)
        encoded = jsonrpc.encode({**result, "content": [b for b in result["content"] if not is_media(b)]})
        if len(encoded) <= budget:
            return outcome
        shortened: Json = {"content": [], "_meta": dict(_small_meta(result))}
        if result.get("isError"):
            shortened["isError"] = True
        room = _room_for_outline(replace(outcome, result=shortened), budget)
        owner, media = request.principal.id, [block for block in result["content"] if is_media(block)]
        async with self._turns.take(owner):
            try:
                split = await pool.run(owner, outline.split, encoded, budget, room)
            except pool.JobFailed as error:
                text = f"This result is too large to show. {_not_kept(f'it {error}')}\nIt begins:\n"
                text = fit(text + encoded[:room].decode(errors="ignore"), room)
            else:
                if split is None:  # most of it was images, folded among the other blocks
                    return outcome
                encoded, media = split.whole, media + split.media
                text = await self._keep(request, outcome, split, room, shortened["_meta"])
        shortened["content"] = [translate.text_block(text)]
        request.audit.withheld_bytes = len(encoded) - len(jsonrpc.encode(shortened))
        return replace(outcome, result={**shortened, "content": [*shortened["content"], *media]})

    async def apply_to_error(self, request: Request, error: RpcError) -> RpcError:
        """An upstream's JSON-RPC error reaches the model too. It keeps its code, and its message is the outline."""
        if not request.audit.server or error.code == translate.URL_ELICITATION_REQUIRED:
            return error
        if (budget := self.of(request)) is None:
            return error
        body = jsonrpc.error_response(None, error)["error"]
        whole = Outcome("tool_error", {"content": [], "structuredContent": body})
        if (cut := await self.apply(request, whole, budget)) is whole:
            return error
        return RpcError(
            error.code, cut.result["content"][0]["text"], cut.result["_meta"], status=error.status
        )

    async def _keep(
        self, request: Request, outcome: Outcome, split: outline.Split, room: int, meta: Json
    ) -> str:
        """Returns the outline's text, and notes the kept result in `meta`."""
        sources = {*outcome.sources, request.audit.tool} if request.audit.server else {*outcome.sources}
        header = Header(
            kept_results.new_id(),
            sorted(sources),
            tokens_in(len(split.whole)),
            split.outline.characters,
            len(split.whole),
            untrusted=translate.UNTRUSTED in meta,
            origins={source: sorted(labels) for source, labels in request.origins.items()},
        )
        try:
            await self._kept.keep(request.principal.id, header, split)
        except NotKept as reason:
            return outline.render(split.outline, header.tokens, _not_kept(str(reason)), room)
        meta[META_KEY] = {"id": header.id, "tokens": header.tokens}
        return outline.render(
            split.outline, header.tokens, outline.how_to_read(split.outline, header.id), room
        )


def _not_kept(reason: str) -> str:
    return f"The call ran, but the rest could not be kept: {reason}. Repeat it only if that is safe, and ask for less."


def _small_meta(result: Json) -> Iterator[tuple[str, object]]:
    """The entries of `_meta` that there is room for, the gateway's own first. The rest are in the kept result."""
    meta, room = jsonrpc.meta_of(result), _MAX_META_BYTES
    own = [key for key in meta if key.startswith("gateway/")]
    for key in dict.fromkeys(own + list(meta)[:20]):
        if (size := len(jsonrpc.encode({key: meta[key]}))) <= room:
            room -= size
            yield key, meta[key]


def _room_for_outline(empty: Outcome, budget: int) -> int:
    """The bytes left for the text, beside all that the caller's revision and an approval add."""
    result = empty.tagged_result()
    meta = {**result["_meta"], META_KEY: {"id": kept_results.new_id(), "tokens": 2**40}}
    envelope = modern.stamp({**result, "content": [translate.text_block("")], "_meta": meta})
    share = min(max(budget // _OUTLINE_SHARE, _MIN_OUTLINE_BYTES), _MAX_OUTLINE_BYTES)
    return share - len(jsonrpc.encode(envelope))
