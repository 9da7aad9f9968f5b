"""A gateway as a foreground process: its signals, its log, and what it says when it starts."""

import logging
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress

import trio

from gateway import logs, runtime
from gateway.cli import gc_tuning, import_reserve, workers
from gateway.cli.output import fact
from gateway.cluster.worker import this_worker
from gateway.config.load import LoadedConfig
from gateway.config.model import Address, Config
from gateway.config.telemetry import STDOUT
from gateway.reload.manager import AppliedConfig

log = logging.getLogger("gateway")

_RELEASE_SECS = 60


async def run(
    loaded: LoadedConfig, listen: Address | None, welcome: Callable[[runtime.Running], None] | None = None
) -> None:
    logs.configure(loaded.config.log.format, loaded.config.log.level)
    _allow_many_connections()
    import_reserve.install()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as watchers:
            async with trio.open_nursery() as nursery:
                running = await nursery.start(runtime.serve, loaded, os.environ, listen, _reloaded)
                _after_start(running, watchers)

                async def handle_signals() -> None:
                    async for number in signals:
                        if number == signal.SIGHUP:
                            watchers.start_soon(running.services.config_manager.reload)
                        elif running.services.status.draining.is_set():
                            nursery.cancel_scope.cancel()
                        else:
                            log.info("stopping once the calls in flight have ended; signal again to stop now")
                            running.stop()

                watchers.start_soon(handle_signals)
                _print_addresses(running)
                if welcome:
                    welcome(running)
            watchers.cancel_scope.cancel()


async def run_worker(loaded: LoadedConfig, listen: Address | None, given: workers.WorkerSetup) -> None:
    """Ctrl-C or a service manager may signal it as well as its parent, so only the parent counts signals."""
    this_worker.set(given.worker)
    _allow_many_connections()
    import_reserve.install()

    async def handle_signals() -> None:
        async for number in signals:
            if number == signal.SIGHUP:
                watchers.start_soon(running.services.config_manager.reload)
            elif number == signal.SIGTERM:
                drain()
            elif number == workers.STOP_NOW:
                nursery.cancel_scope.cancel()

    async def end_with_parent() -> None:
        await trio.lowlevel.wait_readable(given.parent_pipe)
        drain()

    def drain() -> None:
        if not running.services.status.draining.is_set():
            running.stop()

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, workers.STOP_NOW) as signals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, workers.SIGNALS)
        async with trio.open_nursery() as watchers:
            async with trio.open_nursery() as nursery:
                running: runtime.Running = await nursery.start(
                    runtime.serve, loaded, os.environ, listen, _reloaded, given.sockets
                )
                _after_start(running, watchers)
                watchers.start_soon(handle_signals)
                watchers.start_soon(end_with_parent)
                if given.worker.first and os.getppid() == given.parent:
                    _print_addresses(running)
                    os.kill(given.parent, workers.STARTED)
            watchers.cancel_scope.cancel()


def _after_start(running: runtime.Running, watchers: trio.Nursery) -> None:
    # The log is set up again, since the revision in force may not be the file's.
    logs.configure(
        running.services.config_manager.config.log.format, running.services.config_manager.config.log.level
    )
    gc_tuning.tune()
    watchers.start_soon(_keep_releasing_memory)


async def _keep_releasing_memory() -> None:
    while True:
        await trio.sleep(_RELEASE_SECS)
        gc_tuning.release_free_memory()  # about 10 ms. In a thread it would lock the heap for as long.


def _reloaded(applied: AppliedConfig) -> None:
    logs.configure(applied.config.log.format, applied.config.log.level)
    _show_admin_token(applied.config, applied.new_admin_token)


def _show(config: Config, label: str, value: str) -> None:
    """Standard output may be the audit stream, which holds only JSON, and no secret."""
    fact(label, value, err=config.audit.stream == STDOUT)


def _show_admin_token(config: Config, token: str | None) -> None:
    if token:
        _show(config, "Admin token", f"{token}   (shown only this once)")


def _print_addresses(running: runtime.Running) -> None:
    config = running.services.config_manager.config
    _show(config, "MCP endpoint", f"{running.url}/mcp")
    _show(config, "Console", f"{running.url}/console")
    _show_admin_token(config, running.new_admin_token)
    for name, server in config.upstreams.items():
        if not server.enabled:
            log.info("server %s: disabled", name)
        elif running.services.fleet.upstreams[name].deferred:
            log.info("server %s: deferred until a key needs it", name)


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files is a few hundred clients."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536) if hard > 0 else 65536), hard))
