"""The last steps of a call that ran as a task. Its labels wait until a `tasks/get` delivers it."""

from dataclasses import replace

from gateway.calls.encoding import encode_tool_outcome
from gateway.calls.outcome import Outcome
from gateway.calls.pipeline import CallPipeline
from gateway.calls.request import Request
from gateway.calls.tasks.task import Ending
from gateway.errors import RpcError
from gateway.protocol import jsonrpc, translate


async def conclude(pipeline: CallPipeline, request: Request, outcome: Outcome | RpcError) -> Ending:
    """Apply the budget to what `CallPipeline.send` gave, encode it, and complete the audit entry."""
    if isinstance(outcome, RpcError):
        request.audit.outcome = "rpc_error"
        return _failed(
            translate.error_for(request.revision, await pipeline.budget.apply_to_error(request, outcome))
        )
    if outcome.task:
        request.audit.outcome = "cancelled"
        return Ending("cancelled")
    if budget := pipeline.budget.of(request):
        outcome = await pipeline.budget.apply(request, outcome, budget)
    encoded = encode_tool_outcome(replace(request, task=None), outcome, pipeline.fleet)
    return Ending("completed", request.conclude(outcome, encoded).encoded)


def fail(request: Request, refusal: Outcome) -> Ending:
    """For a call that the gateway gave up. The error holds what the refusal's result would."""
    result = refusal.tagged_result()
    ending = _failed(RpcError(jsonrpc.INTERNAL_ERROR, result["content"][0]["text"], result["_meta"]))
    request.conclude(refusal, ending.content)
    return ending


def _failed(error: RpcError) -> Ending:
    return Ending("failed", jsonrpc.encode(jsonrpc.error_response(None, error)["error"]))
