"""Follows a document's references. No URL is ever fetched."""

import re
from collections.abc import Callable
from typing import Any

from gateway.config.upstreams import OptIn
from gateway.protocol.json_pointer import split_fragment
from gateway.protocol.jsonrpc import Json

MAX_CHAIN = 100


class Unsupported(Exception):
    """An operation cannot be a tool. The message says why."""

    def __init__(self, reason: str, fix: str = "", *, opt_in: OptIn | None = None) -> None:
        super().__init__(reason)
        self.opt_in = opt_in  # the `allow` entry that would make it supported
        self.fix = ", or ".join(filter(None, (fix, opt_in and f"add {opt_in} to the API's `allow`")))


class SplitDocument(dict[str, Any]):
    """A document whose references to other files may be followed."""

    def __init__(self, root: Json, read_file: Callable[[str], Any]) -> None:
        super().__init__(root)
        self.read_file = read_file


def quoted(text: Any) -> str:
    """A document's text, quoted and truncated for a one-line message."""
    return repr(str(text)[:200])


def is_relative(reference: str) -> bool:
    """Whether it is neither a URL nor an absolute path."""
    return not re.match(r"/|[A-Za-z][A-Za-z0-9+.-]*:", reference)


def file_of(root: Json, reference: str) -> Any:
    """The content of the file that a reference points into."""
    address = reference.partition("#")[0]
    if reference.startswith("#"):
        return root
    fix = "bundle the document into one file"
    if not (address and is_relative(address)):
        raise Unsupported(f"external reference {quoted(reference)}", fix)
    if not isinstance(root, SplitDocument):
        raise Unsupported(f"external reference {quoted(reference)}", fix, opt_in="file_references")
    return root.read_file(address)


def resolve_pointer(root: Json, reference: Any) -> Any:
    if not isinstance(reference, str):
        raise Unsupported("a $ref is not text", "in YAML, put quotes around it: # starts a comment")
    node = file_of(root, reference)
    first, *steps = split_fragment(reference)
    if first:
        raise Unsupported(f"the reference {quoted(reference)} is not a JSON pointer")
    try:
        for step in steps:
            node = node[int(step) if isinstance(node, list) else step]
    except (LookupError, TypeError, ValueError):
        raise Unsupported(f"the reference {quoted(reference)} leads nowhere") from None
    return node


def dereference(root: Json, node: Any, what: str) -> Json:
    """The mapping that `node` is or refers to, overridden by the siblings of each `$ref`."""
    siblings: Json = {}
    for _ in range(MAX_CHAIN):
        if not isinstance(node, dict):
            raise Unsupported(f"{what} is not a mapping")
        if "$ref" not in node:
            return node | siblings if siblings else node
        siblings = {key: value for key, value in node.items() if key != "$ref"} | siblings
        node = resolve_pointer(root, node["$ref"])
    raise Unsupported(f"{what} is a recursive reference")


def optional_field(owner: Json, key: str, kind: type) -> Any:
    """An optional list or mapping; empty when absent."""
    value = owner.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Unsupported(f"`{key}` is not a {'list' if kind is list else 'mapping'}")
    return value
