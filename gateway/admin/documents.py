"""OpenAPI documents: taking an upload, and listing a document's operations."""

import time
from dataclasses import dataclass

import trio

from gateway.admin.objects import ObjectAdmin
from gateway.admin.validation import invalid
from gateway.errors import ConfigError, Conflict, NotFound
from gateway.protocol.jsonrpc import Json
from gateway.reload import merge, uploads
from gateway.reload.manager import ConfigManager
from gateway.store import console
from gateway.store.db import Database


@dataclass(frozen=True)
class DocumentAdmin:
    """Stores uploaded documents, and describes their operations."""

    database: Database
    config_manager: ConfigManager
    objects: ObjectAdmin

    async def upload(self, body: Json) -> Json:
        from gateway.admin.document_summary import describe_upload
        from gateway.rest.openapi.document import MAX_DOCUMENT_BYTES

        for field in ("filename", "content"):
            if not isinstance(body.get(field), str):
                raise invalid(field, "is required, as text")
        content = body["content"].encode()
        if len(content) > MAX_DOCUMENT_BYTES:
            raise invalid("content", f"is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        reference = uploads.reference_for(body["filename"], content)
        described = await trio.to_thread.run_sync(describe_upload, reference, content)
        config_manager = self.config_manager
        async with config_manager.changing:
            in_use = {
                api["document"] for api in config_manager.merged.console_document.get("apis", {}).values()
            }
            await self.database.write(
                console.add_document, config_manager.sealer, reference, content, in_use, time.time()
            )
        return {"document": reference, **described}

    def file_names(self) -> dict[str, str]:
        """By API, as the export names them."""
        return uploads.file_names(self.config_manager.merged.console_document.get("apis", {}))

    async def download(self, name: str) -> tuple[str, bytes]:
        """The file name and the content of an uploaded document. A file of the host is never given out."""
        written, _ = self.objects.find(("apis", name))
        if file_name := self.file_names().get(name):
            content = await self.database.read(
                console.document, self.config_manager.sealer, written["document"]
            )
            if content is not None:
                return file_name, content
        raise NotFound(f"the API {name!r} has no uploaded document")

    async def operations_of(self, name: str) -> list[Json]:
        from gateway.admin.document_summary import describe

        written, _ = self.objects.find(("apis", name))
        api = self.config_manager.config.apis.get(name)
        path = api.document if api else None
        if merge.is_uploaded(written):
            path = await trio.to_thread.run_sync(
                self.config_manager.merger.uploads.path_of, written["document"]
            )
        if path is None:
            raise Conflict(f"the API {name!r} must be put right first; its status says why")
        try:
            operations: list[Json] = (await trio.to_thread.run_sync(describe, path))["operations"]
        except ConfigError:  # its text may quote a file that is no document at all
            raise ConfigError([merge.UNREADABLE]) from None
        return operations
