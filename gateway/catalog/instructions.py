"""Joins several servers' instructions into one text of bounded size. Sizes are bytes of JSON, as for a tool list."""

import re
from collections.abc import Mapping

from gateway.protocol import jsonrpc

MAX_BYTES = 32 * 1024
MAX_SERVER_BYTES = 8 * 1024
_MIN_SERVER_BYTES = 200  # less than this would say nothing

_INTRODUCTION = "Each server wrote its own section, which applies only to the tools that carry its name."
_CUT = " [cut]"
_TAG = re.compile(r"<(?=\s*(?:/\s*)?server\b)", re.IGNORECASE)


def size_of(text: str) -> int:
    return len(jsonrpc.encode(text)) - len('""')


def join(texts: Mapping[str, str], max_bytes: int = MAX_BYTES) -> str:
    """Long texts are cut to an equal share. If that is not enough, the last servers are left out."""
    room = max_bytes - size_of(_INTRODUCTION)
    kept: dict[str, str] = {}
    promised = 0
    for server, text in texts.items():
        # So that no server can end its section, or begin another's.
        text = _cut(_TAG.sub("&lt;", text[: MAX_SERVER_BYTES + 1].strip()), MAX_SERVER_BYTES)
        frame, least = size_of(_section(server, "")), min(size_of(text), _MIN_SERVER_BYTES)
        if promised + frame + least > room:
            break
        kept[server], room, promised = text, room - frame, promised + least
    for done, server in enumerate(sorted(kept, key=lambda server: size_of(kept[server]))):
        kept[server] = _cut(kept[server], room // (len(kept) - done))
        room -= size_of(kept[server])
    return "".join([_INTRODUCTION, *map(_section, kept, kept.values())]) if kept else ""


def _section(server: str, text: str) -> str:
    return f'\n\n<server name="{server}">\n{text}\n</server>'


def _cut(text: str, max_bytes: int) -> str:
    if size_of(text) <= max_bytes:
        return text
    room = max_bytes - len(_CUT)
    while (size := size_of(text)) > room:
        text = text[: len(text) * room // size]
    return text + _CUT
