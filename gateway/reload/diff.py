"""Revisions and the console's objects as text, with no secret in it."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

from gateway.config.introspect import map_leaves
from gateway.config.masking import mask, mask_leaf
from gateway.config.yaml_reader import Location
from gateway.config.yaml_writer import dump_yaml
from gateway.protocol.jsonrpc import Json
from gateway.reload import uploads
from gateway.store.keys import StoredKey
from gateway.timestamps import iso

NOUNS = {"servers": "server", "apis": "API", "key_groups": "key group", "access_keys": "key"}
_MAX_NAMED = 5


def _entries(content: Json) -> dict[str, tuple[str, Any]]:
    found: dict[str, tuple[str, Any]] = {}
    for owner, document in content.items():
        for key, value in document.items():
            if key in NOUNS:
                found |= {f"{NOUNS[key]} {name}": (owner, entry) for name, entry in value.items()}
            else:
                found[key] = owner, value
    return found


def changes(old: Json, new: Json) -> list[str]:
    """Such as `changed server github`."""
    before, after = _entries(old), _entries(new)
    phrases = [f"removed {subject}" for subject in before if subject not in after]
    for subject, (owner, value) in after.items():
        if subject not in before:
            phrases.append(f"added {subject}")
        elif before[subject][0] == "console" != owner:
            phrases.append(f"moved {subject} to the file")
        elif before[subject][1] != value:
            phrases.append(f"changed {subject}")
    return phrases


def summary(old: Json | None, new: Json) -> str:
    if old is None:
        return "first start"
    phrases = changes(old, new)
    more = f" and {len(phrases) - _MAX_NAMED} more" if len(phrases) > _MAX_NAMED else ""
    return ", ".join(phrases[:_MAX_NAMED]) + more or "rearranged the file"


def diff(old: Json | None, new: Json, number: int) -> str:
    def lines(content: Json) -> list[str]:
        parts = {owner: mask(document) for owner, document in content.items() if document}
        return dump_yaml(parts).splitlines(keepends=True) if parts else []

    names = f"revision {number - 1}", f"revision {number}"
    return "".join(difflib.unified_diff(lines(old or {}), lines(new), *names))


def export(document: Json, keys: Iterable[StoredKey]) -> str:
    """YAML that a config file can take over, once the variables named at its top are set."""
    variables: list[str] = []
    notes: list[str] = []
    file_names = uploads.file_names(document.get("apis", {}))

    def to_placeholder(value: Any, kind: Any, location: Location) -> Any:
        where = ascii(".".join(map(str, location)))[1:-1]
        if location[2:] == ("document",) and value.startswith(uploads.PREFIX):
            file_name = file_names[str(location[1])]
            notes.append(f"# Save the uploaded document as {file_name} beside the config file for {where}\n")
            return f"./{file_name}"
        if mask_leaf(value, kind, location) == value:
            return value
        name = re.sub(r"[^A-Z0-9]+", "_", "_".join(map(str, location[1:])).upper())
        name = "_" * name[0].isdigit() + name
        while name in variables:
            name += "_"
        variables.append(name)
        notes.append(f"# Set {name} to the whole value of {where}\n")
        return f"${{{name}}}"

    exported = {"version": 1, **map_leaves(document, to_placeholder)}
    for key in keys:
        if key.source == "console" and not key.revoked:
            entry: Json = {"group": key.group.replace("${", "$${"), "key_sha256": key.digest}
            entry |= {} if key.enabled else {"enabled": False}
            entry |= {} if key.expires_at is None else {"expires_at": iso(key.expires_at)}
            exported.setdefault("access_keys", {})[key.name] = entry
    return "".join(notes) + dump_yaml(exported)
