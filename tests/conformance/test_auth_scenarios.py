"""The official suite's `auth/*` client scenarios. The test does what an administrator would, and no more."""

import json
import shlex
from pathlib import Path

import httpx
import pytest

from tests.conformance.tools import FOLDER, LEGACY, MODERN, faults, run_suite, scored
from tests.support import wire
from tests.support.accounts import connect_gateway
from tests.support.gateways import ADMIN_TOKEN, config_for
from tests.support.waiting import Background, eventually

pytestmark = pytest.mark.packaging

SCORED = {MODERN: 25, LEGACY: 14}
SCENARIOS = [
    (revision, name)
    for revision in SCORED
    for name in (scored(revision, "client") if (FOLDER / ".installed").exists() else [])
    if name.startswith("auth/")
]
UNSCORED = [
    ("2025-03-26", "auth/2025-03-26-oauth-metadata-backcompat"),
]
# The suite fixes this address in its source, not in the scenario's context. Nothing fetches it.
GIVEN = {"auth/basic-cimd": {"client_metadata_url": "https://conformance-test.local/client-metadata.json"}}
# What the administrator must be told. In every other scenario the tool's call must succeed.
REFUSALS = {
    "auth/scope-retry-limit": "HTTP 403",
    "auth/resource-mismatch": "describes another resource",
    "auth/iss-supported-missing": "did not come from the authorization server",
    "auth/iss-wrong-issuer": "did not come from the authorization server",
    "auth/iss-unexpected": "did not come from the authorization server",
    "auth/iss-normalized": "did not come from the authorization server",
    "auth/metadata-issuer-mismatch": "names another issuer",
}
MOST_CONNECTIONS = 5  # more than the suite allows, so that it is the gateway that must stop asking


async def connect_and_call(gateway):
    """Connects the account whenever the gateway asks for that. Returns the last thing that it said."""
    client = await gateway.connect()
    for _ in range(MOST_CONNECTIONS):
        page = await connect_gateway(gateway, "mock")
        if page.status_code != 200:
            return page.text
        result = await client.call("mock.test-tool")
        if not result.get("isError"):
            assert "mock.test-tool" in [tool["name"] for tool in (await client.result("tools/list"))["tools"]]
        if not result.get("isError") or wire.failure_code(result) != "account_required":
            return wire.text_of(result)
    pytest.fail(f"the gateway keeps asking for an account: {result}")


def test_every_scored_scenario_is_run():
    assert {revision: sum(revision == r for r, _ in SCENARIOS) for revision in SCORED} == SCORED


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS + UNSCORED)
async def test_the_gateway_passes_as_an_oauth_client(revision, scenario, start_gateway, nursery, tmp_path):
    command = shlex.join(["sh", str(Path(__file__).with_name("hand_over.sh"))])
    arguments = ("client", "--command", command, "--scenario", scenario, "--spec-version", revision)
    suite = Background(nursery, run_suite, tmp_path, *arguments)
    try:
        await eventually((tmp_path / "scenario").exists, 30)
        url, _, context = (tmp_path / "scenario").read_text().partition("\n")
        assert httpx.URL(url).host == "localhost"
        given = {
            name: value for name, value in json.loads(context or "{}").items() if name.startswith("client_")
        }
        credential = {"type": "oauth", "per": "gateway"} | given | GIVEN.get(scenario, {})
        config = config_for({"mock": {"endpoint": url, "credential": credential}}, admin_token=ADMIN_TOKEN)
        said = await connect_and_call(await start_gateway(config, ready=False))
    finally:
        (tmp_path / "finished").touch()
    done, checks = await suite.result()
    found = faults(checks.get(scenario, []))
    assert not found, "\n".join([*found, said, done.stderr])
    assert done.returncode == 0, done.stdout + done.stderr
    assert REFUSALS[scenario] in said if scenario in REFUSALS else said == "test"
