from gateway.policy.approval import OPEN, STATES, TRANSITIONS


def histories(state="pending", events=()):
    yield events, state
    for event, (sources, target) in TRANSITIONS.items():
        if state in sources:
            yield from histories(target, (*events, event))


def test_every_state_can_be_reached():
    assert {state for _, state in histories()} == set(STATES)


def test_no_history_claims_twice_or_without_approval():
    claiming = [events for events, _ in histories() if "claim" in events]
    assert claiming
    assert all(events[:2] == ("approve", "claim") and events.count("claim") == 1 for events in claiming)


def test_a_refused_or_claimed_approval_never_opens_again():
    assert {events for events, state in histories() if state in OPEN} == {(), ("approve",)}
