"""The spans of a call that runs as a task."""

import pytest

from tests.observability.test_tracing import new_trace, traced
from tests.support import wire
from tests.support.approvals import Admin, approval_of
from tests.support.tasks import TaskClient, TaskServer

pytestmark = pytest.mark.usefixtures("quick_exports")


async def test_an_approved_call_stays_in_its_trace_and_a_poll_has_its_own(
    start_gateway, start_upstream, collector
):
    server = TaskServer(await start_upstream("modern-json"))
    entry = server.upstream.entry(tools={"job": {"approval": "required", "approver": "console"}})
    gateway = await start_gateway(traced(collector, {"mock": entry}))
    client, (calling, meta), (polling, poll_meta) = TaskClient(gateway), new_trace(), new_trace()
    created = await client.call("mock.job", meta=meta)
    await Admin(gateway).approve(approval_of(created)["id"])
    spans = {span.name: span for span in await collector.trace(calling, 4)}
    assert spans.keys() == {"tools/call mock.job", "approval", "task", "tools/call job"}
    assert spans["tools/call job"].parent == spans["task"].id
    assert not any(span.failed for span in spans.values())

    server.jobs[0].complete(wire.text_result("broke", isError=True))
    await client.result("tasks/get", {"taskId": created["taskId"], "_meta": poll_meta})
    request, sent = await collector.trace(polling, 2)
    assert (request.name, request.attributes["gateway.outcome"]) == ("tasks/get mock.job", "tool_error")
    assert (sent.name, sent.parent) == ("tasks/get", request.id)
