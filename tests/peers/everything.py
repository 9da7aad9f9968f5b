"""An MCP server with every tool, prompt and resource that the official conformance suite asks for.

It serves both eras at http://127.0.0.1:PORT/mcp, and needs only the `mcp` package and `task_tools.py`.
"""

import argparse
import base64
import hmac
import io
import json
import re
import secrets
import socket
import warnings
import wave

import anyio
import task_tools
import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ToolsListChanged,
)

INVALID_PARAMS = -32602
MISSING_CAPABILITY = -32021
PAUSE_SECS = 0.05
STATE_KEY = secrets.token_bytes(32)
ONE_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = {"type": "image", "data": ONE_PIXEL, "mimeType": "image/png"}
ROOTS = {"method": "roots/list", "params": {}}
RESOURCES = {
    "test://static-text": {
        "mimeType": "text/plain",
        "text": "This is the content of the static text resource.",
    },
    "test://static-binary": {"mimeType": "image/png", "blob": ONE_PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}

tools = {}
prompts = {}
changes = InMemorySubscriptionBus()


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, words, mime_type="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, "text": words}}


def schema(**kinds):
    properties = {name: {"type": kind} for name, kind in kinds.items()}
    return {"type": "object", "properties": properties, "required": list(kinds)}


def form(message, **kinds):
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema(**kinds)},
    }


def sampling(question):
    messages = [{"role": "user", "content": text(question)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


def signed(stage):
    return f"{stage}.{hmac.digest(STATE_KEY, stage.encode(), 'sha256').hex()}"


def stage_of(params):
    if params.request_state is None:
        return None
    stage = params.request_state.partition(".")[0]
    if params.request_state != signed(stage):
        raise MCPError(INVALID_PARAMS, "The requestState was changed")
    return stage


def ask(requests, stage=None):
    state = {"requestState": signed(stage)} if stage else {}
    return types.InputRequiredResult.model_validate({"inputRequests": requests, **state})


def answers_to(requests, params):
    """The answers as JSON text, or None while one is missing."""
    given = params.input_responses or {}
    if not requests.keys() <= given.keys():
        return None
    return json.dumps({key: given[key].model_dump(mode="json", exclude_none=True) for key in requests})


def tool(name, /, **arguments):
    def register(handler):
        tools[name] = (schema(**arguments), handler)
        return handler

    return register


def fixed_tool(name, *content):
    @tool(name)
    async def answer(context, params):
        return list(content)


def asking_tool(name, requests, stage=None):
    @tool(name)
    async def answer(context, params):
        answers = answers_to(requests, params)
        if stage_of(params) != stage or answers is None:
            return ask(requests, stage)
        return [text(f"{'state-ok' if stage else 'Hello'}: {answers}")]


def eliciting_tool(name, properties):
    @tool(name)
    async def answer(context, params):
        reply = await context.session.elicit_form(
            "Review these fields", {"type": "object", "properties": properties}, context.request_id
        )
        return [text(f"Elicitation completed: action={reply.action}, content={json.dumps(reply.content)}")]


def silence():
    with io.BytesIO() as file:
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(16))
        return base64.b64encode(file.getvalue()).decode()


def titled(noun):
    ordinals = enumerate(["First", "Second", "Third"], 1)
    return [{"const": f"value{number}", "title": f"{ordinal} {noun}"} for number, ordinal in ordinals]


NAME = {"user_name": form("What is your name?", name="string")}
CONFIRM = {"confirm": form("Please confirm", ok="boolean")}
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}

fixed_tool("test_simple_text", text("This is a simple text response for testing."))
fixed_tool("test_image_content", IMAGE)
fixed_tool("test_audio_content", {"type": "audio", "data": silence(), "mimeType": "audio/wav"})
fixed_tool(
    "test_embedded_resource", embedded("test://embedded-resource", "This is an embedded resource content.")
)
fixed_tool(
    "test_multiple_content_types",
    text("Multiple content types test:"),
    IMAGE,
    embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json"),
)
asking_tool("test_streaming_elicitation", NAME)
asking_tool("test_input_required_result_elicitation", NAME)
asking_tool(
    "test_input_required_result_sampling", {"capital_question": sampling("What is the capital of France?")}
)
asking_tool("test_input_required_result_list_roots", {"client_roots": ROOTS})
asking_tool("test_input_required_result_request_state", CONFIRM, "confirming")
asking_tool("test_input_required_result_tampered_state", CONFIRM, "guarded")
asking_tool(
    "test_input_required_result_multiple_inputs",
    {**NAME, "greeting": sampling("Generate a greeting"), "client_roots": ROOTS},
    "gathering",
)
eliciting_tool(
    "test_elicitation_sep1034_defaults",
    {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
)
eliciting_tool(
    "test_elicitation_sep1330_enums",
    {
        "untitledSingle": OPTIONS,
        "titledSingle": {"type": "string", "oneOf": titled("Option")},
        "legacyEnum": {
            "type": "string",
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["Option One", "Option Two", "Option Three"],
        },
        "untitledMulti": {"type": "array", "items": OPTIONS},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("Choice")}},
    },
)


async def echo(context, params):
    return [text(json.dumps(params.arguments))]


tools["test_custom_header"] = (
    {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}},
    echo,
)
tools["json_schema_2020_12_tool"] = (
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", **schema(street="string", city="string")}},
        "properties": {
            "address": {"$ref": "#/$defs/address"},
            **schema(name="string", contactMethod="string", phone="string", email="string")["properties"],
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
    echo,
)


@tool("test_error_handling")
async def fail(context, params):
    return types.CallToolResult(content=[text("This tool always fails")], is_error=True)


@tool("test_logging_tool")
@tool("test_tool_with_logging")
async def log(context, params):
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await context.session.send_log_message("info", line, related_request_id=context.request_id)
        await anyio.sleep(PAUSE_SECS)
    return [text("Logged three lines")]


@tool("test_reconnection")
async def reconnect(context, params):
    await context.session.send_log_message(
        "info", "Closing the stream", related_request_id=context.request_id
    )
    if context.close_sse_stream:
        await context.close_sse_stream()
    await anyio.sleep(4 * PAUSE_SECS)
    return [text("Finished after the stream was closed")]


@tool("test_tool_with_progress")
async def progress(context, params):
    for done in (0, 50, 100):
        await context.session.report_progress(done, 100)
        await anyio.sleep(PAUSE_SECS)
    return [text("Reported three steps")]


@tool("test_sampling", prompt="string")
async def sample(context, params):
    message = types.SamplingMessage(role="user", content=text(params.arguments["prompt"]))
    reply = await context.session.create_message(
        [message], max_tokens=100, related_request_id=context.request_id
    )
    return [text(f"LLM response: {reply.content.text}")]


@tool("test_elicitation", message="string")
async def elicit(context, params):
    fields = schema(username="string", email="string")
    reply = await context.session.elicit_form(params.arguments["message"], fields, context.request_id)
    return [text(f"User response: action={reply.action}, content={json.dumps(reply.content)}")]


@tool("test_missing_capability")
async def need_sampling(context, params):
    if context.session.client_capabilities.sampling is None:
        raise MCPError(MISSING_CAPABILITY, "Sampling is needed", {"requiredCapabilities": {"sampling": {}}})
    return [text("Sampling is declared")]


@tool("test_input_required_result_capabilities")
async def ask_what_is_declared(context, params):
    possible = {"elicitation": NAME["user_name"], "sampling": sampling("Say hello"), "roots": ROOTS}
    declared = context.session.client_capabilities
    requests = {kind: request for kind, request in possible.items() if getattr(declared, kind) is not None}
    answers = answers_to(requests, params)
    return [text(answers)] if answers else ask(requests)


@tool("test_input_required_result_multi_round")
async def ask_twice(context, params):
    steps = {
        "step1": form("Step 1: What is your name?", name="string"),
        "step2": form("Step 2: What is your favorite color?", color="string"),
    }
    step = stage_of(params) or "step1"
    if params.request_state and step in (params.input_responses or {}):
        if step == "step2":
            return [text("Both steps are answered")]
        step = "step2"
    return ask({step: steps[step]}, step)


@tool("test_trigger_tool_change")
async def change_tools(context, params):
    # Only a definition changes. The suite does not wait for a change to pass a gateway, and its next
    # scenario expects the same names in every listing.
    arguments, handler = tools["test_trigger_tool_change"]
    tools["test_trigger_tool_change"] = ({**arguments, "title": f"Change {secrets.token_hex(4)}"}, handler)
    await changes.publish(ToolsListChanged())
    return [text("The tools changed")]


@tool("test_trigger_prompt_change")
async def change_prompts(context, params):
    if prompts.pop("test_passing_prompt", None) is None:
        prompts["test_passing_prompt"] = ([], lambda params: [text("Here until the next change")])
    await changes.publish(PromptsListChanged())
    return [text("The prompts changed")]


tool("greet", name="string")(task_tools.greet)
tool("slow_compute", seconds="number")(task_tools.slow_compute)
tool("failing_job")(task_tools.failing_job)
tool("protocol_error_job")(task_tools.protocol_error_job)
tool("confirm_delete")(task_tools.asking(CONFIRM))
tool("multi_input")(task_tools.asking(NAME | CONFIRM))
tool("test_tool_with_task")(task_tools.asking_first(NAME))


def prompt_that_asks(params):
    requests = {"user_context": form("What context should the prompt use?", context="string")}
    answers = answers_to(requests, params)
    return [text(answers)] if answers else ask(requests)


prompts |= {
    "test_simple_prompt": ([], lambda params: [text("This is a simple prompt for testing.")]),
    "test_prompt_with_arguments": (
        ["arg1", "arg2"],
        lambda params: [
            text("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'".format(**params.arguments))
        ],
    ),
    "test_prompt_with_embedded_resource": (
        ["resourceUri"],
        lambda params: [
            embedded(params.arguments["resourceUri"], "Embedded."),
            text("Process the resource."),
        ],
    ),
    "test_prompt_with_image": ([], lambda params: [IMAGE, text("Describe the image.")]),
    "test_input_required_result_prompt": ([], prompt_that_asks),
}


async def list_tools(context, params):
    return types.ListToolsResult(
        tools=[
            types.Tool(name=name, description=name.replace("_", " "), input_schema=arguments)
            for name, (arguments, _) in tools.items()
        ]
    )


async def call_tool(context, params):
    if params.name not in tools:
        raise MCPError(INVALID_PARAMS, f"Unknown tool: {params.name}")
    result = await tools[params.name][1](context, params)
    return types.CallToolResult(content=result) if isinstance(result, list) else result


async def list_prompts(context, params):
    return types.ListPromptsResult(
        prompts=[
            types.Prompt(
                name=name,
                description=name.replace("_", " "),
                arguments=[{"name": argument, "required": True} for argument in arguments],
            )
            for name, (arguments, _) in prompts.items()
        ]
    )


async def get_prompt(context, params):
    if params.name not in prompts:
        raise MCPError(INVALID_PARAMS, f"Unknown prompt: {params.name}")
    result = prompts[params.name][1](params)
    if not isinstance(result, list):
        return result
    return types.GetPromptResult(messages=[{"role": "user", "content": content} for content in result])


async def list_resources(context, params):
    return types.ListResourcesResult(
        resources=[
            types.Resource(
                uri=uri, name=uri.removeprefix("test://"), description=uri, mime_type=body["mimeType"]
            )
            for uri, body in RESOURCES.items()
        ]
    )


async def list_templates(context, params):
    template = types.ResourceTemplate(
        uri_template="test://template/{id}/data", name="data", description="By id"
    )
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    body = RESOURCES.get(params.uri)
    if match := re.fullmatch(r"test://template/([^/]+)/data", params.uri):
        data = {"id": match[1], "templateTest": True, "data": f"Data for ID: {match[1]}"}
        body = {"mimeType": "application/json", "text": json.dumps(data)}
    if body is None:
        raise MCPError(INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return types.ReadResourceResult(contents=[{"uri": params.uri, **body}])


async def complete(context, params):
    values = [word for word in ("paris", "park", "party", "test") if word.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))


async def accept(context, params):
    """No resource here ever changes, and the suite does not check that a level filters the log."""
    return types.EmptyResult()


class Events(EventStore):
    """Every event of every stream. An event's id is its place in the list."""

    def __init__(self):
        self._events = []

    async def store_event(self, stream_id, message):
        self._events.append((stream_id, message))
        return str(len(self._events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        wanted, _ = self._events[int(last_event_id)]
        for number, (stream_id, message) in enumerate(self._events):
            if number > int(last_event_id) and stream_id == wanted and message:
                await send_callback(EventMessage(message, str(number)))
        return wanted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True, help="0 picks a free one")
    listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    warnings.filterwarnings("ignore", message=".*deprecated")
    server = Server(
        "everything",
        version="1.0.0",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=accept,
        on_unsubscribe_resource=accept,
        on_set_logging_level=accept,
        on_subscriptions_listen=ListenHandler(changes),
        on_completion=complete,
    )
    task_tools.serve_tasks(server)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    app = server.streamable_http_app(event_store=Events(), retry_interval=100)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
