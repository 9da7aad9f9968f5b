"""Reads an OpenAPI document and finds its operations."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gateway.catalog.tool import MAX_NAME_LENGTH
from gateway.config.document import describe_location, read_document
from gateway.config.model import MIB
from gateway.config.upstreams import READ_METHODS as READ_METHODS
from gateway.config.yaml_reader import Location, RepeatedKey
from gateway.errors import ConfigError, Problem
from gateway.protocol.jsonrpc import Json
from gateway.rest.openapi import swagger2
from gateway.rest.openapi.duplicate_keys import affects_request, duplicates_among, duplicates_in_request
from gateway.rest.openapi.operation_names import generated_names
from gateway.rest.openapi.references import Unsupported, dereference, optional_field, quoted

MAX_DOCUMENT_BYTES = 32 * MIB
METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_ADDITIONAL = "additionalOperations"
_VERSIONS = {"swagger": r"2(\.0)*", "openapi": r"3\.[012](\..*)?"}
_DUPLICATE_FIX = "merge the two, or remove one"


@dataclass(frozen=True)
class DocumentOperation:
    """One operation as the document has it, or the error that prevents reading it."""

    path: str
    method: str | None  # None when the whole path item cannot be read
    operation_id: str | None = None
    operation: Json = field(default_factory=dict)
    path_item: Json = field(default_factory=dict)
    error: Unsupported | None = None


def read_openapi(path: Path) -> Json:
    """Raises ConfigError unless the file is a Swagger 2.0 or OpenAPI 3 document."""
    source = read_document(path, max_bytes=MAX_DOCUMENT_BYTES, lenient=True)
    root = source.value if isinstance(source.value, dict) else {}
    if repeated := list(_top_level_duplicates(root)):
        raise ConfigError(
            Problem("duplicate key", source.file, key.line, describe_location((*owner, key)), _DUPLICATE_FIX)
            for owner, key in repeated
        )
    field_name = "swagger" if "openapi" not in root else "openapi"
    if field_name not in root:
        problem = source.problem((), "this is not an OpenAPI document: it has no `openapi` version field")
    elif not re.fullmatch(_VERSIONS[field_name], str(root[field_name])):
        message = f"version {quoted(root[field_name])} is not supported; only Swagger 2.0 and OpenAPI 3.0 to 3.2 are"
        problem = source.problem((field_name,), message)
    elif not isinstance(root.get("paths") or {}, dict):
        problem = source.problem(("paths",), "must be a mapping")
    else:
        return swagger2.convert_root(root) if field_name == "swagger" else root
    raise ConfigError([problem])


def _top_level_duplicates(root: Json) -> Iterator[tuple[Location, RepeatedKey]]:
    """Duplicates that leave it unclear which operations there are, or where they are served."""
    yield from (((), key) for key in duplicates_among(root, set(filter(affects_request, root))))
    yield from ((("servers",), key) for key in duplicates_in_request(root, root.get("servers"), ()))
    paths = root.get("paths")
    if isinstance(paths, dict):
        yield from ((("paths",), key) for key in duplicates_among(paths, set(filter(affects_request, paths))))
        for path in filter(affects_request, paths):
            yield from ((("paths", path), key) for key in duplicates_among(paths[path], _methods(root)))


def refuse_duplicates(root: Json, entry: DocumentOperation) -> None:
    """Raises Unsupported if a key that the operation's request depends on is given twice."""
    own = str(entry.method).lower()
    own = own if own in entry.path_item or swagger2.is_swagger(root) else _ADDITIONAL
    others = [name for name in _methods(root) if name != own]
    for key in duplicates_in_request(root, root["paths"][entry.path], others):
        raise Unsupported(f"duplicate key {quoted(key)} on line {key.line} of the document", _DUPLICATE_FIX)


def find_operations(root: Json) -> list[DocumentOperation]:
    entries = [
        entry
        for path, item in (root.get("paths") or {}).items()
        if not path.startswith("x-") and item is not None
        for entry in _entries_of(root, path, item)
    ]
    names = generated_names(
        [(e.method, e.path) for e in entries if e.method and e.operation_id == ""],
        {e.operation_id for e in entries if e.operation_id},
    )
    entries = [
        replace(e, operation_id=names[e.method, e.path]) if e.method and e.operation_id == "" else e
        for e in entries
    ]
    uses = Counter(entry.operation_id for entry in entries)
    shared = Unsupported("several operations have this operationId", "give each its own in the document")
    return [replace(e, error=shared) if e.operation_id and uses[e.operation_id] > 1 else e for e in entries]


def _methods(root: Json) -> tuple[str, ...]:
    """The fields of a path item that hold operations."""
    return (*METHODS, "query", _ADDITIONAL) if str(root.get("openapi")).startswith("3.2") else METHODS


def _entries_of(root: Json, path: str, raw: Any) -> Iterator[DocumentOperation]:
    try:
        item = dereference(root, raw, "the path item")
        fields = [key for key in item if key in _methods(root)]
        additional = optional_field(item, _ADDITIONAL, dict) if _ADDITIONAL in fields else {}
    except Unsupported as error:
        yield DocumentOperation(path, None, error=error)
        return
    yield from (_entry(root, path, key.upper(), item, item[key]) for key in fields if key != _ADDITIONAL)
    for method, operation in additional.items():
        if re.fullmatch(r"[A-Z][A-Z_-]*", method) and method.lower() not in (*fields, "connect", "track"):
            yield _entry(root, path, method, item, operation)
        else:
            yield DocumentOperation(path, None, error=Unsupported(f"it has the method {quoted(method)}"))


def _entry(root: Json, path: str, method: str, item: Json, raw: Any) -> DocumentOperation:
    name = None
    try:
        operation = dereference(root, raw, "the operation")
        name = _operation_id(operation)
        if swagger2.is_swagger(root):
            operation, item = swagger2.convert_operation(root, item, operation), {}
    except Unsupported as error:
        return DocumentOperation(path, method, name, error=error)
    return DocumentOperation(path, method, name, operation, item)


def _operation_id(operation: Json) -> str:
    """Empty if it has none."""
    raw = operation.get("operationId")
    name = "" if raw is None else str(getattr(raw, "written", raw)).strip()
    if isinstance(raw, dict | list) or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise Unsupported(f"its operationId is not printable text of at most {MAX_NAME_LENGTH} characters")
    return name
