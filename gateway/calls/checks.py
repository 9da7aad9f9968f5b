"""The client of an outside check: one signed POST, and the verdict in its answer."""

import logging
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import trio

from gateway import logs
from gateway.calls.approvals.webhook_post import signed_headers
from gateway.config.model import KIB, Check
from gateway.errors import UpstreamFailure
from gateway.net.http_client import HttpPool, Url, bad_response
from gateway.net.proxy import ProxySetting
from gateway.observability import spans
from gateway.offload import large_json, pool
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json

log = logging.getLogger("gateway")

_MAX_REASON_LENGTH = 500
# An answer may take this much more than the request, times the growth that a replacement is allowed.
_SPARE_BYTES = 256 * KIB
_GROWTH = 3
_ACTIONS = {"arguments": ("allow", "deny", "approve", "replace"), "result": ("allow", "deny", "replace")}


class Verdict(NamedTuple):
    """A check's answer. `failed` stands for no usable answer."""

    action: Literal["allow", "deny", "approve", "replace", "failed"]
    reason: str = ""
    replacement: Any = None  # an object, if the action is `replace`


class OutsideCheck:
    """One entry of `checks`, with its connections."""

    def __init__(self, name: str, settings: Check, proxy: ProxySetting) -> None:
        self.name = name
        self.settings = settings
        self.proxy = proxy
        self._url = Url(settings.url.get_secret_value())
        self.pool = HttpPool(self._url, settings.ca_file, proxy)

    async def ask(self, owner: Hashable, question: Json, listed_in: str | None = None) -> Verdict:
        """`listed_in` names the member that must be a list in a replacement."""
        stage = question["stage"]
        with spans.child(f"check {self.name}", {"gateway.check.stage": stage}, client=True) as span:
            try:
                answer = await self._post(jsonrpc.encode(question), span.context())
                verdict = _verdict(stage, await _parse(owner, answer), listed_in)
            except UpstreamFailure as failure:
                log.warning("a call is denied, since the check %s %s", self.name, failure)
                span.set({"error.type": failure.code})
                return Verdict("failed")
            span.set({"gateway.check.action": verdict.action})
            return verdict

    async def _post(self, body: bytes, trace: dict[str, str]) -> bytes:
        headers = signed_headers(self._url, self.settings.secret, body) | trace
        limit, secs = _SPARE_BYTES + _GROWTH * len(body), self.settings.timeout_secs
        with trio.move_on_after(secs):
            async with self.pool.request("POST", self._url, headers, body) as reply:
                if not 200 <= reply.status < 300:
                    raise bad_response(f"answered HTTP {reply.status}")
                if len(answer := await reply.read(limit)) > limit:
                    raise bad_response(f"sent more than {limit} bytes")
                return answer
        raise UpstreamFailure("timeout", f"did not answer in {secs:g} s", may_have_run=True)


async def _parse(owner: Hashable, answer: bytes) -> Json:
    """As a message's parts are, so that a replacement keeps its exact numbers and a large one is folded."""
    try:
        value = await large_json.decode_message(owner, answer)
        if isinstance(value, dict) and value.get("action") == "replace" and "arguments" in value:
            wrapped = b'{"params":%b}' % answer.removeprefix(b"\xef\xbb\xbf")
            value["arguments"] = (await large_json.decode_message(owner, wrapped))["params"]["arguments"]
    except (ValueError, pool.JobFailed):
        raise bad_response("sent an answer that cannot be read as JSON") from None
    return value if isinstance(value, dict) else {}


def _verdict(stage: str, answer: Json, listed_in: str | None) -> Verdict:
    action, reason, replacement = answer.get("action"), answer.get("reason"), answer.get(stage)
    if action not in _ACTIONS[stage]:
        raise bad_response(f"gave no `action` among {', '.join(_ACTIONS[stage])}")
    if action == "replace" and not isinstance(replacement, dict):
        raise bad_response(f"answered `replace` with no object in `{stage}`")
    if action == "replace" and listed_in and not isinstance(answer[stage].get(listed_in), list):
        raise bad_response(f"answered `replace` with no list in `{stage}.{listed_in}`")
    reason = logs.printable(reason[:_MAX_REASON_LENGTH]) if isinstance(reason, str) else ""
    return Verdict(action, reason, replacement)
