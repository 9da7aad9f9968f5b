"""Accounts at upstreams: the gateway's, and each person's own."""

from quart import Blueprint
from quart.typing import ResponseReturnValue

from gateway.admin.accounts import AccountAdmin
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.common import current_person, current_principal
from gateway.web.admin.models.base import list_of
from gateway.web.admin.models.people import OwnAccount
from gateway.web.admin.models.upstreams import ConnectLink
from gateway.web.admin.objects import PATHS
from gateway.web.admin.operation import Operation


def add_routes(api: Blueprint, accounts: AccountAdmin) -> None:
    for section in ("servers", "apis"):
        routes = Blueprint(f"{section}_account", __name__, url_prefix=PATHS[section])
        _add_gateway_account(routes, accounts, section)
        api.register_blueprint(routes)
    _add_own_accounts(api, accounts)


def _add_gateway_account(routes: Blueprint, accounts: AccountAdmin, section: str) -> None:
    @routes.post("/<name>/connect")
    @Operation("Get the link that connects the gateway's own account", ConnectLink)
    async def connect(name: str) -> Json:
        return {"url": accounts.gateway_link((section, name))}

    @routes.post("/<name>/disconnect")
    @Operation("Drop the gateway's own account", statuses=(204,))
    async def disconnect(name: str) -> ResponseReturnValue:
        await accounts.disconnect_gateway((section, name), current_principal())
        return "", 204


def _add_own_accounts(api: Blueprint, accounts: AccountAdmin) -> None:
    @api.get("/me/accounts")
    @Operation("List one's own accounts at upstreams", list_of(OwnAccount), access="everyone")
    async def list_own_accounts() -> Json:
        return {"items": await accounts.list_own(current_person())}

    @api.post("/me/accounts/<name>/connect")
    @Operation("Get the link that connects one's own account", ConnectLink, access="everyone")
    async def connect_own_account(name: str) -> Json:
        return {"url": await accounts.own_link(current_person(), name)}

    @api.post("/me/accounts/<name>/disconnect")
    @Operation("Drop one's own account", statuses=(204,), access="everyone")
    async def disconnect_own_account(name: str) -> ResponseReturnValue:
        await accounts.disconnect_own(current_person(), name)
        return "", 204

    @api.post("/me/accounts/<name>/offer")
    @Operation("Let one's own account list tools and check health", statuses=(204,))
    async def offer_own_account(name: str) -> ResponseReturnValue:
        await accounts.set_offered(current_person(), name, True)
        return "", 204

    # For everyone, since whoever offered it may no longer be an admin.
    @api.post("/me/accounts/<name>/withdraw")
    @Operation("End that offer", statuses=(204,), access="everyone")
    async def withdraw_own_account(name: str) -> ResponseReturnValue:
        await accounts.set_offered(current_person(), name, False)
        return "", 204
