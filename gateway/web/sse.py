"""The HTTP+SSE transport: a client posts its messages, and every reply comes on its one stream."""

from typing import Any
from urllib.parse import parse_qs

import trio

from gateway.errors import RpcError
from gateway.protocol import jsonrpc, sse
from gateway.protocol.jsonrpc import Json
from gateway.service.cluster.mail import Conversation
from gateway.service.core import Core
from gateway.service.keyring import Caller
from gateway.service.sessions import session_not_found
from gateway.web import messages
from gateway.web.exchange import Exchange

MESSAGES_PATH = "/mcp/messages"


async def connect(core: Core, exchange: Exchange, caller: Caller) -> None:
    session = core.sessions.open(caller.id, core.roaming.new_stream_id())
    try:
        async with (
            messages.session_stream(core, exchange, caller, session) as stream,
            trio.open_nursery() as nursery,
        ):

            async def end_with_stream() -> None:
                await stream.gone.wait()
                core.sessions.end(session)

            async def answer(body: Any, sender: Caller, headers: dict[str, str]) -> None:
                if reply := await messages.LegacyConversation(core, sender, session, headers).answer(
                    body, stream
                ):
                    stream.send(reply)

            nursery.start_soon(end_with_stream)
            # At shutdown, leaving this nursery waits for the requests in flight.
            async with trio.open_nursery() as requests:
                session.inbox = lambda *posted: requests.start_soon(answer, *posted)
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
        if not await core.roaming.post_to_stream(session_id, body, exchange.headers):
            _deliver(core, session_id, body, caller, exchange.headers)
    except RpcError as error:
        await exchange.refuse(error, jsonrpc.id_of(body))
        return
    await exchange.respond(202)


async def take_passed_on(core: Core, posted: Json, _: Conversation) -> Json:
    """A message that was posted to another process, for a stream that this one holds."""
    try:
        _deliver(
            core,
            posted["session"],
            posted["body"],
            await core.caller_of(posted["headers"]),
            posted["headers"],
        )
    except RpcError as error:
        return {"code": error.code, "message": error.message, "status": error.status}
    return {}


def _deliver(core: Core, session_id: str, body: Any, caller: Caller, headers: dict[str, str]) -> None:
    session = core.sessions.find(session_id, caller.id)
    messages.check_legacy(body, session.revision)
    if session.inbox is None:
        raise session_not_found()
    session.inbox(body, caller, headers)
