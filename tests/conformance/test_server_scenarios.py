"""The official suite's server scenarios: against a reference server, and through the gateway to it."""

import os
import subprocess
import sys

import pytest

from tests.conformance.relay import start_relay
from tests.conformance.tools import LEGACY, MODERN, REVISIONS, faults, run_suite, scored
from tests.support.gateways import KEY, config_for
from tests.support.peers import PEERS

pytestmark = [pytest.mark.packaging, pytest.mark.parametrize("revision", REVISIONS)]

SCORED = {MODERN: 37, LEGACY: 30}
TASKS = [
    "tasks-lifecycle",
    "tasks-capability-negotiation",
    "tasks-wire-fields",
    "tasks-request-state-removal",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-dispatch-and-envelope",
    "tasks-required-task-error",
    "tasks-mrtr-composition",
]
# The suite runs it, but has no check in it yet. When it gets one, this test fails, and it belongs above.
WITHOUT_CHECKS = "tasks-status-notifications"
# The gateway has these features, so the suite's unscored scenarios for them must pass too.
UNSCORED = {
    MODERN: ["json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation", *TASKS],
    LEGACY: ["json-schema-2020-12", "server-session-lifecycle", "server-sse-polling"],
}


@pytest.fixture(scope="module")
def reference_url():
    if url := os.environ.get("CONFORMANCE_UPSTREAM"):
        yield url
        return
    command = [sys.executable, PEERS / "everything.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


async def assert_conforms(url, revision, folder):
    done, checks = await run_suite(folder, "server", "--url", url, "--requirements", revision)
    scenarios = scored(revision, "server")
    assert len(scenarios) == SCORED[revision]
    if not os.environ.get("CONFORMANCE_UPSTREAM"):
        scenarios += UNSCORED[revision]
    found = [f"{name}: {fault}" for name in scenarios for fault in faults(checks.get(f"server-{name}", []))]
    assert not found, "\n".join([*found, done.stderr])
    if revision == MODERN:
        assert {check["status"] for check in checks[f"server-{WITHOUT_CHECKS}"]} == {"SKIPPED"}
    assert done.returncode == 0, done.stdout + done.stderr


async def test_the_reference_server_passes_directly(reference_url, revision, tmp_path):
    await assert_conforms(reference_url, revision, tmp_path)


async def test_it_passes_through_the_gateway(spawn_gateway, nursery, reference_url, revision, tmp_path):
    gateway = await spawn_gateway(
        config_for({"ref": {"endpoint": reference_url, "connection_type": "stateful"}})
    )
    origin = await start_relay(nursery, gateway.port, KEY)
    await assert_conforms(f"{origin}/mcp/servers/ref", revision, tmp_path)
    assert "Traceback" not in gateway.stderr, gateway.stderr
