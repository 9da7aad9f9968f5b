"""People, and each person's own access."""

from quart import Blueprint, Response, request
from quart.typing import ResponseReturnValue

from gateway.admin.people import PeopleAdmin
from gateway.errors import UsageError
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.common import current_person, current_principal, json_body, page_reply, page_size
from gateway.web.admin.models.base import list_of, page_of
from gateway.web.admin.models.people import Grant, NewPersonalKey, OwnAccess, PeopleQuery, Person
from gateway.web.admin.models.trials import ToolSummary
from gateway.web.admin.operation import Operation

_MAX_SEARCH_LENGTH = 320


def add_routes(api: Blueprint, people: PeopleAdmin) -> None:
    _add_directory(api, people)
    _add_own_access(api, people)


def _add_directory(api: Blueprint, people: PeopleAdmin) -> None:
    @api.get("/people")
    @Operation("List people, by name", page_of(Person), query=PeopleQuery, access="auditor")
    async def list_people() -> Response:
        search, blocked = request.args.get("search", ""), request.args.get("blocked", "")
        if len(search) > _MAX_SEARCH_LENGTH:
            raise UsageError(f"search takes up to {_MAX_SEARCH_LENGTH} characters")
        if blocked not in ("", "true"):
            raise UsageError("blocked must be true, or left out")
        cursor = request.args.get("cursor", "")
        return await page_reply(*await people.page(search, bool(blocked), cursor, page_size(100)))

    # A subject may hold a slash.
    @api.post("/people/<path:name>/block")
    @Operation("End the person's access, and refuse their sign-ins", Person)
    async def block_person(name: str) -> Json:
        return await people.set_blocked(name, True, current_principal())

    @api.post("/people/<path:name>/unblock")
    @Operation("Let the person sign in again", Person)
    async def unblock_person(name: str) -> Json:
        return await people.set_blocked(name, False, current_principal())


def _add_own_access(api: Blueprint, people: PeopleAdmin) -> None:
    @api.get("/me")
    @Operation("Read one's own groups, clients and keys", OwnAccess, access="everyone")
    async def read_own_access() -> Json:
        return await people.own_access(current_person())

    @api.get("/me/tools")
    @Operation("List one's own tools", list_of(ToolSummary), access="everyone")
    async def list_own_tools() -> Json:
        return {"items": await people.own_tools(current_person())}

    @api.post("/me/keys")
    @Operation("Create a personal key", Grant, body=NewPersonalKey, statuses=(201,), access="everyone")
    async def create_personal_key() -> ResponseReturnValue:
        return await people.create_key(current_person(), await json_body()), 201

    @api.post("/me/keys/<grant_id>/revoke")
    @api.post("/me/clients/<grant_id>/revoke")
    @Operation("End one of one's own clients or keys", statuses=(204,), access="everyone")
    async def revoke_own_grant(grant_id: str) -> ResponseReturnValue:
        await people.directory.revoke(current_person().id, grant_id)
        return "", 204
