"""Runs the exports that the config asks for: the audit stream's file, and logs and traces by OTLP."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import trio

from gateway.concurrency import next_tick
from gateway.config.model import Config
from gateway.observability.audit_stream import AuditStream
from gateway.observability.export_queue import Destination, ExportQueue, QueueLimits
from gateway.observability.metrics import Metrics
from gateway.observability.otlp_settings import BadVariable, Receiver, Sampling, receiver_for, sampling_of
from gateway.observability.sampler import Sampler
from gateway.observability.stream_file import StreamFile

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

    from gateway.observability.otel import Tracer

log = logging.getLogger("gateway")

T = TypeVar("T")

LIMITS = {
    "audit_stream": QueueLimits(50_000, 2000, flush_secs=0.25),
    "otlp_logs": QueueLimits(50_000, 1000, flush_secs=1),
    "otlp_traces": QueueLimits(4096, 512, flush_secs=1, patience_secs=10),
}
_POLL_SECS = 0.5
_STATE_SECS = 1  # to learn whether the outbox has anything


class Exports:
    """Follows the config. An export that is off has no task, and the SDK is imported only for OTLP."""

    def __init__(
        self, stream: AuditStream, metrics: Metrics, environ: Mapping[str, str], process: str
    ) -> None:
        self.sampler: Sampler | None = None  # set while requests are traced
        self.tracer: Tracer | None = None
        self._stream = stream
        self._metrics = metrics
        self._environ = environ
        self._process = process
        self._changed = trio.Event()
        self._settings: dict[str, object] = {}
        self._queues: dict[str, ExportQueue[Any]] = {}

    def configure(self, config: Config) -> None:
        self._config = config
        self._changed.set()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """When cancelled, it flushes for a bounded time."""
        async with trio.open_nursery() as self._nursery:
            try:
                await self._apply()
                task_status.started()
                await self._follow()
            finally:
                self._stream.end_refusal_window(now=True)
                with trio.move_on_after(_STATE_SECS, shield=True):
                    await self._stream.collect(_STATE_SECS)
                for queue in self._queues.values():
                    queue.close()

    async def _follow(self) -> None:
        while True:
            is_idle = not self._stream.queues and await self._stream.stop_collecting()
            with trio.move_on_at(math.inf if is_idle else next_tick(_POLL_SECS)):
                await self._changed.wait()
            is_changed = self._changed.is_set()
            self._stream.end_refusal_window()
            await self._stream.collect(_STATE_SECS)  # first, so that a stream gets the change that ends it
            if is_changed:
                await self._apply()

    async def _apply(self) -> None:
        config, self._changed = self._config, trio.Event()
        self._switch("audit_stream", config.audit.stream, StreamFile)
        logs, traces, sampling = self._otlp_settings(config)
        if not (logs or traces or self.tracer):
            return
        if self.tracer is None:
            try:
                await trio.to_thread.run_sync(self._load_sdk)
            except Exception as error:  # it reads variables of its own
                log.error("nothing is sent by OTLP, as the OpenTelemetry SDK did not start: %s", error)
                return
        from gateway.observability import otlp

        for name, receiver in (("otlp_logs", logs), ("otlp_traces", traces)):
            # The variables may have been set for another program, so an operator should hear of it.
            if receiver and receiver != self._settings.get(name) and not config.telemetry.otlp_endpoint:
                host = urlsplit(receiver.url).hostname
                log.info("%s: exporting to %s, which an OTEL_EXPORTER_OTLP_* variable names", name, host)
        self._switch("otlp_logs", logs, lambda receiver: otlp.log_exporter(receiver, self._resource))
        self._switch("otlp_traces", traces, otlp.span_exporter)
        if sampling != (self.sampler and self.sampler.sampling):
            self.sampler = Sampler(sampling) if sampling else None

    def _otlp_settings(self, config: Config) -> tuple[Receiver | None, Receiver | None, Sampling | None]:
        """The variables may be meant for other programs too, so a bad one does not stop the gateway."""
        logs = None
        try:
            logs = receiver_for("logs", config, self._environ)
        except BadVariable as error:
            log.error("audit events are not sent by OTLP: %s", error)
        try:
            if traces := receiver_for("traces", config, self._environ):
                return logs, traces, sampling_of(config, self._environ)
        except BadVariable as error:
            log.error("traces are not sent: %s", error)
        return logs, None, None

    def _load_sdk(self) -> None:
        from gateway.observability import otel, otlp  # noqa: F401 (so that the event loop does not import it)

        self._resource = otel.describe_process(self._process)
        self.tracer = otel.Tracer(self._resource, self._export_span)

    def _export_span(self, span: "ReadableSpan") -> None:
        if queue := self._queues.get("otlp_traces"):
            queue.put(span)

    def _switch(self, name: str, settings: T | None, make: Callable[[T], Destination[Any]]) -> None:
        if settings == self._settings.get(name):
            return
        self._settings[name], old = settings, self._queues.pop(name, None)
        if settings is not None:
            self._queues[name] = ExportQueue(name, make(settings), LIMITS[name], self._metrics.exports[name])
            self._nursery.start_soon(self._queues[name].run)
        if old:
            old.close(successor=self._queues.get(name))
        self._stream.queues = [queue for kind, queue in self._queues.items() if kind != "otlp_traces"]
