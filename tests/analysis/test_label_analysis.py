"""`check`, `check --against` and `explain` on labels, `after`, `approve_writes` and a group's `approver`."""

import itertools
import json
import random

import pytest

from gateway.analysis.access_diff import AccessDiff
from gateway.analysis.exposure import exposures
from gateway.calls.decision import decide_if_cheap
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import Tool
from gateway.errors import ConfigError
from gateway.policy.labels import Delivery, ago, latest
from tests.analysis.test_access_diff import ALLOW, ASK, ENDPOINT, config, widenings, with_approval
from tests.support.gateways import write_config
from tests.support.labels import DENY, labelled

HOLD = {"tools": ["git.push"], "after": ["untrusted"], "action": "approve"}
FORBID = {"tools": ["git.push"], "action": "deny"}
UNTRUSTED = {"labels": ["untrusted"]}
SCHEMA = {"inputSchema": {"type": "object"}}
READ = SCHEMA | {"annotations": {"readOnlyHint": True}}


def group(**fields):
    return {"key_groups": {"dev": {"mcp_tool_acl": {"allowed_tools": ["git.*"]}, **fields}}}


@pytest.mark.parametrize(
    ("narrow", "wide", "lines"),
    [
        ({"git": UNTRUSTED}, {}, ["git.* loses the label untrusted"]),
        ({"git": UNTRUSTED}, {"git": {"tools": {"get": UNTRUSTED}}}, ["git.* loses the label untrusted"]),
        ({"git": {"tools": {"g*": UNTRUSTED, "get": UNTRUSTED}}}, {}, ["git.g* loses the label untrusted"]),
        ({"rules": [HOLD]}, {}, ["may let more through for git.push"]),
        ({"rules": [HOLD]}, {"rules": [HOLD | {"after": ["untrusted", "private"]}]}, ["let more through"]),
        ({"rules": [HOLD | {"after": []}]}, {"rules": [HOLD]}, ["may let more through"]),
        ({"rules": [HOLD, ALLOW]}, {"rules": [ALLOW, HOLD]}, ["may let more through"]),
        ({"rules": [HOLD]}, {"rules": [HOLD], "limits": {"label_secs": 60}}, ["goes from 3600 to 60"]),
        ({"git": {"approve_writes": True}}, {}, ["no approval for git.*, unless marked read-only"]),
        (
            {"git": {"tools": {"*": {"approval": "required"}}}},
            {"git": {"approve_writes": True}},
            ["from approval (user) to no approval for git.*"],
        ),
        (group(approver="console") | with_approval(), with_approval(), ["(console) to approval (user)"]),
        (
            group(approver="user") | with_approval() | {"approvals": {"fallback": "chat"}},
            with_approval() | {"approvals": {"fallback": "chat"}},
            ["to approval (user, else chat)"],
        ),
    ],
)
def test_a_widening_is_named_and_its_reverse_is_none(narrow, wide, lines):
    narrow, wide = config(**narrow), config(**wide)
    found = widenings(narrow, wide)
    assert len(found) == len(lines) and all(map(str.__contains__, found, lines)), found
    assert widenings(wide, narrow) == []


def test_moving_a_label_is_no_change_and_a_label_must_be_plain():
    moved = AccessDiff(config(git=UNTRUSTED), config(git={"tools": {"*": UNTRUSTED}}), {})
    assert list(moved.changes()) == []
    for label in ("Untrusted", "untrusted, private", ""):
        with pytest.raises(ConfigError, match="a label takes"):
            config(rules=[HOLD | {"after": [label]}])


def test_no_call_after_any_read_gets_a_looser_outcome_unless_a_widening_is_reported():
    rng = random.Random(4)
    tools = [Tool("git", "get", READ), Tool("git", "grep", READ), Tool("git", "push", SCHEMA)]
    histories = [reads for size in range(3) for reads in itertools.combinations(("get", "grep"), size)]
    rules = [HOLD, HOLD | {"approver": "user"}, FORBID, ASK, ALLOW, HOLD | {"action": "allow"}]

    def some_labels():
        return rng.sample(["a", "b"], rng.randint(0, 2))

    draws = {
        "rules": lambda: [rule | {"after": some_labels()} for rule in rng.sample(rules, 2)],
        "tools": lambda: {name: {"labels": some_labels()} for name in rng.sample(["get", "grep", "g*"], 2)},
        "approve_writes": lambda: rng.random() < 0.5,
        "approver": lambda: rng.choice([None, "console"]),
    }

    def made_from(rules, approver, **git):
        return config(git=git, **group(rules=rules, approver=approver))

    def strictness(made):
        git, dev = made.servers["git"], made.key_groups["dev"]
        push = ServerTools("git", git, tools).allowed_for(GroupPolicy(dev)).tools["push"]
        for reads, branch in itertools.product(histories, ("main", "x")):
            held = frozenset().union(*map(git.labels_for, reads))
            verdict = decide_if_cheap(push.for_labels(held), {"branch": branch})
            approver = verdict.with_least_approver(dev.approver).approver
            yield 3 if verdict.denied else [None, "user", "console"].index(approver)

    widened = []
    for _ in range(150):
        fields, changed = {name: draw() for name, draw in draws.items()}, rng.choice(list(draws))
        old, new = made_from(**fields), made_from(**fields | {changed: draws[changed]()})
        widened.append(any(b < a for a, b in zip(strictness(old), strictness(new), strict=True)))
        assert widenings(old, new) or not widened[-1], (old, new)
    assert 15 < sum(widened) < 135


WEB, CRM = ENDPOINT | UNTRUSTED, ENDPOINT | {"tools": {"find": {"labels": ["private"]}}}
LISTED = {
    "git": [Tool("git", "get", READ), Tool("git", "push", SCHEMA)],
    "web": [Tool("web", "fetch", READ)],
    "crm": [Tool("crm", "find", READ)],
}
OPEN = "untrusted content (web.fetch), read private data (crm.find) and send (git.push)"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, OPEN),
        ({"rules": [HOLD]}, None),
        ({"rules": [FORBID | {"after": ["untrusted", "private"]}]}, None),
        ({"rules": [FORBID]}, None),
        ({"deny": ["web.*"]}, None),
        ({"rules": [FORBID | {"tools": ["crm.*"]}], "allow": ["*.?*"]}, None),
        ({"deny": ["crm.find"]}, "private data (the prompts and resources of crm)"),
        ({"git": {"approve_writes": True}}, None),
        ({"git": {"approve_writes": True}, "approvals": {"fallback": "chat"}}, OPEN),
        ({"rules": [HOLD | {"approver": "chat"}]}, OPEN),
        ({"rules": [HOLD | {"tools": ["git.get"]}]}, OPEN),
        ({"rules": [{"tools": ["git.*"], "action": "allow"}, HOLD]}, OPEN),
        ({"rules": [ALLOW, HOLD]}, "no rule holds back: git.push"),
        ({"rules": [HOLD | {"after": ["untrustd"]}]}, "nothing carries the label 'untrustd'"),
    ],
)
def test_a_group_that_could_leak_is_pointed_out(fields, expected):
    made = config(**{"allow": ["*"], "servers": {"web": WEB, "crm": CRM}} | fields)
    found = {name: " ".join(text for _, text in each.findings()) for name, each in exposures(made, LISTED)}
    assert found["none"] == "" and (expected in found["dev"] if expected else found["dev"] == ""), found


def test_the_reason_names_the_newest_sources():
    read = [Delivery("a", f"web.{at}", at) for at in range(5)] + [Delivery("b", "crm.x", 9)]
    assert [delivery.source for delivery in latest(read, {"a"})] == ["web.4", "web.3", "web.2"]
    said = [ago(secs) for secs in (-1, 60, 179, 3599, 7200)]
    assert said == [
        f"{t} ago" for t in ("less than a minute", "one minute", "two minutes", "59 minutes", "two hours")
    ]


async def test_the_commands(cli, tmp_path, start_gateway, start_upstream):
    web, mail = await start_upstream(tools=["fetch"]), await start_upstream(tools=["send"])
    guarded = labelled(web, mail, mail_fields={"labels": ["private"]}, limits={"label_secs": 9000})
    await (await (await start_gateway(guarded)).connect()).text("web.fetch")

    async def verdict(*options):
        answer = json.loads((await cli("explain", "alice", "mail.send", "--json", *options)).stdout)
        return answer["verdict"], answer["after"], answer["depends_on"]

    assert await verdict() == ("deny", ["untrusted"], [])
    assert await verdict("--after", "") == ("allow", [], ["key_groups.everyone.rules[0]"])

    (tmp_path / "new").mkdir()
    guarded["key_groups"]["everyone"]["rules"] = [DENY | {"tools": ["gone.*"]}]
    new = write_config(tmp_path / "new", guarded | {"limits": {}})
    done = await cli("check", "--config", new, "--against", "gateway.yaml")
    assert done.returncode == 1 and "+ limits.label_secs goes from 9000 to 3600" in done.stdout
    assert "warning: key group everyone can read untrusted content (web.fetch), read private" in done.stderr
