"""Access keys as the console sees them."""

import time
from collections.abc import Callable
from dataclasses import astuple, replace
from typing import Any

from gateway.config import values
from gateway.errors import ConfigError, Conflict, NotFound, Problem
from gateway.protocol.jsonrpc import Json
from gateway.service import upkeep
from gateway.service.admin.common import check_match, check_name, etag_of, settable
from gateway.service.core import Core
from gateway.service.keyring import digest_of, new_access_key
from gateway.store import keys
from gateway.store.db import Connection
from gateway.store.keys import StoredKey
from gateway.timestamps import iso


async def _lookup(core: Core, name: str) -> StoredKey | None:
    return next((key for key in await core.database.read(keys.all_keys) if key.name == name), None)


async def find(core: Core, name: str) -> StoredKey:
    if key := await _lookup(core, name):
        return key
    raise NotFound(f"there is no key {name[:100]!r}")


async def list_items(core: Core) -> list[Json]:
    uses = await core.database.read(keys.last_uses)
    return [_item(core, key, uses) for key in await core.database.read(keys.all_keys)]


async def read_item(core: Core, name: str) -> Json:
    return _item(core, await find(core, name), await core.database.read(keys.last_uses))


def _item(core: Core, key: StoredKey, uses: dict[str, float]) -> Json:
    return {
        "name": key.name,
        "group": key.group,
        "enabled": key.enabled,
        "expires_at": iso(key.expires_at),
        "created_at": iso(key.created_at),
        "last_used_at": iso(core.keyring.last_uses.get(key.digest) or uses.get(key.digest)),
        "source": key.source,
        "file": str(core.configurator.current.whole.file.path) if key.source == "file" else None,
        "etag": etag_of(core, astuple(key)),
        "status": key.status(time.time()),
    }


def _check_editable(core: Core, key: StoredKey | None, if_match: str | None) -> None:
    if key and key.source == "file":
        file = core.configurator.current.whole.file.path
        raise Conflict(f"the key {key.name!r} belongs to the file {file}; change it there, or revoke it")
    check_match(if_match, etag_of(core, astuple(key)) if key else None)


def _read_field(core: Core, field: str, value: Any) -> Any:
    if field == "group":
        if not isinstance(value, str):
            raise values.Invalid("is required, as text")
        if value not in core.config.key_groups:
            raise values.Invalid(f"there is no key group {value[:100]!r}", "create it first")
        return value
    if field == "enabled":
        if not isinstance(value, bool | None):
            raise values.Invalid("must be true or false")
        return value is not False
    if field == "expires_at":
        return None if value is None else values.parse_moment(value).timestamp()
    if field in ("key", "key_sha256"):
        raise values.Invalid("the gateway makes the secret itself", "leave it out")
    raise values.Invalid("unknown key", "the keys here are name, group, enabled, expires_at")


def _revised(core: Core, key: StoredKey, given: Json) -> StoredKey:
    changes, problems = {}, []
    for field, value in given.items():
        try:
            if field not in ("created_at", "last_used_at"):
                changes[field] = _read_field(core, field, value)
        except values.Invalid as error:
            problems.append(Problem(str(error), field=field[:100], fix=error.fix))
    if problems:
        raise ConfigError(problems)
    return replace(key, **changes)


async def _amend_unchanged(
    core: Core, old: StoredKey, if_match: str | None, operation: Callable[[Connection], object]
) -> None:
    def change(db: Connection) -> None:
        if (now := next((key for key in keys.all_keys(db) if key.name == old.name), None)) != old:
            _check_editable(core, now, if_match)
            raise Conflict(f"the key {old.name!r} was changed at the same moment; try again")
        operation(db)

    await upkeep.amend(core, change)


async def put(
    core: Core, name: str, body: Json, if_match: str | None, *, only_new: bool = False
) -> str | None:
    """Returns the secret if the key is new."""
    given = settable(name, body)
    async with core.configurator.changing:
        old = await _lookup(core, name)
        _check_editable(core, old, if_match)
        if old and not only_new:
            changed = _revised(core, old, given)
            await _amend_unchanged(core, old, if_match, lambda db: keys.update(db, changed))
            return None
        secret = new_access_key()
        blank = StoredKey(check_name(name), digest_of(secret), "", "console", True, time.time(), None)
        new = _revised(core, blank, {"group": None} | given)
        await upkeep.amend(core, lambda db: keys.create(db, new))
        return secret


async def delete(core: Core, name: str, if_match: str | None) -> None:
    async with core.configurator.changing:
        _check_editable(core, old := await find(core, name), if_match)
        await _amend_unchanged(core, old, if_match, lambda db: keys.remove(db, name, time.time()))


async def revoke(core: Core, name: str) -> None:
    await find(core, name)
    await upkeep.amend(core, lambda db: keys.revoke(db, name, None, time.time()))
