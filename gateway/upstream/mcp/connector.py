"""An MCP server as an upstream, and which session each call uses."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import trio

from gateway.catalog.profile import ServerProfile
from gateway.catalog.prompts_resources import ResourceLists, read_resource_lists
from gateway.catalog.tool import Tool
from gateway.config.model import Server
from gateway.errors import RpcError, UpstreamFailure, before_the_call
from gateway.net import http_client
from gateway.protocol import client_requests, modern, param_headers, tasks, translate
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import UpstreamTask
from gateway.protocol.tracing import trace_context
from gateway.upstream.account import Account
from gateway.upstream.background import BackgroundTasks
from gateway.upstream.connector import Owner, UpstreamCall, UpstreamResponse
from gateway.upstream.credentials import TokenRejected
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.evidence import Evidence
from gateway.upstream.mcp.client import ClientOptions, McpClient
from gateway.upstream.mcp.definition_check import DefinitionChecker
from gateway.upstream.mcp.input_required import resolve_input_required
from gateway.upstream.mcp.listing import Lister
from gateway.upstream.mcp.negotiation import Negotiator
from gateway.upstream.mcp.session import McpSession, UpstreamRequest
from gateway.upstream.mcp.session_tools import SessionTools
from gateway.upstream.mcp.tasks import TaskClient, task_in

log = logging.getLogger("gateway")

_PROBE_SECS = 2
_CALLS = ("tools/call", "prompts/get", "resources/read")


class McpConnector:
    """The connector for an MCP server: one shared client, and one for each owner if it is stateful or per person."""

    has_probe = True

    def __init__(
        self,
        name: str,
        settings: Server,
        tasks: BackgroundTasks,
        on_change: Callable[[], None],
        evidence: Evidence,
        shared_account: Account | None = None,
    ) -> None:
        self._name = name
        self._evidence = evidence
        self._warned_full = False
        self._max_processes = settings.max_processes
        self.endpoint = (
            Endpoint(settings.endpoint.get_secret_value(), settings, shared_account)
            if settings.endpoint
            else None
        )
        self._stateful = settings.connection_type == "stateful"
        self._per_person = settings.credential is not None and settings.credential.per == "person"
        self._tasks = tasks
        self._on_change = on_change
        self._negotiator = Negotiator(name, settings, self.endpoint, tasks, shared_account)
        # Lists the tools. On a stateful server it carries no calls.
        options = ClientOptions(self._declared(client_requests.ALL_CAPABILITIES), prefers_modern=True)
        self._shared = McpClient(self._negotiator, tasks, on_change, options)
        self._lister = Lister(name, self._shared)
        self.session_tools = SessionTools(name, tasks, lambda: self._lister.names)
        self._definitions = DefinitionChecker()
        self._owned: dict[Owner, McpClient] = {}
        self._lost_sessions: dict[Owner, str] = {}

    @property
    def revision(self) -> str | None:
        return self._negotiator.revision

    @property
    def detail(self) -> str:
        return f"MCP {self.revision}" if self.revision else "MCP"

    @property
    def profile(self) -> ServerProfile:
        return self._lister.profile

    async def list_tools(self) -> list[Tool]:
        return await self._lister.tools()

    async def list_resources(self) -> ResourceLists:
        if self._per_person:  # what one account lists is not for others to see, so each person asks
            return read_resource_lists((await self._shared.connect()).server_info, [], [], [])
        return await self._lister.resource_lists()

    async def probe(self) -> None:
        await self._shared.probe()

    async def prepare(self, call: UpstreamCall) -> None:
        client = call.client = self._client_for_call(call)
        with before_the_call(), client.keep_alive():
            try:
                await client.connect()
            except TokenRejected:
                await client.connect()  # with a new token
            with trio.move_on_after(_PROBE_SECS):
                await client.probe()
            session = await client.connect()
            session.forget_tools()
            await self._check_tool(call, session)

    async def _check_tool(self, call: UpstreamCall, session: McpSession) -> None:
        assert call.tool is not None
        found = await self._definitions.compare(call.tool, session)
        if found == "same":
            return
        text = "no longer offers this tool as it was listed"
        if self._stateful:  # either session may be the outdated one
            self._shared.reconnect()
        if found == "missing":  # some tools are only for clients that can sample or be asked
            text = "does not offer this tool to this session"
        elif self._stateful or call.owner.account:
            self.release(call.owner.__eq__)
            text += ", so this session with it was ended, and what it remembered is lost"
        self._on_change()
        raise UpstreamFailure("unavailable", text, may_have_run=False, fault=False)

    async def call(self, call: UpstreamCall) -> UpstreamResponse:
        try:
            response = await (self._ask_about_task(call) if call.task else self._call(call))
        except RpcError:
            self._evidence.served()
            raise
        except UpstreamFailure as failure:
            self._evidence.call_failed(failure, own_account=call.owner.account is not None)
            raise
        self._evidence.served()
        return response

    async def _call(self, call: UpstreamCall) -> UpstreamResponse:
        params, headers = call.arguments, {**call.headers, **trace_context(call.meta)}
        if call.tool:
            params = {"name": call.tool.name, "arguments": call.arguments}
            headers |= param_headers.build_headers(call.tool.param_headers, call.arguments)
        if call.meta:
            params = {**params, "_meta": call.meta}
        client = call.client or self._client_for_call(call)
        request = UpstreamRequest(
            call.method, params, call.max_result_bytes, headers, call.callbacks, call.continuation, call.once
        )
        if call.tool:
            support, request.allows_task = tasks.legacy_support(call.tool.definition), call.allows_task
            request.wants_task = support == "required" or (support == "optional" and bool(call.keep_task))
        if call.tool and (call.pinned or call.once):
            request.check = partial(self._check_tool, call)
        try:
            result = await client.request(request)
        finally:
            call.may_have_run = request.sent
        if modern.asks_for_input(result):
            if call.callbacks.handles_input_required:
                return UpstreamResponse({**translate.neutral_result(result), "resultType": "input_required"})
            try:
                with client.keep_alive():
                    result = await resolve_input_required(client, request, call.callbacks, result)
            except UpstreamFailure as failure:
                failure.may_have_run = True
                raise
        if not call.tool:
            return UpstreamResponse(translate.neutral_result(result))
        if began := task_in(result, request):
            task, content = began
            return await self._follow(
                call, TaskClient(client, request, task.id, task.is_legacy), task, content
            )
        return _tool_response(result)

    async def _follow(
        self, call: UpstreamCall, server: TaskClient, task: UpstreamTask, content: Json
    ) -> UpstreamResponse:
        """Hand the task over to its caller, or else wait for it. A task that nobody will collect is cancelled."""
        try:
            with server.client.keep_alive():
                if call.keep_task and await call.keep_task(task):
                    return _task_response(task, content)
                call.awaits_task = True
                return _tool_response(await server.wait(task))
        except (UpstreamFailure, trio.Cancelled) as error:
            if isinstance(error, UpstreamFailure):
                error.may_have_run = True
            self._tasks.start_best_effort(server.abandon)
            raise

    async def _ask_about_task(self, call: UpstreamCall) -> UpstreamResponse:
        assert call.task is not None
        headers = {**call.headers, **trace_context(call.meta)}
        request = UpstreamRequest(call.task.method, {}, call.max_result_bytes, headers, call.callbacks)
        client = self.client_for(call.owner, call.callbacks.capabilities)
        task, content = await TaskClient(client, request, call.task.task_id, call.task.is_legacy).send(
            call.task
        )
        return _task_response(task, content) if task else _tool_response(content)

    def _client_for_call(self, call: UpstreamCall) -> McpClient:
        """Report a lost session only to a call: nobody would see the error of a list or subscription."""
        if self._stateful and call.method in _CALLS and (cause := self._lost_sessions.pop(call.owner, None)):
            text = f"{cause}, so what it remembered of this session is lost; call again to start afresh"
            raise UpstreamFailure("unavailable", text, may_have_run=False, fault=False)
        return self.client_for(call.owner, call.callbacks.capabilities)

    def client_for(self, owner: Owner, capabilities: Json) -> McpClient:
        if not (self._stateful or owner.account):
            return self._shared
        if owner not in self._owned:
            self._evict_if_full(owner)
            # Without a client session, each request may declare something else.
            declared = self._declared(capabilities if owner.session_id else client_requests.ALL_CAPABILITIES)
            # Only a legacy session can hold state, so `initialize` is tried first.
            options = ClientOptions(
                declared,
                owned=True,
                one_client=bool(owner.session_id),
                prefers_modern=owner.direct or not self._stateful,
                principal_id=owner.principal_id,
                account=owner.account,
            )
            if self._stateful:
                options = replace(
                    options,
                    on_tools_changed=partial(self.session_tools.update, owner),
                    on_stream_gap=partial(self.session_tools.recheck, owner),
                )
            negotiator = self._negotiator.for_account(owner.account) if owner.account else self._negotiator
            self._owned[owner] = McpClient(negotiator, self._tasks, self._on_change, options)
        return self._owned[owner]

    def _declared(self, capabilities: Json) -> Json:
        """Declare roots only to stateful HTTP servers: a shared one would keep them for other callers.

        A child process would take them for folders on this host.
        """
        keeps_roots = self._stateful and self.endpoint is not None
        return {name: parts for name, parts in capabilities.items() if name != "roots" or keeps_roots}

    def _evict_if_full(self, new_owner: Owner) -> None:
        if self.endpoint is not None or len(self._owned) < self._max_processes:
            return
        if not (self._warned_full or self._per_person):
            self._warned_full = True
            log.warning(
                "server %s: its sessions have all %d of its max_processes. If the program keeps nothing "
                "between calls, `connection_type: stateless` runs one for everyone",
                self._name,
                self._max_processes,
            )
        idle = [owner for owner, client in self._owned.items() if not client.in_use]
        if not idle:
            text = f"has all of its {self._max_processes} processes busy (max_processes)"
            raise UpstreamFailure("unavailable", text, may_have_run=False, fault=False)
        oldest = min(
            idle,
            key=lambda owner: (owner.principal_id != new_owner.principal_id, self._owned[owner].last_used),
        )
        self.release(oldest.__eq__)
        self._lost_sessions[oldest] = "needed its process for another session (max_processes)"

    def take_over_from(self, old: "McpConnector", cause: str) -> None:
        """Owners of a session with the old generation get one error that says it is gone."""
        self._lost_sessions = old._lost_sessions | dict.fromkeys(old._owned, cause)

    def notify(self, owner: Owner, method: str) -> None:
        for other, client in self._owned.items():
            if owner.is_same_client(other):
                client.notify(method)

    def has_session(self, owner: Owner) -> bool:
        return any(map(owner.is_same_client, (*self._owned, *self._lost_sessions)))

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        self._lost_sessions = {
            owner: cause for owner, cause in self._lost_sessions.items() if not belongs(owner)
        }
        for owner in [owner for owner in self._owned if belongs(owner)]:
            self._tasks.start(self._owned.pop(owner).close)

    async def close_idle(self, idle_secs: float) -> None:
        cutoff = trio.current_time() - idle_secs
        idle = {owner for owner, s in self._owned.items() if not s.in_use and s.last_used <= cutoff}
        self.release(idle.__contains__)
        if self.endpoint:
            await self.endpoint.pool.close_idle()

    async def close(self) -> None:
        async with trio.open_nursery() as nursery:
            for client in (self._shared, *self._owned.values()):
                nursery.start_soon(client.close)
        self._owned.clear()
        if self.endpoint:
            await self.endpoint.pool.close()


def _tool_response(result: Json) -> UpstreamResponse:
    result = translate.neutral_result(result)
    if result.get("content") is None:
        result["content"] = []
    if not isinstance(result["content"], list):
        raise http_client.bad_response("sent a result whose content is not a list")
    return UpstreamResponse(result)


def _task_response(task: UpstreamTask, content: Json) -> UpstreamResponse:
    """The text is for an identical call that shares this one's approval, and so its outcome."""
    text = "The call was sent, and runs as a task. Its result goes to the request that began it."
    return UpstreamResponse({"content": [translate.text_block(text)], **content}, task=task)
