"""The tools that the conformance suite's `tasks-*` scenarios ask for, and the methods of that extension."""

import asyncio
import secrets
from datetime import UTC, datetime
from typing import Any

from mcp import MCPError, types

EXTENSION = "io.modelcontextprotocol/tasks"
INVALID_PARAMS, INTERNAL_ERROR, HEADER_MISMATCH, MISSING_CAPABILITY = -32602, -32603, -32020, -32021

tasks = {}


class TaskParams(types.RequestParams):
    """The parameters of all three methods."""

    task_id: str
    input_responses: dict[str, Any] | None = None


class Task:
    """Runs `work`, an async function of this task that gives a tool's result."""

    def __init__(self, work):
        now = datetime.now(UTC).isoformat()
        self.id = secrets.token_hex(16)
        self.fields = {"taskId": self.id, "status": "working", "createdAt": now, "lastUpdatedAt": now}
        self.fields |= {"ttlMs": 600_000, "pollIntervalMs": 200}
        self.questions = {}
        self.answered = asyncio.Event()
        self.running = asyncio.create_task(self._run(work))

    async def _run(self, work):
        try:
            self.fields |= {"result": await work(self), "status": "completed"}
        except MCPError as error:
            self.fields |= {"error": {"code": error.code, "message": error.message}, "status": "failed"}


def said(words, **fields):
    return {"resultType": "complete", "content": [{"type": "text", "text": words}], **fields}


def is_declared(context):
    return EXTENSION in (context.session.client_capabilities.extensions or {})


def require_extension(context):
    if not is_declared(context):
        needed = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(MISSING_CAPABILITY, "The tasks extension is needed", needed)


def start(context, work):
    require_extension(context)
    task = Task(work)
    tasks[task.id] = task
    return {"resultType": "task", **task.fields}


def find(context, params):
    require_extension(context)
    if context.request.headers.get("mcp-name") != params.task_id:
        raise MCPError(HEADER_MISMATCH, "Mcp-Name must be the task's id")
    if params.task_id not in tasks:
        raise MCPError(INVALID_PARAMS, "Unknown task")
    return tasks[params.task_id]


async def get(context, params):
    task = find(context, params)
    return task.fields | (
        {"status": "input_required", "inputRequests": task.questions} if task.questions else {}
    )


async def update(context, params):
    task = find(context, params)
    task.questions = {
        key: asked for key, asked in task.questions.items() if key not in params.input_responses
    }
    if not task.questions:
        task.answered.set()
    return {}


async def cancel(context, params):
    task = find(context, params)
    if task.running.cancel():
        task.fields["status"], task.questions = "cancelled", {}
    return {}


def serve_tasks(server):
    server.extensions[EXTENSION] = {}
    for handler in (get, update, cancel):
        server.add_request_handler(f"tasks/{handler.__name__}", TaskParams, handler)


async def greet(context, params):
    return said(f"Hello, {params.arguments['name']}!")


async def slow_compute(context, params):
    async def work(task):
        await asyncio.sleep(params.arguments["seconds"])
        return said("Computed")

    return start(context, work) if is_declared(context) else await work(None)


async def failing_job(context, params):
    async def work(task):
        return said("The job failed", isError=True)

    return start(context, work)


async def protocol_error_job(context, params):
    async def work(task):
        raise MCPError(INTERNAL_ERROR, "The job broke")

    return start(context, work)


def asking(questions):
    async def work(task):
        task.questions = dict(questions)
        await task.answered.wait()
        return said("Answered")

    async def call(context, params):
        return start(context, work) if is_declared(context) else said("Nobody was asked")

    return call


def asking_first(questions):
    async def call(context, params):
        async def work(task):
            return said(f"Hello, {params.input_responses['user_name'].content['name']}!")

        if not params.input_responses:
            return types.InputRequiredResult.model_validate({"inputRequests": questions})
        return start(context, work)

    return call
