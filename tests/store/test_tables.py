"""Each module's SQL, on both engines."""

import math
import time
from dataclasses import replace

import pytest

from gateway.errors import Conflict
from gateway.policy.rate_limit import RateLimiter
from gateway.store import (
    approvals,
    audit,
    cluster,
    console,
    keys,
    meta,
    people,
    pins,
    timeline,
    traffic,
    vectors,
)
from gateway.store.encryption import Sealer
from gateway.store.leases import Lease


def key(name, source="file", **changes):
    return replace(keys.StoredKey(name, f"digest-{name}", "all", source, True, 1.25, None), **changes)


def test_keys(database):
    write, read = database.transact, database.query
    write(keys.create, key("Zed", "console"))
    write(keys.create, key("gone", "console"))
    with pytest.raises(Conflict):
        write(keys.create, key("Zed", "console"))
    write(keys.update, key("Zed", "console", enabled=False))
    assert write(keys.revoke, "gone", None, 2)
    write(keys.sync_file_keys, [key("a"), key("b"), key("c"), key("d")], ["all"])
    swapped = [key("a", digest="digest-b"), key("b", digest="digest-a"), key("c"), key("gone", digest="new")]
    write(keys.sync_file_keys, [replace(each, created_at=9.0) for each in swapped], ["all"])
    expected = [key("Zed", "console", enabled=False), *swapped[:3], replace(swapped[3], created_at=9)]
    assert read(keys.all_keys) == expected
    write(keys.remove, "Zed", 3)
    assert read(keys.revoked_digests) == {"digest-gone", "digest-Zed"}
    now = time.time()
    write(keys.save_last_uses, dict.fromkeys(map(str, range(600)), now))
    write(keys.save_last_uses, {"0": 1})
    assert read(keys.last_uses) == dict.fromkeys(map(str, range(600)), now) | {"0": 1}


def test_approvals(database):
    write, read = database.transact, database.query
    for number, name in enumerate(["run", "lost", "late", "void", "keyed"]):
        fields = (name, "pending", "console", name, "k", None, "t", name, "b", name, number, 0, 100, 0, 50)
        write(approvals.insert, approvals.Approval(*fields), "sealed")
    assert [each.id for each in read(approvals.newest, ["pending"], 2, math.inf)] == ["keyed", "void"]
    assert (read(approvals.count_open, "run"), read(approvals.sealed_call, "run")) == (1, "sealed")
    assert read(console.approval_counts, 1) == (5, 0)
    write(approvals.hold, "run", 7)
    for name in ("run", "lost"):
        assert write(approvals.decide, name, True, "admin", 10)
        assert [write(approvals.claim, name, "b", name, 11) for _ in range(2)] == [True, False]
    write(approvals.finish, "run", "succeed", "result", 12)
    [duplicate] = read(approvals.live_duplicates, "run", 13)
    assert (duplicate.held_until, duplicate.expires_at) == (7, 62) and duplicate == read(
        approvals.last_sent_duplicate, "run"
    )
    assert [write(approvals.collect, "run", 13) for _ in range(2)] == [(True, "result"), (False, None)]
    write(approvals.clean_up_process, "lost", 14)
    write(approvals.void, "void", "why", 15)
    write(approvals.void_for_key, "keyed", 15)
    assert [each.id for each in read(approvals.unfinished)] == ["late"]
    assert read(approvals.has_expired_undelivered, 200)
    write(approvals.expire, 200)
    states = [read(approvals.get, name).state for name in ("run", "lost", "late", "void", "keyed")]
    assert states == ["succeeded", "unknown", "expired", "voided", "voided"]
    write(audit.prune, 300)
    assert read(approvals.get, "run") is None and read(approvals.get, "lost")


def test_approvals_with_named_approvers(database):
    write, read = database.transact, database.query
    leads, both = (("leads",),), (("leads",), ("sécurité", "x"))
    rows = {"a": (leads, None), "own": (leads, "lee"), "b": (both, "ann"), "unnamed": ((), None)}
    for number, (name, (lists, person)) in enumerate(rows.items()):
        fields = (name, "pending", "console", name, "k", None, "t", name, "b", name, number, 0, 100, 0, 50)
        write(approvals.insert, approvals.Approval(*fields, approvers=lists, person_id=person), "sealed")
    assert sorted(read(approvals.lists_in_use, {"pending"})) == [leads, both]
    found = read(approvals.newest_for, {"pending"}, 5, math.inf, [leads, both], "lee")
    assert [each.id for each in found] == ["b", "a"]

    assert write(approvals.decide, "a", True, "Ann", 1, "ann")
    write(people.record_sign_in, "ann", "issuer", "ann", "sealed", None, 1)
    write(people.set_blocked, "ann", True)
    write(approvals.void_for_blocked, 2)
    assert sorted(each.id for each in read(approvals.unfinished)) == ["own", "unnamed"]


def test_audit_log_and_traffic(database):
    write, read, now = database.transact, database.query, time.time()
    call = audit.CallRecord(now, "r", "k", "s", "t", "ok", 0.1 + 0.2, 2**40, 3, None, None)
    write(audit.append, [call._replace(at=5.0)])
    # With only the columns that an earlier release filled.
    released = "INSERT INTO breaker_history (at, server, state, reason) VALUES (5, 's', 'open', 'why')"
    write(lambda db: db.execute(released).rowcount)
    for _ in range(2):
        write(audit.append, [call] * 99 + [call._replace(outcome="timeout")])
    filters = {"key": "k", "server": "s", "tool": "t", "outcome": "ok", "request_id": "r", "since": now}
    assert read(audit.calls, filters | {"until": math.inf, "cursor": 4}, 9) == [(3, call), (2, call)]
    assert read(timeline.newest, "s", 9) == [timeline.Event(5, "s", "breaker", "open", "why")]
    assert not write(audit.prune, 6)
    assert len(read(audit.calls, {}, 999)) == 200 and not read(timeline.newest, "s", 9)
    assert [(row.calls, row.errors) for row in read(traffic.since, 60, 0) if row.server] == [(200, 2)]


def test_vectors_pins_and_the_console(database):
    write, read = database.transact, database.query
    write(vectors.save, {"old": b"x", "used": bytes(range(256))}, 0)
    write(vectors.prune, ["used"], 100, 10)
    assert read(vectors.load, [*map(str, range(1000)), "old", "used"]) == {"used": bytes(range(256))}

    write(pins.save_listing, "s", {"a": "1"}, {"a": "1"})
    write(pins.save_listing, "s", {"a": "2"}, {"a": "2", "B": "3"})
    assert read(pins.held) == [("s", "B", None, "3"), ("s", "a", "1", "2")]
    write(pins.accept, "s", "a")
    assert read(pins.accepted) == {"s": {"a": "2"}}

    for name, pause in [("a", True), ("a", True), ("b", True), ("b", False)]:
        write(console.set_paused, name, pause)
    assert read(console.paused) == {"a"}
    write(console.save_names, {"key_groups": ["g"]})
    assert read(console.names) == {"key_groups": ["g"]}
    write(meta.remove, "console_names")
    assert read(console.names) == {}
    sealer = Sealer("a phrase that is long enough", "salt")
    write(console.add_document, sealer, "old", b"1", [], 0)
    write(console.add_document, sealer, "new", b"2", [], 10**6)
    assert [read(console.document, sealer, name) for name in ("old", "new")] == [None, b"2"]


def test_what_processes_share(database):
    write, read = database.transact, database.query
    write(cluster.post, [("a", "1"), ("b", "2"), (cluster.BROADCAST, "3")], 0)
    assert read(cluster.messages_after, "a", 0) == (3, [(1, "a", "1"), (3, cluster.BROADCAST, "3")])
    for row in [(1, 0, "info"), (2, 1, None), (3, 0, "debug")]:
        write(cluster.save_sessions, {"s": cluster.SessionRow(*row)})
    assert read(cluster.sessions_changed_since, 2) == {"s": (2, 1, "info")}
    homes = [
        write(cluster.claim_session_owner, "s", *each) for each in [("a", None), ("b", None), ("b", "a")]
    ]
    assert homes == ["a", "a", "b"]
    spent = RateLimiter(1, None, 0)
    spent.admit(0, 0)
    write(cluster.save_rate_limiter, "k", spent, 0)
    assert read(cluster.load_rate_limiter, "k", RateLimiter(1, None, 0)).levels(0) == [0, None]
    assert [write(cluster.join_queue, ticket, "q", ticket) for ticket in "abc"] == [0, 1, 2]
    write(cluster.leave_queues, ["a"])

    write(Lease("b", None).enter)
    survivor = Lease("c", None)
    assert read(survivor.liveness) == ({"b", "c"}, set())
    write(lambda db: db.execute("UPDATE processes SET renewed_at = 0"))
    write(survivor.reap_dead)
    assert read(cluster.ahead_of, "c", "q") == 0

    write(cluster.prune, 100, 1, 1)
    write(cluster.post, [("a", "4")], 100)
    assert read(cluster.messages_after, "a", 3) == (4, [(4, "a", "4")]) and read(cluster.session, "s") is None


def test_a_message_is_either_acknowledged_or_withdrawn(database):
    write = database.transact
    write(cluster.post, [("a", "first"), ("a", "second")], 0)
    assert write(cluster.ack, "a", 1) and not write(cluster.withdraw, "a", "first")
    assert write(cluster.withdraw, "a", "second") and not write(cluster.ack, "a", 2)
    assert database.query(cluster.messages_after, "a", 0) == (2, [])
