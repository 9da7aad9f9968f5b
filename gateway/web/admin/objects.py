"""Servers, APIs and key groups."""

from quart import Blueprint, request
from quart.typing import ResponseReturnValue

from gateway.admin import access_review
from gateway.admin.keys import KeyAdmin
from gateway.admin.objects import ObjectAdmin
from gateway.admin.upstreams import UpstreamAdmin
from gateway.admin.validation import check_name
from gateway.config.patch import ObjectKey
from gateway.protocol.jsonrpc import Json
from gateway.reload.diff import NOUNS
from gateway.web.admin import upstreams as upstream_routes
from gateway.web.admin.common import current_principal, item_reply, json_body
from gateway.web.admin.models.base import list_of
from gateway.web.admin.models.objects import object_models
from gateway.web.admin.models.trials import Review, ReviewRequest
from gateway.web.admin.operation import Operation

PATHS = {"servers": "/mcp-servers", "apis": "/apis", "key_groups": "/key-groups"}


def add_routes(api: Blueprint, objects: ObjectAdmin, upstreams: UpstreamAdmin, keys: KeyAdmin) -> None:
    for section, path in PATHS.items():
        routes = Blueprint(section, __name__, url_prefix=path)
        _add_editing(routes, objects, upstreams, section)
        if section != "key_groups":
            upstream_routes.add_routes(routes, upstreams, section)
        api.register_blueprint(routes)

    @api.post("/review")
    @Operation("See what a write would allow, without making it", Review, body=ReviewRequest)
    async def review() -> Json:
        return await access_review.review(objects, keys, await json_body())


def _add_editing(routes: Blueprint, objects: ObjectAdmin, upstreams: UpstreamAdmin, section: str) -> None:
    noun, (item, new, change) = NOUNS[section], object_models(section)

    async def completed(items: list[Json]) -> list[Json]:
        return items if section == "key_groups" else await upstreams.with_full_status(items)

    async def read_item(place: ObjectKey) -> Json:
        return (await completed([await objects.read_item(place)]))[0]

    @routes.get("")
    @Operation(f"List every {noun}", list_of(item), access="auditor")
    async def list_all() -> Json:
        return {"items": await completed(await objects.list_items(section))}

    @routes.post("")
    @Operation(f"Create the {noun}", item, body=new, statuses=(201,))
    async def create() -> ResponseReturnValue:
        body = await json_body()
        place = section, check_name(body.get("name"))
        await objects.put(place, body, None, current_principal().name, only_new=True)
        return item_reply(await read_item(place), 201)

    @routes.get("/<name>")
    @Operation(f"Read the {noun}", item, access="auditor")
    async def read(name: str) -> ResponseReturnValue:
        return item_reply(await read_item((section, name)))

    @routes.put("/<name>")
    @Operation(f"Create the {noun}, or change the fields given", item, body=change, statuses=(200, 201))
    async def put(name: str) -> ResponseReturnValue:
        created = await objects.put(
            (section, name), await json_body(), request.headers.get("if-match"), current_principal().name
        )
        return item_reply(await read_item((section, name)), 201 if created else 200)

    @routes.delete("/<name>")
    @Operation(f"Delete the {noun}", statuses=(204,))
    async def delete(name: str) -> ResponseReturnValue:
        await objects.delete((section, name), request.headers.get("if-match"), current_principal().name)
        return "", 204
