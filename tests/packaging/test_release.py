"""The release files, used as an operator would: away from the checkout, with nothing else installed."""

import base64
import contextlib
import functools
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest
import trio

from gateway import __version__
from tests.support.otlp import Collector
from tests.support.postgres_tls import tls_only
from tests.support.waiting import eventually

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

ROOT = Path(__file__).resolve().parents[2]
SUPPORTED = tomllib.loads((ROOT / "shiv.toml").read_text(encoding="utf-8"))["pythons"]
START_SECS = 60


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = shutil.which(f"python{version}")
    installed = ROOT.glob(f".venv-python/bin/python{version}")  # by scripts/install-python.sh
    for candidate in filter(None, [*installed, *pyenv.glob(f"versions/{version}.*/bin/python"), on_path]):
        asked = subprocess.run([candidate, "-c", "import sys; print(sys.executable)"], capture_output=True)
        if asked.returncode == 0:
            return os.fsdecode(asked.stdout.strip())
    return None


def python(version):
    found = find_python(version)
    if found is None:
        give_up = pytest.fail if version in SUPPORTED and os.environ.get("CI") else pytest.skip
        give_up(f"Python {version} is not on PATH, in pyenv or in .venv-python")
    return found


class Host:
    """An empty folder, an empty home and a bare environment."""

    def __init__(self, base):
        self.base = base
        self.folder = base / "my gätewäy"
        self.home = base / "home"
        self.folder.mkdir()
        self.home.mkdir()
        self.env = {"HOME": str(self.home), "PATH": os.defpath, "PYTHONDONTWRITEBYTECODE": "1"}

    def succeed(self, *command):
        return succeed(*command, cwd=self.folder, env=self.env)

    def refusal(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stderr

    @contextlib.contextmanager
    def running(self, *command):
        """Yields a function that waits for a line of start-up output and returns the value on it."""
        output, log = self.base / "stdout", self.base / "stderr"
        with output.open("w") as stdout, log.open("w") as stderr:
            arguments = [*command, "--listen", "127.0.0.1:0"]
            process = subprocess.Popen(arguments, cwd=self.folder, env=self.env, stdout=stdout, stderr=stderr)

        def printed(label):
            deadline = time.monotonic() + START_SECS
            while not (line := re.search(rf"{label} +(\S+).*\n", output.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            return line[1]

        try:
            yield printed
            process.send_signal(signal.SIGTERM)
            assert process.wait(START_SECS) == 0, log.read_text()
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def build_pyz(output, *options, **run_options):
    succeed(sys.executable, ROOT / "scripts" / "build_pyz.py", "--output", output, *options, **run_options)
    return output


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    return build_pyz(tmp_path_factory.mktemp("dist") / "gateway.pyz")


def wait_until_ready(client, endpoint):
    deadline = time.monotonic() + START_SECS
    while client.get(endpoint.removesuffix("/mcp") + "/readyz").status_code != 200:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def call_tool(client, endpoint, key, name, **arguments):
    params = {"name": name, "arguments": arguments}
    reply = client.post(
        endpoint,
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        headers={"Authorization": f"Bearer {key}", "Accept": "application/json"},
    )
    assert "result" in reply.json(), reply.text
    return reply.json()["result"]["content"][0]["text"]


def use_the_gateway(host, *program):
    assert __version__ in host.succeed(*program, "--version")
    with httpx.Client(trust_env=False, timeout=START_SECS) as client:
        with host.running(*program, "demo") as printed:
            endpoint, key = printed("MCP endpoint"), printed("Access key")
            wait_until_ready(client, endpoint)
            call = functools.partial(call_tool, client, endpoint, key)
            assert "1234" in call("sample__add", a=1200, b=34)
            assert "1234" in call("run_code", code="call('sample__add', {'a': 1200, 'b': 34})")
            assert "sample__add" in call("search_tools", query="add numbers")

        host.succeed(*program, "init")
        host.succeed(*program, "check")
        with host.running(*program, "serve") as printed:
            wait_until_ready(client, printed("MCP endpoint"))


@pytest.mark.parametrize("version", SUPPORTED)
def test_the_pyz_runs_on_each_supported_python(host, pyz, version):
    shutil.copy(pyz, host.folder)
    # -S hides whatever is installed for that Python.
    use_the_gateway(host, python(version), "-S", "gateway.pyz")
    assert any(host.home.glob(".shiv/*/site-packages/trio/__pycache__/*.pyc"))


@pytest.mark.parametrize("version", SUPPORTED)
async def test_workers_redact_and_trace_on_postgres(host, pyz, version, postgres_url, upstream, nursery):
    collector = await Collector(nursery).start()
    key = secrets.token_urlsafe()
    config = {
        "state": postgres_url,
        "servers": {"mock": {"endpoint": upstream.endpoint}},
        "key_groups": {"all": {"mcp_tool_acl": {"allowed_tools": ["*"]}, "redact": ["emails"]}},
        "access_keys": {"test": {"group": "all", "key": key}},
        "telemetry": {"otlp_endpoint": collector.origin, "sample": 1},
    }
    (host.folder / "gateway.yaml").write_text(json.dumps(config))
    host.env["GATEWAY_MASTER_KEY"] = base64.b64encode(secrets.token_bytes(32)).decode()
    padding = " and" * 50_000  # so that a helper process does the redacting

    def echo():
        with (
            httpx.Client(trust_env=False, timeout=START_SECS) as client,
            host.running(python(version), "-S", pyz, "serve", "--workers", "2") as printed,
        ):
            wait_until_ready(client, endpoint := printed("MCP endpoint"))
            return call_tool(client, endpoint, key, "mock.echo", text="ada@example.com" + padding)

    assert await trio.to_thread.run_sync(echo) == "[redacted:emails]" + padding
    await eventually(lambda: collector.spans)
    assert "Warning:" not in (host.base / "stderr").read_text()


def test_the_pyz_has_the_libraries_licences_and_not_their_tests(pyz):
    names = checksums(pyz)
    assert not [name for name in names if re.search(r"/_?tests/|\.(h|pyi)$", name)]
    assert "site-packages/numpy/_core/include/numpy/random/LICENSE.txt" in names


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.10"])
def test_another_python_is_named_before_anything_is_unpacked(host, pyz, version):
    message = host.refusal(python(version), pyz)
    assert f"needs CPython 3.11, 3.12, 3.13 or 3.14, but this is CPython {version}." in message
    assert not any(host.home.iterdir())


@pytest.mark.parametrize(
    ("pretence", "cause"),
    [
        ("platform.machine = lambda: 'riscv64'", "-riscv64"),
        ("platform.system = lambda: 'Windows'", "this is windows-"),
        ("platform.python_implementation = lambda: 'PyPy'", "this is PyPy"),
        ("sys.abiflags = 't'", "this is free-threaded CPython"),
        ("sys.version_info = (3, 15, 0)", "needs CPython 3.11, 3.12, 3.13 or 3.14"),
        ("os.confstr = lambda name: 'glibc 2.17'", "this system has 2.17"),
        ("os.confstr = lambda name: None", "another C library"),
    ],
)
def test_another_platform_is_named(host, pyz, pretence, cause):
    if "confstr" in pretence and sys.platform != "linux":
        pytest.skip("only Linux builds depend on glibc")
    script = f"import os, platform, runpy, sys; {pretence}; runpy.run_path({str(pyz)!r}, None, '__main__')"
    assert cause in host.refusal(sys.executable, "-c", script)


def test_a_home_that_cannot_be_written_is_named_and_the_advice_works(host, pyz):
    host.env["HOME"] = os.devnull
    assert "Set SHIV_ROOT" in host.refusal(sys.executable, pyz, "--version")
    host.env["SHIV_ROOT"] = str(host.base / "cache")
    assert __version__ in host.succeed(sys.executable, pyz, "--version")


def test_the_same_source_gives_the_same_pyz(pyz, tmp_path):
    again = build_pyz(tmp_path / "gateway.pyz", umask=0o077)
    assert checksums(again) == checksums(pyz)
    assert again.read_bytes() == pyz.read_bytes()


def checksums(archive):
    with zipfile.ZipFile(archive) as opened:
        return {entry.filename: entry.CRC for entry in opened.infolist()}


def pip_install(host, source):
    """Installs into a new environment, at the locked versions so that a new release cannot fail this test."""
    lock = (ROOT / "requirements" / "runtime.txt").read_text(encoding="utf-8")
    constraints = host.base / "constraints.txt"
    constraints.write_text("\n".join(re.findall(r"^[\w.-]+==\S+", lock, re.MULTILINE)))
    scripts = host.base / "venv" / "bin"
    succeed(sys.executable, "-m", "venv", scripts.parent)
    succeed(scripts / "python", "-m", "pip", "install", "-c", constraints, source, cwd=host.folder)
    return scripts


def test_the_wheel_works_outside_the_checkout(host):
    succeed(
        sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={host.base}", cwd=ROOT
    )
    scripts = pip_install(host, next(host.base.glob("*.whl")))
    use_the_gateway(host, scripts / "mcp-gateway")


def test_an_install_from_git_works_outside_the_checkout(host):
    # A repository of its own, so that uncommitted changes are tested too.
    repository = host.base / "source.git"
    succeed("git", "init", "--bare", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "commit.gpgsign=false"]
    succeed(*git, "add", "--all", cwd=ROOT)
    succeed(
        *git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=ROOT
    )
    scripts = pip_install(host, f"git+{repository.as_uri()}")
    use_the_gateway(host, scripts / "python", "-m", "gateway")


def test_the_pyz_checks_the_certificate_of_postgresql(host, pyz, postgres_server, certificates):
    import trustme

    trustme.CA().cert_pem.write_to_path(other_ca := host.base / "other-ca.pem")
    (host.folder / "gateway.yaml").write_text('version: 1\nstate: "${STATE_URL}"\n')
    program = sys.executable, "-S", pyz, "serve"
    with tls_only(postgres_server.programs, certificates) as url:
        verified = f"{url}?sslmode=verify-full&sslrootcert={certificates.ca_file}"
        host.env |= {"GATEWAY_MASTER_KEY": "k" * 44, "STATE_URL": verified}
        with host.running(*program) as printed, httpx.Client(trust_env=False, timeout=START_SECS) as client:
            wait_until_ready(client, printed("MCP endpoint"))
        for state, cause in {
            verified.replace(certificates.ca_file, str(other_ca)): "certificate verify failed",
            verified.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1": "does not match host name",
            f"{url}?sslmode=disable": "no encryption",
        }.items():
            host.env["STATE_URL"] = state
            assert cause in host.refusal(*program, "--listen", "127.0.0.1:0")
