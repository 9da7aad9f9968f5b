"""The outbox of audit events, on both databases."""

import pytest

from gateway.auth.admin import make_admin_token
from gateway.store import approvals, console, events
from gateway.store.approvals import Approval

NOW = 1_800_000_000.0


def approval(id, state):
    return Approval(
        id, state, "console", "digest", "ci", None, "hub.push", id, "", "p", NOW, NOW, NOW + 1, NOW, 1
    )


def test_only_a_committed_change_leaves_an_event_and_it_is_taken_once(database):
    write = database.transact

    def fail(db):
        console.set_paused(db, "undone", True)
        raise KeyError

    write(console.set_paused, "unwanted", True)
    write(make_admin_token)
    write(events.set_wanted, True)
    with pytest.raises(KeyError):
        write(fail)
    assert not write(events.are_waiting)

    write(make_admin_token)
    for id, state in (("old", "pending"), ("sent", "claimed")):
        write(approvals.insert, approval(id, state), "sealed")
    for _ in range(2):
        write(approvals.expire, NOW + 2)
        write(approvals.clean_up_process, "p", NOW + 2)
        write(approvals.mark_checked, "sent", "shell", "it ran \N{CHECK MARK}", NOW + 3)
    taken = write(events.take, 4) + write(events.take, 4)
    assert [(event.name, event.fields["by"], event.fields.get("approval_id")) for event in taken] == [
        ("admin_token_reset", "shell", None),
        ("approval_requested", "ci", "old"),
        ("approval_requested", "ci", "sent"),
        ("approval_expired", "shell", "old"),
        ("approval_outcome_unknown", "shell", "sent"),
        ("approval_checked", "shell", "sent"),
    ]
    assert taken[-1].fields["reason"] == "it ran \N{CHECK MARK}"
    assert write(events.take, 4) == []
