"""Helm and Compose accept the files in deploy/, and the gateway accepts the configs in them."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from gateway import __version__
from gateway.config.load import load_config
from tests.docs.pages import DOCS, code_blocks
from tests.support.gateways import ADMIN_TOKEN, CHECKOUT, run_command

pytestmark = pytest.mark.packaging

CHART = CHECKOUT / "deploy/helm/mcp-gateway"
COMPOSE = CHECKOUT / "deploy/compose"
CONFIG, VALUES, SHARED_STATE = [
    text for kind, text in code_blocks(DOCS / "how-to/kubernetes.md") if kind == "yml"
]
ON_POSTGRESQL = SHARED_STATE + CONFIG.partition("\n")[2]
ONE = yaml.safe_load(VALUES) | {"config": CONFIG}
SEVERAL = {"config": ON_POSTGRESQL, "replicas": 3}


def run(name, *arguments, **options):
    program = shutil.which(name, path=CHECKOUT / ".venv-deploy/bin") or shutil.which(name)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run scripts/install-deploy-tools.sh")
    return subprocess.run([program, *arguments], capture_output=True, text=True, **options)


def helm(command, values, *flags):
    return run("helm", command, CHART, "--values=-", *flags, input=json.dumps(values))


def render(values):
    linted, rendered = helm("lint", values, "--strict"), helm("template", values)
    assert linted.returncode == rendered.returncode == 0, linted.stdout + rendered.stderr
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(rendered.stdout)}


def lay_out(root, config, secrets):
    """Writes a container's files under `root`, and returns the config's path."""
    for path, text in secrets.items():
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / path[1:]).write_text(text)
    for folder in ("/run/secrets/", "/var/lib/"):
        config = config.replace(folder, f"{root}{folder}")
    (root / "gateway.yaml").write_text(config)
    return root / "gateway.yaml"


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_the_manuals_values_give_a_config_that_passes_check(engine, postgres_url, tmp_path):
    manifests = render(ONE if engine == "sqlite" else ONE | SEVERAL)
    assert set(manifests) - {"ConfigMap", "Deployment", "Service", "Ingress"} == {
        "PersistentVolumeClaim" if engine == "sqlite" else "PodDisruptionBudget"
    }
    deployment = manifests["Deployment"]["spec"]
    assert deployment["strategy"] == {"type": "Recreate"}
    assert deployment["replicas"] == (1 if engine == "sqlite" else 3)
    pod = deployment["template"]["spec"]
    [container] = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert set(mounts) == {volume["name"] for volume in pod["volumes"]}

    secrets = {"admin-token": ADMIN_TOKEN, "github-token": "hush", "database-url": postgres_url}
    secrets = {f"{mounts['secrets']}/{name}": text for name, text in secrets.items()}
    path = lay_out(tmp_path, manifests["ConfigMap"]["data"]["gateway.yaml"], secrets)
    checked = await run_command(["check"], tmp_path, {})
    assert checked.returncode == 0 and "servers: 1" in checked.stdout, checked.stderr

    config = load_config(path, {}).config
    assert (config.state == tmp_path / mounts["home"][1:] / "gateway.db") == (engine == "sqlite")
    assert container["ports"][0]["containerPort"] == int(container["args"][2].removeprefix("0.0.0.0:"))
    assert container["env"] == [
        {"name": "GATEWAY_MASTER_KEY_FILE", "value": f"{mounts['secrets']}/master-key"}
    ]
    assert pod["terminationGracePeriodSeconds"] == config.limits.drain_secs + 20
    annotations = manifests["Ingress"]["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    assert annotations["nginx.ingress.kubernetes.io/proxy-body-size"] == str(config.limits.max_request_bytes)
    assert manifests["Ingress"]["spec"]["rules"][0]["host"] == "mcp.example.com"


def test_settings_follow_the_config():
    config = ON_POSTGRESQL.replace("mcp.example.com", "MCP.example.com:8443")
    config += "limits: {max_request_bytes: 50000000, drain_secs: 99.5}\r\n...\n"
    files = {"api.yaml": "  indented: é\n\n"}
    ingress = {"enabled": True, "annotations": {"nginx.ingress.kubernetes.io/proxy-buffering": "on"}}
    values = {"config": config, "updateStrategy": "RollingUpdate", "files": files, "ingress": ingress}
    manifests = render(ONE | values | {"image": {"repository": "mcp-gateway"}})
    deployment, ingress = manifests["Deployment"]["spec"], manifests["Ingress"]
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert deployment["template"]["spec"]["terminationGracePeriodSeconds"] == 120
    assert deployment["template"]["spec"]["containers"][0]["image"].endswith(f":{__version__}")
    assert {"50000000", "on"} < set(ingress["metadata"]["annotations"].values())
    assert ingress["spec"]["rules"][0]["host"] == "mcp.example.com"
    assert manifests["ConfigMap"]["data"] == files | {"gateway.yaml": config}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 2}, "several replicas cannot share a SQLite state"),
        ({"updateStrategy": "RollingUpdate"}, "two pods on one SQLite state"),
        (SEVERAL | {"persistence": {"existingClaim": "old"}}, "move-state"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"secrets": []}, "master-key"),
        ({"files": {"gateway.yaml": ""}}, "put its content under config"),
        ({"config": yaml.safe_load(CONFIG)}, "give config as text"),
        ({"config": "a: ["}, "not valid YAML"),
        ({"config": CONFIG.replace("state:", "#")}, "would not outlive the pod"),
        ({"config": CONFIG.replace("/gateway.db", "/../gateway.db")}, "would not outlive the pod"),
        ({"config": CONFIG.replace("admin_token:", "#")}, "set the config's admin_token"),
        ({"config": CONFIG + "tls: {}"}, "end TLS at the ingress"),
        ({"config": CONFIG + "limits: {drain_secs: '${DRAIN}'}"}, "drain_secs must be a plain number"),
        ({"config": CONFIG.replace("public_url:", "#")}, "public_url"),
        ({"config": CONFIG.replace("example.com", "example.com/mcp")}, "no path"),
    ],
)
def test_unsafe_values_are_refused(values, message):
    rendered = helm("template", ONE | values)
    assert rendered.returncode == 1 and message in rendered.stderr, rendered.stderr


async def test_the_compose_file_is_valid_and_its_config_passes_check(postgres_url, tmp_path):
    resolved = run("docker-compose", "config", "--format=json", cwd=COMPOSE)
    assert (resolved.returncode, resolved.stderr) == (0, "")
    services = json.loads(resolved.stdout)["services"]
    gateway, database = services["gateway"], services["postgres"]["environment"]
    mounted = [secret["target"] for secret in gateway["secrets"]]
    assert {gateway["environment"]["GATEWAY_MASTER_KEY_FILE"], database["POSTGRES_PASSWORD_FILE"]} < {
        *mounted
    }

    credentials, _, place = postgres_url.partition("@")
    secrets = dict.fromkeys(mounted, credentials.rpartition(":")[2] + "\n")
    config = (COMPOSE / "config/gateway.yaml").read_text()
    lay_out(tmp_path, config.replace(f"@postgres/{database['POSTGRES_USER']}", f"@{place}"), secrets)
    checked = await run_command(["check"], tmp_path, {})
    assert checked.returncode == 0, checked.stderr
