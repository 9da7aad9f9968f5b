"""Who is taken for alive."""

from contextlib import closing

from gateway.cluster.membership import Membership
from gateway.store.db import Database
from gateway.store.leases import Lease


async def test_a_busy_worker_still_finds_its_state_and_a_new_worker(tmp_path, mock_clock):
    file = tmp_path / "gateway.db"
    with Database(file) as database, closing(Lease("busy", file)) as busy, closing(Lease("new", file)) as new:
        await database.write(busy.enter)
        members = Membership(database, busy, shared=True)
        await database.write(new.enter)
        mock_clock.jump(5)
        assert members.db_unreachable_secs == 0
        assert await members.lives("new")
