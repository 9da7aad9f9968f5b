"""What the console's pages need beside the objects: trials, documents, schemas and the overview."""

from quart import Blueprint, Response, request

from gateway.admin import connection_test, group_preview
from gateway.admin.documents import DocumentAdmin
from gateway.admin.overview import Overview
from gateway.admin.playground import Playground
from gateway.config.introspect import type_at
from gateway.fleet.fleet import Fleet
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.reload.merge import SECTIONS
from gateway.web.admin.common import current_principal, json_body
from gateway.web.admin.models.base import list_of
from gateway.web.admin.models.objects import ConfigSchemas, object_models
from gateway.web.admin.models.overview import Overview as OverviewModel
from gateway.web.admin.models.overview import OverviewQuery
from gateway.web.admin.models.trials import ConnectionTest, PlaygroundReply, PlaygroundRequest, Preview
from gateway.web.admin.models.upstreams import ApiOperation, DocumentInUse, NewDocument, StoredDocument
from gateway.web.admin.operation import Operation


def add_routes(
    api: Blueprint,
    config_manager: ConfigManager,
    fleet: Fleet,
    overview: Overview,
    playground: Playground,
    documents: DocumentAdmin,
) -> None:
    @api.get("/overview")
    @Operation("Read states and traffic", OverviewModel, query=OverviewQuery, access="auditor")
    async def read_overview() -> Json:
        return await overview.read(request.args.get("range") or "1h")

    @api.post("/test-connection")
    @Operation("Try a server without saving it", ConnectionTest, body=object_models("servers").change)
    async def try_connection() -> Json:
        return await connection_test.try_connection(config_manager, "servers", await json_body())

    @api.post("/test-api-connection")
    @Operation("Try an API without saving it", ConnectionTest, body=object_models("apis").change)
    async def try_api_connection() -> Json:
        return await connection_test.try_connection(config_manager, "apis", await json_body())

    @api.post("/preview")
    @Operation(
        "See what a key group would get",
        Preview,
        body=object_models("key_groups").change,
        access="auditor",
    )
    async def preview() -> Json:
        return await group_preview.preview(config_manager, fleet, await json_body())

    @api.get("/key-groups/<name>/preview")
    @Operation("See what the key group gets", Preview, access="auditor")
    async def preview_saved(name: str) -> Json:
        return await group_preview.preview_saved(config_manager.config, fleet, name)

    @api.post("/playground")
    @Operation(
        "List, search or call as a key or a person",
        PlaygroundReply,
        body=PlaygroundRequest,
        access="everyone",
    )
    async def play() -> Response:
        reply = await playground.run(
            await json_body(config_manager.config.limits.max_json_depth, relayed=True), current_principal()
        )
        return Response(jsonrpc.encode(reply), content_type="application/json")

    @api.post("/documents")
    @Operation("Store an OpenAPI document", StoredDocument, body=NewDocument)
    async def upload_document() -> Json:
        return await documents.upload(await json_body())

    @api.get("/documents")
    @Operation("List the uploaded documents in use", list_of(DocumentInUse), access="auditor")
    async def list_documents() -> Json:
        return {"items": [{"api": api, "filename": name} for api, name in documents.file_names().items()]}

    @api.get("/apis/<name>/document")
    @Operation("Download the API's uploaded document", str, media_type="text/plain", access="auditor")
    async def download_document(name: str) -> Response:
        file_name, content = await documents.download(name)
        disposition = {"content-disposition": f'attachment; filename="{file_name}"'}
        return Response(content, content_type="text/plain; charset=utf-8", headers=disposition)

    @api.get("/apis/<name>/operations")
    @Operation("List the operations of the API's document", list_of(ApiOperation), access="auditor")
    async def list_operations(name: str) -> Json:
        return {"items": await documents.operations_of(name)}

    @api.get("/config-schema")
    @Operation("Read the objects' JSON Schemas", ConfigSchemas, access="auditor")
    async def read_config_schema() -> Json:
        return {section: type_at((section, "")).model_json_schema() for section in SECTIONS}
