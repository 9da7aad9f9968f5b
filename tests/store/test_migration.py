"""Migrating each release's state keeps every row, and gives the schema of a new state, on both engines."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from gateway.config.database_url import PostgresUrl
from gateway.errors import StateError
from gateway.store import schema
from gateway.store.db import Database
from tests.docs.pages import DOCS

SAMPLES = Path(__file__).with_name("released")
# The present version too: once its sample exists, a change of schema needs a new version, and a new sample.
each_version = pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
POSTGRES_SCHEMA = (
    "SELECT table_name, column_name, data_type, is_nullable, column_default, is_identity, collation_name"
    " FROM information_schema.columns WHERE table_schema = current_schema()",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()",
    "SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint"
    " WHERE connamespace = current_schema()::regnamespace",
)


def tables_of(sqlite):
    """The columns of each table."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return {
        table: [row[0] for row in sqlite.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        for (table,) in sqlite.execute(query).fetchall()
    }


def rows_of(db, tables):
    return {
        table: sorted(map(tuple, db.execute(f"SELECT {', '.join(columns)} FROM {table}")), key=repr)
        for table, columns in tables.items()
        if table != "processes"  # no sample has a process, and version 3 adds a row that stops earlier ones
    }


def sqlite_schema(file):
    with closing(sqlite3.connect(file)) as db:
        queries = (
            'SELECT m.name, c.name, c.type, c."notnull", c.dflt_value, c.pk'
            " FROM sqlite_master m, pragma_table_info(m.name) c",
            'SELECT m.name, i."unique", c.seqno, c.name'
            " FROM sqlite_master m, pragma_index_list(m.name) i, pragma_index_info(i.name) c",
            "SELECT sql FROM sqlite_master WHERE type = 'index'",
            "PRAGMA user_version",
        )
        return [set(db.execute(query)) for query in queries]


def postgres_schema(url):
    with psycopg.connect(url) as db:
        return [set(db.execute(query)) for query in (*POSTGRES_SCHEMA, "SELECT version FROM gateway_schema")]


@each_version
def test_on_sqlite(version, tmp_path):
    dump = (SAMPLES / f"{version}.sql").read_text()
    old, new = tmp_path / "old.db", tmp_path / "new.db"
    with closing(sqlite3.connect(old)) as sample:
        sample.executescript(dump)
        rows = rows_of(sample, tables := tables_of(sample))
    with Database(old) as migrated, Database(new):
        assert rows["calls"] and migrated.query(rows_of, tables) == rows
    assert sqlite_schema(old) == sqlite_schema(new)


@each_version
def test_on_postgresql(version, postgres_url, postgres_server, monkeypatch):
    dump = (SAMPLES / f"{version}.sql").read_text()
    with closing(sqlite3.connect(":memory:")) as sample:
        sample.executescript(dump)
        rows = rows_of(sample, tables := tables_of(sample))
        query = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY type DESC"
        definitions = [sql for (sql,) in sample.execute(query)]

    def create_old_version(db):
        for statement in definitions:
            db.define(statement)
        for table, columns in tables.items():
            db.load(table, columns, rows.get(table, []))
        db.set_schema_version(version)

    with monkeypatch.context() as patch:
        patch.setattr(schema, "upgrade", create_old_version)
        with Database(PostgresUrl(postgres_url)) as old:
            assert old.query(lambda db: db.schema_version()) == version
    new = postgres_server.new_database()
    with Database(PostgresUrl(postgres_url)) as migrated, Database(PostgresUrl(new)):
        assert migrated.query(rows_of, tables) == rows
    assert postgres_schema(postgres_url) == postgres_schema(new)


def test_the_manual_frees_an_upgrade_that_another_states_node_holds_off(postgres_url, monkeypatch):
    url = PostgresUrl(postgres_url)
    with (
        Database(url),
        psycopg.connect(postgres_url, autocommit=True) as db,
        psycopg.connect(postgres_url, autocommit=True) as neighbour,
    ):
        db.execute("CREATE SCHEMA other; CREATE TABLE other.gateway_schema (version INTEGER)")
        neighbour.execute("LISTEN gateway")
        # Enough of version 2, as a killed node leaves it, to reach the decision.
        db.execute("UPDATE gateway_schema SET version = 2; INSERT INTO processes VALUES ('killed', 1, 1)")
        with pytest.raises(StateError, match="an earlier release is serving it"):
            Database(url)
        manual = (DOCS / "how-to/backup-and-upgrade.md").read_text(encoding="utf-8")
        db.execute(re.search("`(UPDATE processes .*?)`", manual)[1])
        monkeypatch.setattr(schema, "upgrade", lambda db: db.set_schema_version(schema.VERSION))
        with Database(url) as migrated:
            assert migrated.query(lambda db: db.schema_version()) == schema.VERSION
