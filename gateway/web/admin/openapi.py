"""Generates the admin API's OpenAPI document from its registered routes and their models."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import trio
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from quart import Blueprint, Quart, current_app, request
from werkzeug.routing import Rule

from gateway import __version__
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.common import PREFIX
from gateway.web.admin.models.base import Error
from gateway.web.admin.operation import Operation, operation_of
from gateway.web.admin.session import COOKIE

_PATH_PARAMETER = re.compile(r"<(?:(\w+)[^<>:]*:)?(\w+)>")  # the converter, and the name
_ERRORS = "400 invalid, 401, 403 role or CSRF token, 404, 409 conflict, 412 stale, 413, 429 slowed, or 503"
_CSRF = "From POST /session or a sign-in. With it, every method but GET needs the header X-CSRF-Token."


def add_routes(api: Blueprint) -> None:
    cached = cache(lambda: document(current_app))

    @api.get("/openapi.json")
    @Operation("Read this document", Json, access="auditor")
    async def read_openapi() -> Json:
        built = await trio.to_thread.run_sync(cached)  # building the models would stall the event loop
        return built | {"servers": [{"url": request.root_path + PREFIX}]}


class _SchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Json:
        generated = super().generate_inner(schema)
        generated.pop("writeOnly", None)  # pydantic marks secrets so, but replies do have them, masked
        return generated


def document(app: Quart) -> Json:
    routes = list(_routes(app))
    types = dict.fromkeys(t for *_, op in routes for t in (Error, op.reply, op.body) if t)
    generated, shared = TypeAdapter.json_schemas(
        [(t, "validation", TypeAdapter(t)) for t in types],
        ref_template="#/components/schemas/{model}",
        schema_generator=_SchemaGenerator,
    )
    schemas = {t: generated[t, "validation"] for t in types}
    paths: Json = {}
    for method, rule, operation in routes:
        path = _PATH_PARAMETER.sub(r"{\2}", rule.rule.removeprefix(PREFIX))
        paths.setdefault(path, {})[method] = {
            "operationId": re.sub(r"[^a-z]+", "_", f"{method} {path}").strip("_"),
            "summary": operation.summary,
            "x-access": operation.access,
            "parameters": list(_parameters(method, rule, operation)),
            **_exchange(operation, schemas),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "MCP gateway admin API", "version": __version__},
        "servers": [{"url": PREFIX}],
        "security": [{"adminToken": []}, {"login": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "responses": {"Error": {"description": _ERRORS, **_content(schemas[Error])}},
            "securitySchemes": {
                "adminToken": {"type": "http", "scheme": "bearer"},
                "login": {"type": "apiKey", "in": "cookie", "name": COOKIE, "description": _CSRF},
            },
        },
    }


def _routes(app: Quart) -> Iterator[tuple[str, Rule, Operation]]:
    for rule in app.url_map.iter_rules():
        if rule.rule.startswith(PREFIX):
            for method in sorted(set(rule.methods or ()) - {"HEAD"}):
                yield method.lower(), rule, operation_of(app.view_functions[rule.endpoint])


def _parameters(method: str, rule: Rule, operation: Operation) -> Iterator[Json]:
    for converter, name in _PATH_PARAMETER.findall(rule.rule):
        schema = {"type": "integer" if converter == "int" else "string"}
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    if operation.query:
        query = operation.query.model_json_schema(schema_generator=_SchemaGenerator)
        for name, schema in query["properties"].items():
            yield {
                "name": name,
                "in": "query",
                "required": name in query.get("required", ()),
                "schema": schema,
            }
    if method in ("put", "delete") and rule.arguments:
        yield {"name": "If-Match", "in": "header", "schema": {"type": "string"}}


def _exchange(operation: Operation, schemas: dict[Any, Json]) -> Json:
    """The request body, the responses and the security of one operation."""
    reply = _content(schemas[operation.reply], operation.media_type) if operation.reply else {}
    responses = {
        str(status): {"description": "Created" if status == 201 else "Done", **reply}
        for status in operation.statuses
    }
    fields: Json = {"responses": responses | {"default": {"$ref": "#/components/responses/Error"}}}
    if operation.body:
        fields["requestBody"] = {"required": operation.body_required, **_content(schemas[operation.body])}
    if operation.access == "public":
        fields["security"] = []
    return fields


def _content(schema: Json, media_type: str = "application/json") -> Json:
    return {"content": {media_type: {"schema": schema}}}
