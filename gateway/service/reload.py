"""The only writer of the running config. A change is applied whole, or not at all."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import trio

from gateway.config.load import LoadedConfig, empty_config, load_config
from gateway.config.model import Config
from gateway.errors import ConfigError, OperatorError, StateError
from gateway.protocol.jsonrpc import Json
from gateway.service import keyring
from gateway.service.admin import changes
from gateway.service.admin.assembly import Assembler, Place, Whole, stored_console
from gateway.service.metrics import Metrics
from gateway.store import console, keys, revisions
from gateway.store.db import Connection, Database
from gateway.store.sealing import Sealer
from gateway.tools.rest_tools import RestApi
from gateway.upstream.tasks import Backoff

log = logging.getLogger("gateway")

_POLL_SECS = 0.25


@dataclass(frozen=True)
class Accepted:
    """A config that has passed every check and is in the state."""

    whole: Whole
    revision: int
    keys: list[keys.StoredKey]
    paused: frozenset[str]
    admin_digest: str
    new_admin_token: str | None

    @property
    def config(self) -> Config:
        return self.whole.config

    @property
    def rest(self) -> Mapping[str, RestApi]:
        return self.whole.rest


class Configurator:
    def __init__(
        self,
        loaded: LoadedConfig,
        environ: Mapping[str, str],
        database: Database,
        sealer: Sealer,
        metrics: Metrics,
        vet: Callable[[Config], object],
    ) -> None:
        """`vet` may refuse a config for reasons that only another layer knows."""
        self.failure: str | None = None
        self.restart_needed: list[str] = []
        self.on_change: Callable[[Accepted], None] = lambda _: None
        self.sealer = sealer
        self.assembler = Assembler(environ, database, sealer)
        self._started_with = loaded.config
        self._environ = environ
        self._database = database
        self._metrics = metrics
        self._vet = vet
        before = _signature({loaded.watched_path, *loaded.files})
        self.changing = trio.Lock()
        self._closed = False
        whole = self.assembler.assemble(loaded, database.query(stored_console, sealer))
        self.current = database.transact(self._commit, whole, "file")
        self._watched = whole.files
        self._attempted = _signature(self._watched) | before
        _report_set_aside(whole, None)

    async def reload(self) -> None:
        """A refused file leaves the last good config in force, and `failure` says why."""
        async with self.changing:
            if self._closed:
                return
            before = _signature(self._watched)
            try:
                whole = await trio.to_thread.run_sync(self._read)
                accepted = await self._database.write(self._commit, whole, "file")
            except OperatorError as error:
                self._refuse(error)
            except Exception:
                log.exception("reloading the config broke")
                self._refuse(OperatorError("the gateway's log has the cause"))
            else:
                self._adopt(accepted)
            self._attempted = {
                **_signature(self._watched),
                **{p: s for p, s in before.items() if p in self._watched},
            }

    async def close(self) -> None:
        """Let a change in progress end, and take no more."""
        async with self.changing:
            self._closed = True
            self.assembler.uploads.close()

    async def edit(self, place: Place, revise: Callable[[], Json | None]) -> None:
        """Put or, for None, delete one console object. `revise` runs while nothing else can change.

        The file is not read: the change joins its last good version.
        """
        async with self.changing:
            if self._closed:
                raise StateError("the gateway is stopping")
            written, old = revise(), self.current.whole
            whole = await trio.to_thread.run_sync(self.assembler.with_object, old, place, written)
            comes_or_goes = place[0] != "key_groups" and (written is None or place not in old.console)

            def commit(db: Connection) -> Accepted:
                if comes_or_goes:
                    console.set_paused(db, place[1], False)
                return self._commit(db, whole, "console")

            self._switch_to(await self._database.write(commit))
            self._watched = tuple({*self._watched, *whole.files})
            self._attempted = _signature(self._watched) | self._attempted
            log.info("config changed in the console: revision %d", self.current.revision)

    def _read(self) -> Whole:
        old = self.current.whole
        path = old.file.watched_path
        if old.file.path is None and not os.path.lexists(path):
            loaded = empty_config(path.parent, self._environ)
        else:
            loaded = load_config(path, self._environ, lambda _: old.console_document.get("key_groups", ()))
        self._vet(loaded.config)
        return self.assembler.assemble(loaded, old.console_document, old)

    def _commit(self, db: Connection, whole: Whole, author: str) -> Accepted:
        config, content = whole.config, whole.content
        keys.mirror_file(db, keyring.keys_of_file(config), config.key_groups)
        console.note_names(db, whole.console_document)
        summary = changes.summary(revisions.latest(db, self.sealer)[1], content)
        revision = revisions.record(db, self.sealer, content, author, time.time(), summary)
        admin = keyring.settle_admin_token(db, config)
        return Accepted(whole, revision, keys.all_keys(db), console.paused(db), *admin)

    def _switch_to(self, accepted: Accepted) -> None:
        old, self.current = self.current, accepted
        self.on_change(accepted)
        _report_set_aside(accepted.whole, old.whole)

    def _adopt(self, accepted: Accepted) -> None:
        self.failure, self._watched = None, accepted.whole.files
        self._metrics.reloads["ok"] += 1
        self._switch_to(accepted)
        log.info("config reloaded: revision %d", accepted.revision)
        old, new = self._started_with, accepted.config
        changed = {"listen": old.listen != new.listen, "state": old.state != new.state}
        changed["tls"] = (old.tls is None) != (new.tls is None)
        self.restart_needed = [name for name, differs in changed.items() if differs]
        if self.restart_needed:
            log.warning("restart needed to apply the change to: %s", ", ".join(self.restart_needed))

    def _refuse(self, error: OperatorError) -> None:
        if isinstance(error, ConfigError):
            blamed = {Path(problem.file) for problem in error.problems if problem.file}
            self._watched = tuple({*self.current.whole.files, *blamed})
        if str(error) != self.failure:
            self._metrics.reloads["failed"] += 1
            log.error("config not reloaded; revision %d stays in force", self.current.revision)
            for line in str(error).splitlines():
                log.error("%s", line)
        self.failure = str(error)

    async def watch(self) -> NoReturn:
        """Reload once a changed file has looked the same twice, so that a save in progress is not read."""
        previous, backoff, retry_at = self._attempted, Backoff(2, 30), 0.0
        while True:
            await trio.sleep(_POLL_SECS)
            seen = _signature(self._watched)
            # What was wrong may lie outside the watched files: a missing document, a locked state.
            retry = self.failure is not None and trio.current_time() >= retry_at
            if seen == previous and (seen != self._attempted or retry):
                if seen != self._attempted:
                    backoff.reset()
                await self.reload()
                retry_at = trio.current_time() + backoff.next_delay()
            previous = seen


def _report_set_aside(whole: Whole, old: Whole | None) -> None:
    for place, built in whole.console.items():
        if built.problems and not (old and place in old.console and old.console[place].problems):
            effect = "keeps its last good tools" if built.settings else "is not served"
            log.warning("%s.%s %s until it is put right in the console: %s", *place, effect, built.trouble)


def _signature(paths: Iterable[Path]) -> dict[Path, object]:
    signature: dict[Path, object] = {}
    for path in paths:
        try:
            status = path.stat()
            signature[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError:
            signature[path] = None
    return signature
