"""An OTLP/HTTP receiver, which decodes what it gets with the official protobuf package."""

import gzip
import json
from types import SimpleNamespace

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.http_server import HttpServer
from tests.support.waiting import eventually


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(HttpServer):
    """Keeps `spans` and `logs`. A `script`, an async function of an Exchange, answers in its place."""

    script = None

    def __init__(self, nursery, **options):
        super().__init__(nursery, **options)
        self.spans, self.logs = [], []

    @property
    def events(self):
        return [json.loads(record.body.string_value) for record in self.logs]

    async def handle(self, http):
        if self.script:
            return await self.script(http)
        assert (http.method, http.headers["content-type"]) == ("POST", "application/x-protobuf")
        body = gzip.decompress(http.body) if http.headers.get("content-encoding") == "gzip" else http.body
        if http.path.endswith("logs"):
            for group in ExportLogsServiceRequest.FromString(body).resource_logs:
                self.logs += [record for scope in group.scope_logs for record in scope.log_records]
        else:
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.spans += [
                    _span(span, group.resource) for scope in group.scope_spans for span in scope.spans
                ]
        return await http.respond(200)

    async def trace(self, trace_id, count):
        """Waits for so many spans of a trace, and returns them in the order of their start."""

        def found():
            return sorted((s for s in self.spans if s.trace_id == trace_id), key=lambda span: span.start)

        await eventually(lambda: len(found()) >= count)
        return found()


def _span(span, resource):
    return SimpleNamespace(
        name=span.name,
        kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
        trace_id=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        links=[link.trace_id.hex() for link in span.links],
        start=span.start_time_unix_nano,
        failed=span.status.code == Status.STATUS_CODE_ERROR,
        attributes=_plain(span.attributes),
        resource=_plain(resource.attributes),
    )
