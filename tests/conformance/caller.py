"""The suite's client under test: a gateway in front of the scenario's server, and a caller that uses it all.

The caller filters and repairs nothing, so what the scenario sees is the gateway's own work.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import trio

from tests.support import wire
from tests.support.gateways import NO_TRUST, GatewayProcess, config_for, with_quick_drain, write_config
from tests.support.waiting import eventually

CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {}}
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def accepted(request):
    """What a person who keeps each default would answer."""
    fields = request["params"]["requestedSchema"]["properties"]
    content = {name: field.get("default", SAMPLES.get(field["type"])) for name, field in fields.items()}
    return {"action": "accept", "content": content}


def sample_call(tool):
    schema = tool["inputSchema"]
    kinds = {name: schema["properties"][name].get("type") for name in schema.get("required", [])}
    return {"name": tool["name"], "arguments": {name: SAMPLES.get(kind, {}) for name, kind in kinds.items()}}


def mirrored_headers(tool, arguments):
    """What `x-mcp-header` asks of a modern caller. The gateway checks these, and makes its own."""
    return {
        f"mcp-param-{field['x-mcp-header']}": wire.encode_header(
            value if isinstance(value, str) else json.dumps(value)
        )
        for name, field in tool["inputSchema"].get("properties", {}).items()
        if "x-mcp-header" in field and (value := arguments.get(name)) is not None
    }


async def use_everything(client, meta, calls):
    async def ask(method, params=None):
        params = (params or {}) | meta
        result = await client.result(method, params)
        if result.get("resultType") == "input_required":
            answers = {key: accepted(request) for key, request in result["inputRequests"].items()}
            state = {key: result[key] for key in ("requestState",) if key in result}
            result = await client.result(method, params | state | {"inputResponses": answers})
        print(method, json.dumps(result))
        return result

    tools = {tool["name"]: tool for tool in (await ask("tools/list"))["tools"]}
    if "json_schema_echo" in tools:  # it is sent the other tool's schema, as that arrived here
        schema = tools["json_schema_2020_12_tool"]["inputSchema"]
        calls = [{"name": "json_schema_echo", "arguments": {"schema": schema}}]
    headers = client.headers
    for call in map(sample_call, tools.values()) if calls is None else calls:
        client.headers = headers | mirrored_headers(tools[call["name"]], call["arguments"])
        result = await ask("tools/call", call)
        assert not result.get("isError"), result
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "http-standard-headers":
        for prompt in (await ask("prompts/list"))["prompts"]:
            await ask("prompts/get", {"name": prompt["name"]})
        for resource in (await ask("resources/list"))["resources"]:
            client.headers["mcp-name"] = wire.encode_header(resource["uri"])
            await ask("resources/read", {"uri": resource["uri"]})


async def answer_questions(client):
    while True:
        while client.notifications:
            if (message := client.notifications.pop(0))["method"] == "elicitation/create":
                await client.post({"jsonrpc": "2.0", "id": message["id"], "result": accepted(message)})
        await trio.sleep(0.01)


async def main(folder, url):
    calls = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls")
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "json-schema-ref-no-deref":
        calls = []  # its server only lists
    config = with_quick_drain(config_for({"mock": {"endpoint": url, "connection_type": "stateful"}}))
    async with trio.open_nursery() as nursery, contextlib.AsyncExitStack() as stack:
        gateway = GatewayProcess(nursery, NO_TRUST)
        stack.callback(nursery.cancel_scope.cancel)
        stack.callback(lambda: print(gateway.stderr, file=sys.stderr))
        await gateway.start(["serve", "--config", write_config(folder, config)], folder, {})
        stack.push_async_callback(gateway.stop)
        await eventually(gateway.is_ready)
        if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] == wire.MODERN:
            client = await gateway.connect("modern", path="/mcp/servers/mock")
            await use_everything(client, {"_meta": {wire.CAPABILITIES: CAPABILITIES}}, calls)
        else:
            client = await gateway.connect("legacy", path="/mcp/servers/mock", capabilities=CAPABILITIES)
            await client.listen()
            nursery.start_soon(answer_questions, client)
            await use_everything(client, {}, calls)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        trio.run(main, Path(temporary), sys.argv[1])
