"""Serves the sample upstreams and the sample provider on a free loopback port."""

from contextlib import suppress
from urllib.parse import parse_qsl

import trio

from gateway.config.model import MIB, Address, Limits
from gateway.demo import mcp_server, provider
from gateway.demo.rest_api import Helpdesk
from gateway.observability.metrics import Metrics
from gateway.protocol import jsonrpc
from gateway.web.http.exchange import ClientGone, Exchange, Receive, Scope, Send
from gateway.web.http.server import WebServer


async def serve(gateway_url: str, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED) -> None:
    server = WebServer(None, Limits(), Metrics())
    url = server.listen(Address(host="127.0.0.1", port=0))
    helpdesk, accounts = Helpdesk(), provider.SampleProvider(url, gateway_url)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        with suppress(ClientGone):
            body = await exchange.read_body(16 * MIB)
            if scope["path"].startswith(provider.PATH):
                params = dict(parse_qsl((body or scope["query_string"]).decode("latin-1")))
                reply = accounts.answer(scope["path"], params)
                headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
                await exchange.begin(reply.status, headers)
                await exchange.write(reply.body, last=True)
                return
            try:
                if scope["path"].startswith("/tickets"):
                    status, answer = helpdesk.answer(exchange.method, scope["path"], body)
                else:
                    status, answer = 200, mcp_server.answer(jsonrpc.decode(body))
            except ValueError:
                status, answer = 400, {"error": "The body is not JSON"}
            await exchange.respond(status, jsonrpc.encode(answer))

    task_status.started(url)
    await server.serve(app)
