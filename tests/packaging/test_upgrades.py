"""Upgrades from each release's own .pyz, built from the history by its own script."""

import io
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing, suppress

import httpx
import psycopg
import pytest
import trio
import trio.testing

from gateway.config.database_url import PostgresUrl
from gateway.errors import StateError
from gateway.store.db import Database
from gateway.store.leases import LEASE_SECS
from gateway.store.schema import APPLICATION_ID
from tests.support import gateways
from tests.support.approvals import Admin, approval_of
from tests.support.gateways import CHECKOUT, KEY, NO_TRUST, GatewayProcess, write_config
from tests.support.waiting import eventually
from tests.support.whole_state import api, state_setting, status_of, whole  # noqa: F401

# ruff: noqa: F811
pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

RELEASES = {1: "e27a456", 2: "ff12438"}  # by schema version
ENVIRON = {"GATEWAY_MASTER_KEY": "master-key-0123456789abcdef"}


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """Its schema version, and how to run its .pyz. A release never changes, so pytest's cache keeps the file."""
    commit = RELEASES[request.param]
    pyz = request.config.cache.mkdir("releases") / f"{commit}.pyz"
    if not pyz.exists():
        archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this checkout lacks the released commit {commit}: git fetch --unshallow")
        source = tmp_path_factory.mktemp(commit)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extractall(source, filter="data")
        subprocess.run([sys.executable, source / "scripts/build_pyz.py", "--output", pyz], check=True)
    # Isolated, so that nothing comes from the checkout or its libraries.
    command, environ = (sys.executable, "-I", "-S", str(pyz)), {"SHIV_ROOT": str(pyz.parent / "unpacked")}
    subprocess.run([*command, "--version"], env=environ, check=True)  # the first run unpacks it
    return request.param, command, environ


@pytest.fixture
async def old(release, whole, nursery, tmp_path, monkeypatch):
    """The released program, serving a state that it has filled."""
    version, command, environ = release
    if version > 1:
        whole.add_people()
    arguments = ["serve", "--config", write_config(tmp_path, whole.config)]
    node = GatewayProcess(nursery, NO_TRUST)
    with monkeypatch.context() as patch:
        patch.setattr(gateways, "COMMAND", command)
        await node.start(arguments, tmp_path, ENVIRON | environ)
    try:
        node.http.timeout = 60  # it compiles each module on first use
        await eventually(node.is_ready, 60)
        await whole.fill(node)
        yield node
    finally:
        node.process.kill()
        await node.http.aclose()


async def test_the_state_is_migrated_whole_once_the_old_node_has_stopped(old, whole, cli, start_gateway):
    unused = await whole.approved(old, {"text": "unused"})
    checked = await cli("check", environ=ENVIRON)
    assert checked.returncode == 0, checked.stderr
    refused = await cli("serve", "--listen", "127.0.0.1:0", environ=ENVIRON)
    assert refused.returncode == 1 and "an earlier release is serving it" in refused.stderr
    assert await (await old.connect()).text("wiki.echo", {"text": "still"}) == "still"
    assert await old.stop() == 0

    new = await start_gateway(whole.config, ENVIRON)
    await whole.check(new)
    assert (await Admin(new).states())[unused] == "voided"


async def test_a_frozen_node_holds_the_migration_off_and_a_lost_one_ends(old, whole, start_gateway, tmp_path):
    await whole.approved(old, {"text": "contested"})
    old.process.send_signal(signal.SIGSTOP)
    if whole.config["state"] == "gateway.db":
        _unfreeze_if_writing(old, file := tmp_path / "gateway.db")
        with pytest.raises(StateError, match="an earlier release is serving it"):
            Database(file)
        for lock in tmp_path.glob(".gateway.db.*.lock"):
            lock.unlink()
    else:
        with psycopg.connect(whole.config["state"], autocommit=True) as db:
            with db.transaction():  # waits if it froze while renewing
                db.execute("SELECT pg_advisory_xact_lock(%s)", (APPLICATION_ID,))
                db.execute("UPDATE processes SET seen_at = seen_at - %s", (LEASE_SECS,))
            with pytest.raises(StateError, match="an earlier release is serving it"):
                Database(PostgresUrl(whole.config["state"]))
            db.execute(
                "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND application_name = 'mcp-gateway'"
            )

    # Now nothing shows that it lives.
    new = await start_gateway(whole.config | {"listen": "127.0.0.1:0"}, ENVIRON)
    await whole.approved(new, {"text": "contested"})
    assert await (await new.connect()).text("mock.write", {"text": "contested"}) == "contested"
    withdrawn = await whole.approved(new, {"text": "withdrawn"})
    await api(new, f"POST /approvals/{withdrawn}/withdraw")
    asked = await (await new.connect(key=whole.desk_key)).call("mock.write", {"text": "revoked"})
    assert await Admin(new).approve(approval_of(asked)["id"]) == 200
    await api(new, "POST /access-keys/desk/revoke")

    async def attempt(key, name, text):
        with suppress(httpx.TransportError):
            client = old.client(key=key)
            await client.post(client.message("tools/call", {"name": name, "arguments": {"text": text}}))

    async with trio.open_nursery() as waiting:  # requests that are there the moment it wakes
        waiting.start_soon(attempt, KEY, "mock.write", "contested")
        waiting.start_soon(attempt, KEY, "mock.write", "withdrawn")
        waiting.start_soon(attempt, whole.desk_key, "mock.write", "revoked")
        await trio.testing.wait_all_tasks_blocked(0.02)
        old.process.send_signal(signal.SIGCONT)
        assert await old.wait() == 1
    assert [whole.writes(text) for text in ("contested", "withdrawn", "revoked")] == [1, 0, 0]
    assert await status_of(new, whole.desk_key) == 401


def _unfreeze_if_writing(node, file):
    """A process that froze within a write would keep everyone else out of the file."""
    with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as db:
        for _ in range(1000):
            os.waitid(os.P_PID, node.process.pid, os.WSTOPPED)
            with suppress(sqlite3.OperationalError):
                db.execute("BEGIN IMMEDIATE")
                return
            node.process.send_signal(signal.SIGCONT)
            time.sleep(0.01)
            node.process.send_signal(signal.SIGSTOP)
