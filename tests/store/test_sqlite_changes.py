"""A process that waits for messages sleeps until the file is written to."""

import sys

import pytest
import trio

from gateway.store import meta
from gateway.store.db import Database
from tests.support.waiting import TIMEOUT_SECS


@pytest.mark.skipif(sys.platform != "linux", reason="it needs inotify")
async def test_only_a_write_ends_the_wait_and_none_is_missed(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.store.sqlite_changes._LONGEST_REST_SECS", 1000)
    monkeypatch.setattr("gateway.store.sqlite_changes._SETTLE_SECS", 0.02)
    path = tmp_path / "state.db"
    with Database(path) as database, Database(path) as other, trio.fail_after(TIMEOUT_SECS):
        for writer in (other, database):
            for _ in range(3):  # it polls for a while, at first and after a write
                with trio.move_on_after(0.1) as quiet:
                    await database.wait_for_notification(eager=False)
            assert quiet.cancelled_caught
            await writer.write(meta.put, "name", str(id(writer)))
            await database.wait_for_notification(eager=False)
