"""What both transports do with a client's messages."""

import io
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

import trio

from gateway.auth.principal import Principal
from gateway.calls.buffers import Buffers
from gateway.calls.client_sessions import Client, ClientSession, session_not_found
from gateway.calls.request import Request
from gateway.errors import RpcError
from gateway.mcp_server.batches import invalid
from gateway.mcp_server.server import McpServer
from gateway.offload import large_json, pool
from gateway.pacing import BULK_SHARE, Pacer
from gateway.protocol import jsonrpc, modern, revisions, sse
from gateway.protocol.json_folding import TooManyValues
from gateway.protocol.jsonrpc import Json
from gateway.web.http.exchange import Exchange
from gateway.web.mcp import list_versions
from gateway.web.mcp.event_stream import EventStream

MAX_STREAMS_PER_SESSION = 4


async def read_json(server: McpServer, exchange: Exchange, buffers: Buffers) -> Any:
    limits = server.limits()
    # Under HTTP/2, a body that waited would hold up every other request on its connection.
    admit = partial(buffers.admit_body, may_wait=exchange.scope["http_version"] != "2")
    body = await exchange.read_body(limits.max_request_bytes, admit)
    await buffers.admit_parsed(body)
    try:
        return await large_json.decode_message(buffers.request.caller, body, limits.max_json_depth)
    except TooManyValues as error:
        raise RpcError(jsonrpc.INVALID_REQUEST, f"The body is too large: {error}", status=413) from None
    except pool.JobFailed as error:
        raise RpcError(jsonrpc.INTERNAL_ERROR, f"Reading the body {error}", status=503) from None
    except ValueError as error:
        cause = error if body.strip() else "it is empty"
        raise RpcError(jsonrpc.PARSE_ERROR, f"The body cannot be read as JSON: {cause}", status=400) from None


class LegacyPost:
    """The messages of one POST from a legacy client."""

    def __init__(
        self,
        server: McpServer,
        principal: Principal,
        session: ClientSession | None,
        headers: Mapping[str, str],
        buffers: Buffers,
    ) -> None:
        self._buffers = buffers
        self._server = server
        self._caller = principal
        self._session = session
        self._headers = headers
        self.revision = (
            session.revision if session else headers.get("mcp-protocol-version", revisions.ASSUMED)
        )

    async def answer(self, body: Any, client: Client) -> bytes | None:
        """The encoded reply, or None if nothing is owed."""
        if not isinstance(body, list):
            return await self._answer_one(body, client, self._buffers)
        replies: list[bytes | None] = [None] * len(body)

        async def answer_item(index: int, item: Any, buffers: Buffers) -> None:
            if problem := jsonrpc.problem_with(item):
                replies[index] = jsonrpc.encode(jsonrpc.error_response(jsonrpc.id_of(item), invalid(problem)))
            else:
                replies[index] = await self._answer_one(item, client, buffers)

        with ExitStack() as items:
            async with trio.open_nursery() as nursery:
                for index, item in enumerate(body):
                    buffers = items.enter_context(self._buffers.for_batch_item())
                    nursery.start_soon(answer_item, index, item, buffers)
                    await trio.lowlevel.checkpoint()  # other callers get a turn between the items
            self._buffers.reply.set(sum(len(reply) for reply in replies if reply))
        return await _join_batch(replies) if any(replies) else None

    async def _answer_one(self, message: Json, client: Client, buffers: Buffers) -> bytes | None:
        session, params = self._session, jsonrpc.params_of(message)
        if not jsonrpc.is_request(message):
            if session and not self._server.sessions.handle(session, message) and session.broadcast:
                session.broadcast(from_client=message)
            return None
        request = Request(
            message["id"],
            message["method"],
            params,
            self.revision,
            session.capabilities if session else {},
            self._caller,
            session,
            self._headers,
            client,
            buffers,
        )
        if session is None:
            return (await self._server.answer(request))[1]
        with session.running(request.id):
            return (await self._server.answer(request))[1]
        if session.ended.is_set():
            error = RpcError(
                session_not_found().code, "The session ended; this request may have run all the same"
            )
            return jsonrpc.encode(jsonrpc.error_response(request.id, error))
        return None


async def _join_batch(replies: list[bytes | None]) -> bytes:
    """A JSON array. It empties `replies` as it goes, so that they are not held twice."""
    joined, pacer = io.BytesIO(), Pacer(BULK_SHARE)
    while replies:
        if reply := replies.pop(0):
            joined.writelines((b"," if joined.tell() else b"[", reply))
            await pacer.pace()
    joined.write(b"]")
    return joined.getvalue()


@asynccontextmanager
async def session_stream(
    server: McpServer,
    exchange: Exchange,
    principal: Principal,
    session: ClientSession,
    *,
    with_ids: bool = False,
) -> AsyncIterator[EventStream]:
    """A stream that carries the session's announcements, for as long as it is the session's newest."""
    if len(session.streams) >= MAX_STREAMS_PER_SESSION:
        text = f"This session already has {MAX_STREAMS_PER_SESSION} open streams"
        raise RpcError(jsonrpc.INVALID_REQUEST, text, status=429)
    async with trio.open_nursery() as nursery:
        stream = EventStream(exchange, nursery, server.budgets.replies, principal.id)
        told: dict[str, bytes] = {}  # the fingerprints of the lists, as far as this stream has announced them

        def announce(method: str, params: Json) -> None:
            if session.streams[-1:] == [stream]:
                session.notify(jsonrpc.notification(method, params))
                if with_ids:
                    kind = method.split("/")[1]
                    told[kind] = server.list_fingerprints(principal)[kind]
                    stream.put(sse.priming_event(list_versions.event_id(told)))

        async def announce_changes() -> None:
            if with_ids:
                await server.prepare_lists(principal)
                told.update(server.list_fingerprints(principal))
                for kind in list_versions.changed_since(exchange.headers.get("last-event-id", ""), told):
                    stream.notify(jsonrpc.notification(f"notifications/{kind}/list_changed", {}))
                stream.put(sse.priming_event(list_versions.event_id(told)))
            await server.subscriptions.announce_list_changes(principal, modern.LISTS, announce)

        session.streams.append(stream)
        nursery.start_soon(stream.watch)
        nursery.start_soon(announce_changes)
        try:
            yield stream
        finally:
            session.streams.remove(stream)
            session.last_used = trio.current_time()
            stream.streams = False
            nursery.cancel_scope.cancel()
    await stream.finish()
