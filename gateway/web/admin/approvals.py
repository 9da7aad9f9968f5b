"""Listing and deciding approvals. Anyone may ask; `Review` keeps them to what they may see and decide."""

from quart import Blueprint, Response, request

from gateway.auth.people import People
from gateway.calls.approvals import views
from gateway.calls.approvals.repository import ApprovalRepository
from gateway.calls.approvals.review import MAX_REASON_LENGTH, Review, checked_reason
from gateway.errors import UsageError
from gateway.policy.approval import STATES
from gateway.protocol import jsonrpc
from gateway.web.admin.common import MAX_PAGE, current_principal, json_body, page_size
from gateway.web.admin.models.approvals import Approval, ApprovalQuery, BriefQuery, OutcomeCheck, Rejection
from gateway.web.admin.models.base import page_of
from gateway.web.admin.operation import Operation

# Room for the longest reason, with each character escaped as a surrogate pair.
_MAX_BODY_BYTES = 16 * MAX_REASON_LENGTH


def add_routes(api: Blueprint, repository: ApprovalRepository, people: People) -> None:
    database, sealer = repository.database, repository.sealer

    def review() -> Review:
        return Review(current_principal(), people)

    @api.get("/approvals")
    @Operation(
        "List approvals, newest first",
        page_of(Approval),
        query=ApprovalQuery,
        access="everyone",
    )
    async def list_approvals() -> Response:
        states = request.args["state"].split(",") if request.args.get("state") else STATES
        if not set(states) <= set(STATES):
            raise UsageError(f"state must be one or more of {', '.join(STATES)}")
        limit, cursor = page_size(MAX_PAGE), request.args.get("cursor")
        entries, cursor = await database.read(
            review().newest,
            sealer,
            set(states),
            limit,
            cursor,
            brief=bool(_flag("brief")),
            checked=_flag("checked"),
        )
        items = await views.encode_off_loop(current_principal().id, entries)
        return _reply(b'{"items":[%b],"next_cursor":%b}' % (items, jsonrpc.encode(cursor)))

    @api.get("/approvals/<approval_id>")
    @Operation("Read an approval", Approval, query=BriefQuery, access="everyone")
    async def read_approval(approval_id: str) -> Response:
        entry = await database.read(review().read, sealer, approval_id, bool(_flag("brief")))
        return _reply(await views.encode_off_loop(current_principal().id, [entry]))

    @api.post("/approvals/<approval_id>/approve")
    @Operation("Allow the call", Approval, access="everyone")
    async def approve_call(approval_id: str) -> Response:
        await repository.change(review().decide, approval_id, True)
        return await read_approval(approval_id)

    @api.post("/approvals/<approval_id>/reject")
    @Operation("Refuse the call", Approval, body=Rejection, body_required=False, access="everyone")
    async def reject_call(approval_id: str) -> Response:
        reason = await _optional_text("reason")
        await repository.change(review().decide, approval_id, False, reason)
        return await read_approval(approval_id)

    @api.post("/approvals/<approval_id>/withdraw")
    @Operation(
        "Take back an approval whose call has not been sent",
        Approval,
        body=Rejection,
        body_required=False,
        access="everyone",
    )
    async def withdraw_approval(approval_id: str) -> Response:
        await repository.change(review().withdraw, approval_id, await _optional_text("reason"))
        return await read_approval(approval_id)

    @api.post("/approvals/<approval_id>/check")
    @Operation(
        "Mark an unknown outcome as checked",
        Approval,
        body=OutcomeCheck,
        body_required=False,
        access="everyone",
    )
    async def mark_checked(approval_id: str) -> Response:
        await repository.change(review().mark_checked, approval_id, await _optional_text("note"))
        return await read_approval(approval_id)


async def _optional_text(field: str) -> str | None:
    body = await request.get_data(cache=True, as_text=False, parse_form_data=False)
    if len(body) > _MAX_BODY_BYTES:
        raise UsageError(f"the body is too large: {field} must be at most {MAX_REASON_LENGTH} characters")
    return checked_reason((await json_body()).get(field), field) if body.strip() else None


def _flag(name: str) -> bool | None:
    text = request.args.get(name)
    if text and text not in ("true", "false"):
        raise UsageError(f"{name} must be true or false")
    return text == "true" if text else None


def _reply(body: bytes) -> Response:
    return Response(body, content_type="application/json")
