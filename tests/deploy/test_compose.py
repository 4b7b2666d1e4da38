import json
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from k8s.tools.compose import create_secrets
from k8s.tools.manifests import render_manifests
from k8s.tools.settings import REPOSITORY_ROOT, Settings
from tests.support.tools import require_tool


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for directory in ("docker", "k8s"):
        shutil.copytree(REPOSITORY_ROOT / directory, root / directory)
    create_secrets(root / ".secrets/compose")
    return root


def run_compose_config(checkout, *flags):
    command = [require_tool("docker-compose"), "--file=docker/compose.yaml", *flags]
    command += ["config", "--format=json"]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


@pytest.fixture(scope="module")
def stack(checkout):
    completed = run_compose_config(checkout, "--env-file=.secrets/compose/stack.env")
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)


def test_mounted_files_exist_and_ports_bind_loopback(stack):
    services = stack["services"].values()
    files = [
        volume["source"]
        for service in services
        for volume in service.get("volumes", [])
        if volume["type"] == "bind"
    ]
    files += [secret["file"] for secret in stack["secrets"].values()]
    assert [file for file in files if not Path(file).exists()] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_images_match_manifests(stack):
    require_tool("kubectl")
    templates = [item.get("spec", {}).get("template") for item in render_manifests(Settings())]
    images = {item["spec"]["containers"][0]["image"] for item in templates if item}
    assert {service["image"] for service in stack["services"].values()} == images


def test_only_coordinator_has_client_token(stack, checkout):
    token = (checkout / ".secrets/compose/token").read_text()
    services_with_token = [
        name for name, service in stack["services"].items() if token in json.dumps(service)
    ]
    assert services_with_token == ["ringspar-coordinator"]


def test_config_requires_secrets(checkout):
    completed = run_compose_config(checkout)
    assert completed.returncode and "make compose-up" in completed.stderr


def test_secrets_are_private_and_generated_once(checkout):
    directory = checkout / ".secrets/compose"
    before = {path: path.read_text() for path in directory.iterdir()}
    create_secrets(directory)
    assert {path: path.read_text() for path in directory.iterdir()} == before
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


def test_prometheus_config_is_valid(tmp_path):
    shutil.copy(REPOSITORY_ROOT / "docker/prometheus.yml", tmp_path)
    shutil.copy(REPOSITORY_ROOT / "k8s/base/prometheus/alerts.yml", tmp_path)
    command = [require_tool("promtool"), "check", "config", tmp_path / "prometheus.yml"]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
