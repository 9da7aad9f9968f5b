"""An upstream's `requestState` on its way through, between a modern client and a modern server."""

from gateway.calls.request import Request
from gateway.errors import RpcError
from gateway.protocol import jsonrpc, translate
from gateway.protocol.jsonrpc import Json
from gateway.sign_in import sealed
from gateway.store.encryption import Sealer

_PREFIX = "relayed."
LIFETIME_SECS = 3600  # of each round: time for a person to fill in a form, or to sign in somewhere


def invalid_state() -> RpcError:
    return RpcError(
        jsonrpc.INVALID_PARAMS, "requestState is invalid, used or expired; begin the request again"
    )


class RequestStateCodec:
    """Seals an upstream's state to one principal and tool, since the upstream cannot tell callers apart."""

    def __init__(self, sealer: Sealer) -> None:
        self._sealer = sealer

    def wrap(self, request: Request, subject: str, result: Json) -> Json:
        if not isinstance(state := result.get("requestState"), str):
            return result
        packed = sealed.pack(self._sealer, _context(request, subject), state, LIFETIME_SECS)
        return {**result, "requestState": _PREFIX + packed}

    def continuation(self, request: Request, subject: str) -> Json:
        state, answers = (
            request.params.get("requestState"),
            translate.answers_for_upstream(request.params.get("inputResponses")),
        )
        continuation = {} if answers is None else {"inputResponses": answers}
        if state is not None:
            continuation["requestState"] = self._open(state, _context(request, subject))
        return continuation

    def _open(self, state: object, context: str) -> str:
        if isinstance(state, str) and state.startswith(_PREFIX):
            opened = sealed.unpack(self._sealer, context, state.removeprefix(_PREFIX))
            if isinstance(opened, str):
                return opened
        raise invalid_state()


def _context(request: Request, subject: str) -> str:
    return f"relayed/{request.principal.id}/{subject!a}"
