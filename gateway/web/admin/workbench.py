"""What the console's pages need beside the objects: trials, documents, schemas and the overview."""

from quart import Blueprint, request

from gateway.config.shape import type_at
from gateway.protocol.jsonrpc import Json
from gateway.service.admin import trials
from gateway.service.admin.assembly import SECTIONS
from gateway.service.admin.overview import overview
from gateway.service.core import Core
from gateway.web.admin.common import json_body


def add_routes(api: Blueprint, core: Core) -> None:
    @api.get("/overview")
    async def read_overview() -> Json:
        return await overview(core, request.args.get("range") or "1h")

    @api.post("/test-connection")
    async def try_connection() -> Json:
        return await trials.try_connection(core, await json_body())

    @api.post("/preview")
    async def preview() -> Json:
        return await trials.preview(core, await json_body())

    @api.post("/playground")
    async def play() -> Json:
        return await trials.play(core, await json_body(core.config.limits.max_json_depth, relayed=True))

    @api.post("/documents")
    async def upload_document() -> Json:
        from gateway.service.admin import documents

        return await documents.upload(core, await json_body())

    @api.get("/apis/<name>/operations")
    async def list_operations(name: str) -> Json:
        from gateway.service.admin import documents

        return {"items": await documents.operations_of(core, name)}

    @api.get("/config-schema")
    async def read_config_schema() -> Json:
        return {section: type_at((section, "")).model_json_schema() for section in SECTIONS}

    @api.get("/openapi.json")
    async def describe_api() -> Json:
        from gateway.web.admin import description

        return description.document()
