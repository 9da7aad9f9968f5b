"""The audit log and the config's revisions."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

import trio
from quart import Blueprint, Response, request

from gateway.config.values import parse_datetime
from gateway.errors import NotFound, UsageError
from gateway.observability.audit import AuditLog
from gateway.observability.event import describe_call
from gateway.protocol.jsonrpc import Json
from gateway.reload import diff
from gateway.reload.manager import ConfigManager
from gateway.store import audit, keys, revisions
from gateway.store.db import Database
from gateway.store.traffic import NOT_ERRORS
from gateway.timestamps import iso
from gateway.web.admin.common import MAX_PAGE, current_person, page_reply, page_size
from gateway.web.admin.models.base import PageQuery, list_of, page_of
from gateway.web.admin.models.history import Call, CallFilters, CallOutcome, CallQuery, Revision, RevisionDiff
from gateway.web.admin.operation import Operation

_TEXT_FILTERS = (
    "key",
    "person",
    "person_id",
    "client",
    "address",
    "server",
    "tool",
    "outcome",
    "request_id",
    "parent",
    "approval_id",
)
# New columns go last, for those who read by position.
_CSV_COLUMNS = (
    *("at", "key", "server", "tool", "outcome", "request_id", "duration_ms", "request_bytes", "result_bytes"),
    *(
        "approval_id",
        "content_omitted",
        "person",
        "person_id",
        "client",
        "address",
        "parent",
        "withheld_bytes",
    ),
)
_MAX_OMISSION_LENGTH = 128  # of the sealed content of a record that only says why it has none
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_NO_CURSOR = 2**62
_FLUSH_WAIT_SECS = 0.5


def add_routes(
    api: Blueprint,
    database: Database,
    audit_log: AuditLog,
    config_manager: ConfigManager,
) -> None:
    @api.get("/calls")
    @Operation("List calls, newest first", page_of(Call), query=CallQuery, access="auditor")
    async def list_calls() -> Response:
        filters, limit = read_filters(request.args), page_size(100)
        await _let_calls_be_written(audit_log)
        records = await database.read(audit.calls, filters, limit)
        items = (
            {"id": number, **describe_call(record), **audit_log.content_of(record)}
            for number, record in records
        )
        return await page_reply(items, str(records[-1][0]) if len(records) == limit else None)

    @api.get("/call-outcomes")
    @Operation("List the outcomes that a call can have", list_of(CallOutcome), access="auditor")
    async def list_outcomes() -> Json:
        return {"items": [{"name": name, "failed": name not in NOT_ERRORS} for name in audit.OUTCOMES]}

    @api.get("/me/calls")
    @Operation(
        "List one's own calls, newest first",
        page_of(Call),
        query=PageQuery,
        access="everyone",
    )
    async def list_own_calls() -> Response:
        filters = read_filters({"cursor": request.args.get("cursor", ""), "person_id": current_person().id})
        limit = page_size(100)
        await _let_calls_be_written(audit_log)
        records = await database.read(audit.calls, filters, limit)
        items = ({"id": number, **describe_call(_as_caller_saw_it(record))} for number, record in records)
        return await page_reply(items, str(records[-1][0]) if len(records) == limit else None)

    @api.get("/calls.csv")
    @Operation("Export every matching call", str, query=CallFilters, media_type="text/csv", access="auditor")
    async def export_calls() -> Response:
        rows = _CsvRows(database, audit_log, read_filters(request.args))
        await _let_calls_be_written(audit_log)
        disposition = {"content-disposition": 'attachment; filename="calls.csv"'}
        response = Response(rows, content_type="text/csv; charset=utf-8", headers=disposition)
        response.timeout = None
        return response

    @api.get("/revisions")
    @Operation(
        "List revisions, newest first",
        page_of(Revision),
        query=PageQuery,
        access="auditor",
    )
    async def list_revisions() -> Json:
        before = read_filters({"cursor": request.args.get("cursor", "")}).get("cursor", _NO_CURSOR)
        found = await database.read(revisions.newest, page_size(MAX_PAGE), before)
        cursor = str(found[-1].number) if found and found[-1].number > 1 else None
        return {"items": list(map(_describe_revision, found)), "next_cursor": cursor}

    @api.get("/revisions/<int(max=999999999999):number>")
    @Operation("Read a revision's difference", RevisionDiff, access="auditor")
    async def read_revision(number: int) -> Json:
        old, new = [
            await database.read(revisions.content_of, config_manager.sealer, wanted)
            for wanted in (number - 1, number)
        ]
        if new is None:
            raise NotFound(f"there is no revision {number}")
        [revision] = await database.read(revisions.newest, 1, number + 1)
        return _describe_revision(revision) | {
            "diff": await trio.to_thread.run_sync(diff.diff, old, new, number)
        }

    @api.get("/export")
    @Operation(
        "Export the console's objects for a config file", str, media_type="text/yaml", access="auditor"
    )
    async def export_objects() -> Response:
        stored = await database.read(keys.all_keys)
        text = diff.export(config_manager.merged.console_document, stored)
        return Response(text, content_type="text/yaml; charset=utf-8")


async def _let_calls_be_written(audit_log: AuditLog) -> None:
    """Waits for the log's own next flush. A flush begun here could not be cancelled while the state is locked."""
    with trio.move_on_after(_FLUSH_WAIT_SECS):
        while audit_log.waiting:  # noqa: ASYNC110
            await trio.sleep(0.01)


def _as_caller_saw_it(record: audit.CallRecord) -> audit.CallRecord:
    """A caller must not learn whether a tool that they may not use exists."""
    is_hidden = record.outcome in ("denied", "unknown_tool")
    return record._replace(outcome="unknown_tool", server="") if is_hidden else record


def _describe_revision(revision: revisions.Revision) -> Json:
    return revision._asdict() | {"at": iso(revision.at)}


class _CsvRows:
    """Every matching call, read a page at a time. Not a generator, which a disconnect would leave open."""

    def __init__(self, database: Database, audit_log: AuditLog, filters: dict[str, Any]) -> None:
        self._audit_log = audit_log
        self._database = database
        self._filters = filters
        self._started = False

    def __aiter__(self) -> "_CsvRows":
        return self

    async def __anext__(self) -> bytes:
        if not self._started:
            self._started = True
            return _csv([_CSV_COLUMNS])
        records = await self._database.read(audit.calls, self._filters, MAX_PAGE)
        if not records:
            raise StopAsyncIteration
        self._filters["cursor"] = records[-1][0]
        return await trio.to_thread.run_sync(_csv, (self._row(record) for _, record in records))

    def _row(self, record: audit.CallRecord) -> list[Any]:
        is_short = len(record.sealed or "") <= _MAX_OMISSION_LENGTH
        content = self._audit_log.content_of(record) if is_short else {}
        return list(map((describe_call(record) | content).get, _CSV_COLUMNS))


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell

    text = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell inside one.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(inert, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def read_filters(query: Mapping[str, str]) -> dict[str, Any]:
    """A misspelt filter is an error: ignored, it would pass off every call as a match."""
    filters: dict[str, Any] = {}
    for name, text in query.items():
        if not text or name == "limit":
            continue
        if name == "outcome" and text not in (audit.FAILED, *audit.OUTCOMES):
            raise UsageError(
                f"unknown outcome {text[:50]!r}; use {audit.FAILED}, or one of {', '.join(audit.OUTCOMES)}"
            )
        try:
            if name in _TEXT_FILTERS:
                filters[name] = text
            elif name in ("since", "until"):
                filters[name] = parse_datetime(text).timestamp()
            elif name == "cursor":
                filters[name] = int(text[:18])
            else:
                raise UsageError(
                    f"unknown filter {name[:50]!r}; use {', '.join(_TEXT_FILTERS)}, since or until"
                )
        except ValueError:
            kind = (
                "the next_cursor of a page"
                if name == "cursor"
                else "a date or a time such as 2031-06-30T17:00:00Z"
            )
            raise UsageError(f"{name} must be {kind}") from None
    return filters
