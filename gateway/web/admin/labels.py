"""The labels that callers hold. Only a console login or the admin token gets here, so no model can clear its own."""

from datetime import datetime

from pydantic import Field
from quart import Blueprint, request

from gateway.admin.labels import LabelAdmin
from gateway.admin.validation import invalid
from gateway.errors import UsageError
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.common import current_person, current_principal, json_body, page_size
from gateway.web.admin.models.base import Model, list_of, optional
from gateway.web.admin.operation import Operation

_MAX_SEARCH_LENGTH = 320


class LabelSource(Model):
    """Where a label came from."""

    source: str = Field(description="A tool; or a server, for its prompts, resources and other messages.")
    at: datetime


class HeldLabel(Model):
    """A label that a caller holds, with its newest sources."""

    label: str
    expires_at: datetime
    sources: list[LabelSource]


class LabelHolder(Model):
    """A key or a person that holds labels."""

    id: str
    name: str
    labels: list[HeldLabel]


class LabelQuery(Model):
    """Which holders to list."""

    search: str = optional(description="Part of a name.")
    limit: int = optional()


class LabelClearing(Model):
    """The label to clear. With none, all are cleared."""

    label: str = optional()


def add_routes(api: Blueprint, labels: LabelAdmin) -> None:
    @api.get("/labels")
    @Operation(
        "List who holds labels, newest first", list_of(LabelHolder), query=LabelQuery, access="auditor"
    )
    async def list_label_holders() -> Json:
        if len(search := request.args.get("search", "")) > _MAX_SEARCH_LENGTH:
            raise UsageError(f"search takes up to {_MAX_SEARCH_LENGTH} characters")
        return {"items": await labels.holders(search, page_size(100))}

    @api.post("/labels/<holder_id>/clear")
    @Operation(
        "Clear a holder's labels, and list what is left",
        list_of(HeldLabel),
        body=LabelClearing,
        body_required=False,
    )
    async def clear_labels(holder_id: str) -> Json:
        return {"items": await labels.clear(holder_id, await _label_to_clear(), current_principal())}

    @api.get("/me/labels")
    @Operation("List one's own labels", list_of(HeldLabel), access="everyone")
    async def list_own_labels() -> Json:
        return {"items": await labels.of(current_person().id)}

    @api.post("/me/labels/clear")
    @Operation(
        "Clear one's own labels, and list what is left",
        list_of(HeldLabel),
        body=LabelClearing,
        body_required=False,
        access="everyone",
    )
    async def clear_own_labels() -> Json:
        person = current_person()
        return {"items": await labels.clear(person.id, await _label_to_clear(), person)}


async def _label_to_clear() -> str | None:
    body = (
        await json_body() if await request.get_data(cache=True, as_text=False, parse_form_data=False) else {}
    )
    if unknown := body.keys() - {"label"}:  # else a misspelling would clear them all
        raise invalid(min(unknown)[:100], "is not a field; the only one is label")
    label = body.get("label")
    if "label" in body and not isinstance(label, str):
        raise invalid("label", "must be text")
    return label
