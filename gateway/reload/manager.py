"""The only writer of the running config. A change is applied whole, or not at all.

Every process serves the state's latest revision. A node's file becomes a revision only when it has changed,
so nodes whose files differ do not undo each other.
"""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import trio

from gateway.auth.admin import ensure_admin_token
from gateway.auth.credentials import digest_of
from gateway.auth.keys import keys_of_file
from gateway.cluster.worker import this_worker
from gateway.config.load import LoadedConfig, empty_config, load_config
from gateway.config.model import Config
from gateway.config.open_writers import write_tracker
from gateway.config.revision import files_in, load_stored, shared_part
from gateway.errors import ConfigError, OperatorError, StateError
from gateway.observability.metrics import Metrics
from gateway.observability.otlp_settings import streams_events
from gateway.protocol.jsonrpc import Json
from gateway.reload import diff
from gateway.reload.merge import ConfigMerger, MergedConfig, ObjectKey, stored_console
from gateway.reload.truncation import TruncationGuard, remember_files
from gateway.reload.watcher import FileWatcher, snapshot
from gateway.rest.compile import RestApi
from gateway.store import console, events, keys, meta, revisions, timeline
from gateway.store.db import Connection, Database
from gateway.store.encryption import Sealer

log = logging.getLogger("gateway")

_MAX_CHANGES = 200  # named in one audit event


@dataclass(frozen=True)
class AppliedConfig:
    """A config that has passed every check and is in the state."""

    merged: MergedConfig
    revision: int
    keys: list[keys.StoredKey]
    paused: frozenset[str]
    admin_digest: str
    new_admin_token: str | None

    @property
    def config(self) -> Config:
        return self.merged.config

    @property
    def rest(self) -> Mapping[str, RestApi]:
        return self.merged.rest


class _RevisionConflict(Exception):
    """Another process made a revision while this change was being prepared."""


class ConfigManager:
    """Holds the running config, and applies each change to it: from the file, the console or another process."""

    def __init__(
        self,
        loaded: LoadedConfig,
        environ: Mapping[str, str],
        database: Database,
        sealer: Sealer,
        metrics: Metrics,
        validate: Callable[[Config], object],
        alone: bool = True,
    ) -> None:
        """`validate` may refuse a config for reasons that only a higher layer knows, such as a bad certificate.

        `alone` says that no other process serves the state, so the file counts as changed.
        """
        self.latest_seen = 0  # set by whoever polls the state
        self._file_failure: str | None = None
        self._revision_failure: str | None = None
        self._latest_tried = 0
        self._warned_superseded = False
        self.restart_needed: list[str] = []
        self.on_change: Callable[[AppliedConfig], None] = lambda _: None
        self.sealer = sealer
        self.merger = ConfigMerger(environ, database, sealer)
        self._started_with = loaded.config
        self._environ = environ
        self._database = database
        self._metrics = metrics
        self._validate = validate
        before = snapshot({loaded.watched_path, *loaded.files})
        self.changing = trio.Lock()
        self._closed = False
        self._local = loaded  # the last valid version of this node's file
        self._files_with_errors: set[Path] = set()
        self._truncation = database.query(TruncationGuard, sealer)
        worker = this_worker.get()
        self.current = self._start_worker() if worker and not worker.first else self._start(alone)
        self._watcher = FileWatcher(lambda: self._watched)
        self._watcher.mark_read(before)
        _warn_about_invalid_objects(self.current.merged, None)
        self._warn_if_superseded()

    @property
    def config(self) -> Config:
        return self.current.merged.config

    @property
    def merged(self) -> MergedConfig:
        return self.current.merged

    @property
    def file_path(self) -> Path | None:
        return self.merged.file.path

    @property
    def failure(self) -> str | None:
        return self._file_failure or self._revision_failure

    @property
    def _watched(self) -> set[Path]:
        return {
            self._local.watched_path,
            *self._local.files,
            *self.current.merged.files,
            *self._files_with_errors,
        }

    def _start(self, alone: bool) -> AppliedConfig:
        self._truncation.accept(self._local)
        return (
            self._commit_file_at_start(self._local, changed=alone or self._is_new(self._local))
            or self._adopt_latest()
        )

    def _start_worker(self) -> AppliedConfig:
        """A worker's parent read the file some time ago, and it may since have been changed or broken."""
        try:
            local = self._read(automatic=True)
            applied = self._commit_file_at_start(local, changed=True) if self._is_new(local) else None
        except OperatorError as error:
            self._file_failure, applied = str(error), None
        else:
            self._local = local
            self._truncation.accept(local)
        return applied or self._adopt_latest()

    def _is_new(self, local: LoadedConfig) -> bool:
        return local.path is not None and not self._database.query(
            revisions.has_revision_with, self.sealer, shared_part(local)
        )

    def _commit_file_at_start(self, local: LoadedConfig, *, changed: bool) -> AppliedConfig | None:
        while prepared := self._prepare(local, changed, None):
            with suppress(_RevisionConflict):
                return self._database.transact(self._commit, *prepared, None)
        return None

    def _adopt_latest(self) -> AppliedConfig:
        """A node that cannot build the latest revision starts with its own file."""
        try:
            return self._build_latest(None)
        except ConfigError as error:
            self._revision_failure = str(error)
            log.error("the latest revision cannot be served here, so this node's file is: %s", error)
            merged = self.merger.merge(self._local, self._database.query(stored_console, self.sealer))
            return self._database.query(_read_applied, merged, 0)

    async def reload(self, *, automatic: bool = False) -> None:
        """A refused file leaves the last good config in force, and `failure` says why.

        `automatic` means that no operator asked for it, so the file may be the first part of a save.
        """
        async with self.changing:
            if self._closed:
                return
            before = snapshot(self._watched)
            self._watcher.writes.refused.clear()
            tracking = write_tracker.set(self._watcher.writes)
            try:
                local = await trio.to_thread.run_sync(self._read, automatic)
                applied = await self._commit_file(local)
            except OperatorError as error:
                self._file_failure = self._record_failure(error, self._file_failure)
            except Exception:
                log.exception("reloading the config broke")
                unexpected = OperatorError("the gateway's log has the cause")
                self._file_failure = self._record_failure(unexpected, self._file_failure)
            else:
                self._local, self._file_failure, self._files_with_errors = local, None, set()
                self._truncation.accept(local)
                if applied:
                    self._apply_reload(applied)
                else:
                    await self._apply_latest()
                self._note_restart_needed()
                self._warn_if_superseded()
            finally:
                write_tracker.reset(tracking)
            self._watcher.mark_read(before)

    async def _commit_file(self, local: LoadedConfig) -> AppliedConfig | None:
        changed = shared_part(local) != shared_part(self._local)
        while prepared := await trio.to_thread.run_sync(self._prepare, local, changed, self.current.merged):
            with suppress(_RevisionConflict):
                return await self._database.write(self._commit, *prepared, None)
        return None

    def _prepare(
        self, local: LoadedConfig, changed: bool, old: MergedConfig | None
    ) -> tuple[MergedConfig, int] | None:
        """The file merged with the latest revision's console objects, and that revision's number.

        None if the file is unchanged and another node's file has superseded it.
        """
        number, latest = self._database.query(revisions.latest, self.sealer)
        if latest and not changed and files_in(latest) != shared_part(local):
            return None
        return self.merger.merge(local, (latest or {}).get("console", {}), old), number

    async def catch_up(self) -> None:
        """Serve the latest revision, if this node can build it."""
        if await self._database.read(revisions.latest_number) > self.current.revision:
            async with self.changing:
                await self._catch_up()

    async def _catch_up(self) -> bool:
        number = await self._database.read(revisions.latest_number)
        if number > self.current.revision and not self._closed:
            self._latest_tried = number
            await self._apply_latest()
            self._watcher.update_paths()
            # An unread edit may be the very one that another worker has just made into this revision.
            if not self._watcher.has_changes():
                self._warn_if_superseded()
        return self.current.revision >= number

    async def _apply_latest(self) -> None:
        try:
            applied = await trio.to_thread.run_sync(self._build_latest, self.current.merged)
        except OperatorError as error:
            self._revision_failure = self._record_failure(error, self._revision_failure)
        else:
            self._apply_reload(applied)

    def _build_latest(self, old: MergedConfig | None) -> AppliedConfig:
        number, latest = self._database.query(revisions.latest, self.sealer)
        file = self._local
        if files_in(latest) != shared_part(file):
            file = load_stored(latest, file, self._environ)
        merged = self.merger.merge(file, latest.get("console", {}), old)
        return self._database.query(_read_applied, merged, number)

    def _warn_if_superseded(self) -> None:
        superseded = shared_part(self._local) != shared_part(self.current.merged.file)
        if superseded and not self._warned_superseded:
            text = "%s is superseded: serving revision %d, which was made from another file"
            log.warning(text, self._local.watched_path, self.current.revision)
        self._warned_superseded = superseded

    async def close(self) -> None:
        """Let a change in progress end, and take no more."""
        async with self.changing:
            self._closed = True
            self.merger.uploads.close()

    async def edit(self, object_key: ObjectKey, revise: Callable[[], Json | None], author: str) -> None:
        """Put or, for None, delete one console object. `revise` runs while nothing else can change.

        The file is not read: the change is merged with its last valid version.
        """
        async with self.changing:
            if self._closed:
                raise StateError("the gateway is stopping")
            while True:
                if not await self._catch_up():
                    raise StateError(f"this node cannot serve the latest revision: {self._revision_failure}")
                with suppress(_RevisionConflict):
                    self._switch_to(await self._commit_edit(object_key, revise(), author))
                    break
            self._watcher.update_paths()
            log.info("config changed in the console: revision %d, by %s", self.current.revision, author)

    async def _commit_edit(self, object_key: ObjectKey, written: Json | None, author: str) -> AppliedConfig:
        old, base = self.current.merged, self.current.revision
        merged = await trio.to_thread.run_sync(self.merger.with_object, old, object_key, written)
        created_or_deleted = object_key[0] != "key_groups" and (
            written is None or object_key not in old.console
        )

        def commit(db: Connection) -> AppliedConfig:
            if created_or_deleted:
                console.set_paused(db, object_key[1], False)
                timeline.drop_server(db, object_key[1])
            return self._commit(db, merged, base, author)

        return await self._database.write(commit)

    def _read(self, automatic: bool) -> LoadedConfig:
        path = self._local.watched_path
        if self._local.path is None and not os.path.lexists(path):
            loaded = empty_config(path.parent, self._environ)
        else:
            loaded = load_config(
                path, self._environ, lambda _: self._database.query(console.names).get("key_groups", ())
            )
        if automatic:
            self._truncation.check(loaded)
        self._validate(loaded.config)
        return loaded

    def _commit(self, db: Connection, merged: MergedConfig, base: int, author: str | None) -> AppliedConfig:
        """`author` made the change in the console. It is None for the file, since a person could be named "file"."""
        config, content = merged.config, merged.content
        number, latest = revisions.latest(db, self.sealer)
        if number != base:
            raise _RevisionConflict
        if streams_events(config, self._environ):
            events.set_wanted(db, True)  # now, so that this very change is recorded
        if author is None:
            keys.sync_file_keys(db, keys_of_file(config), config.key_groups)
            remember_files(db, merged.file)
        elif problems := keys.conflicts(db, keys_of_file(config), config.key_groups):
            raise ConfigError(problems)
        console.save_names(db, merged.console_document)
        summary = diff.summary(latest, content)
        revision = revisions.record(db, self.sealer, content, author or "file", time.time(), summary)
        if revision != number:
            who, changes = None if author else events.FILE, diff.changes(latest, content) if latest else []
            events.record(
                db, "config_changed", who, revision=revision, summary=summary, changes=changes[:_MAX_CHANGES]
            )
        admin = ensure_admin_token(db, config)
        return AppliedConfig(merged, revision, keys.all_keys(db), console.paused(db), *admin)

    def _switch_to(self, applied: AppliedConfig) -> None:
        old, self.current = self.current, applied
        self.on_change(applied)
        _warn_about_invalid_objects(applied.merged, old.merged)

    def _apply_reload(self, applied: AppliedConfig) -> None:
        self._revision_failure = None
        self._metrics.reloads["ok"] += 1
        self._switch_to(applied)
        log.info("config reloaded: revision %d", applied.revision)

    def _note_restart_needed(self) -> None:
        old, new = self._started_with, self._local.config
        changed = {"listen": old.listen != new.listen, "state": old.state != new.state}
        changed["tls"] = (old.tls is None) != (new.tls is None)
        self.restart_needed = [name for name, differs in changed.items() if differs]
        if self.restart_needed:
            log.warning("restart needed to apply the change to: %s", ", ".join(self.restart_needed))

    def _record_failure(self, error: OperatorError, before: str | None) -> str:
        if isinstance(error, ConfigError):
            self._files_with_errors |= {Path(problem.file) for problem in error.problems if problem.file}
        if str(error) != before:
            self._metrics.reloads["failed"] += 1
            log.error("config not reloaded; revision %d stays in force", self.current.revision)
            for line in str(error).splitlines():
                log.error("%s", line)
        return str(error)

    async def watch(self) -> NoReturn:
        """Follow edits to the files, and the revisions that other processes make."""
        with closing(self._watcher.writes):
            reload = partial(self.reload, automatic=True)
            await self._watcher.run(reload, lambda: self.failure is not None, self._on_poll)

    async def _on_poll(self) -> bool:
        """Whether a failed reload should be tried again now."""
        return await self._follow_if_behind() or self._truncation.take_due_retry()

    async def _follow_if_behind(self) -> bool:
        behind = self.latest_seen > max(self.current.revision, self._latest_tried)
        if behind:
            with suppress(StateError):
                await self.catch_up()
        return behind


def _read_applied(db: Connection, merged: MergedConfig, revision: int) -> AppliedConfig:
    token = merged.config.admin_token
    digest = digest_of(token.get_secret_value()) if token else meta.get(db, "admin_token_digest")
    return AppliedConfig(merged, revision, keys.all_keys(db), console.paused(db), digest or "", None)


def _warn_about_invalid_objects(merged: MergedConfig, old: MergedConfig | None) -> None:
    for object_key, entry in merged.console.items():
        if entry.problems and not (old and object_key in old.console and old.console[object_key].problems):
            effect = "keeps its last good tools" if entry.settings else "is not served"
            log.warning(
                "%s.%s %s until it is put right in the console: %s",
                *object_key,
                effect,
                entry.problem_summary,
            )
