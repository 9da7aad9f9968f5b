"""Hypercorn on trio, as it comes, with an app that answers a call itself and checks nothing."""

import json
import sys

import trio
from hypercorn.config import Config
from hypercorn.trio import serve


async def app(scope, receive, send) -> None:
    while scope["type"] == "lifespan":
        await send({"type": f"{(await receive())['type']}.complete"})
    body, event = b"", {"more_body": True}
    while event.get("more_body"):
        event = await receive()
        body += event.get("body", b"")
    if event["type"] == "http.disconnect":
        return
    call = json.loads(body)
    result = {"content": [{"type": "text", "text": call["params"]["arguments"]["text"]}]}
    reply = json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


if __name__ == "__main__":
    trio.run(serve, app, Config.from_mapping(bind=f"127.0.0.1:{sys.argv[1]}", keep_alive_max_requests=2**62))
