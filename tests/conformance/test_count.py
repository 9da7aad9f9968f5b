"""The manual accounts for every scenario that the installed suite lists."""

import re

import pytest

from tests.conformance import test_auth_scenarios as auth
from tests.conformance import test_client_scenarios as client
from tests.conformance import test_server_scenarios as server
from tests.conformance.tools import REVISIONS, program, run_node, scored
from tests.support.gateways import CHECKOUT

pytestmark = pytest.mark.packaging

PAGE = (CHECKOUT / "docs/development/conformance.md").read_text(encoding="utf-8")


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def required_to_pass():
    """What the other tests of this folder run, and fail without."""
    by_side = {side: {name for r in REVISIONS for name in scored(r, side)} for side in ("server", "client")}
    sign_in = (CHECKOUT / "tests/conformance/test_sign_in.py").read_text(encoding="utf-8")
    return {
        "Server": by_side["server"].union(*server.UNSCORED.values()),
        "Client": by_side["client"].union(client.UNSCORED, (name for _, name in auth.UNSCORED)),
        "Authorization server": set(re.findall(r'"authorization-server-([\w-]+)": \[\]', sign_in)),
    }


async def test_the_manual_counts_every_scenario_and_explains_each_that_does_not_pass(tmp_path):
    listing = (await run_node(program("conformance"), "list", home=tmp_path)).stdout
    parts = re.split(r"^(\S.*?) scenarios\b.*\n", listing, flags=re.MULTILINE)[1:]
    listed = {
        side: set(re.findall(r"- (\S+)", names)) for side, names in zip(parts[::2], parts[1::2], strict=True)
    }
    passing = required_to_pass()
    assert listed.keys() == passing.keys()
    rows = {side: (len(listed[side]), len(passing[side])) for side in listed}
    rows["All"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    for side, (count, passed) in rows.items():
        assert f"| {side} | {count} | {passed} | {count - passed} |" in section("Results")

    explained = re.findall(r"^\| (`.*?) \| \w.* \|$", section("What does not pass"), flags=re.MULTILINE)
    assert all(passing[side] <= listed[side] for side in listed)
    assert sorted(re.findall(r"`(.*?)`", " ".join(explained))) == sorted(
        name for side in listed for name in listed[side] - passing[side]
    )
