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
from gateway.errors import ConfigError, OperatorError
from gateway.service import keyring
from gateway.service.metrics import Metrics
from gateway.store import keys, revisions
from gateway.store.db import Connection, Database
from gateway.store.sealing import Sealer
from gateway.tools.rest_tools import RestApi, compile_rest
from gateway.upstream.tasks import Backoff

log = logging.getLogger("gateway")

_POLL_SECS = 0.25


@dataclass(frozen=True)
class Accepted:
    """A config that has passed every check and is in the state."""

    config: Config
    rest: Mapping[str, RestApi]
    revision: int
    keys: list[keys.StoredKey]
    admin_digest: str
    new_admin_token: str | None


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
        self._loaded = loaded
        self._started_with = loaded.config
        self._environ = environ
        self._database = database
        self._sealer = sealer
        self._metrics = metrics
        self._vet = vet
        self._watched = tuple({loaded.watched_path, *loaded.files})
        self._attempted = _signature(self._watched)
        self._changing = trio.Lock()
        self._closed = False
        self.current = database.transact(self._commit, loaded, compile_rest(loaded))

    async def reload(self) -> None:
        """A refused file leaves the last good config in force, and `failure` says why."""
        async with self._changing:
            if self._closed:
                return
            before = _signature(self._watched)
            try:
                loaded, rest = await trio.to_thread.run_sync(self._read)
                accepted = await self._database.write(self._commit, loaded, rest)
            except OperatorError as error:
                self._refuse(error)
            except Exception:
                log.exception("reloading the config broke")
                self._refuse(OperatorError("the gateway's log has the cause"))
            else:
                self._adopt(loaded, accepted)
            self._attempted = {
                **_signature(self._watched),
                **{p: s for p, s in before.items() if p in self._watched},
            }

    async def close(self) -> None:
        """Let a change in progress end, and take no more."""
        async with self._changing:
            self._closed = True

    def _read(self) -> tuple[LoadedConfig, dict[str, RestApi]]:
        path = self._loaded.watched_path
        if self._loaded.path is None and not os.path.lexists(path):
            loaded = empty_config(path.parent, self._environ)
        else:
            loaded = load_config(path, self._environ)
        self._vet(loaded.config)
        return loaded, compile_rest(loaded)

    def _commit(self, db: Connection, loaded: LoadedConfig, rest: Mapping[str, RestApi]) -> Accepted:
        config = loaded.config
        keys.mirror_file(db, keyring.keys_of_file(config), config.key_groups)
        revision = revisions.record(db, self._sealer, {"file": loaded.document}, "file", time.time())
        return Accepted(config, rest, revision, keys.all_keys(db), *keyring.settle_admin_token(db, config))

    def _adopt(self, loaded: LoadedConfig, accepted: Accepted) -> None:
        self._loaded, self.current, self.failure = loaded, accepted, None
        self._watched = tuple({loaded.watched_path, *loaded.files})
        self._metrics.reloads["ok"] += 1
        self.on_change(accepted)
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
            self._watched = tuple({self._loaded.watched_path, *self._loaded.files, *blamed})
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


def _signature(paths: Iterable[Path]) -> dict[Path, object]:
    signature: dict[Path, object] = {}
    for path in paths:
        try:
            status = path.stat()
            signature[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError:
            signature[path] = None
    return signature
