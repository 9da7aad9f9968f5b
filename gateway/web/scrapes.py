"""Gathers the metrics of a node's workers, since a scrape reaches only one of them."""

from contextlib import suppress

import trio

from gateway.protocol.jsonrpc import Json
from gateway.service.cluster.mail import Conversation, Undelivered
from gateway.service.core import Core
from gateway.service.worker import this_worker

_PATIENCE_SECS = 2


def answer_siblings(core: Core) -> None:
    worker = this_worker.get()

    async def report(content: Json, _: Conversation) -> Json:
        if worker is None or worker.node != content["node"]:
            return {"families": []}
        from gateway.web import prometheus

        return {"families": prometheus.families_of(core, worker.number)}

    core.mail.services["metrics"] = report


async def scrape(core: Core) -> bytes:
    """Each worker has its own series, so one that does not answer leaves a gap and no false reset."""
    from gateway.web import prometheus

    if (worker := this_worker.get()) is None:
        return prometheus.render(core)
    families, question = prometheus.families_of(core, worker.number), {"node": worker.node}

    async def ask(process: str) -> None:
        with suppress(Undelivered):
            reply = await core.mail.ask(core.mail.conversation_with(process), "metrics", question)
            families.extend(reply["families"])

    with trio.move_on_after(_PATIENCE_SECS):
        async with trio.open_nursery() as nursery:
            for process in core.members.living - {core.members.process}:
                nursery.start_soon(ask, process)
    return prometheus.render_together(families)
