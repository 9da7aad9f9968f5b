"""Spans, as a receiver gets them."""

import json
import random
import secrets
from itertools import pairwise

import pytest
import trio

from gateway.config.model import Config
from gateway.observability import sampler
from gateway.observability.export_queue import Delivery, ExportQueue, QueueLimits
from gateway.observability.metrics import ExportCounts
from gateway.observability.otlp_settings import BadVariable, Sampling, receiver_for, sampling_of
from tests.support import wire
from tests.support.approvals import Admin
from tests.support.gateways import ADMIN_TOKEN, config_for
from tests.support.otlp import Collector
from tests.support.services import ApiService
from tests.support.upstream import hang
from tests.support.waiting import Background, eventually

pytestmark = pytest.mark.usefixtures("quick_exports")

CALLER_SPAN = "00f067aa0ba902b7"
PRIVATE = "private-text"


def new_trace(flags="01"):
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-{flags}"}


def traced(collector, servers, **sections):
    return config_for(
        servers, admin_token=ADMIN_TOKEN, telemetry={"otlp_endpoint": collector.origin}, **sections
    )


async def test_a_call_joins_its_callers_trace_and_passes_it_on(
    start_gateway, upstream, collector, nursery, tmp_path
):
    api = await ApiService(nursery, tmp_path).start()
    gateway = await start_gateway(traced(collector, {"mock": upstream}, apis={"svc": api.entry()}))
    (trace_id, meta), (http_trace, header) = new_trace(), new_trace()
    client = await gateway.connect(headers=header)

    await client.text("mock.echo", {"text": PRIVATE}, id=7, meta=meta | {"tracestate": "vendor=1"})
    server, sent = await collector.trace(trace_id, 2)
    assert (server.name, server.kind, server.parent) == ("tools/call mock.echo", "SERVER", CALLER_SPAN)
    assert (server.links, server.failed, server.resource["service.name"]) == (
        [http_trace],
        False,
        "mcp-gateway",
    )
    [record] = await gateway.audited(1)
    assert server.attributes == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": "2026-07-28",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "mock.echo",
        "jsonrpc.request.id": "7",
        "network.transport": "tcp",
        "client.address": "127.0.0.1",
        "gateway.caller": "alice",
        "gateway.request_id": record["request_id"],
        "gateway.upstream": "mock",
        "gateway.outcome": "ok",
    }
    assert (sent.name, sent.kind, sent.parent) == ("tools/call echo", "CLIENT", server.id)
    assert (sent.attributes["server.address"], sent.attributes["server.port"]) == ("127.0.0.1", upstream.port)
    [call] = [message for message in upstream.messages if message.method == "tools/call"]
    assert call.meta["traceparent"] == call.headers["traceparent"] == f"00-{trace_id}-{sent.id}-01"
    assert call.meta["tracestate"] == "vendor=1"
    [logged] = await eventually(lambda: [log for log in collector.logs if log.event_name == "call"])
    assert (logged.trace_id.hex(), logged.span_id.hex()) == (trace_id, server.id)

    api.answer_with(500)
    await client.call("svc.work", {"text": PRIVATE})  # with only the HTTP header
    await eventually(lambda: any(span.name == "tools/call svc.work" for span in collector.spans))
    *_, server, sent = await collector.trace(http_trace, 2)
    assert (sent.name, sent.parent, sent.attributes["http.response.status_code"]) == (
        "GET /work",
        server.id,
        500,
    )
    assert (server.attributes["error.type"], sent.attributes["error.type"]) == ("tool_error", "500")
    assert api.requests[-1].headers["traceparent"] == f"00-{http_trace}-{sent.id}-01"

    unsampled_id, unsampled = new_trace("00")
    await client.text("mock.echo", meta=unsampled)
    assert upstream.messages[-1].meta["traceparent"] == unsampled["traceparent"]
    await gateway.stop()
    assert unsampled_id not in {span.trace_id for span in collector.spans}
    assert not any(PRIVATE.encode() in http.body for http in collector.requests)


async def test_failures_are_named_but_no_text_of_a_caller_or_an_upstream_is(
    start_gateway, upstream, collector
):
    upstream.add_tool("hang", hang)
    upstream.add_tool("fail", lambda call: call.error(-32001, f"cannot do {call.arguments}"))
    gateway = await start_gateway(
        traced(collector, {"mock": upstream, "slow": upstream.entry(timeout_secs=0.2)})
    )
    client, arguments = await gateway.connect("legacy"), {"text": PRIVATE}
    for method, params, expected in [
        (
            "tools/call",
            {"name": "mock.fail"},
            [("tools/call mock.fail", "-32001"), ("tools/call fail", "-32001")],
        ),
        (
            "tools/call",
            {"name": "slow.hang"},
            [("tools/call slow.hang", "timeout"), ("tools/call hang", "timeout")],
        ),
        ("tools/call", {"name": PRIVATE}, [("tools/call", "-32602")]),
        ("prompts/get", {"name": PRIVATE}, [("prompts/get", "-32602")]),
        (PRIVATE, {}, [("_OTHER", "-32601")]),
        ("tools/list", {}, [("tools/list", None)]),
    ]:
        trace_id, meta = new_trace()
        await client.request(method, params | {"arguments": arguments, "_meta": meta})
        found = await collector.trace(trace_id, len(expected))
        assert [(span.name, span.attributes.get("error.type")) for span in found] == expected
        assert [span.failed for span in found] == [bool(error) for _, error in expected]

    trace_id, meta = new_trace()
    ping = wire.request("ping", {"_meta": meta}, "\ud800" + "x" * 5000)
    headers = client.headers_for(ping) | {"content-type": "application/json"}
    await gateway.http.post("/mcp", content=json.dumps(ping), headers=headers)
    [span] = await collector.trace(trace_id, 1)
    assert span.attributes["jsonrpc.request.id"] == "?" + "x" * 63
    assert not any(PRIVATE.encode() in http.body for http in collector.requests if http.path == "/v1/traces")


async def test_an_approval_and_the_calls_of_code_are_children(start_gateway, upstream, collector, nursery):
    guarded = upstream.entry(tools={"echo": {"approval": "required", "approver": "console"}})
    gateway = await start_gateway(traced(collector, {"mock": guarded}, group={"code_mode": True}))
    client, admin, (trace_id, meta) = await gateway.connect(), Admin(gateway), new_trace()
    running = Background(
        nursery, lambda: client.call("run_code", {"code": "call('mock.echo', {})"}, meta=meta)
    )
    await admin.approve(approval_id := await admin.pending_id())
    await running.result()
    run, call, approval, sent = await collector.trace(trace_id, 4)
    assert [(span.name, span.parent) for span in (run, call, approval, sent)] == [
        ("tools/call run_code", CALLER_SPAN),
        ("execute_tool mock.echo", run.id),
        ("approval", call.id),
        ("tools/call echo", call.id),
    ]
    assert approval.attributes == {"gateway.approval.id": approval_id, "gateway.approval.state": "approved"}
    assert upstream.messages[-1].meta["traceparent"] == f"00-{trace_id}-{sent.id}-01"


async def test_an_outside_check_is_a_child_and_gets_the_context(
    start_gateway, upstream, collector, start_http_server
):
    dlp = await start_http_server(lambda http: http.respond(200, {"action": "allow", "reason": PRIVATE}))
    checks = {
        "dlp": {"url": dlp.origin, "secret": "check-secret-0123456789", "stages": ["arguments", "result"]}
    }
    gateway = await start_gateway(
        traced(collector, {"mock": upstream}, checks=checks, group={"checks": ["dlp"]})
    )
    trace_id, meta = new_trace()
    await (await gateway.connect()).text("mock.echo", meta=meta)
    server, before, sent, after = await collector.trace(trace_id, 4)
    assert {span.parent for span in (before, sent, after)} == {server.id}
    for span, stage, http in zip((before, after), ("arguments", "result"), dlp.requests, strict=True):
        assert span.attributes == {"gateway.check.stage": stage, "gateway.check.action": "allow"}
        assert (span.name, http.headers["traceparent"]) == ("check dlp", f"00-{trace_id}-{span.id}-01")


async def test_a_bad_variable_is_logged_and_stops_no_call(
    start_gateway, upstream, collector, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many")  # the SDK reads this one itself
    gateway = await start_gateway(traced(collector, {"mock": upstream}), {"OTEL_TRACES_SAMPLER": "xray"})
    assert await (await gateway.connect()).text("mock.echo", {"text": "hi"}) == "hi"
    assert "traces are not sent: OTEL_TRACES_SAMPLER must be" in caplog.text
    assert "the OpenTelemetry SDK did not start: OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in caplog.text


async def test_a_trace_follows_a_call_to_another_process(start_nodes, upstream, collector):
    nodes = await start_nodes(traced(collector, {"mock": upstream.entry(connection_type="stateful")}))
    client = await nodes.connect()
    nodes.route_to(nodes.first)
    await client.text("mock.echo")
    nodes.route_to(nodes.second)
    trace_id, meta = new_trace()
    await client.text("mock.echo", meta=meta)
    server, forwarded, sent = await collector.trace(trace_id, 3)
    assert (server.name, server.attributes["gateway.outcome"]) == ("tools/call mock.echo", "ok")
    assert (forwarded.name, forwarded.parent, sent.parent) == ("forwarded request", server.id, forwarded.id)
    assert server.resource["service.instance.id"] != sent.resource["service.instance.id"]
    assert (await nodes.audited(2))[0]["request_id"] == server.attributes["gateway.request_id"]


async def test_variables_a_reload_and_a_proxy_decide_where_spans_go(
    start_gateway, upstream, collector, nursery, caplog
):
    environ = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.origin}/own/path",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
    }
    config = config_for({"mock": upstream.entry(proxy="none")})
    gateway = await start_gateway(config, environ)
    client = await gateway.connect()
    await client.text("mock.echo")
    [root] = await eventually(
        lambda: [span for span in collector.spans if span.name == "tools/call mock.echo"]
    )
    assert root.parent == ""
    assert "otlp_traces: exporting to 127.0.0.1, which an OTEL_" in caplog.text
    assert {(http.path, http.headers["x-team"]) for http in collector.requests} == {("/own/path", "a b")}

    proxy = await Collector(nursery).start()  # it answers in the receiver's place
    telemetry = {"otlp_endpoint": f"{collector.origin}/base", "headers": {"X-Team": "c"}}
    await gateway.reload(config | {"telemetry": telemetry, "proxy": proxy.origin})
    await eventually(lambda: gateway.running.services.audit.stream.queues)
    await client.text("mock.echo")
    await gateway.stop()
    assert "tools/call mock.echo" in [span.name for span in proxy.spans]
    assert {(http.target, http.headers["x-team"]) for http in proxy.requests} == {
        (f"{collector.origin}/base/v1/{signal}", "c") for signal in ("traces", "logs")
    }


def test_a_caller_can_add_only_so_much_to_the_sampled_share(monkeypatch):
    monkeypatch.setattr(sampler, "random", random.Random(1))
    monkeypatch.setattr(sampler, "CALLERS_PER_SECOND", 1e-6)
    wanted, unwanted = (new_trace(flags)[1]["traceparent"] for flags in ("03", "02"))

    def count(sampling, traceparent):
        deciding = sampler.Sampler(sampling)
        return sum(deciding.takes(traceparent) for _ in range(10_000))

    assert 900 < count(Sampling(0.1, True), None) < 1100
    assert 1000 < count(Sampling(0.1, True), wanted) < 1200
    assert count(Sampling(0, True), wanted) == sampler.CALLERS_BURST
    assert count(Sampling(0, False), wanted) == count(Sampling(1, True), unwanted) == 0
    assert count(Sampling(1, False), unwanted) == count(Sampling(1, True), wanted) == 10_000


def test_the_section_wins_over_the_variables():
    def config(**telemetry):
        return Config.model_validate({"telemetry": telemetry})

    def urls(config, **environ):
        found = (receiver_for(signal, config, environ) for signal in ("traces", "logs"))
        return [receiver and receiver.url for receiver in found]

    base = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://env:4318/"}
    assert urls(config()) == urls(config(), **base, OTEL_SDK_DISABLED="TRUE") == [None, None]
    assert urls(config(), **base, OTEL_TRACES_EXPORTER="none") == [None, "http://env:4318/v1/logs"]
    assert urls(config(logs=False), **base) == ["http://env:4318/v1/traces", None]
    assert urls(config(otlp_endpoint="https://own/a/v1/traces?k=1"), **base) == [
        "https://own/a/v1/traces?k=1",
        "https://own/a/v1/logs?k=1",
    ]
    ratio = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.25"}
    assert sampling_of(config(), {}) == (1, True)
    assert sampling_of(config(), ratio) == (0.25, False)
    assert sampling_of(config(), {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}) == (0, True)
    assert [sampling_of(config(sample=share), ratio) for share in (0.5, 0)] == [(0.5, True), (0, False)]

    for name, value in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "hunter2:4317"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "hunter2"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "a=hunter2%0Ab"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_TRACES_SAMPLER_ARG", "nan"),
    ]:
        with pytest.raises(BadVariable, match=f"^{name} ") as refusal:
            environ = base | ratio | {name: value}
            receiver_for("traces", config(), environ), sampling_of(config(), environ)
        assert "hunter2" not in str(refusal.value)
    for share in (1.5, -1, True):
        with pytest.raises(ValueError, match="sample"):
            config(sample=share)


async def test_spans_are_given_up_after_a_while_and_a_receivers_wait_is_kept(autojump_clock, nursery, caplog):
    tries, counts = [], ExportCounts()

    class Busy:
        async def send(self, batch):
            tries.append(trio.current_time())
            return Delivery(problem="answered HTTP 429", retry_after_secs=7)

        async def close(self):
            pass

    queue = ExportQueue("otlp_traces", Busy(), QueueLimits(10, 5, 1, patience_secs=10), counts)
    nursery.start_soon(queue.run)
    for span in range(7):
        queue.put(span)
    await trio.sleep(30)
    queue.close()
    assert [later - earlier for earlier, later in pairwise(tries)] == [8, 8]
    assert counts == ExportCounts(sent=0, lost=7, waiting=0, failures=3)
    assert "otlp_traces: 7 lost, 0 waiting: it answered HTTP 429" in caplog.text
