"""Keeps oversized results in the state, compressed and sealed, so that any process can read them."""

import logging
import re
import secrets
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import trio

from gateway.config.model import Limits
from gateway.errors import CallFailure, StateError
from gateway.protocol import jsonrpc
from gateway.results.outline import CHUNK_CHARACTERS, Split
from gateway.store import results
from gateway.store.db import Database
from gateway.store.encryption import Sealer
from gateway.store.results import Part, StoredResult

log = logging.getLogger("gateway")

_ID = re.compile(r"res_[0-9a-f]{16}")
_WHOLE_CHUNK_BYTES = 256 * 1024  # sealing one holds the GIL for under a millisecond
_PRUNE_SECS = 60


class Header(NamedTuple):
    """What is known of a kept result without reading it."""

    id: str
    sources: Sequence[str]  # the tools that it came from
    tokens: int
    characters: int  # of its text
    whole_bytes: int
    untrusted: bool
    origins: Mapping[str, Sequence[str]] | None = None  # as in `Request`; None from an older release


class NotKept(Exception):
    """A result could not be kept. The message says why, for its caller."""


def new_id() -> str:
    return f"res_{secrets.token_hex(8)}"


def gone() -> CallFailure:
    """Another caller's result gets this too, so that nobody learns which ids exist."""
    text = (
        "That result is gone, or the id is wrong. A result is kept for a limited time, and newer ones can take its"
        " room. Call the tool again, if that is safe to repeat."
    )
    return CallFailure("invalid_arguments", text)


class KeptResults:
    """The kept results of all callers. Reading raises StateError, or CallFailure for one that is gone."""

    def __init__(self, database: Database, sealer: Sealer, limits: Callable[[], Limits]) -> None:
        self._database = database
        self._sealer = sealer
        self._limits = limits
        self._threads = trio.CapacityLimiter(2)

    async def keep(self, owner: str, header: Header, split: Split) -> None:
        """Raises NotKept."""
        whole = memoryview(split.whole)
        parts: dict[Part, Sequence[bytes | memoryview]] = {
            "text": split.text_chunks,
            "whole": [whole[at : at + _WHOLE_CHUNK_BYTES] for at in range(0, len(whole), _WHOLE_CHUNK_BYTES)],
        }
        chunks = await trio.to_thread.run_sync(self._seal, header.id, parts, limiter=self._threads)
        sealed = self._sealer.seal(jsonrpc.encode(header), f"results/{header.id}/{owner}")
        size = len(sealed) + sum(len(chunk) for part in chunks.values() for chunk in part)
        size, limits, now = max(size, results.MIN_BYTES), self._limits(), time.time()
        quotas = limits.max_kept_bytes_per_key, limits.max_kept_bytes
        if size > min(quotas):
            raise NotKept(
                "it is larger than the quota (limits.max_kept_bytes_per_key, limits.max_kept_bytes)"
            )
        row = StoredResult(header.id, owner, now, now + limits.result_ttl_secs, size, sealed)
        try:
            await self._database.write(results.add, row, chunks, *quotas)
        except StateError as error:
            log.error("a result is not kept: %s", error)
            raise NotKept("the gateway cannot write its state") from None

    def _seal(self, result_id: str, parts: dict[Part, Sequence[bytes | memoryview]]) -> dict[Part, list[str]]:
        return {
            part: [
                self._sealer.seal(zlib.compress(chunk, 1), _place(result_id, part, number))
                for number, chunk in enumerate(chunks)
            ]
            for part, chunks in parts.items()
        }

    async def header(self, owner: str, result_id: str) -> Header:
        if _ID.fullmatch(result_id) and (
            sealed := await self._database.read(results.header, result_id, owner, time.time())
        ):
            return Header(*jsonrpc.decode_own(self._sealer.open(sealed, f"results/{result_id}/{owner}")))
        raise gone()

    async def text(self, header: Header, offset: int, count: int) -> str:
        """Up to `count` characters of its text."""
        end = min(offset + count, header.characters)
        if end <= offset:
            return ""
        data = await self._read(
            header.id, "text", range(offset // CHUNK_CHARACTERS, -(-end // CHUNK_CHARACTERS))
        )
        start = offset % CHUNK_CHARACTERS
        return data.decode(errors="surrogatepass")[start : start + count]

    async def whole(self, header: Header) -> bytes:
        return await self._read(header.id, "whole", range(-(-header.whole_bytes // _WHOLE_CHUNK_BYTES)))

    async def _read(self, result_id: str, part: Part, numbers: range) -> bytes:
        chunks = await self._database.read(results.chunks, result_id, part, numbers)
        if len(chunks) < len(numbers):
            raise gone()

        def open_all() -> bytes:
            places = (_place(result_id, part, number) for number in numbers)
            return b"".join(map(zlib.decompress, map(self._sealer.open, chunks, places)))

        return await trio.to_thread.run_sync(open_all, limiter=self._threads)

    async def run(self) -> NoReturn:
        """Deletes what has expired. After a failure it tries again in the next round."""
        while True:
            await trio.sleep(_PRUNE_SECS)
            try:
                while await self._database.read(results.expired, time.time()):
                    await self._database.write(results.prune, time.time())
            except StateError as error:
                log.debug("expired results are not deleted yet: %s", error)


def _place(result_id: str, part: Part, number: int) -> str:
    return f"result_chunks/{result_id}/{part}/{number}"
