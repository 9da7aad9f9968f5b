"""Parses JSON of any size without stalling the event loop."""

from collections.abc import Hashable
from typing import Any

from gateway.offload import pool
from gateway.pacing import BULK_SHARE, LARGE_MESSAGE_BYTES, Pacer, take_turn
from gateway.protocol import json_folding, jsonrpc, long_strings
from gateway.protocol.jsonrpc import RawJson


async def decode_message(
    owner: Hashable,
    data: bytes,
    max_depth: int = jsonrpc.MAX_DEPTH,
    pacer: Pacer | None = None,
    from_server: bool = False,
) -> Any:
    """Like `jsonrpc.decode_message`, but the bulk of a message that has many values is left as `RawJson`.

    Raises ValueError, or JobFailed if the message may be sound and no helper process could parse it.
    """
    if len(data) <= json_folding.CHEAP_VALUES:
        return jsonrpc.decode_message(data, max_depth, from_server)
    try:
        # Each of these is quick, but many from one owner must not run in the same turn of the loop.
        turn = pool.turn(("on the loop", owner))
        is_queued = turn.locked()
        async with turn:
            if is_queued and len(data) > LARGE_MESSAGE_BYTES:
                # The message before this one has just been encoded again, which is about a third of its work.
                await take_turn(len(data) // 3)
            own = Pacer(BULK_SHARE)
            try:
                if from_server and long_strings.structure(data) and json_folding.is_cheap_as_text(data):
                    return long_strings.decode_message(data, max_depth, from_server)
                if json_folding.is_cheap(data):
                    return jsonrpc.decode_message(data, max_depth, from_server)
            finally:
                await own.pace()
        return await pool.run(owner, json_folding.decode_message, data, max_depth, from_server)
    except pool.LimitExceeded as error:
        raise json_folding.TooManyValues(f"it {error}") from None
    finally:
        if pacer:
            pacer.restart()  # other tasks ran meanwhile


async def items(array: RawJson, enough: int) -> list[Any]:
    """The items of an array, parsed in slices until there are enough. One that is too large stays `RawJson`."""
    parsed: list[Any] = []
    pacer = Pacer(BULK_SHARE)
    for start, end, can_parse in array.slices:
        text = array.text[start:end]
        parsed += jsonrpc.decode_own(b"[%b]" % text) if can_parse else [RawJson(text)]
        if len(parsed) >= enough:
            break
        await pacer.pace()
    return parsed
