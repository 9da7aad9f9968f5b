import sqlite3
from contextlib import closing

import pytest

from gateway.errors import OperatorError, StateError
from gateway.store import encryption, meta, revisions, schema
from gateway.store.db import Database

PHRASE = {"GATEWAY_MASTER_KEY": "a phrase that is long enough"}


on_sqlite = pytest.mark.parametrize("state", ["sqlite"], indirect=True)


def sealer_of(database, environ):
    return database.transact(encryption.open_sealer, database.state, environ)


@on_sqlite
def test_a_new_state_and_its_key_are_private(database):
    sealer_of(database, {})
    assert {
        path.name: path.stat().st_mode & 0o777 for path in database.state.parent.iterdir()
    } == dict.fromkeys(["state.db", "state.db-wal", "state.db-shm", "state.db.key"], 0o600)


def test_migrations_run_in_order_and_keep_the_data(database, monkeypatch):
    database.transact(meta.put, "trail", "old")

    def step(name):
        return lambda db: meta.put(db, "trail", f"{meta.get(db, 'trail')} {name}")

    steps = [*schema.MIGRATIONS, step("second"), step("third")]
    monkeypatch.setattr(schema, "VERSION", len(steps) + 1)
    database.transact(schema.upgrade, steps)
    database.transact(schema.upgrade, steps)
    assert database.query(meta.get, "trail") == "old second third"
    with pytest.raises(StateError, match="from a newer release"):
        Database(database.state)


def test_a_failed_migration_leaves_the_old_version_whole(database):
    steps = [*schema.MIGRATIONS, lambda db: db.execute("DROP TABLE meta"), lambda db: db.execute("nonsense")]
    with pytest.raises(StateError):
        database.transact(schema.upgrade, steps)
    with Database(database.state) as reopened:
        assert reopened.query(meta.get, "anything") is None


def test_another_programs_database_is_left_alone(tmp_path):
    path = tmp_path / "theirs.db"
    with closing(sqlite3.connect(path)) as theirs:
        theirs.execute("CREATE TABLE invoices (total)")
    before = path.read_bytes()
    with pytest.raises(StateError, match="another program's"):
        Database(path)
    assert path.read_bytes() == before


def test_only_the_first_master_key_opens_the_state(database, tmp_path):
    sealed = sealer_of(database, PHRASE).seal(b"secret", "here")
    assert sealer_of(database, PHRASE).open(sealed, "here") == b"secret"
    with pytest.raises(StateError, match="damaged"):
        sealer_of(database, PHRASE).open(sealed, "elsewhere")
    with pytest.raises(StateError, match="not the one that sealed"):
        sealer_of(database, {"GATEWAY_MASTER_KEY": "another phrase, just as long"})
    with pytest.raises(
        OperatorError, match="its key is missing" if database.file else "needs GATEWAY_MASTER_KEY"
    ):
        sealer_of(database, {})
    assert not list(tmp_path.glob("*.key"))


def test_a_revision_is_added_only_for_a_change_and_is_sealed(database):
    sealer = sealer_of(database, PHRASE)
    contents = [{"token": "marker-one"}, {"token": "marker-one"}, {"token": "marker-two"}]
    assert [database.transact(revisions.record, sealer, content, "file", 0) for content in contents] == [
        1,
        1,
        2,
    ]
    assert database.query(revisions.latest, sealer) == (2, {"token": "marker-two"})
    assert "marker-" not in str(
        database.query(lambda db: db.execute("SELECT * FROM config_revisions").fetchall())
    )
    assert [revision.number for revision in database.query(revisions.newest, 5, 2**63 - 1)] == [2, 1]
    assert database.query(revisions.content_of, sealer, 1) == {"token": "marker-one"}
