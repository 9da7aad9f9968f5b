"""Spans that record, made with the OpenTelemetry SDK. Imported only when an OTLP endpoint is configured."""

import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Self

import trio
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from gateway import __version__
from gateway.errors import CallFailure, RpcError, UpstreamFailure
from gateway.observability import spans
from gateway.observability.spans import Attributes, Span

MAX_SPANS_PER_REQUEST = 256  # code may make a thousand calls in one request


def describe_process(process: str) -> Resource:
    """OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES win over these."""
    own = {
        "service.name": "mcp-gateway",
        "service.version": __version__,
        "service.instance.id": process,
        "host.name": socket.gethostname(),
    }
    return Resource.create(own).merge(OTELResourceDetector().detect())


class Tracer(SpanProcessor):
    """Starts the spans of requests that have been sampled, and gives each ended span to `export`."""

    def __init__(self, resource: Resource, export: Callable[[ReadableSpan], None]) -> None:
        self._export = export
        provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
        provider.add_span_processor(self)
        self._tracer = provider.get_tracer("gateway", __version__)

    def on_end(self, span: ReadableSpan) -> None:
        self._export(span)

    def start(self, name: str, parent: Mapping[str, str], link: Mapping[str, str], *, server: bool) -> Span:
        """`parent` and `link` are empty, or well-formed W3C fields."""
        context = trace.set_span_in_context(trace.NonRecordingSpan(_parsed(parent)), Context())
        kind = trace.SpanKind.SERVER if server else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(name, context, kind, links=[trace.Link(_parsed(link))] if link else ())
        return _RecordingSpan(
            self._tracer, span, parent.get("tracestate"), iter(range(1, MAX_SPANS_PER_REQUEST))
        )


class _RecordingSpan(Span):
    __slots__ = ("_attributes", "_room", "_span", "_token", "_tracer", "_tracestate")
    is_recording = True

    def __init__(
        self, tracer: trace.Tracer, span: trace.Span, tracestate: str | None, room: Iterator[int]
    ) -> None:
        self._tracer = tracer
        self._span = span
        self._tracestate = tracestate  # the caller's text, so it is passed on but not recorded
        self._room = room  # for more spans in this request
        self._attributes: dict[str, str | int] = {}

    def __enter__(self) -> Self:
        self._token = spans.current.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        spans.current.reset(self._token)
        if error and "error.type" not in self._attributes:
            self.set(_describe_error(error))
        if "error.type" in self._attributes:
            self._span.set_status(
                trace.StatusCode.ERROR
            )  # with no description, which could quote an argument
        self._span.set_attributes(self._attributes)
        self._span.end()

    @property
    def attributes(self) -> Attributes:
        return self._attributes

    def child(self, name: str, attributes: Attributes | None = None, *, client: bool = False) -> Span:
        if not next(self._room, 0):
            return spans.UNSAMPLED
        kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(
            _encodable(name), trace.set_span_in_context(self._span, Context()), kind
        )
        child = _RecordingSpan(self._tracer, span, self._tracestate, self._room)
        child.set(attributes or {})
        return child

    def set(self, attributes: Attributes, name: str | None = None) -> None:
        for key, value in attributes.items():
            if value is not None:
                self._attributes[key] = _encodable(value) if isinstance(value, str) else value
        if name:
            self._span.update_name(_encodable(name))

    def context(self) -> dict[str, str]:
        own = self._span.get_span_context()
        fields = {"traceparent": f"00-{own.trace_id:032x}-{own.span_id:016x}-01"}
        return fields | {"tracestate": self._tracestate} if self._tracestate else fields


def _parsed(fields: Mapping[str, str]) -> trace.SpanContext:
    if not fields:
        return trace.INVALID_SPAN_CONTEXT
    _, trace_id, span_id, flags = (int(part, 16) for part in fields["traceparent"].split("-"))
    return trace.SpanContext(trace_id, span_id, is_remote=True, trace_flags=trace.TraceFlags(flags))


def _encodable(text: str) -> str:
    """Half of a surrogate pair, which JSON can carry, would cost protobuf the whole batch."""
    return text[:256] if text.isascii() else text[:256].encode(errors="replace").decode()


def _describe_error(error: BaseException) -> Attributes:
    if isinstance(error, RpcError):
        return spans.rpc_error(error.code)
    if isinstance(error, CallFailure | UpstreamFailure):
        return {"error.type": error.code}
    return {"error.type": "cancelled" if isinstance(error, trio.Cancelled) else type(error).__name__}
