"""Tool definitions as upstreams give them, checked so that one bad tool cannot spoil a client's list."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from gateway.catalog import view_uris
from gateway.catalog.rest_operation import Operation
from gateway.pacing import Steps
from gateway.policy.approval import Approver, ApproverLists
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.protocol.param_headers import ParamHeader, find_param_headers

MAX_NAME_LENGTH = 256
MAX_DEFINITION_DEPTH = 100

# The fields in which a tool's form for hosts of MCP Apps may differ from its plain one.
PRESENTATION = ("_meta", "title", "description", "icons", "outputSchema")

_FIELD_TYPES: dict[str, type] = {
    "title": str,
    "description": str,
    "inputSchema": dict,
    "outputSchema": dict,
    "annotations": dict,
    "execution": dict,
    "icons": list,
    "_meta": dict,
}
_ANNOTATION_TYPES = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}


@dataclass(frozen=True, eq=False)
class Tool:
    """One upstream tool: its MCP definition, and what the gateway needs to call it."""

    server: str
    name: str  # the upstream's own
    definition: Json
    param_headers: tuple[ParamHeader, ...] = ()
    operation: Operation | None = None  # set for a REST tool
    approver: Approver | None = None  # set if the config asks for approval
    as_listed: Json | None = None  # the upstream's own definition, if the config or a pin has changed it
    approvers: ApproverLists = ()  # these apply whenever a call needs approval, also by a rule

    @property
    def from_openapi(self) -> bool:
        return self.operation is not None and self.operation.from_openapi

    @property
    def has_view(self) -> bool:
        return _has_view(self.definition)

    @property
    def views(self) -> frozenset[str]:
        return view_uris.named_by(self.definition) if "_meta" in self.definition else frozenset()

    @property
    def is_in_app(self) -> bool:
        return is_in_app(self.definition)

    def is_visible_to(self, user: Literal["model", "app"]) -> bool:
        """By its MCP Apps `visibility`, which is both unless it says otherwise."""
        ui = jsonrpc.meta_of(self.definition).get("ui") if "_meta" in self.definition else None
        if not isinstance(ui, dict) or (visibility := ui.get("visibility")) is None:
            return True
        return user in visibility if isinstance(visibility, list) else user == visibility

    @property
    def says_read_only(self) -> bool:
        return self.definition.get("annotations", {}).get("readOnlyHint") is True

    @cached_property
    def dotted(self) -> str:
        return f"{self.server}.{self.name}"


def _has_view(definition: Json) -> bool:
    """Whether an MCP Apps view shows its results. Older servers use the flat key."""
    meta = jsonrpc.meta_of(definition)
    return "ui" in meta or "ui/resourceUri" in meta


def is_in_app(definition: Json) -> bool:
    """Whether the tool has a view, or is meant for one."""
    return "_meta" in definition and (_has_view(definition) or bool(view_uris.named_by(definition)))


def behaviour(definition: Json) -> Json:
    return {key: value for key, value in definition.items() if key not in PRESENTATION}


class ToolReader:
    """Reads one server's listings. A definition that is as it last was stays the same `Tool`.

    All that is derived from a tool is cached by that identity, so a change redoes only its own part.
    """

    def __init__(self, server: str, warn: Callable[[str], None]) -> None:
        self._server = server
        self._warn = warn
        self._last: dict[str, tuple[Json, Tool]] = {}

    def read(self, listed: Iterable[Any], tools: list[Tool]) -> Steps:
        """Add the valid tools to `tools`, sorted by name. An invalid one is skipped with a warning."""
        found: dict[str, tuple[Json, Tool]] = {}
        for position, raw in enumerate(listed, 1):
            yield
            name = raw.get("name") if isinstance(raw, dict) else None
            if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
                self._warn(f"skipped tool number {position}: it has no usable name")
                continue
            entry = self._last.get(name)
            if entry is None or entry[0] != raw:
                try:
                    definition = _clean_definition(raw)
                    headers = find_param_headers(definition["inputSchema"])
                except ValueError as error:
                    self._warn(f"skipped tool {name!r}: {error}")
                    continue
                entry = raw, Tool(self._server, name, definition, headers)
            first = found.setdefault(name, entry)
            if first is not entry and first[1].definition != entry[1].definition:
                self._warn(f"skipped a second, different tool named {name!r}")
        self._last = found
        tools += [found[name][1] for name in sorted(found)]


def _clean_definition(raw: Json) -> Json:
    if jsonrpc.deeper_than(raw, MAX_DEFINITION_DEPTH):
        raise ValueError(f"it is nested more than {MAX_DEFINITION_DEPTH} deep")
    tool = _check_field_types(jsonrpc.well_formed(raw), _FIELD_TYPES)
    if "annotations" in tool:
        tool["annotations"] = _check_field_types(tool["annotations"], _ANNOTATION_TYPES)
    if not all(isinstance(icon, dict) and isinstance(icon.get("src"), str) for icon in tool.get("icons", ())):
        raise ValueError("an icon has no src")
    schema = _clean_schema(tool.get("inputSchema", {"type": "object", "properties": {}}))
    tool["inputSchema"] = schema if "type" in schema else {"type": "object", **schema}
    if tool["inputSchema"]["type"] != "object":
        raise ValueError("its inputSchema does not describe an object")
    if "outputSchema" in tool:
        tool["outputSchema"] = _clean_schema(tool["outputSchema"])
    return tool


def _clean_schema(raw: Json) -> Json:
    schema = _check_field_types(raw, {"properties": dict, "required": list})
    if not all(isinstance(child, dict | bool) for child in schema.get("properties", {}).values()):
        raise ValueError("a property's schema is not an object")
    if not all(isinstance(name, str) for name in schema.get("required", ())):
        raise ValueError('"required" holds something other than names')
    return schema


def _check_field_types(raw: Json, types: dict[str, type]) -> Json:
    """Raises ValueError, or returns a copy without the nulls that some servers write for absent fields."""
    kept = {key: value for key, value in raw.items() if value is not None or key not in types}
    for key, expected in types.items():
        if key in kept and not isinstance(kept[key], expected):
            raise ValueError(f'"{key}" has the wrong type')
    return kept
