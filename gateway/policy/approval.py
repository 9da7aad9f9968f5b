"""An approval's state machine. Nothing leads back to `approved`, so nothing is claimed twice."""

from collections.abc import Iterable
from typing import Literal, get_args

Approver = Literal["console", "user", "chat"]  # strictest first
# The `approvers` lists that apply to a call. Whoever decides it must match each of them.
ApproverLists = tuple[tuple[str, ...], ...]
State = Literal[
    "pending", "approved", "claimed", "succeeded", "failed", "unknown", "rejected", "expired", "voided"
]
Event = Literal["approve", "reject", "withdraw", "expire", "void", "claim", "succeed", "fail", "lose"]

STATES: tuple[State, ...] = get_args(State)
OPEN: tuple[State, ...] = ("pending", "approved")
SPENT: tuple[State, ...] = ("claimed", "succeeded", "failed", "unknown")

# Each event, with the states that it can happen in and the state that it leads to.
TRANSITIONS: dict[Event, tuple[tuple[State, ...], State]] = {
    "approve": (("pending",), "approved"),
    "reject": (OPEN, "rejected"),
    "withdraw": (("approved",), "rejected"),
    "expire": (OPEN, "expired"),
    "void": (OPEN, "voided"),
    "claim": (("approved",), "claimed"),
    "succeed": (("claimed",), "succeeded"),
    "fail": (("claimed",), "failed"),
    "lose": (("claimed",), "unknown"),
}


def approver_lists(lists: Iterable[Iterable[str] | None]) -> ApproverLists:
    """Sorted and without repeats, so that equal requirements compare equal."""
    return tuple(sorted({tuple(sorted(set(names))) for names in lists if names}))


def describe_lists(lists: ApproverLists) -> str:
    """Such as `leads and (dba or sre)`."""
    return " and ".join(
        f"({' or '.join(names)})" if len(names) > 1 and len(lists) > 1 else " or ".join(names)
        for names in lists
    )


def strictest(approvers: Iterable[Approver | None]) -> Approver | None:
    given = set(approvers)
    return next((approver for approver in get_args(Approver) if approver in given), None)
