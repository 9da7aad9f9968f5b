"""OpenAPI documents: taking an upload, and listing a document's operations."""

import tempfile
import time
from pathlib import Path

import trio

from gateway.config.masking import mask_url
from gateway.errors import ConfigError, Conflict
from gateway.protocol.jsonrpc import Json
from gateway.service.admin import assembly, objects, uploads
from gateway.service.admin.common import invalid
from gateway.service.core import Core
from gateway.store import console
from gateway.tools.openapi.address import server_url
from gateway.tools.openapi.document import MAX_DOCUMENT_BYTES, read_openapi
from gateway.tools.openapi.references import Unsupported
from gateway.tools.openapi.survey import survey


def _text_in(owner: object, key: str) -> str:
    return text if isinstance(owner, dict) and isinstance(text := owner.get(key), str) else ""


def _describe(path: Path) -> Json:
    root = read_openapi(path)
    try:
        base_url = mask_url(server_url(root))
    except Unsupported:
        base_url = None
    operations = [
        {
            "operation_id": finding.entry.operation_id,
            "method": finding.entry.method,
            "path": finding.entry.path,
            "summary": _text_in(finding.entry.operation, "summary"),
            "supported": finding.reason is None,
            "reason": finding.reason,
            "needs": finding.needs,
        }
        for finding in survey(root)
    ]
    return {"title": _text_in(root.get("info"), "title"), "base_url": base_url, "operations": operations}


def _describe_upload(reference: str, content: bytes) -> Json:
    with tempfile.TemporaryDirectory(prefix="gateway-upload-") as folder:
        path = Path(folder, reference.rpartition("/")[2])
        path.write_bytes(content)
        try:
            return _describe(path)
        except ConfigError as error:
            first = error.problems[0]
            where = f"line {first.line}: " if first.line else ""
            raise invalid("content", where + first.message, first.fix) from None


async def upload(core: Core, body: Json) -> Json:
    for field in ("filename", "content"):
        if not isinstance(body.get(field), str):
            raise invalid(field, "is required, as text")
    content = body["content"].encode()
    if len(content) > MAX_DOCUMENT_BYTES:
        raise invalid("content", f"is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    reference = uploads.reference_for(body["filename"], content)
    described = await trio.to_thread.run_sync(_describe_upload, reference, content)
    configurator = core.configurator
    async with configurator.changing:
        in_use = {
            api["document"] for api in configurator.current.whole.console_document.get("apis", {}).values()
        }
        await core.database.write(
            console.add_document, configurator.sealer, reference, content, in_use, time.time()
        )
    return {"document": reference, **described}


async def operations_of(core: Core, name: str) -> list[Json]:
    written, _ = objects.find(core, ("apis", name))
    api = core.config.apis.get(name)
    path = api.document if api else None
    if assembly.is_uploaded(written):
        path = await trio.to_thread.run_sync(core.configurator.assembler.uploads.path_of, written["document"])
    if path is None:
        raise Conflict(f"the API {name!r} must be put right first; its status says why")
    try:
        operations: list[Json] = (await trio.to_thread.run_sync(_describe, path))["operations"]
    except ConfigError:  # its text may quote a file that is no document at all
        raise ConfigError([assembly.UNREADABLE]) from None
    return operations
