"""Finds duplicate keys in a document that could change a request. Elsewhere the last one wins."""

from collections.abc import Collection, Iterator
from typing import Any

from gateway.config.yaml_reader import RepeatedKey
from gateway.protocol.json_pointer import split_fragment
from gateway.protocol.jsonrpc import Json
from gateway.protocol.schema_vocabulary import DEFINITIONS, PROPERTY_MAPS
from gateway.rest.openapi.references import Unsupported, file_of, resolve_pointer

_DOCUMENTATION = {"info", "tags", "title", "summary", "description", "externalDocs", "example", "examples"}
_IGNORED = {"responses", "callbacks", "webhooks", "security", "deprecated", "xml", "$comment"}
# The keys under these are names, so one called `description` or `x-id` counts like any other.
_NAME_MAPS = {*PROPERTY_MAPS, "content", "encoding", "variables"}
_LITERAL = {"enum", "const", "dependentRequired"}
_NOT_TRAVERSED = {"default", *DEFINITIONS, "discriminator"}


def affects_request(key: str) -> bool:
    return not (key in _DOCUMENTATION or key in _IGNORED or key.startswith("x-"))


def duplicates_among(node: Any, names: Collection[str]) -> list[RepeatedKey]:
    keys = node if isinstance(node, dict) else ()
    return [key for key in keys if isinstance(key, RepeatedKey) and key in names]


def duplicates_in_request(root: Json, start: Any, skipped: Collection[str]) -> Iterator[RepeatedKey]:
    """The duplicate keys in `start` and all that it refers to, except under the `skipped` fields."""
    seen: set[tuple[int, str]] = set()
    pending = [(start, "fields")]
    while pending:
        node, holds = pending.pop()
        if not isinstance(node, dict | list) or (id(node), holds) in seen:
            continue
        seen.add((id(node), holds))
        if isinstance(node, list):
            pending += [(item, holds) for item in node]
            continue
        for key, value in node.items():
            if holds == "fields" and (key in skipped or not affects_request(key)):
                continue
            if isinstance(key, RepeatedKey):
                yield key
            if holds != "fields":
                pending.append((value, "fields" if holds == "names" else holds))
            elif key == "$ref":
                try:
                    pending.append((resolve_pointer(root, value), "fields"))
                except Unsupported:
                    continue  # refused when it is followed
                yield from _duplicates_along_pointer(root, value)
            elif key not in _NOT_TRAVERSED:
                pending.append(
                    (value, "names" if key in _NAME_MAPS else "data" if key in _LITERAL else "fields")
                )


def _duplicates_along_pointer(root: Json, reference: str) -> Iterator[RepeatedKey]:
    node = file_of(root, reference)
    for name in split_fragment(reference)[1:]:
        yield from duplicates_among(node, (name,))
        node = node[int(name) if isinstance(node, list) else name]
