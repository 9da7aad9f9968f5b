"""What supervisors and load balancers ask, with no key."""

from collections.abc import Callable

from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.service.core import Core
from gateway.web.exchange import Exchange

Probe = Callable[[Core], tuple[int, Json]]


def _alive(core: Core) -> tuple[int, Json]:
    return 200, {"status": "ok"}


def _ready(core: Core) -> tuple[int, Json]:
    if core.draining.is_set():
        return 503, {"status": "draining"}
    if core.out_of_touch:
        return 503, {"status": "state unreachable"}
    if not core.fleet.ready.is_set():
        return 503, {"status": "starting"}
    return 200, {"status": "ready", "config": "reload failed" if core.configurator.failure else "current"}


BY_PATH: dict[str, Probe] = {"/healthz": _alive, "/readyz": _ready}


async def answer(probe: Probe, core: Core, exchange: Exchange) -> None:
    if exchange.method not in ("GET", "HEAD"):
        raise exchange.wrong_method(("GET", "HEAD"))
    status, body = probe(core)
    await exchange.respond(status, jsonrpc.encode(body))
