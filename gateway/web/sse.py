"""The HTTP+SSE transport: a client posts its messages, and every reply comes on its one stream."""

from typing import Any
from urllib.parse import parse_qs

import trio

from gateway.errors import RpcError
from gateway.protocol import jsonrpc, sse
from gateway.service.core import Core
from gateway.service.keyring import Caller
from gateway.service.sessions import session_not_found
from gateway.web import messages
from gateway.web.exchange import Exchange

MESSAGES_PATH = "/mcp/messages"


async def connect(core: Core, exchange: Exchange, caller: Caller) -> None:
    session = core.sessions.open(caller.id)
    try:
        async with (
            messages.session_stream(core, exchange, caller, session) as stream,
            trio.open_nursery() as nursery,
        ):

            async def end_with_stream() -> None:
                await stream.gone.wait()
                core.sessions.end(session)

            async def answer(body: Any, headers: dict[str, str]) -> None:
                current = core.keyring.refreshed(caller)
                if reply := await messages.LegacyConversation(core, current, session, headers).answer(
                    body, stream
                ):
                    stream.send(reply)

            nursery.start_soon(end_with_stream)
            # At shutdown, leaving this nursery waits for the requests in flight.
            async with trio.open_nursery() as requests:
                session.inbox = lambda body, headers: requests.start_soon(answer, body, headers)
                stream.put(sse.encode_event(f"{MESSAGES_PATH}?session_id={session.id}".encode(), b"endpoint"))
                await messages.until_closing(core, caller, session.ended)
                session.inbox = None
            nursery.cancel_scope.cancel()
    finally:
        core.sessions.end(session)


async def post(core: Core, exchange: Exchange, caller: Caller) -> None:
    body = await messages.read_json(core, exchange)
    try:
        session_id = parse_qs(exchange.scope["query_string"].decode("latin-1")).get("session_id", [""])[0]
        session = core.sessions.find(session_id, caller.id)
        messages.check_legacy(body, session.revision)
        if session.inbox is None:
            raise session_not_found()
    except RpcError as error:
        await exchange.refuse(error, jsonrpc.id_of(body))
        return
    session.inbox(body, exchange.headers)
    await exchange.respond(202)
