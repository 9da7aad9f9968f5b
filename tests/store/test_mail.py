"""Letters between the processes on one state."""

from contextlib import closing

import trio

from gateway.service.cluster.mail import Mail
from gateway.service.cluster.members import Members
from gateway.store import shared
from gateway.store.presence import Presence
from gateway.store.sealing import Sealer


async def test_a_letter_is_sent_once_however_soon_its_process_stops(database):
    sealer, sent = Sealer("master-key-0123456789abcdef", "salt"), []
    with closing(Presence("leaving", database.file)) as presence:
        for turns in range(20):
            mail = Mail(database, sealer, Members(database, presence, shared=True))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(mail.run)
                sent.append(mail.post("staying", {"type": "end", "id": str(turns), "content": {}}))
                for _ in range(turns):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
    _, letters = database.query(shared.letters_after, "staying", 0)
    assert [sealed for _, _, sealed in letters] == sent
