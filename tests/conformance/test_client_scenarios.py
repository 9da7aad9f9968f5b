"""The official suite's client scenarios without OAuth, against the gateway's upstream side."""

import shlex
import sys

import pytest

from tests.conformance.tools import LEGACY, MODERN, faults, run_node, run_suite, scored

pytestmark = pytest.mark.packaging

SCENARIOS = {
    LEGACY: ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"],
    MODERN: [
        "tools_call",
        "request-metadata",
        "sep-2322-client-request-state",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
    ],
}
UNSCORED = ["json-schema-2020-12-preservation"]


@pytest.mark.parametrize("revision", SCENARIOS)
def test_no_scored_scenario_without_oauth_is_left_out(revision):
    assert SCENARIOS[revision] == [
        name for name in scored(revision, "client") if not name.startswith("auth/")
    ]


async def test_mock_servers_listen_on_loopback_alone(tmp_path):
    script = "const s = http.createServer().listen(0); console.log(s.address().address); s.close()"
    assert (await run_node("--eval", script, home=tmp_path)).stdout == "127.0.0.1\n"


@pytest.mark.parametrize(
    ("revision", "scenario"), [(r, name) for r in SCENARIOS for name in SCENARIOS[r] + UNSCORED]
)
async def test_the_gateway_passes_as_a_client(revision, scenario, tmp_path):
    command = shlex.join([sys.executable, "-m", "tests.conformance.caller"])
    done, checks = await run_suite(
        tmp_path, "client", "--command", command, "--scenario", scenario, "--spec-version", revision
    )
    found = faults(checks.get(scenario, []))
    assert not found, "\n".join([*found, done.stderr])
    assert done.returncode == 0, done.stdout + done.stderr
