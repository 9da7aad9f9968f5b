"""Access keys as the console sees them."""

import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gateway.admin.state_sync import StateSync
from gateway.admin.validation import check_match, check_name, etag_of, invalid, settable
from gateway.auth.authenticator import Authenticator
from gateway.auth.credentials import digest_of
from gateway.auth.keys import new_access_key
from gateway.config import values
from gateway.config.load import variables_in
from gateway.errors import ConfigError, Conflict, NotFound, Problem
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.store import keys
from gateway.store.db import Connection, Database
from gateway.store.keys import StoredKey
from gateway.timestamps import iso

_SECRET_FIELDS = {"key": values.Token, "key_sha256": values.Sha256}


@dataclass(frozen=True)
class KeyAdmin:
    """Lists, creates, changes and revokes access keys."""

    database: Database
    config_manager: ConfigManager
    authenticator: Authenticator
    sync: StateSync

    async def find(self, name: str) -> StoredKey:
        if key := await self._lookup(name):
            return key
        raise NotFound(f"there is no key {name[:100]!r}")

    async def list_items(self) -> list[Json]:
        uses = await self.database.read(keys.last_uses)
        return [self._item(key, uses) for key in await self.database.read(keys.all_keys)]

    async def read_item(self, name: str) -> Json:
        return self._item(await self.find(name), await self.database.read(keys.last_uses))

    async def put(self, name: str, body: Json, if_match: str | None, *, only_new: bool = False) -> str | None:
        """Returns the secret if the key is new: empty, if only its digest was given."""
        given = settable(name, body)
        async with self.config_manager.changing:
            old = await self._lookup(name)
            self._check_editable(old, if_match)
            if old and not only_new:
                changed = self._revised(old, given)
                await self._commit_if_unchanged(old, if_match, lambda db: keys.update(db, changed))
                return None
            secret, digest = _new_secret(given)
            rest = {field: value for field, value in given.items() if field not in _SECRET_FIELDS}
            blank = StoredKey(check_name(name), digest, "", "console", True, time.time(), None)
            new = self._revised(blank, {"group": None} | rest)
            tokens = {self.authenticator.admin_digest}
            if self.config_manager.config.metrics_token:
                tokens.add(digest_of(self.config_manager.config.metrics_token.get_secret_value()))
            await self.sync.commit_and_apply(lambda db: _create(db, new, tokens))
            return secret

    async def draft(self, name: str, body: Json, if_match: str | None) -> tuple[StoredKey, StoredKey]:
        """The key as it is, and as `put` would leave it."""
        await self.config_manager.catch_up()
        self._check_editable(old := await self.find(name), if_match)
        return old, self._revised(old, settable(name, body))

    async def delete(self, name: str, if_match: str | None) -> None:
        async with self.config_manager.changing:
            self._check_editable(old := await self.find(name), if_match)
            await self._commit_if_unchanged(old, if_match, lambda db: keys.remove(db, name, time.time()))

    async def revoke(self, name: str) -> None:
        await self.find(name)
        await self.sync.commit_and_apply(lambda db: keys.revoke(db, name, None, time.time()))

    async def _lookup(self, name: str) -> StoredKey | None:
        return next((key for key in await self.database.read(keys.all_keys) if key.name == name), None)

    def _item(self, key: StoredKey, uses: dict[str, float]) -> Json:
        return {
            "name": key.name,
            "group": key.group,
            "enabled": key.enabled,
            "expires_at": iso(key.expires_at),
            "created_at": iso(key.created_at),
            "last_used_at": iso(self.authenticator.keys.last_uses.get(key.digest) or uses.get(key.digest)),
            "source": key.source,
            "file": str(self.config_manager.file_path) if key.source == "file" else None,
            "etag": etag_of(self.config_manager.sealer, astuple(key)),
            "status": key.status(time.time()),
        }

    def _check_editable(self, key: StoredKey | None, if_match: str | None) -> None:
        if key and key.source == "file":
            file = self.config_manager.file_path
            raise Conflict(f"the key {key.name!r} belongs to the file {file}; change it there, or revoke it")
        check_match(if_match, etag_of(self.config_manager.sealer, astuple(key)) if key else None)

    def _read_field(self, field: str, value: Any) -> Any:
        if field == "group":
            if not isinstance(value, str):
                raise values.Invalid("is required, as text")
            if value not in self.config_manager.config.key_groups:
                raise values.Invalid(f"there is no key group {value[:100]!r}", "create it first")
            return value
        if field == "enabled":
            if (enabled := True if value is None else values.parse_bool(value)) is None:
                raise values.Invalid("must be true or false")
            return enabled
        if field == "expires_at":
            return None if value is None else values.parse_datetime(value).timestamp()
        if field in _SECRET_FIELDS:
            raise values.Invalid("a key's secret cannot be changed", "revoke the key, and create a new one")
        raise values.Invalid(
            "unknown key", "the keys here are name, group, key, key_sha256, enabled, expires_at"
        )

    def _revised(self, key: StoredKey, given: Json) -> StoredKey:
        changes, problems = {}, []
        for field, value in given.items():
            try:
                if field not in ("created_at", "last_used_at"):
                    changes[field] = self._read_field(field, value)
            except values.Invalid as error:
                problems.append(Problem(str(error), field=field[:100], fix=error.fix))
        if problems:
            raise ConfigError(problems)
        return replace(key, **changes)

    async def _commit_if_unchanged(
        self, old: StoredKey, if_match: str | None, operation: Callable[[Connection], object]
    ) -> None:
        def change(db: Connection) -> None:
            if (now := next((key for key in keys.all_keys(db) if key.name == old.name), None)) != old:
                self._check_editable(now, if_match)
                raise Conflict(f"the key {old.name!r} was changed at the same moment; try again")
            operation(db)

        await self.sync.commit_and_apply(change)


def _new_secret(given: Json) -> tuple[str, str]:
    """The secret, which is empty if only its digest is given, and the digest."""
    fields = [field for field in _SECRET_FIELDS if given.get(field) is not None]
    if not fields:
        return (secret := new_access_key()), digest_of(secret)
    if len(fields) > 1:
        raise invalid("key_sha256", "key is given too", "keep only one of key and key_sha256")
    [field] = fields
    if not isinstance(given[field], str) or variables_in(given[field]):
        raise invalid(field, "must be text, and cannot name a variable")
    try:
        value: Any = TypeAdapter(_SECRET_FIELDS[field]).validate_python(given[field])
    except ValidationError as error:
        cause = error.errors()[0]["ctx"]["error"]
        raise invalid(field, str(cause), cause.fix) from None
    return ((secret := value.get_secret_value()), digest_of(secret)) if field == "key" else ("", value)


def _create(db: Connection, key: StoredKey, tokens: set[str]) -> None:
    if key.digest in {*tokens, *keys.revoked_digests(db), *(other.digest for other in keys.all_keys(db))}:
        raise Conflict("that secret is in use, or was revoked; choose another")
    keys.create(db, key)
