"""Decides which of an operation's parameters become arguments, and how each is written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gateway.catalog.rest_operation import Parameter, Style
from gateway.config.upstreams import MAX_SCHEMA_BYTES, OptIn
from gateway.config.values import RESERVED_HEADERS
from gateway.protocol.jsonrpc import Json
from gateway.rest.openapi.document import DocumentOperation
from gateway.rest.openapi.media_types import URLENCODED, base_type, is_json
from gateway.rest.openapi.references import Unsupported, optional_field, quoted
from gateway.rest.openapi.schema_convert import SchemaConverter
from gateway.rest.openapi.security import credential_headers, credential_query_names

# The first of each is the default.
_STYLES: dict[str, tuple[Style, ...]] = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
}
# OpenAPI says to ignore header parameters named Accept, Content-Type or Authorization.
_SET_BY_GATEWAY = RESERVED_HEADERS | {"accept-encoding", "accept", "content-type", "authorization"}
# With these a caller could change the method, the target or who seems to be asking.
_NEVER_ARGUMENTS = re.compile(
    r"cookie|forwarded|proxy-.*|x-forwarded-.*|x-real-ip|x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]"
)


@dataclass(frozen=True)
class CompileOptions:
    """The part of an API's config that decides what its operations compile to."""

    allow: frozenset[OptIn] = frozenset()
    headers: frozenset[str] = frozenset()  # the names that `headers` sets, in lower case
    max_schema_bytes: int = MAX_SCHEMA_BYTES


class Argument(NamedTuple):
    """A tool argument that becomes a path, query or header parameter."""

    parameter: Parameter
    schema: Any
    required: bool


def placeholders(path: str) -> list[str]:
    """The names in a path's braces. Raises Unsupported for a path that cannot follow a base URL."""
    literal = re.sub(r"\{[^{}/]+\}", "x", path)
    if not path.startswith("/"):
        raise Unsupported("its path does not start with /")
    if re.search(r"[{}]", literal):
        raise Unsupported("its path has an empty or unmatched brace")
    if re.search(r"[?#\\]", literal) or not path.isprintable():
        raise Unsupported("its path has a query, a fragment, a backslash or a control character")
    if {".", ".."} & set(literal.lower().replace("%2e", ".").split("/")):
        raise Unsupported("its path has a . or .. segment")
    return list(dict.fromkeys(re.findall(r"\{([^{}]+)\}", path)))


def style_of(raw: Json, location: str, what: str) -> tuple[Style, bool]:
    """The style, and whether it explodes."""
    for style in _STYLES[location]:
        if raw.get("style") in (style, None):
            explode = raw.get("explode")
            return style, explode if isinstance(explode, bool) else style in ("form", "deepObject")
    raise Unsupported(f"{what} has the style {quoted(raw['style'])}, which a {location} value cannot have")


def with_description(schema: Any, owner: Json) -> Json:
    """The schema as a mapping, with the description of the parameter or body that has it."""
    mapping = schema if isinstance(schema, dict) else {} if schema else {"not": {}}
    text = owner.get("description")
    return mapping | {"description": text.strip()} if isinstance(text, str) and text.strip() else mapping


def read_arguments(
    converter: SchemaConverter,
    entry: DocumentOperation,
    path: str,
    options: CompileOptions,
    reserved: set[str],
) -> tuple[str, list[Argument]]:
    """The path with only plain names in its braces, and the arguments."""
    declared = _declared(converter, entry)
    names = {written: _path_name(written, declared) for written in placeholders(path)}
    if len(set(names.values())) < len(names):
        raise Unsupported("its path has one parameter both with and without a +")
    # Documents forget to declare path parameters, and declare ones that the path lacks.
    arguments = []
    for written, name in names.items():
        implied = {"required": True, "allowReserved": written != written.strip("+")}
        arguments.append(_argument(converter, "path", name, declared.get(("path", name), {}) | implied))
        path = path.replace(f"{{{written}}}", f"{{{name}}}")
    secret_names = credential_query_names(converter.root, entry.operation)
    secret_headers = credential_headers(converter.root)
    arguments += [
        _argument(converter, location, name, raw)
        for (location, name), raw in declared.items()
        if location == "query" and name not in secret_names
    ]
    arguments += [
        _argument(converter, "header", raw["name"], raw)
        for (location, _), raw in declared.items()
        if location in ("header", "cookie") and _is_argument(location, raw, options, secret_headers)
    ]
    return path, list(_without_clashes(arguments, reserved))


def withheld_credentials(
    converter: SchemaConverter, entry: DocumentOperation, options: CompileOptions
) -> Iterator[tuple[str, str]]:
    """The location and name of each parameter that would be an argument if it were not a credential."""
    names, headers = (
        credential_query_names(converter.root, entry.operation),
        credential_headers(converter.root),
    )
    for (location, name), raw in _declared(converter, entry).items():
        if location == "header" and name in headers:
            if _is_argument(location, raw, options, frozenset()):
                yield location, name
        elif location == "query" and name in names:
            yield location, name


def _path_name(written: str, declared: dict[tuple[str, str], Json]) -> str:
    """Google writes `{+name}` and AWS `{name+}` for a value of several segments."""
    if ("path", written) in declared:
        return written
    name = written.strip("+")
    if not name or re.search(r"^[.;&]|[*=,:]", name):
        raise Unsupported(f"its path has the template expression {quoted(written)}, which OpenAPI lacks")
    return name


def _declared(converter: SchemaConverter, entry: DocumentOperation) -> dict[tuple[str, str], Json]:
    """The parameters by location and name. The operation's override the path item's."""
    declared = {}
    for node in (
        *optional_field(entry.path_item, "parameters", list),
        *optional_field(entry.operation, "parameters", list),
    ):
        raw = converter.resolve(node, "a parameter")
        name, location = raw.get("name"), raw.get("in")
        if not isinstance(name, str | int) or name == "":
            raise Unsupported("a parameter has no name")
        name = str(name)
        if location == "querystring":
            raw, location = _as_exploded_object(converter, raw), "query"
        if location not in ("path", "query", "header", "cookie"):
            raise Unsupported(f"the parameter {quoted(name)} is in {quoted(location)}, which OpenAPI 3 lacks")
        declared[location, name.lower() if location == "header" else name] = raw | {"name": name}
    return declared


def _as_exploded_object(converter: SchemaConverter, raw: Json) -> Json:
    """OpenAPI 3.2's parameter for the whole query, as a query parameter that is written the same way."""
    what = f"the parameter {quoted(raw['name'])}"
    media_type, media = next(iter(optional_field(raw, "content", dict).items()), ("", None))
    media = converter.resolve(media or {}, what)
    if base_type(media_type) != URLENCODED or media.get("encoding"):
        raise Unsupported(f"{what} is a whole query string, and not a form with the default encoding")
    schema = {"type": "object", "allOf": [media.get("schema")]}
    return raw | {"content": None, "schema": schema, "style": "form", "explode": True}


def _is_argument(location: str, raw: Json, options: CompileOptions, credentials: frozenset[str]) -> bool:
    header = "cookie" if location == "cookie" else raw["name"].lower()
    if header in options.headers or header in _SET_BY_GATEWAY:
        return False
    possible = re.fullmatch(r"[a-z0-9!#$%&'*+.^_`|~-]+", header) and not _NEVER_ARGUMENTS.fullmatch(
        header.replace("_", "-")
    )
    if possible and "header_parameters" in options.allow:
        return header not in credentials
    if raw.get("required") is True:
        raise Unsupported(
            f"it has the required {location} {quoted(raw['name'])}",
            f"set {quoted(header)} in the API's `headers`",
            opt_in="header_parameters" if possible and header not in credentials else None,
        )
    return False


def _argument(converter: SchemaConverter, location: Any, name: str, raw: Json) -> Argument:
    what = f"the parameter {quoted(name)}"
    schema = raw.get("schema", {"type": ["string", "number", "boolean"]})
    style: Style
    if content := optional_field(raw, "content", dict):
        media_type, media = next(iter(content.items()))
        schema = converter.resolve(media or {}, what).get("schema")
        if is_json(media_type):
            style, explode = "json", False
        elif media_type.lower().startswith("text/plain"):
            style, explode = style_of({}, location, what)
        else:
            raise Unsupported(f"{what} has the media type {quoted(media_type)}")
    else:
        style, explode = style_of(raw, location, what)
    required, reserved = raw.get("required") is True, raw.get("allowReserved") is True
    parameter = Parameter(name, name, location, style, explode, reserved, required and location == "query")
    return Argument(parameter, with_description(converter.convert(schema), raw), required)


def _without_clashes(arguments: list[Argument], reserved: set[str]) -> Iterator[Argument]:
    """Of parameters with one name, the first keeps it; later ones get a prefix such as `query_`."""
    wanted = {argument.parameter.name for argument in arguments}
    taken = set(reserved)
    for argument in arguments:
        name = own = argument.parameter.name
        while name in taken or (name != own and name in wanted):
            name = f"{argument.parameter.location}_{name}"
        taken.add(name)
        yield argument._replace(parameter=replace(argument.parameter, argument=name))
