"""Task rows, on both databases."""

from gateway.store import tasks
from gateway.store.tasks import Quotas, TaskRow

QUOTAS = Quotas(working_per_owner=2, bytes_per_owner=30, bytes_in_all=50)


def test_a_task_ends_once_and_only_finished_ones_make_room(database):
    def add(name, at, size=10):
        row = TaskRow(name, name[0], "working", None, "apr_1", at, at, 100, size, "sealed")
        return database.transact(tasks.add, row, "arguments", QUOTAS) and row

    def end(row, ending="result"):
        return database.transact(tasks.end, row._replace(state="completed"), ending, QUOTAS)

    def kept():
        return [
            row[0] for row in database.query(lambda db: list(db.execute("SELECT id FROM tasks ORDER BY id")))
        ]

    first, second = add("a1", 1), add("a2", 2)
    assert not add("a3", 3) and not add("b0", 3, size=31)
    assert database.query(tasks.get, "a1", "a", 99) == first
    assert database.query(tasks.get, "a1", "b", 99) is database.query(tasks.get, "a1", "a", 100) is None
    assert end(second) and not end(second, "another")
    assert database.query(tasks.sealed_content, "a2", has_ended=True) == "result"
    assert database.query(tasks.sealed_content, "a2", has_ended=False) is None
    assert database.query(tasks.waiting_for, "a", "apr_1", 4) == [first]

    assert end(add("a3", 3)) and end(add("a4", 4))
    assert kept() == ["a1", "a3", "a4"]
    assert end(add("b1", 5)) and add("c1", 6) and add("d1", 7)
    assert kept() == ["a1", "a4", "b1", "c1", "d1"]
    assert not add("e1", 8, size=21)
    database.transact(tasks.prune, 100)
    assert kept() == []
