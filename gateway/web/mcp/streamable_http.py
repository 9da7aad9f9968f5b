"""The Streamable HTTP transport, for clients of every revision."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from gateway.auth.principal import Principal
from gateway.calls.buffers import Buffers
from gateway.calls.client_sessions import ClientSession, session_not_found
from gateway.calls.request import Request
from gateway.errors import RpcError
from gateway.mcp_server import batches
from gateway.mcp_server.replay import EventId
from gateway.mcp_server.server import McpServer
from gateway.protocol import jsonrpc, modern, revisions, sse
from gateway.protocol.jsonrpc import Json
from gateway.web.http.exchange import Exchange
from gateway.web.mcp import common, resumption
from gateway.web.mcp.event_stream import EventStream

Answer = tuple[int, bytes | None]


async def post(server: McpServer, exchange: Exchange, principal: Principal) -> None:
    with Buffers(server.budgets, principal.id) as buffers:
        body = await common.read_json(server, exchange, buffers)
        try:
            if jsonrpc.problem_with(body) is None and modern.is_modern(body, exchange.headers):
                await _post_modern(server, exchange, principal, body, buffers)
            else:
                await _post_legacy(server, exchange, principal, body, buffers)
        except RpcError as error:
            await exchange.refuse(error, jsonrpc.id_of(body))


async def _post_modern(
    server: McpServer, exchange: Exchange, principal: Principal, message: Json, buffers: Buffers
) -> None:
    if "method" not in message:
        raise batches.invalid(f"under revision {revisions.MODERN} a client sends no responses")
    if "id" not in message:
        if (version := exchange.headers.get("mcp-protocol-version", revisions.MODERN)) != revisions.MODERN:
            raise modern.unsupported_version(version)
        await exchange.respond(202)
        return
    capabilities = modern.check_request(message, exchange.headers)

    async def work(stream: EventStream) -> Answer:
        request = Request(
            message["id"],
            message["method"],
            message["params"],
            revisions.MODERN,
            capabilities,
            principal,
            None,
            exchange.headers,
            stream,
            buffers,
        )
        if request.method == "subscriptions/listen":
            return await _listen(server, request, stream)
        return await server.answer(request)

    await _reply(server, exchange, buffers, work, leaving_cancels=True)


async def _listen(server: McpServer, request: Request, stream: EventStream) -> Answer:
    wanted, tag = request.params.get("notifications"), {modern.SUBSCRIPTION_ID: request.id}
    try:
        if not isinstance(wanted, dict):
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.notifications must be an object")
        session = server.sessions.open(request.principal.id)  # so that it counts against the same limits
    except RpcError as error:
        return error.status, jsonrpc.encode(jsonrpc.error_response(request.id, error))
    early: list[Json] | None = []

    def announce(method: str, params: Json) -> None:
        message = jsonrpc.notification(method, {**params, "_meta": jsonrpc.meta_of(params) | tag})
        if early is None:
            stream.notify(message)
        elif message not in early[:100]:
            early.append(message)

    session.streams.append(stream)
    try:
        async with trio.open_nursery() as nursery:
            honoured = await server.subscriptions.listen(request, wanted, nursery, announce)
            stream.streams, held_back, early = True, early or [], None
            announce("notifications/subscriptions/acknowledged", {"notifications": honoured})
            for message in held_back:
                stream.notify(message)
            await server.wait_until_closing(request.principal)
            nursery.cancel_scope.cancel()
    finally:
        server.sessions.end(session)
    return 200, jsonrpc.encode_response(request.id, modern.stamp({"_meta": tag}))


async def _post_legacy(
    server: McpServer, exchange: Exchange, principal: Principal, body: Any, buffers: Buffers
) -> None:
    opening = isinstance(body, dict) and body.get("method") == "initialize" and "id" in body
    session = None if opening else await _find_session(server, exchange, principal)
    posted = common.LegacyPost(server, principal, session, exchange.headers, buffers)
    batches.check_legacy(body, posted.revision)
    if opening:
        await _initialize(server, exchange, principal, body, buffers)
        return

    call = resumption.ResumableCall(server, principal, session, jsonrpc.id_of(body)) if session else None

    async def work(stream: EventStream) -> Answer:
        if call:
            call.stream = stream
        reply = await posted.answer(body, call or stream)
        if reply is None and not stream.begun and isinstance(body, dict) and jsonrpc.is_request(body):
            stream.put(sse.COMMENT)  # a cancelled request gets a stream that ends without a response
        return 200, reply

    await _reply(server, exchange, buffers, work, leaving_cancels=False, call=call)


async def _initialize(
    server: McpServer, exchange: Exchange, principal: Principal, message: Json, buffers: Buffers
) -> None:
    session = server.sessions.open(principal.id)

    async def work(stream: EventStream) -> Answer:
        reply = await common.LegacyPost(server, principal, session, exchange.headers, buffers).answer(
            message, stream
        )
        if session.initialized:
            exchange.response_headers.append(
                (b"mcp-session-id", server.shared_sessions.publish(session).encode())
            )
        else:
            server.sessions.end(session)
        return 200, reply

    await _reply(server, exchange, buffers, work, leaving_cancels=False)


async def _reply(
    server: McpServer,
    exchange: Exchange,
    buffers: Buffers,
    work: Callable[[EventStream], Awaitable[Answer]],
    *,
    leaving_cancels: bool,
    call: resumption.ResumableCall | None = None,
) -> None:
    """Answer with plain JSON, unless `work` has something to say first, or the client takes only events."""
    status, reply, accepts = 200, None, exchange.accepts
    try:
        async with trio.open_nursery() as nursery:
            stream = EventStream(
                exchange, nursery, server.budgets.replies, buffers.reply.caller, streams=accepts.events
            )

            async def watch() -> None:
                await stream.watch(call.keep_alive if call else None)
                if leaving_cancels:
                    nursery.cancel_scope.cancel()

            exchange.disconnect_signal.set_callback(lambda: nursery.start_soon(watch))
            try:
                status, reply = await work(stream)
            finally:
                exchange.disconnect_signal.set_callback(None)
            if call and call.log:
                call.log.end(reply)
                reply = None
                buffers.reply.set(0)
            # A stream's status is always 200, so an error with another stays JSON.
            elif reply and (stream.begun or (status == 200 and not accepts.json)):
                stream.send(reply)
                reply = None  # the stream now holds and counts a copy
                buffers.reply.set(0)
            stream.streams = False
            if nursery.child_tasks:
                nursery.cancel_scope.cancel()
    finally:
        if call and call.log:
            await call.keep(call.log)
    if stream.begun:
        await stream.finish()
    elif not stream.gone.is_set():
        await exchange.respond(status if reply else 202, reply or b"")


async def _find_session(server: McpServer, exchange: Exchange, principal: Principal) -> ClientSession | None:
    if (session_id := exchange.headers.get("mcp-session-id")) is None:
        return None
    session = await server.shared_sessions.find(session_id, principal.id)
    if session.inbox is not None:
        raise session_not_found()
    return session


async def _required_session(server: McpServer, exchange: Exchange, principal: Principal) -> ClientSession:
    version = exchange.headers.get("mcp-protocol-version", revisions.ASSUMED)
    if version not in revisions.SUPPORTED:
        raise modern.unsupported_version(version)
    session = None if version == revisions.MODERN else await _find_session(server, exchange, principal)
    if session is None:
        text = f"{exchange.method} needs an Mcp-Session-Id. Clients of HTTP+SSE connect to /mcp/sse."
        raise exchange.wrong_method(("POST",), text)
    return session


async def get(server: McpServer, exchange: Exchange, principal: Principal) -> None:
    session = await _required_session(server, exchange, principal)
    if last := EventId.parse(exchange.headers.get("last-event-id", "")):
        await resumption.resume(server, exchange, principal, session, last)
        return
    with_ids = session.revision >= revisions.FIRST_WITH_PRIMING
    async with common.session_stream(server, exchange, principal, session, with_ids=with_ids) as stream:
        stream.put(sse.COMMENT)
        await server.wait_until_closing(principal, session.ended, stream.gone)


async def delete(server: McpServer, exchange: Exchange, principal: Principal) -> None:
    await server.shared_sessions.end(await _required_session(server, exchange, principal))
    await exchange.respond(200)
