"""Both sides of a task: a mock server that runs them in either wire format, and a client that declares them."""

from dataclasses import dataclass, field

import trio

from tests.support import wire
from tests.support.clients import ModernClient
from tests.support.gateways import KEY
from tests.support.waiting import eventually

EXTENSION = "io.modelcontextprotocol/tasks"
DECLARED = {"elicitation": {}, "extensions": {EXTENSION: {}}}
TIMES = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}


def question(message):
    params = {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
    return {"method": "elicitation/create", "params": params}


@dataclass
class Job:
    """A task at the mock. A test moves it on by setting its fields."""

    id: str
    status: str = "working"
    message: str | None = None
    ending: dict = field(default_factory=dict)
    questions: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)

    def complete(self, result):
        self.status, self.ending = "completed", {"result": result}

    def fail(self, message):
        self.status, self.ending = "failed", {"error": {"code": 4000, "message": message}}

    def ask(self, message):
        self.status, self.questions = "input_required", {"why": question(message)}


class TaskServer:
    """Gives a mock the tool `job`, which runs only as a task."""

    def __init__(self, upstream):
        self.upstream, self.jobs = upstream, []
        self.is_modern = upstream.era == "modern"
        if self.is_modern:
            upstream.capabilities["extensions"] = {EXTENSION: {}}
            upstream.add_tool("job", self._start)
            upstream.on("tasks/update")(self._about(self._update))
        else:
            upstream.capabilities["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
            upstream.add_tool("job", self._start, execution={"taskSupport": "required"})
            upstream.on("tasks/result")(self._about(self._result))
        upstream.on("tasks/get")(self._about(self._get))
        upstream.on("tasks/cancel")(self._about(self._cancel))

    async def job(self, number=1):
        await eventually(lambda: len(self.jobs) >= number)
        return self.jobs[number - 1]

    def _describe(self, job):
        timing = (
            {"ttlMs": 60_000, "pollIntervalMs": 20} if self.is_modern else {"ttl": 60_000, "pollInterval": 20}
        )
        message = {"statusMessage": job.message} if job.message else {}
        return {"taskId": job.id, "status": job.status, **TIMES, **timing, **message}

    async def _start(self, call):
        if self.is_modern and EXTENSION not in call.meta[wire.CAPABILITIES].get("extensions", {}):
            return await call.error(-32021, "Needs tasks")
        if not self.is_modern and "task" not in call.params:
            return await call.error(-32601, "Needs a task")
        self.jobs.append(job := Job(f"job-{len(self.upstream.calls)}", message=call.arguments.get("text")))
        return (
            self._describe(job) | {"resultType": "task"} if self.is_modern else {"task": self._describe(job)}
        )

    def _about(self, script):
        async def run(call):
            if self.is_modern:
                assert call.headers["mcp-name"] == call.params["taskId"]
                assert EXTENSION in call.meta[wire.CAPABILITIES]["extensions"]
            job = next((job for job in self.jobs if job.id == call.params["taskId"]), None)
            return await (script(call, job) if job else call.error(-32602, "No such task"))

        return run

    async def _get(self, call, job):
        details = job.ending | ({"inputRequests": job.questions} if job.questions else {})
        return self._describe(job) | (details if self.is_modern else {})

    async def _update(self, call, job):
        job.answers |= call.params["inputResponses"]
        job.status, job.questions = "working", {}
        return {}

    async def _cancel(self, call, job):
        job.status = "cancelled"
        return {} if self.is_modern else self._describe(job)

    async def _result(self, call, job):
        while not job.ending:
            for key, asked in job.questions.items():
                job.answers[key] = (await call.ask(asked["method"], asked["params"])).get("result")
            job.questions = {}
            await trio.sleep(0.01)
        if "error" in job.ending:
            return await call.error(**job.ending["error"])
        return job.ending["result"] | {"_meta": {"io.modelcontextprotocol/related-task": {"taskId": job.id}}}


class TaskClient(ModernClient):
    """A modern client that declares the extension."""

    def __init__(self, gateway, key=KEY, **options):
        super().__init__(gateway.http, None, key, **options)

    def message(self, method, params=None, id=None):
        params = params or {}
        meta = {wire.CAPABILITIES: DECLARED} | params.get("_meta", {})
        return super().message(method, params | {"_meta": meta}, id)

    def headers_for(self, message):
        task_id = message["params"].get("taskId")
        named = {"mcp-name": wire.encode_header(task_id)} if isinstance(task_id, str) else {}
        return super().headers_for(message) | named

    async def start(self, name, arguments=None):
        created = await self.call(name, arguments)
        assert (created["resultType"], created.get("status")) == ("task", "working"), created
        return created["taskId"]

    async def get(self, task_id):
        return await self.result("tasks/get", {"taskId": task_id})

    async def refusal(self, task_id, method="tasks/get"):
        return await self.error(method, {"taskId": task_id, "inputResponses": {}})

    async def cancel(self, task_id):
        return await self.result("tasks/cancel", {"taskId": task_id})

    async def until(self, task_id, status=None):
        """Polls until the task has this status, or else any that is final."""

        async def reached():
            task = await self.get(task_id)
            return task["status"] in (status, "completed", "failed", "cancelled") and task

        return await eventually(reached)

    async def answer(self, task_id, **fields):
        """Accepts the task's one question, and returns its text."""
        [(key, asked)] = (await self.until(task_id, "input_required"))["inputRequests"].items()
        await self.result(
            "tasks/update", {"taskId": task_id, "inputResponses": {key: {"action": "accept", **fields}}}
        )
        return asked["params"]["message"]
