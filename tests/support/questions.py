"""Servers that ask their caller something, and callers that answer, in either era."""

import json

import trio

from tests.support import wire
from tests.support.gateways import KEY
from tests.support.waiting import eventually

EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": True}}
METHODS = ("elicitation/create", "sampling/createMessage", "roots/list")


async def ask_in_turn(call):
    """Asks each of the `methods` about the `topic`, a round each, and returns the answers as JSON text."""
    methods, params = call.arguments.get("methods", METHODS), {"message": call.arguments.get("topic", "")}
    if wire.VERSION not in call.meta:
        responses = [await call.ask(method, params) for method in methods]
        return wire.text_result(json.dumps([r.get("result", "refused") for r in responses]))
    answers = json.loads(call.params.get("requestState", "[]"))
    answers += call.params.get("inputResponses", {}).values()
    if len(answers) == len(methods):
        return wire.text_result(json.dumps(answers))
    question = {"method": methods[len(answers)], "params": params}
    return {
        "resultType": "input_required",
        "inputRequests": {"q": question},
        "requestState": json.dumps(answers),
    }


class Answerer:
    """A caller that accepts everything and signs its answers. `asked` holds the questions."""

    def __init__(self, client, name, capabilities):
        self.client = client
        self.asked = []
        self.answer = {"action": "accept", "content": {"by": name}}
        self._capabilities = capabilities

    @classmethod
    async def connect(cls, gateway, kind, name="alice", key=KEY, path="/mcp", capabilities=EVERYTHING):
        handshake = {} if kind == "modern" else {"capabilities": capabilities}
        return cls(await gateway.connect(kind, key, path=path, **handshake), name, capabilities)

    async def round(self, params, previous=None):
        """One request of a modern caller, which answers the previous result. Returns the response."""
        params = params | {"_meta": {wire.CAPABILITIES: self._capabilities}}
        if previous:
            self.asked += previous["inputRequests"].values()
            params["inputResponses"] = dict.fromkeys(previous["inputRequests"], self.answer)
            params |= {key: previous[key] for key in previous.keys() & {"requestState"}}
        return await self.client.request("tools/call", params)

    async def call(self, name, **arguments):
        params = {"name": name, "arguments": arguments}
        if hasattr(self.client, "session_id"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._answer_requests)
                result = await self.client.result("tools/call", params)
                nursery.cancel_scope.cancel()
            return result
        result = None
        while result is None or result["resultType"] == "input_required":
            response = await self.round(params, result)
            assert "result" in response, response
            result = response["result"]
        return result

    async def _answer_requests(self):
        def unanswered():
            return [m for m in self.client.notifications if "id" in m and m not in self.asked]

        while True:
            for question in await eventually(unanswered):
                self.asked.append(question)
                await self.client.post({"jsonrpc": "2.0", "id": question["id"], "result": self.answer})
