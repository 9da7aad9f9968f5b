"""The MCP methods that the gateway answers."""

import logging

from gateway.auth.authenticator import Authenticator
from gateway.calls import prompts_resources
from gateway.calls.buffers import ReplyDiscarded
from gateway.calls.encoding import encode_discarded, kept_or_discarded
from gateway.calls.input_required import SuspendedCalls
from gateway.calls.pipeline import CallPipeline
from gateway.calls.prompts_resources import PromptsAndResources
from gateway.calls.request import Handler, Request
from gateway.calls.tasks.methods import TaskMethods
from gateway.errors import CallFailure, RpcError
from gateway.fleet.fleet import Fleet
from gateway.mcp_server.handshake import Handshake
from gateway.mcp_server.subscriptions import Subscriptions
from gateway.observability import spans
from gateway.protocol import client_requests, jsonrpc, modern, revisions, tasks, translate
from gateway.protocol.jsonrpc import Json
from gateway.search.service import SearchService

log = logging.getLogger("gateway")

# An upstream may ask the client for input during these.
_MAY_ASK = ("tools/call", "prompts/get", "resources/read")
_LISTS = {"tools/list", *prompts_resources.LIST_FIELDS}


class Methods:
    """Answers a request in this process, by its method."""

    def __init__(
        self,
        fleet: Fleet,
        authenticator: Authenticator,
        pipeline: CallPipeline,
        search: SearchService,
        resources: PromptsAndResources,
        subscriptions: Subscriptions,
        suspended: SuspendedCalls,
        task_methods: TaskMethods,
    ) -> None:
        self._fleet = fleet
        self._authenticator = authenticator
        self._pipeline = pipeline
        self._handshake = Handshake(fleet, authenticator, pipeline.guardrails)
        self._search = search
        self._suspended = suspended
        both: dict[str, Handler] = {
            "tools/list": self._list_tools,
            "tools/search": self._search_tools,
            "tools/call": self._call_tool,
            **dict.fromkeys((*prompts_resources.METHODS, *prompts_resources.LIST_FIELDS), resources.answer),
        }
        self._modern: dict[str, Handler] = both | {
            "server/discover": self._discover,
            tasks.GET: task_methods.get,
            tasks.UPDATE: task_methods.update,
            tasks.CANCEL: task_methods.cancel,
        }
        self._legacy = both | {
            "initialize": self._initialize,
            "ping": self._ping,
            "logging/setLevel": self._set_log_level,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
        }
        self.names = {*self._modern, *self._legacy}

    async def answer(self, request: Request) -> tuple[int, bytes]:
        """The encoded response, with the HTTP status that suits it. It counts in `request.buffers`."""
        status, response = await self._answer(request)
        return status, kept_or_discarded(request, response)

    async def _answer(self, request: Request) -> tuple[int, bytes]:
        try:
            handler = (self._modern if request.is_modern else self._legacy).get(request.method)
            if handler is None:
                text = f"Method not found: {request.method[:100]}"
                raise RpcError(jsonrpc.METHOD_NOT_FOUND, text, status=404 if request.is_modern else 200)
            if request.is_modern and request.method in _MAY_ASK:
                result = await self._suspended.answer(request, handler)
            else:
                result = await handler(request)
            if request.method in _LISTS and isinstance(result, bytes):
                await request.buffers.admit_list(len(result))
            if request.is_modern and isinstance(result, dict):
                result = modern.stamp(result)
            return 200, jsonrpc.encode_response(request.id, result)
        except ReplyDiscarded as discarded:
            return 200, encode_discarded(request, discarded)
        except RpcError as raised:
            if request.is_modern and (asking := translate.as_input_request(raised, request.capabilities)):
                return 200, jsonrpc.encode_response(request.id, modern.stamp(asking))
            error = translate.error_for(request.revision, raised)
        except Exception:
            log.exception("a request failed inside the gateway")
            error = RpcError(jsonrpc.INTERNAL_ERROR, "Internal error in the gateway; its log has the cause")
        spans.current.get().set(spans.rpc_error(error.code))
        return error.status, jsonrpc.encode(jsonrpc.error_response(request.id, error))

    async def _initialize(self, request: Request) -> Json:
        wanted, capabilities = request.params.get("protocolVersion"), request.params.get("capabilities")
        if not isinstance(wanted, str):
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.protocolVersion must be a string")
        revision = wanted if wanted in revisions.LEGACY else revisions.NEWEST_LEGACY
        request.capabilities = (
            client_requests.relayable(capabilities) if isinstance(capabilities, dict) else {}
        )
        if request.session:
            request.session.initialize(revision, request.capabilities)
        return {
            "protocolVersion": revision,
            "serverInfo": revisions.IMPLEMENTATION,
            **await self._handshake.offer(request),
        }

    async def _discover(self, request: Request) -> Json:
        offer = await self._handshake.offer(request)
        return {
            "supportedVersions": revisions.SUPPORTED,
            **offer,
            # Whatever its servers declare, since an approval can be a task too.
            "capabilities": tasks.declared_in(offer["capabilities"]),
            **modern.UNCACHED,
        }

    async def _ping(self, request: Request) -> Json:
        return {}

    async def _set_log_level(self, request: Request) -> Json:
        if request.params.get("level") not in client_requests.LOG_LEVELS:
            raise RpcError(
                jsonrpc.INVALID_PARAMS, f"params.level must be one of {', '.join(client_requests.LOG_LEVELS)}"
            )
        if request.session:
            request.session.log_level = request.params["level"]
        return {}

    async def _call_tool(self, request: Request) -> bytes:
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if isinstance(name, str) and isinstance(arguments, dict | None):
            return (await self._pipeline.call(request, name, arguments or {})).encoded
        problem = (
            "arguments must be an object" if isinstance(name, str) else "name must be the name of a tool"
        )
        with self._pipeline.recorder.recording(request):  # a malformed call is audited too
            raise RpcError(jsonrpc.INVALID_PARAMS, f"params.{problem}")

    async def _list_tools(self, request: Request) -> bytes:
        if request.params.get("cursor") not in (None, ""):
            raise RpcError(jsonrpc.INVALID_PARAMS, "Invalid cursor: the list comes in one page")
        await self._fleet.load_for(request.principal, request.owner)
        view = self._fleet.view(self._authenticator.refreshed(request.principal), request.owner)
        return view.listing(request.is_modern, for_host=request.is_from_host)

    async def _search_tools(self, request: Request) -> Json:
        try:
            return await self._search.search(
                request.principal, request.params, request.revision, request.owner
            )
        except CallFailure as failure:
            raise RpcError(jsonrpc.INVALID_PARAMS, str(failure)) from None
