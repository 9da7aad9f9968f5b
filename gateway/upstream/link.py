"""One agreed way of speaking to an MCP server: a channel, a revision, and what the server offers."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import trio

from gateway.errors import RpcError, UpstreamFailure
from gateway.protocol import jsonrpc, modern, revisions
from gateway.protocol.jsonrpc import Json
from gateway.upstream import channel, http
from gateway.upstream.channel import Channel, Refused, Unusable
from gateway.upstream.tasks import Tasks

PROBE = "ping"

_request_ids = itertools.count(1)
_MAX_PENDING_ANSWERS = 16


@dataclass(slots=True)
class Outgoing:
    """A request for an upstream, in no particular revision."""

    method: str
    params: Json = field(default_factory=dict)
    limit: int = channel.MAX_LISTING_BYTES
    headers: Mapping[str, str] = field(default_factory=dict)
    on_progress: Callable[[Json], None] | None = None
    once: bool = False
    # True from the moment that the request may have had an effect; read after a time-out.
    sent: bool = False


class Link:
    def __init__(self, tasks: Tasks, on_notification: Callable[[Json], None]) -> None:
        self.channel: Channel
        self.revision = ""
        self.capabilities: Json = {}
        self._tasks = tasks
        self._on_notification = on_notification

    async def discover(self) -> None:
        """Agree on the modern revision, or raise Refused."""
        self.revision = revisions.MODERN
        result = await self._greet(Outgoing("server/discover"))
        versions = result.get("supportedVersions")
        if not isinstance(versions, list) or revisions.MODERN not in versions:
            raise Refused(f"does not list revision {revisions.MODERN}")

    async def initialize(self) -> None:
        """Agree on a legacy revision, or raise Refused."""
        self.revision = revisions.NEWEST_LEGACY
        params = {
            "protocolVersion": self.revision,
            "capabilities": {},
            "clientInfo": revisions.IMPLEMENTATION,
        }
        offered = (await self._greet(Outgoing("initialize", params))).get("protocolVersion")
        if offered not in revisions.LEGACY:
            ours = ", ".join(revisions.SUPPORTED)
            raise Refused(f"speaks revision {str(offered)[:20]!r}, while the gateway speaks {ours}")
        self.revision = offered
        self.channel.agree_on(offered)
        await self.channel.send(jsonrpc.notification("notifications/initialized"))

    async def _greet(self, greeting: Outgoing) -> Json:
        try:
            result = await self.request(greeting)
        except RpcError as error:
            raise Refused(f"refused {greeting.method} with error {error.code}") from None
        except Unusable as failure:
            raise Refused(str(failure)) from None
        capabilities = result.get("capabilities")
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        return result

    async def request(self, outgoing: Outgoing) -> Json:
        """Send once. Returns the result; raises the server's RpcError, or an UpstreamFailure."""
        request_id, method, params = next(_request_ids), outgoing.method, outgoing.params
        headers = outgoing.headers
        if outgoing.on_progress:
            params = {**params, "_meta": {**jsonrpc.meta_of(params), "progressToken": request_id}}
        if self.revision == revisions.MODERN:
            method = "server/discover" if method == PROBE else method  # this revision has no ping
            headers = {**modern.request_headers(method, params), **outgoing.headers}
            params = modern.request_params(params, {})

        async def listener(message: Json) -> None:
            if message["method"] != "notifications/progress":
                await self.take_unsolicited(message)
            elif outgoing.on_progress and jsonrpc.params_of(message).get("progressToken") == request_id:
                outgoing.on_progress(message["params"])

        outgoing.sent = True
        message = jsonrpc.request(request_id, method, params)
        try:
            reply = await self.channel.request(message, headers, outgoing.limit, listener)
        except UpstreamFailure as failure:
            outgoing.sent = failure.may_have_run
            raise
        except trio.Cancelled:
            # Closing the stream has told a modern server; a legacy one needs words.
            if self.revision != revisions.MODERN and outgoing.method != "initialize":
                cancel = jsonrpc.notification("notifications/cancelled", {"requestId": request_id})
                self._tasks.start_courtesy(self.channel.send, cancel)
            raise
        return _checked_result(reply)

    async def take_unsolicited(self, message: Json) -> None:
        if "id" not in message:
            self._on_notification(message)
        elif self._tasks.courtesies >= _MAX_PENDING_ANSWERS:
            return
        elif message["method"] == "ping":
            self._tasks.start_courtesy(self.channel.send, jsonrpc.response(message["id"], {}))
        else:
            error = RpcError(jsonrpc.METHOD_NOT_FOUND, "The gateway does not relay this request")
            self._tasks.start_courtesy(self.channel.send, jsonrpc.error_response(message["id"], error))

    @property
    def announces_changes(self) -> bool:
        tools = self.capabilities.get("tools")
        return isinstance(tools, dict) and tools.get("listChanged") is True

    async def listen(self, opened: Callable[[], None]) -> None:
        """Take the server's announcements until their stream ends."""
        if self.revision != revisions.MODERN:
            await self.channel.listen(self.take_unsolicited, opened)
            return

        async def listener(message: Json) -> None:
            if message["method"] == "notifications/subscriptions/acknowledged":
                opened()
            else:
                await self.take_unsolicited(message)

        method, params = "subscriptions/listen", {"notifications": {"toolsListChanged": True}}
        message = jsonrpc.request(next(_request_ids), method, modern.request_params(params, {}))
        headers = modern.request_headers(method, params)
        if "error" in await self.channel.request(message, headers, channel.MAX_LISTING_BYTES, listener):
            raise Refused("offers no subscriptions")


def _checked_result(reply: Json) -> Json:
    error = reply.get("error")
    # These are about our own request to the server, and would mislead the caller.
    if error is not None and error["code"] in channel.HOP_REFUSALS:
        raise Refused(f"refused the gateway's request with error {error['code']}", error)
    if error is not None and error["code"] == jsonrpc.MISSING_CAPABILITY:
        text = "needs a client capability that is not available"
        raise UpstreamFailure("upstream_error", text, may_have_run=True, fault=False)
    result = jsonrpc.result_of(reply)
    if result.get("resultType", "complete") != "complete":
        raise http.broken("answered with a kind of result that the gateway does not relay")
    return result
