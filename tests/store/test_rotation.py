"""A new master key: everything opens under it, nothing is left under the old one, and no crash loses the state."""

import itertools
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gateway.config.database_url import PostgresUrl
from gateway.errors import Conflict, StateError, UsageError
from gateway.resources import read_resource
from gateway.store import console, encryption, meta, rotation, schema
from gateway.store.db import Database
from gateway.store.leases import Lease
from tests.support import wire
from tests.support.approvals import Admin
from tests.support.gateways import CHECKOUT, config_for, write_config
from tests.support.tasks import TaskClient, TaskServer
from tests.support.whole_state import state_setting, whole  # noqa: F401

# ruff: noqa: F811
OLD_KEY, NEW_KEY = "the old master key, a phrase", "the new master key, a phrase"
OLD, NEW = ({encryption.VARIABLE: key} for key in (OLD_KEY, NEW_KEY))


def columns_of_a_new_state():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(read_resource("schema.sql"))
        query = (
            "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
        )
        return db.execute(query).fetchall()


def sealed_values(state):
    """By column, whatever its name."""

    def find(db):
        cells = (
            ((table, column), value)
            for table, column in columns_of_a_new_state()
            for (value,) in db.execute(f"SELECT {column} FROM {table}")
        )
        return {(where, value) for where, value in cells if re.match(r"1:[\w+/]{36}", str(value))}

    with Database(state) as database:
        return database.query(find)


def test_every_use_of_the_key_is_covered():
    covered = {(name, column) for name, table in rotation.TABLES.items() for column in table.columns}
    assert {each for each in columns_of_a_new_state() if "sealed" in each[1]} <= covered
    # A new keyed digest that is stored needs an entry in rotation.TABLES; one that is handed out, a line in the manual.
    sources = (CHECKOUT / "gateway").rglob("*.py")
    assert {path.stem for path in sources if "sealer.digest(" in path.read_text(encoding="utf-8")} == {
        "clients",
        "console_sessions",
        "repository",
        "validation",
    }


async def test_everything_opens_under_the_new_key(
    whole, start_gateway, start_upstream, tmp_path, monkeypatch
):
    async def fail(call):
        await call.error(4000, "out of stock")

    monkeypatch.setattr(rotation, "_ROWS_PER_PAGE", 2)
    setting = whole.config["state"]
    state = tmp_path / setting if setting == "gateway.db" else PostgresUrl(setting)
    jobs = TaskServer(await start_upstream("modern-json"))
    jobs.upstream.add_tool("fail", fail)
    whole.add_people()
    guarded = {"fail": {"approval": "required", "approver": "console"}}
    whole.config["servers"]["jobs"] = jobs.upstream.entry(tools=guarded)
    whole.config["key_groups"]["everyone"]["result_budget_tokens"] = 500
    gateway = await start_gateway(whole.config, OLD)
    await whole.fill(gateway)
    alice, tasks = await gateway.connect(), TaskClient(gateway)
    kept = (await alice.call("wiki.echo", {"text": "long " * 9000}))["_meta"]["gateway/result"]["id"]
    ended, working = await tasks.start("jobs.job"), await tasks.start("jobs.job")
    jobs.jobs[0].complete(wire.text_result("done"))
    assert (await tasks.get(ended))["status"] == "completed"
    await alice.call("jobs.fail")
    await Admin(gateway).approve(failed := await Admin(gateway).pending_id())
    await alice.error("tools/call", {"name": "jobs.fail", "arguments": {}})
    browser, registered = whole.company(gateway).browser(), await whole.company(gateway).signed_in()
    await browser.sign_in_to_console()
    with pytest.raises(Conflict, match="stop every node"):
        rotation.rotate(state, OLD, NEW_KEY)
    await gateway.stop()

    def leave_an_outcome_undelivered(db):
        result = wire.text_result(
            "kept", _meta={"gateway/approval": {"id": whole.spent, "state": "succeeded"}}
        )
        sealer = encryption.open_sealer(db, state, OLD)
        reply = sealer.seal(wire.encode_json({"result": result}), f"approvals/{whole.spent}/result")
        db.execute("UPDATE approvals SET untold = 1, sealed_result = ? WHERE id = ?", (reply, whole.spent))

    with Database(state) as database:
        database.transact(leave_an_outcome_undelivered)
    before = sealed_values(state)
    sealed_columns = {each for each in columns_of_a_new_state() if "sealed" in each[1]} - {("mail", "sealed")}
    assert sealed_columns <= {where for where, _ in before}
    assert rotation.rotate(state, OLD, "a key for the time between") is not None
    assert rotation.rotate(state, {encryption.VARIABLE: "a key for the time between"}, NEW_KEY) is not None
    assert rotation.rotate(state, OLD, NEW_KEY) is None
    assert not before & sealed_values(state)

    gateway = await start_gateway(whole.config, NEW)
    alice, tasks = await gateway.connect(), TaskClient(gateway)
    assert await alice.text("mock.write", {"text": "once"}) == "kept"  # found by its fingerprint
    await whole.check(gateway)
    assert "long long" in await alice.text("read_result", {"id": kept})
    jobs.jobs[1].complete(wire.text_result("done"))
    assert [wire.text_of((await tasks.get(id))["result"]) for id in (ended, working)] == ["done", "done"]
    assert "out of stock" in (await gateway.admin_get(f"/console/api/approvals/{failed}")).text
    assert (await browser.open("/console/api/me")).status_code == 401
    registered._company = whole.company(gateway)
    assert (await registered.refresh()).json()["error"] == "invalid_client"


def add_document(state, environ, name="a"):
    with Database(state) as database:
        sealer = database.transact(encryption.open_sealer, state, environ)
        database.transact(console.add_document, sealer, name, b"text", (), 0)


def document(state, environ):
    with Database(state) as database:
        return database.query(
            console.document, database.transact(encryption.open_sealer, state, environ), "a"
        )


def test_a_failed_rotation_changes_nothing(state):
    for name in "ab":
        add_document(state, OLD, name)
    with Database(state) as database:
        database.transact(lambda db: db.execute("UPDATE documents SET sealed = '1:' WHERE reference = 'b'"))
    before = sealed_values(state)
    with pytest.raises(StateError, match="documents/b is damaged, so the master key was not changed"):
        rotation.rotate(state, OLD, NEW_KEY)
    with pytest.raises(StateError, match="is not the one that sealed"):
        rotation.rotate(state, NEW, "a third master key, a phrase")
    for unusable in (None, "short"):
        with pytest.raises(UsageError, match="new master key"):
            rotation.rotate(state, OLD, unusable)
    assert sealed_values(state) == before and document(state, OLD) == b"text"


def test_the_key_file_survives_a_crash_at_each_step(tmp_path, monkeypatch):
    class Crash(BaseException):
        pass

    def crashing(function):
        def run(*arguments):
            if next(steps) == crash_at:
                raise Crash
            return function(*arguments)

        return run

    state, outcomes = tmp_path / "gateway.db", []
    key_file = encryption.key_file_for(state)
    add_document(state, {})
    for crash_at in itertools.count():  # noqa: B007
        steps, old_key, rotated = itertools.count(), key_file.read_text(), None
        with monkeypatch.context() as patch, suppress(Crash):
            patch.setattr(Path, "replace", crashing(Path.replace))
            patch.setattr(encryption, "_sync_folder", crashing(encryption._sync_folder))
            rotated = rotation.rotate(state, {}, None)
        assert document(state, {}) == b"text"
        outcomes.append(key_file.read_text() != old_key)
        if rotated:
            break
    assert outcomes == [False] * 4 + [True] * 3
    assert rotated.retired_key_file.read_text() == old_key
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*.key*")} == {0o600}


def test_a_key_file_that_is_a_link_stays_one(tmp_path):
    state, elsewhere = tmp_path / "gateway.db", tmp_path / "keys" / "master"
    add_document(state, {})
    elsewhere.parent.mkdir()
    link = encryption.key_file_for(state)
    old_key = link.rename(elsewhere).read_text()
    link.symlink_to(elsewhere)
    rotated = rotation.rotate(state, {}, None)
    assert list(tmp_path.glob("*.key*")) == [link] and link.is_symlink()
    assert rotated.retired_key_file.read_text() == old_key != elsewhere.read_text()
    assert document(state, {}) == b"text"


def test_a_new_key_that_waits_beside_a_link_is_found(tmp_path):
    state, target = tmp_path / "gateway.db", tmp_path / "elsewhere"
    add_document(state, {})
    link = encryption.key_file_for(state)
    rotation.rotate(state, {}, None).retired_key_file.rename(target)
    link.rename(encryption.next_key_file(link))
    link.symlink_to(target)
    assert document(state, {}) == b"text"


def test_a_key_folder_that_cannot_be_written_is_named(tmp_path):
    state = tmp_path / "gateway.db"
    add_document(state, {})
    (tmp_path / "gateway.db.key.next.new").mkdir()  # stops root too, unlike permissions
    with pytest.raises(StateError, match=r"cannot write beside .*gateway\.db\.key \(.*was not changed"):
        rotation.rotate(state, {}, None)
    assert document(state, {}) == b"text" and not list(tmp_path.glob("*.until-*"))


async def test_the_command_leaves_nothing_under_the_old_key(cli, tmp_path):
    state = tmp_path / "gateway.db"
    write_config(tmp_path, config_for())
    for name in "ab":
        add_document(state, OLD, name)
    before = sealed_values(state)
    with closing(sqlite3.connect(state, isolation_level=None)) as db:
        db.executescript("PRAGMA secure_delete = OFF; DELETE FROM documents WHERE reference = 'b'")
    (tmp_path / "new.key").write_text(f"\ufeff{NEW_KEY}\r\n", encoding="utf-8")
    done = await cli("master-key", "rotate", "--new-key-file", "new.key", environ=OLD)
    assert done.returncode == 0 and NEW_KEY not in done.stdout, done.stderr
    assert document(state, NEW) == b"text"
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("gateway.db*"))
    assert not [where for where, value in before if value.encode() in stored]


def test_a_second_run_does_not_compact_a_file_that_is_served(tmp_path):
    state = tmp_path / "gateway.db"
    add_document(state, OLD)
    with closing(sqlite3.connect(state, isolation_level=None)) as db, Database(state) as database:
        db.executescript("CREATE TABLE gone AS SELECT zeroblob(100000); DROP TABLE gone")
        with closing(Lease("node", state)) as lease:
            database.transact(lease.enter)
            rotation.erase_free_pages(state)
            assert db.execute("PRAGMA freelist_count").fetchall() != [(0,)]
        rotation.erase_free_pages(state)
        assert db.execute("PRAGMA freelist_count").fetchall() == [(0,)]


def test_a_process_that_missed_a_rotation_can_neither_read_nor_write(state, database):
    database.transact(encryption.open_sealer, state, OLD)
    rotation.rotate(state, OLD, NEW_KEY)
    for run in (database.query, database.transact):
        with pytest.raises(StateError, match=r"master key .* has been changed"):
            run(meta.change_counter)


async def test_a_gateway_stops_when_it_finds_a_newer_schema(state, spawn_gateway):
    setting = str(state) if isinstance(state, Path) else state.secret
    gateway = await spawn_gateway(config_for(state=setting), OLD)
    with Database(state) as database:
        database.transact(lambda db: db.set_schema_version(schema.VERSION + 1))
    assert await gateway.wait() == 1
    assert "a newer release has upgraded" in gateway.stderr and "Traceback" not in gateway.stderr
