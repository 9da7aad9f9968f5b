"""Access keys."""

from quart import Blueprint, request
from quart.typing import ResponseReturnValue

from gateway.admin.keys import KeyAdmin
from gateway.admin.validation import check_name
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.common import item_reply, json_body
from gateway.web.admin.models.base import list_of
from gateway.web.admin.models.keys import Key, KeyChange, NewKey
from gateway.web.admin.operation import Operation


def add_routes(api: Blueprint, keys: KeyAdmin) -> None:
    async def reply(name: str, secret: str | None = None) -> ResponseReturnValue:
        item = await keys.read_item(name)
        return item_reply(item | ({"key": secret} if secret else {}), 200 if secret is None else 201)

    @api.get("/access-keys")
    @Operation("List every key", list_of(Key), access="auditor")
    async def list_keys() -> Json:
        return {"items": await keys.list_items()}

    @api.post("/access-keys")
    @Operation("Create the key", Key, body=NewKey, statuses=(201,))
    async def create_key() -> ResponseReturnValue:
        body = await json_body()
        name = check_name(body.get("name"))
        return await reply(name, await keys.put(name, body, None, only_new=True))

    @api.get("/access-keys/<name>")
    @Operation("Read the key", Key, access="auditor")
    async def read_key(name: str) -> ResponseReturnValue:
        return await reply(name)

    @api.put("/access-keys/<name>")
    @Operation("Create the key, or change the fields given", Key, body=KeyChange, statuses=(200, 201))
    async def put_key(name: str) -> ResponseReturnValue:
        return await reply(name, await keys.put(name, await json_body(), request.headers.get("if-match")))

    @api.delete("/access-keys/<name>")
    @Operation("Delete the key", statuses=(204,))
    async def delete_key(name: str) -> ResponseReturnValue:
        await keys.delete(name, request.headers.get("if-match"))
        return "", 204

    @api.post("/access-keys/<name>/revoke")
    @Operation("End the key for good", Key)
    async def revoke_key(name: str) -> ResponseReturnValue:
        await keys.revoke(name)
        return await reply(name)
