"""The official `server-everything` has a tool that runs only as a task of revision 2025-11-25."""

import pytest

from tests.conformance.tools import NODE, program
from tests.support import wire
from tests.support.gateways import config_for
from tests.support.tasks import TaskClient
from tests.support.waiting import Background, eventually

pytestmark = pytest.mark.packaging

TOOL = "child.simulate-research-query"


async def test_its_task_is_relayed_or_waited_for(start_nodes, nursery):
    child = {"transport": "stdio", "command": str(NODE), "args": [program("mcp-server-everything"), "stdio"]}
    gateway = await start_nodes(config_for({"child": child}))
    legacy, client = await gateway.connect("legacy"), TaskClient(gateway)
    waiting = Background(nursery, legacy.text, TOOL, {"topic": "tides"})
    task = await client.start(TOOL, {"topic": "python", "ambiguous": True})
    cancelled = await client.start(TOOL, {"topic": "moss"})

    async def has_status_message():
        return (await client.get(task)).get("statusMessage", "").endswith("...")

    await eventually(has_status_message)
    await client.cancel(cancelled)
    assert (await client.get(cancelled))["status"] == "cancelled"
    assert "multiple interpretations" in await client.answer(task, content={"interpretation": "snake"})
    report = wire.text_of((await client.until(task))["result"])
    assert report.startswith("# Research Report: python (snake)")
    assert (await waiting.result()).startswith("# Research Report: tides")
