"""A REST API as an upstream: each call is one HTTP request, and its response is the result."""

from collections.abc import Callable

import trio

from gateway.catalog.profile import ServerProfile
from gateway.catalog.prompts_resources import ResourceLists
from gateway.catalog.tool import Tool
from gateway.config.model import Api, Server
from gateway.errors import UpstreamFailure
from gateway.net.http_client import Reply, Url
from gateway.offload import pool
from gateway.protocol.json_folding import TooManyValues
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tracing import trace_context
from gateway.rest.request import RestRequest, build_any_request, merge_queries
from gateway.upstream.account import Account
from gateway.upstream.connector import Inconclusive, Owner, UpstreamCall, UpstreamResponse
from gateway.upstream.credentials import TokenRejected
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.evidence import Evidence
from gateway.upstream.rest_response import RestResponse, passed_headers

_DEADLINE_MARGIN_SECS = 0.1


class RestConnector:
    """The connector for a REST API."""

    has_probe = False
    revision = None

    def __init__(
        self,
        name: str,
        settings: Server | Api,
        base_url: str,
        tools: list[Tool],
        evidence: Evidence,
        shared_account: Account | None = None,
    ) -> None:
        self.name = name
        self._settings = settings
        self._tools = tools
        self._evidence = evidence
        self.probe_status: int | None = None  # what the latest probe was answered
        self.endpoint = Endpoint(base_url, settings, shared_account)
        self._personal: dict[Account, Endpoint] = {}
        configured = _configured_headers(settings)
        self._reserved = {*configured, *(["authorization"] if self.endpoint.url.userinfo else [])}
        if settings.oauth:
            self._reserved.add("authorization")
        if settings.credential:
            self._reserved |= {"authorization", settings.credential.header_for("")[0]}

    @property
    def detail(self) -> str:
        return "OpenAPI" if isinstance(self._settings, Api) else "REST"

    @property
    def profile(self) -> ServerProfile:
        return ServerProfile()

    async def list_tools(self) -> list[Tool]:
        return self._tools

    async def list_resources(self) -> ResourceLists:
        return ResourceLists()

    async def probe(self) -> None:
        """Without a health path, all that is safe to send is HEAD. Any answer short of a failure will do."""
        async with self.endpoint.request("HEAD", {}) as reply:
            self.probe_status = reply.status
            if reply.status >= 500 and reply.status != 501:  # 501 is how some say that they lack HEAD
                raise Inconclusive("upstream_error", f"answered HTTP {reply.status}", may_have_run=False)

    async def prepare(self, call: UpstreamCall) -> None:
        await self._endpoint_for(call).fetch_tokens()

    async def call(self, call: UpstreamCall) -> UpstreamResponse:
        own_account = call.owner.account is not None
        try:
            response = await self._send_with_valid_token(call)
        except UpstreamFailure as failure:
            self._evidence.call_failed(failure, own_account=own_account)
            raise
        # A 5xx or a broken reply reaches the evidence through the breaker.
        status = response.http_status or 0
        if status in (401, 403) and not own_account:
            reason = f"it answered HTTP {status}: it does not accept the gateway's credentials"
            self._evidence.failed(reason, refused=True)
        elif 400 <= status < 500:  # it may not have looked at the credentials
            self._evidence.reached()
        elif status < 400 and not response.interrupted:
            self._evidence.served()
        return response

    async def _send_with_valid_token(self, call: UpstreamCall) -> UpstreamResponse:
        try:
            return await self._send(call)
        except TokenRejected:
            if call.once:
                raise
            return await self._send(call)

    async def _send(self, call: UpstreamCall) -> UpstreamResponse:
        assert call.tool is not None and call.tool.operation is not None
        request = await build_any_request(call.owner.principal_id, call.tool.operation, call.arguments)
        url, headers = self._url_for(request), {**self._headers_for(request, call.meta), **call.headers}
        if account := call.owner.account:
            await account.secret()  # if a refresh takes too long, the request has not been sent
        response = None
        call.may_have_run = True
        try:
            async with self._endpoint_for(call).request(request.method, headers, request.body, url) as reply:
                response = RestResponse(reply.status, reply.headers.get("content-type", ""))
                response.headers = passed_headers(reply.headers, call.tool.operation.response_headers)
                await self._read(reply, response, call.max_result_bytes)
        except UpstreamFailure as failure:
            if response is None:  # once a status has arrived, a partial body is still a result
                call.may_have_run = failure.may_have_run
                raise
        interrupted = not response.complete and len(response.content) < call.max_result_bytes
        # A write keeps its status, so that nobody repeats one that has happened.
        response.failed = interrupted and reply.is_compressed and request.method == "GET"
        return UpstreamResponse(await self._result(call, response), response.status, interrupted)

    def has_session(self, owner: Owner) -> bool:
        return False

    def release(self, belongs: Callable[[Owner], bool]) -> None:
        """Nothing that a caller could miss is held."""

    async def close_idle(self, idle_secs: float) -> None:
        self._personal.clear()
        await self.endpoint.pool.close_idle()

    async def close(self) -> None:
        await self.endpoint.pool.close()

    def _endpoint_for(self, call: UpstreamCall) -> Endpoint:
        if (account := call.owner.account) is None:
            return self.endpoint
        if account not in self._personal:  # kept for a moment, since its redactor takes time to build
            self._personal[account] = self.endpoint.for_account(account)
        return self._personal[account]

    def _url_for(self, request: RestRequest) -> Url:
        base_path, _, base_query = self.endpoint.url.raw_path.decode().partition("?")
        target = f"{base_path.rstrip('/')}/{request.path.removeprefix('/')}"
        if query := merge_queries(base_query, request.query):
            target += f"?{query}"
        return self.endpoint.url.copy_with(raw_path=target.encode())

    def _headers_for(self, request: RestRequest, meta: Json) -> dict[str, str]:
        wanted = {"accept": "application/json, */*;q=0.8", **trace_context(meta), **request.headers}
        headers = {name: value for name, value in wanted.items() if name not in self._reserved}
        if wanted.get("content-type", "").startswith("multipart/"):  # a configured one lacks the boundary
            headers["content-type"] = wanted["content-type"]
        return headers

    async def _read(self, reply: Reply, response: RestResponse, limit: int) -> None:
        deadline = trio.current_effective_deadline()
        margin = min(_DEADLINE_MARGIN_SECS, max(0, deadline - trio.current_time()) / 2)
        with trio.move_on_at(deadline - margin):
            while chunk := await reply.receive():
                response.content += chunk
                if len(response.content) > limit:
                    del response.content[limit:]
                    return
            response.complete = True

    async def _result(self, call: UpstreamCall, response: RestResponse) -> Json:
        redactor = self._endpoint_for(call).redactor
        if response.is_cheap():
            return response.as_result(redactor)
        try:
            return await pool.run(call.owner.principal_id, response.as_result, redactor)
        except TooManyValues as error:
            text = f"answered HTTP {response.status} with too large a body ({error}); ask for less"
            raise UpstreamFailure("result_too_large", text, may_have_run=True, fault=False) from None
        except pool.JobFailed as error:
            text = f"answered HTTP {response.status}, but reading its reply {error}"
            raise UpstreamFailure("upstream_error", text, may_have_run=True, fault=False) from None


def _configured_headers(settings: Server | Api) -> dict[str, str]:
    given = dict(settings.headers if isinstance(settings, Api) else settings.extra_headers)
    if isinstance(settings, Server) and settings.auth_header:
        given["authorization"] = settings.auth_header
    return {name.lower(): value.get_secret_value() for name, value in given.items()}
