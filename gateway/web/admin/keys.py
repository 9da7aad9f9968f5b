"""Access keys."""

from quart import Blueprint, request
from quart.typing import ResponseReturnValue

from gateway.protocol.jsonrpc import Json
from gateway.service.admin import access
from gateway.service.admin.common import check_name
from gateway.service.core import Core
from gateway.web.admin.common import item_reply, json_body


def add_routes(api: Blueprint, core: Core) -> None:
    async def reply(name: str, secret: str | None = None) -> ResponseReturnValue:
        item = await access.read_item(core, name)
        return item_reply(item | ({"key": secret} if secret else {}), 200 if secret is None else 201)

    @api.get("/access-keys")
    async def list_keys() -> Json:
        return {"items": await access.list_items(core)}

    @api.post("/access-keys")
    async def create_key() -> ResponseReturnValue:
        body = await json_body()
        name = check_name(body.get("name"))
        return await reply(name, await access.put(core, name, body, None, only_new=True))

    @api.get("/access-keys/<name>")
    async def read_key(name: str) -> ResponseReturnValue:
        return await reply(name)

    @api.put("/access-keys/<name>")
    async def put_key(name: str) -> ResponseReturnValue:
        return await reply(
            name, await access.put(core, name, await json_body(), request.headers.get("if-match"))
        )

    @api.delete("/access-keys/<name>")
    async def delete_key(name: str) -> ResponseReturnValue:
        await access.delete(core, name, request.headers.get("if-match"))
        return "", 204

    @api.post("/access-keys/<name>/revoke")
    async def revoke_key(name: str) -> ResponseReturnValue:
        await access.revoke(core, name)
        return await reply(name)
