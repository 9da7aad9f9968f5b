"""What every store function may rely on, on either engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from gateway.errors import StateError
from gateway.store import audit, meta
from gateway.store.db import Database


async def test_writers_of_several_processes_take_turns(state, database):
    def count(db):
        meta.put(db, "count", str(int(meta.get(db, "count") or 0) + 1))

    with Database(state) as other:
        async with trio.open_nursery() as nursery:
            for each in [database, other] * 30:
                nursery.start_soon(each.write, count)
    assert await database.read(meta.get, "count") == "60"


def test_nodes_may_start_at_once_on_an_empty_database(state):
    def start(_):
        with Database(state) as database:
            database.transact(meta.bump_change_counter)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    with Database(state) as database:
        assert database.query(lambda db: db.execute("SELECT counter FROM changes").fetchall()) == [(4,)]


def test_a_read_is_one_snapshot_and_cannot_write(database):
    def read_twice(db):
        before = meta.change_counter(db)
        database.transact(meta.bump_change_counter)
        return before, meta.change_counter(db)

    assert database.query(read_twice) == (0, 0)
    with pytest.raises(StateError, match=r"read-?only"):
        database.query(meta.bump_change_counter)
    assert database.query(meta.change_counter) == 1


def test_an_operation_that_raises_leaves_nothing(database):
    def fail(db):
        meta.bump_change_counter(db)
        raise KeyError

    with pytest.raises(KeyError):
        database.transact(fail)
    assert database.transact(meta.change_counter) == 0


def test_any_text_can_be_written_and_looked_up(database):
    plain = ["é😀", "100% ? %s $1", "'; DROP TABLE calls; --", "\\' \\"]
    texts = [*plain, "a\0b", "a\0c", "a\ud800", "a\udfff"]
    calls = [audit.CallRecord(1.5, text, text, text, text, "ok", 1, 2, 3, None, None) for text in texts]
    database.transact(audit.append, calls)
    insert = "INSERT INTO meta (name, value) VALUES (?, ?)"
    database.transact(lambda db: db.executemany(insert, [(text, str(n)) for n, text in enumerate(texts)]))
    for number, text in enumerate(texts):
        [(found, call)] = database.query(audit.calls, {"tool": text}, 10)
        assert found == number + 1
        assert text not in plain or call == calls[number]
        assert database.query(meta.get, text) == str(number)
