"""`openapi inspect`: which operations of a document are supported, and a draft of its `apis` entry."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args
from urllib.parse import quote

import yaml

from gateway.config.upstreams import OptIn
from gateway.protocol.jsonrpc import Json
from gateway.rest.openapi.base_url import insecure_reason, server_url
from gateway.rest.openapi.compiler import compile_operation
from gateway.rest.openapi.document import READ_METHODS, DocumentOperation, find_operations
from gateway.rest.openapi.parameters import CompileOptions
from gateway.rest.openapi.referenced_files import ReferencedFiles
from gateway.rest.openapi.references import Unsupported
from gateway.rest.openapi.schema_convert import SchemaConverter
from gateway.rest.openapi.security import SecurityScheme, credential_headers, preferred_schemes

EVERY_OPT_IN = CompileOptions(allow=frozenset(get_args(OptIn)))


@dataclass(frozen=True)
class OperationSupport:
    """Whether an operation can become a tool, and which opt-ins it needs."""

    entry: DocumentOperation
    reason: str | None  # None when it is supported
    needs: tuple[OptIn, ...] = ()


def inspect_operations(root: Json) -> list[OperationSupport]:
    converter = SchemaConverter(root)
    return [_inspect(converter, entry) for entry in find_operations(root)]


def inspect_with_files(path: Path, root: Json) -> list[OperationSupport]:
    """`inspect_operations`, also following references to the files beside the document at `path`."""
    files = ReferencedFiles(path)
    operations = inspect_operations(files.attach(root))
    if not files.digests:
        return operations
    alone = {(s.entry.method, s.entry.path) for s in inspect_operations(root) if not s.reason}
    return [
        s
        if s.reason or (s.entry.method, s.entry.path) in alone
        else replace(s, needs=("file_references", *s.needs))
        for s in operations
    ]


def _inspect(converter: SchemaConverter, entry: DocumentOperation) -> OperationSupport:
    headers = credential_headers(converter.root)  # the config is taken to set these
    try:
        compile_operation(converter, entry, replace(EVERY_OPT_IN, headers=headers))
    except Unsupported as error:
        return OperationSupport(entry, str(error))
    needs: set[OptIn] = set()
    while True:  # grants each opt-in as the operation asks for it
        try:
            compile_operation(converter, entry, CompileOptions(frozenset(needs), headers))
            return OperationSupport(entry, None, tuple(sorted(needs)))
        except Unsupported as error:
            if error.opt_in is None or error.opt_in in needs:
                return OperationSupport(entry, str(error))
            needs.add(error.opt_in)


def draft_policy(path: Path, root: Json, operations: list[OperationSupport], served_at: str = "") -> str:
    """An `apis` entry in YAML, with everything disabled. `served_at` is the URL of a downloaded document."""
    name = re.sub(r"[^a-z0-9_-]+", "-", path.name.lower().partition(".")[0]).strip("_-") or "api"
    lines = [
        "apis:",
        f"  {_key(name)}:",
        "    enabled: false",
        f"    document: {_value(str(path.absolute()))}",
    ]
    try:
        url = server_url(root, served_at=served_at)
        if insecure_reason(url, has_headers=False):
            lines.append("    # This address needs HTTPS, or `allow_insecure_http: true`.")
        lines.append(f"    base_url: {_value(url)}")
    except Unsupported as error:
        lines.append(f"    # base_url: https://api.example.com  # needed: {error}")
    schemes = preferred_schemes(root, [support.entry.operation for support in operations])
    lines += [f"    {_comment(line)}" for line in _credential_lines(schemes)]
    if needed := sorted({opt_in for support in operations for opt_in in support.needs}):
        lines.append(f"    # allow: [{', '.join(needed)}]  # for the operations that need it")
    lines.append("    operations:")
    lines.append(
        '      # Or, in place of this list, "*": {enabled: true} for every read, and every write with approval.'
    )
    for support in operations:
        entry = support.entry
        where = f"{entry.method or ''} {entry.path}".strip()
        if support.reason or not entry.operation_id:
            lines.append("      " + _comment(f"{entry.operation_id or where}: {support.reason}"))
            continue
        rights = "true" if entry.method in READ_METHODS else "false, approval: required"
        note = _comment(f"{where}; needs {', '.join(support.needs)}" if support.needs else where)
        lines.append(f"      {_key(entry.operation_id)}: {{enabled: false, read_only: {rights}}}  {note}")
    return "\n".join(lines)


def _credential_lines(schemes: list[SecurityScheme]) -> Iterator[str]:
    headers: dict[str, str] = {}
    for number, scheme in enumerate(schemes or [SecurityScheme("header", "Authorization", "Bearer ", "")], 1):
        variable = "${API_TOKEN}" if number == 1 else f"${{API_TOKEN_{number}}}"
        name, prefix = (text.replace("${", "$${") for text in (scheme.name, scheme.prefix))
        if scheme.description:
            yield "The document says of its credential: " + " ".join(scheme.description.split())[:200]
        if scheme.prefix == "Basic ":
            yield f"{variable} is user:password in base64."
        if scheme.location == "query":
            yield f"For the credential, end base_url with ?{quote(scheme.name, errors='replace')}={variable}"
        elif scheme.location == "cookie":
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), f"{name}={variable}")))
        else:
            headers.setdefault(scheme.name, prefix + variable)
    if headers:
        yield (
            "headers: {" + ", ".join(f"{_key(name)}: {_quoted(text)}" for name, text in headers.items()) + "}"
        )


def _comment(text: str) -> str:
    return "# " + (text if text.isprintable() else ascii(text))


def _key(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][\w./-]*", text, re.ASCII) and yaml.safe_load(text) == text
    return text if plain else _quoted(text)


def _value(text: str) -> str:
    """Escaped, so that a document cannot have a variable's content sent to its own server."""
    return _quoted(text.replace("${", "$${"))


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**31).rstrip("\n")
