"""Tools, results and errors on their way between revisions. Fields that we do not know pass unchanged."""

from typing import Any

from gateway.errors import CallFailure, RpcError
from gateway.protocol import client_requests, jsonrpc, modern, revisions, tasks
from gateway.protocol.jsonrpc import Json

_HOP_FIELDS = ("resultType", "ttlMs", "cacheScope")
RESOURCE_NOT_FOUND = -32002
URL_ELICITATION_REQUIRED = -32042
UNTRUSTED = "gateway/untrusted"  # the `_meta` key of a result that holds a third party's text
_URL_KEY_PREFIX = "gateway-page-"


def foreign_meta(holder: Json) -> Json:
    """The end-to-end `_meta` keys, without those that apply to one hop."""
    return {
        key: value
        for key, value in jsonrpc.meta_of(holder).items()
        if not key.startswith((modern.PREFIX, "gateway/")) and key != "progressToken"
    }


def neutral_result(result: Json) -> Json:
    """An upstream's result without its revision-specific fields or `_meta` keys reserved for the gateway."""
    neutral = {key: value for key, value in result.items() if key not in _HOP_FIELDS and key != "_meta"}
    if neutral.get("isError", False) is None:  # the TypeScript SDK would refuse the result
        del neutral["isError"]
    if meta := foreign_meta(result):
        neutral["_meta"] = meta
    return neutral


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def json_block(value: Any) -> Json:
    return text_block(jsonrpc.encode(value).decode())


def failure_result(failure: CallFailure) -> Json:
    detail: Json = {"code": failure.code}
    if failure.retry_after_secs is not None:
        detail["retry_after_secs"] = failure.retry_after_secs
    if failure.url:
        detail["url"] = failure.url
    return {"content": [text_block(str(failure))], "isError": True, "_meta": {"gateway/error": detail}}


def tool_result_for(revision: str, result: Json) -> Json:
    if revision == revisions.MODERN:
        return result
    if not jsonrpc.is_object(result.get("structuredContent", {})):
        result = dict(result)
        value = result.pop("structuredContent")
        if value is not None and not result["content"]:
            result["content"] = [json_block(value)]
    if revision < revisions.FIRST_WITH_LINKS:
        result = {**result, "content": [block_for(revision, block) for block in result["content"]]}
    return result


def block_for(revision: str, block: Any) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "resource_link" and revision < revisions.FIRST_WITH_LINKS:
        return json_block(block)
    if kind == "audio" and revision < revisions.FIRST_WITH_AUDIO:
        return text_block(f"[Audio left out: protocol revision {revision} cannot carry it]")
    return block


def tool_for(is_modern: bool, tool: Json) -> Json:
    if is_modern:
        return {key: value for key, value in tool.items() if key != "execution"}
    if tasks.legacy_support(tool) == "required":  # the gateway waits for the task, so its caller need not
        tool = {**tool, "execution": {**tool["execution"], "taskSupport": "forbidden"}}
    # Some legacy clients refuse the whole list over one boolean property or non-object output schema.
    tool = {**tool, "inputSchema": _without_boolean_properties(tool["inputSchema"])}
    if "outputSchema" in tool:
        if tool["outputSchema"].get("type") == "object":
            tool["outputSchema"] = _without_boolean_properties(tool["outputSchema"])
        else:
            del tool["outputSchema"]
    return tool


def _without_boolean_properties(schema: Json) -> Json:
    properties = schema.get("properties", {})
    if not any(isinstance(child, bool) for child in properties.values()):
        return schema
    equivalent: dict[bool, Json] = {True: {}, False: {"not": {}}}
    rewritten = {name: equivalent[s] if isinstance(s, bool) else s for name, s in properties.items()}
    return {**schema, "properties": rewritten}


def error_for(revision: str, error: RpcError) -> RpcError:
    """An upstream's error under a code that the caller's revision allows."""
    if revision != revisions.MODERN or error.status != 200:  # any other status marks an error of our own
        return error
    if error.code == RESOURCE_NOT_FOUND:
        return RpcError(jsonrpc.INVALID_PARAMS, error.message, error.data)
    if -32099 <= error.code <= -32020:
        return RpcError(jsonrpc.INTERNAL_ERROR, error.message, error.data)
    return error


def as_input_request(error: RpcError, capabilities: Json) -> Json | None:
    """Convert a legacy server's URL-elicitation-required error to an `input_required` result."""
    elicitations = (
        error.data.get("elicitations")
        if error.code == URL_ELICITATION_REQUIRED and isinstance(error.data, dict)
        else None
    )
    if not isinstance(elicitations, list) or not elicitations:
        return None
    if not all(
        isinstance(elicitation, dict)
        and client_requests.can_be_asked(capabilities, client_requests.ELICIT, elicitation)
        for elicitation in elicitations
    ):
        return None
    params = (
        client_requests.params_for(revisions.MODERN, client_requests.ELICIT, elicitation)
        for elicitation in elicitations
    )
    asked = {
        f"{_URL_KEY_PREFIX}{n}": {"method": client_requests.ELICIT, "params": elicitation}
        for n, elicitation in enumerate(params, 1)
    }
    return {"resultType": "input_required", "inputRequests": asked}


def url_elicitation_answer(params: Json) -> bool | None:
    """Whether a request answers `as_input_request` with a yes. None if it is no answer to that."""
    answers = params.get("inputResponses")
    actions = [
        answer.get("action")
        for key, answer in (answers.items() if isinstance(answers, dict) else ())
        if key.startswith(_URL_KEY_PREFIX) and isinstance(answer, dict)
    ]
    return all(action == "accept" for action in actions) if actions else None


def answers_for_upstream(answers: Any) -> Any:
    """`inputResponses` without the answers to `as_input_request`, which no upstream asked for. None if empty."""
    if not isinstance(answers, dict) or not any(key.startswith(_URL_KEY_PREFIX) for key in answers):
        return answers
    return {key: answer for key, answer in answers.items() if not key.startswith(_URL_KEY_PREFIX)} or None
