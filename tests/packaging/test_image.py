"""The container image, built and run by podman with the restrictions that the manual gives it.

`make test-image` builds dist/gateway.pyz and the base first. The containers have no network but their own loopback.
"""

import json
import os
import subprocess
import time
import uuid

import pytest

from tests.support.gateways import CHECKOUT, KEY, config_for, write_config

BASE = os.environ.get("IMAGE_BASE")
pytestmark = [
    pytest.mark.packaging,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not BASE, reason="it takes minutes, so only `make test-image` runs it"),
]

# Unlike crun, runc also runs on a host that mixes both versions of cgroups.
PODMAN = ("podman", "--runtime=runc")
# Podman's own defaults are more than some hosts may grant.
LIMITS = ("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096")
RESTRICTED = ("--read-only", "--read-only-tmpfs=false", "--tmpfs=/tmp", "--cap-drop=all")
RESTRICTED += ("--security-opt=no-new-privileges", "--network=none", *LIMITS)

POST = """
import sys, urllib.request
headers = {"Authorization": "Bearer " + sys.argv[1], "Accept": "application/json", "Content-Type": "application/json"}
request = urllib.request.Request("http://127.0.0.1:7890/mcp", sys.stdin.buffer.read(), headers)
print(urllib.request.urlopen(request).read().decode())
"""

SERVER = """
import json, os, pathlib, subprocess, sys, time

def call(arguments):
    if arguments.get("slow"):
        pathlib.Path("/tmp/called").touch()
        time.sleep(3)
    orphan = subprocess.check_output("sleep 0.2 >/dev/null & echo $!", shell=True, text=True)
    answer = {"uid": os.getuid(), "orphan": int(orphan), "values": len(arguments.get("values", []))}
    return {"content": [{"type": "text", "text": json.dumps(answer)}]}

for line in sys.stdin:
    message = json.loads(line)
    reply = {"result": {}}
    if message["method"] == "initialize":
        info = {"name": "local", "version": "1"}
        reply["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    elif message["method"] == "tools/list":
        reply["result"] = {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}
    elif message["method"] == "tools/call":
        reply["result"] = call(message["params"].get("arguments", {}))
    elif message["method"] != "ping":
        reply = {"error": {"code": -32601, "message": "unknown method"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def attempt(*arguments, **options):
    return subprocess.run([*PODMAN, *arguments], capture_output=True, text=True, **options)


def podman(*arguments, **options):
    done = attempt(*arguments, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


def build(variant):
    image = f"localhost/mcp-gateway-test:{variant}"
    options = ["--format=docker", "--network=host", "--pull=never", *LIMITS, f"--tag={image}"]
    options += [f"--build-arg=BASE={BASE}", f"--build-arg=VARIANT={variant}"]
    podman("build", *options, "--file=deploy/Containerfile", "dist", cwd=CHECKOUT)
    return image


class Container:
    """A gateway whose volume outlives each run."""

    def __init__(self):
        self.name = f"mcp-gateway-test-{uuid.uuid4().hex[:8]}"

    def start(self, image, *options):
        state = f"--volume={self.name}:/var/lib/mcp-gateway"
        podman("run", "--detach", "--replace", f"--name={self.name}", state, *RESTRICTED, *options, image)
        self.wait_until("healthcheck", "run", self.name)

    def wait_until(self, *arguments):
        deadline = time.monotonic() + 60
        while attempt(*arguments).returncode:
            assert time.monotonic() < deadline, attempt("logs", self.name).stderr
            time.sleep(0.2)

    def execute(self, *command):
        return podman("exec", self.name, *command)

    def begin_call(self, name, arguments, key=KEY):
        command = [*PODMAN, "exec", "--interactive", self.name, "python3", "-c", POST, key]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        params = {"name": name, "arguments": arguments}
        with process.stdin:
            json.dump({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, process.stdin)
        return process

    def call(self, *arguments):
        return answer_of(self.begin_call(*arguments))


def answer_of(process):
    with process:
        result = json.load(process.stdout)["result"]
    assert not result.get("isError"), result
    return json.loads(result["content"][0]["text"])


@pytest.fixture
def container():
    container = Container()
    yield container
    attempt("rm", "--force", "--time=0", container.name)
    attempt("volume", "rm", container.name)


def mounted_config(folder, servers):
    config = config_for(servers, group={"code_mode": True}, state="/var/lib/mcp-gateway/gateway.db")
    write_config(folder, config)
    (folder / "server.py").write_text(SERVER)
    folder.chmod(0o755)
    return f"--volume={folder}:/etc/mcp-gateway:ro"


def test_it_serves_on_a_read_only_root_and_stops_cleanly(container, tmp_path):
    image = build("plain")
    container.start(image)  # with the image's own config
    assert attempt("exec", container.name, "touch", "/var/tmp/file").stderr.count("Read-only") == 1
    podman("stop", container.name)

    config = mounted_config(
        tmp_path, {"local": {"transport": "stdio", "command": "python3", "args": ["server.py"]}}
    )
    container.start(image, config)
    answer = container.call("local.work", {"values": list(range(50_000))})
    assert (answer["uid"], answer["values"]) == (10001, 50_000)
    assert "gateway.offload" in container.execute("sh", "-c", "cat /proc/[0-9]*/cmdline || true")
    # A zombie would keep its entry.
    container.wait_until("exec", container.name, "test", "!", "-e", f"/proc/{answer['orphan']}")
    assert container.call("run_code", {"code": "call('local.work', {'values': [1, 2]})['values']"}) == 2
    created = container.execute("mcp-gateway", "keys", "create", "later", "--group", "everyone")

    slow = container.begin_call("local.work", {"slow": True})
    container.wait_until("exec", container.name, "test", "-e", "/tmp/called")
    podman("stop", "--time=45", container.name)
    assert podman("inspect", "--format={{.State.ExitCode}}", container.name) == "0"
    assert answer_of(slow)["uid"] == 10001

    container.start(image, config)
    assert container.call("local.work", {}, created)["uid"] == 10001


def test_the_stdio_variant_starts_servers_with_npx_and_uv(container, tmp_path):
    commands = {"npx": ["--offline", "--call", "python3 server.py"], "uv": ["run", "--offline", "server.py"]}
    servers = {name: {"transport": "stdio", "command": name, "args": args} for name, args in commands.items()}
    container.start(build("stdio"), mounted_config(tmp_path, servers))
    container.execute("mcp-gateway", "check", "--connect")
    for name in commands:
        assert container.call(f"{name}.work", {})["uid"] == 10001
    assert container.execute("uvx", "--version").startswith("uvx")
