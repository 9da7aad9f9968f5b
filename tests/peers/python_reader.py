"""Uses every server that is a `python_library.py`, through the Python SDK 1.x. Arguments: URL KEY"""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={})


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", content={"type": "text", "text": "fine"}, model="none")


async def roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///work")])


async def use(session, prompt, template):
    reference = types.ResourceTemplateReference(type="ref/resource", uri=template)
    return [
        (await session.get_prompt(prompt, {"name": "Ada"})).messages[0].content.text,
        (await session.read_resource(template.format(id=7))).contents[0].text,
        *(await session.complete(reference, {"name": "id", "value": "1"})).completion.values,
        (await session.call_tool(prompt.replace("greet", "interview"), {})).content[0].text,
    ]


async def main(url, key):
    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write, **callbacks) as session,
    ):
        await session.initialize()
        prompts = (await session.list_prompts()).prompts
        templates = (await session.list_resource_templates()).resourceTemplates
        pairs = zip(prompts, templates, strict=True)
        print(
            json.dumps([await use(session, prompt.name, template.uriTemplate) for prompt, template in pairs])
        )


asyncio.run(main(*sys.argv[1:]))
