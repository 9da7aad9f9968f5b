"""OTLP over HTTP. The SDK's own exporter blocks a thread and knows nothing of the `proxy` setting."""

import gzip
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import trio
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from gateway.errors import UpstreamFailure
from gateway.net.basic_auth import basic_authorization
from gateway.net.http_client import HttpPool, Url
from gateway.observability.event import Event
from gateway.observability.export_queue import Delivery
from gateway.observability.otlp_settings import Receiver
from gateway.pacing import Steps, run_in_slices
from gateway.store.connection import batches

T = TypeVar("T")

_RETRIED_STATUSES = (429, 502, 503, 504)  # the protocol forbids repeating a request after any other
_MAX_RETRY_AFTER_SECS = 60
_MAX_REPLY_BYTES = 64 * 1024
_ENCODED_AT_ONCE = 32


class OtlpExporter(Generic[T]):
    """Posts batches of one signal. `count_rejected` reads a reply of partial success."""

    def __init__(
        self, receiver: Receiver, encode: Callable[[Sequence[T]], Any], count_rejected: Callable[[bytes], int]
    ) -> None:
        self._receiver = receiver
        self._encode = encode
        self._count_rejected = count_rejected
        self._url = url = Url(receiver.url)
        self._headers = {**receiver.headers, "content-type": "application/x-protobuf"}
        if receiver.gzip:
            self._headers["content-encoding"] = "gzip"
        if url.userinfo:
            self._headers.setdefault("authorization", basic_authorization(url.username, url.password))
        self._pool = HttpPool(
            url, receiver.ca_file, receiver.proxy, client_cert=receiver.client_cert, also_public=True
        )

    async def send(self, batch: list[T]) -> Delivery:
        body = await self._body_of(batch)
        await self._pool.close_idle()
        try:
            with trio.move_on_after(self._receiver.timeout_secs):
                return await self._post(body, len(batch))
        except UpstreamFailure as failure:
            return Delivery(problem=str(failure))
        return Delivery(problem=f"did not answer within {self._receiver.timeout_secs:g} s")

    async def close(self) -> None:
        await self._pool.close()

    async def _body_of(self, batch: list[T]) -> bytes:
        parts: list[bytes] = []

        def encode() -> Steps:
            for some in batches(batch, _ENCODED_AT_ONCE):
                parts.append(self._encode(some).SerializeToString())
                yield

        await run_in_slices(encode())
        body = b"".join(parts)  # in protobuf, messages that are joined read as one with all their items
        return await trio.to_thread.run_sync(gzip.compress, body, 1) if self._receiver.gzip else body

    async def _post(self, body: bytes, count: int) -> Delivery:
        async with self._pool.request("POST", self._url, self._headers, body) as reply:
            content = await reply.read(_MAX_REPLY_BYTES)
        problem = f"answered HTTP {reply.status}"
        if reply.status in _RETRIED_STATUSES:
            wait = reply.headers.get("retry-after", "")[:9]
            secs = min(int(wait), _MAX_RETRY_AFTER_SECS) if wait.isdecimal() else 0
            return Delivery(problem=problem, retry_after_secs=secs)
        if not 200 <= reply.status < 300:
            return Delivery(rejected=count, problem=problem)
        rejected = 0
        with suppress(DecodeError):
            rejected = max(0, min(count, self._count_rejected(content)))
        return Delivery(count - rejected, rejected, "rejected part of a batch" if rejected else "")


def span_exporter(receiver: Receiver) -> OtlpExporter[ReadableSpan]:
    return OtlpExporter(
        receiver,
        encode_spans,
        lambda reply: ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans,
    )


def log_exporter(receiver: Receiver, resource: Resource) -> OtlpExporter[Event]:
    empty = ExportLogsServiceRequest()
    logs = empty.resource_logs.add()
    for key, value in resource.attributes.items():
        logs.resource.attributes.add(key=key).value.string_value = str(value)
    logs.scope_logs.add().scope.name = "gateway.audit"
    return OtlpExporter(
        receiver,
        partial(_encode_events, empty.SerializeToString()),
        lambda reply: ExportLogsServiceResponse.FromString(reply).partial_success.rejected_log_records,
    )


def _encode_events(empty: bytes, events: Sequence[Event]) -> ExportLogsServiceRequest:
    """Straight to protobuf: every call makes an event, sampled or not, so it must cost less than a span."""
    request = ExportLogsServiceRequest.FromString(empty)
    add = request.resource_logs[0].scope_logs[0].log_records.add
    for event in events:
        record = add()
        record.time_unix_nano = record.observed_time_unix_nano = int(event.at * 1e9)
        record.severity_number, record.event_name = SEVERITY_NUMBER_INFO, event.name
        record.body.string_value = event.line()
        named = record.attributes.add()  # for receivers that are older than the field `event_name`
        named.key, named.value.string_value = "event.name", event.name
        if event.traceparent:
            record.trace_id, record.span_id = map(bytes.fromhex, event.traceparent.split("-")[1:3])
            record.flags = 1
    return request
