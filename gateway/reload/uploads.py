"""Uploaded OpenAPI documents. They live in the state; readers get a private copy as a file."""

import hashlib
import re
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.store import console
from gateway.store.db import Database
from gateway.store.encryption import Sealer

PREFIX = "upload:"
_RESERVED_NAMES = ("gateway.yaml", "gateway-export.yaml")


def reference_for(filename: str, content: bytes) -> str:
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", re.split(r"[/\\]", filename)[-1])[-80:].strip(".-")
    return f"{PREFIX}{hashlib.sha256(content).hexdigest()[:24]}/{name or 'openapi.yaml'}"


def file_names(apis: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """For each API with an uploaded document, the name to save it under. Different documents get different names."""
    references = {
        api: doc for api, written in apis.items() if (doc := str(written.get("document"))).startswith(PREFIX)
    }
    # In lower case, since some file systems ignore it.
    users: dict[str, set[str]] = {name: {""} for name in _RESERVED_NAMES}
    for reference in references.values():
        users.setdefault(reference.rpartition("/")[2].lower(), set()).add(reference)
    names = {}
    for api, reference in sorted(references.items()):
        name = reference.rpartition("/")[2]
        while users.setdefault(name.lower(), {reference}) != {reference}:
            name = f"{api}-{name}"
        names[api] = name
    return names


class Uploads:
    """Temporary files that hold copies of the uploaded documents. Its methods block."""

    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._paths: dict[str, Path] = {}
        self._lock = threading.Lock()

    def path_of(self, reference: str) -> Path | None:
        with self._lock:
            # The system may have cleaned its temporary folder since the copy was made.
            if (path := self._paths.get(reference)) and path.exists():
                return path
            content = self._database.query(console.document, self._sealer, reference)
            if content is None:
                return None
            if self._folder is None or not Path(self._folder.name).exists():
                self._folder = tempfile.TemporaryDirectory(prefix="gateway-documents-")
            path = self._paths[reference] = Path(self._folder.name, reference.removeprefix(PREFIX))
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
            return path

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
