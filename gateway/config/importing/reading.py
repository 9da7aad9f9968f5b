"""Finds the servers in a client's JSON file."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gateway.errors import UsageError

_MAX_BYTES = 8 * 1024 * 1024


def read_entries(file: Path, notes: list[str]) -> list[tuple[str, Any]]:
    return _entries(_read(file, notes))


def _read(file: Path, notes: list[str]) -> Any:
    def mapping(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        pairs = list(members)
        repeated = [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]
        notes.extend(f"{key!r} is given more than once; the last one counts" for key in repeated)
        return dict(pairs)

    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{file} is larger than {_MAX_BYTES} bytes")
        text = data.decode("utf-8-sig")
        try:
            return json.loads(text, object_pairs_hook=mapping)
        except json.JSONDecodeError:
            import json5  # reads comments and trailing commas, but is far slower

            notes.clear()
            return json5.loads(text, object_pairs_hook=mapping)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{file} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{file} is not JSON: {str(error).replace('<string>:', 'line ')}") from None


def _entries(document: Any) -> list[tuple[str, Any]]:
    """The servers of every list in the file. Claude Code keeps one for each project as well."""

    def part(value: Any, *keys: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {}
        return part(value.get(keys[0]), *keys[1:]) if keys else value

    places = [("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp.servers",)]
    places += [("settings", "mcp", "servers"), ("customizations", "vscode", "mcp", "servers")]
    places += [("projects", project, "mcpServers") for project in part(document, "projects")]
    return [entry for place in places for entry in part(document, *place).items()]
