"""What follows an approval's decision, and the audit filters that go with it, on both engines."""

import math

from gateway.store import approvals, audit, console


def test_withdrawing_checking_and_filtering(database):
    write, read = database.transact, database.query
    for name in ("withdrawn", "lost"):
        fields = (name, "pending", "console", name, "k", None, "t", name, "b", name, 0, 0, 100, 0, 50)
        write(approvals.insert, approvals.Approval(*fields), "sealed")
        write(approvals.decide, name, True, "ann", 10)
    assert write(approvals.decide, "withdrawn", False, "bob", 11)
    withdrawn = read(approvals.get, "withdrawn")
    assert (withdrawn.approved_by, withdrawn.decided_by) == ("ann", "bob")
    assert [write(approvals.claim, name, "b", "p", 12) for name in ("withdrawn", "lost")] == [False, True]
    assert not write(approvals.decide, "lost", False, "bob", 13)

    write(approvals.finish, "lost", "lose", None, 14, "sealed error")
    assert read(approvals.sealed_error, "lost") == "sealed error"
    assert [write(approvals.mark_checked, "lost", "ann", "It ran.", 30) for _ in range(2)] == [True, False]
    assert read(console.approval_counts, 1) == (0, 0)
    assert [len(read(approvals.newest, ["unknown"], 9, math.inf, flag)) for flag in (True, False)] == [1, 0]
    for before, is_kept in ((20, True), (31, False)):
        write(audit.prune, before)
        assert bool(read(approvals.get, "lost")) == is_kept

    call = audit.CallRecord(1, "r", "k", "s", "t", "ok", 1, 0, 0, "lost", None)
    write(audit.append, [call._replace(outcome=outcome) for outcome in ("ok", "timeout", "cancelled")])
    found = read(audit.calls, {"key": "k", "outcome": "failed", "approval_id": "lost"}, 9)
    assert [record.outcome for _, record in found] == ["timeout"]
