import sqlite3
from contextlib import closing

import pytest

from gateway.errors import StateError
from gateway.store import meta, revisions, schema, sealing
from gateway.store.db import Database

PHRASE = {"GATEWAY_MASTER_KEY": "a phrase that is long enough"}


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "state.db") as opened:
        yield opened


def sealer_of(database, environ):
    return database.transact(sealing.open_sealer, database.path, environ)


def test_a_new_state_and_its_key_are_private(database):
    sealer_of(database, {})
    assert {
        path.name: path.stat().st_mode & 0o777 for path in database.path.parent.iterdir()
    } == dict.fromkeys(["state.db", "state.db-wal", "state.db-shm", "state.db.key"], 0o600)


def test_migrations_run_in_order_and_keep_the_data(database):
    database.transact(meta.put, "trail", "old")

    def step(name):
        return lambda db: meta.put(db, "trail", f"{meta.get(db, 'trail')} {name}")

    steps = [*schema.MIGRATIONS, step("second"), step("third")]
    database.transact(schema.upgrade, steps)
    database.transact(schema.upgrade, steps)
    assert database.query(meta.get, "trail") == "old second third"
    with pytest.raises(StateError, match="from a newer release"):
        Database(database.path)


def test_a_failed_migration_leaves_the_old_version_whole(database):
    steps = [*schema.MIGRATIONS, lambda db: db.execute("DROP TABLE meta"), lambda db: db.execute("nonsense")]
    with pytest.raises(StateError):
        database.transact(schema.upgrade, steps)
    with Database(database.path) as reopened:
        assert reopened.query(meta.get, "anything") is None


def test_another_programs_database_is_left_alone(tmp_path):
    path = tmp_path / "theirs.db"
    with closing(sqlite3.connect(path)) as theirs:
        theirs.execute("CREATE TABLE invoices (total)")
    before = path.read_bytes()
    with pytest.raises(StateError, match="another program's"):
        Database(path)
    assert path.read_bytes() == before


def test_only_the_first_master_key_opens_the_state(database):
    sealed = sealer_of(database, PHRASE).seal(b"secret", "here")
    assert sealer_of(database, PHRASE).open(sealed, "here") == b"secret"
    with pytest.raises(StateError, match="damaged"):
        sealer_of(database, PHRASE).open(sealed, "elsewhere")
    with pytest.raises(StateError, match="not the one that sealed"):
        sealer_of(database, {"GATEWAY_MASTER_KEY": "another phrase, just as long"})
    with pytest.raises(StateError, match="its key is missing"):
        sealer_of(database, {})
    assert not sealing.key_file_for(database.path).exists()


def test_a_revision_is_added_only_for_a_change_and_is_sealed(database):
    sealer = sealer_of(database, PHRASE)
    contents = [{"token": "marker-one"}, {"token": "marker-one"}, {"token": "marker-two"}]
    assert [database.transact(revisions.record, sealer, content, "file", 0) for content in contents] == [
        1,
        1,
        2,
    ]
    assert database.query(revisions.latest, sealer) == (2, {"token": "marker-two"})
    assert not any(b"marker-" in path.read_bytes() for path in database.path.parent.iterdir())
