"""The built wheel, outside the checkout. Its dependencies are those already installed."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.local_run import build_environment, run_ringspar_json

ROOT = Path(__file__).parents[2]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
RANGES = {re.split("[<>=]", text)[0]: text for text in DEPENDENCIES}
GRPC_PACKAGES = ("protobuf", "grpcio", "grpcio-health-checking", "grpcio-reflection")
PACKAGES = ("ringspar", "ringspar_coordinator", "ringspar_policy", "ringspar_worker")


def run_python(*arguments, path=(), cwd=None):
    env = build_environment({"PYTHONPATH": os.pathsep.join(map(str, path))})
    command = [sys.executable, *map(str, arguments)]
    completed = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def install_packages(target, *requirements):
    run_python(
        "-m", "pip", "install", "--no-deps", "--no-compile", "--target", target, *requirements
    )


def get_min_version(name):
    return re.search(r">=([\d.]+)", RANGES[name])[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", directory, ROOT)
    install_packages(directory / "site", *directory.glob("*.whl"))
    return directory / "site"


def test_wheel_trains_outside_the_checkout(site, tmp_path):
    code = f"for name in {PACKAGES}: print(__import__(name).__path__[0])"
    package_paths = run_python("-c", code, path=[site], cwd=tmp_path).splitlines()
    assert package_paths == [str(site / name) for name in PACKAGES]
    train = "train", "solo", "--workers=1", "--max-steps=5000"
    summary = run_ringspar_json(*train, env={"PYTHONPATH": str(site)}, cwd=tmp_path)
    assert summary["trained"] and summary["updates"] > 0


def test_min_versions_match_the_generated_stubs():
    stubs = ROOT / "src/ringspar/v1"
    assert f"Python Version: {get_min_version('protobuf')}\n" in (stubs / "run_pb2.py").read_text()
    assert f"VERSION = '{get_min_version('grpcio')}'" in (stubs / "run_pb2_grpc.py").read_text()


@pytest.mark.parametrize("bound", ["lowest", "highest"])
def test_wheel_imports_with_min_and_max_grpc_versions(site, tmp_path, bound):
    requirements = (
        f"{name}=={get_min_version(name)}" if bound == "lowest" else RANGES[name]
        for name in GRPC_PACKAGES
    )
    install_packages(tmp_path, *requirements)
    code = (
        "import ringspar.client, ringspar_coordinator.main, ringspar_policy.main, "
        "ringspar_worker.coordinator_client.client, grpc, google.protobuf as protobuf;"
        "print(grpc.__file__, protobuf.__file__, sep='\\n')"
    )
    files = run_python("-c", code, path=[site, tmp_path], cwd=tmp_path).splitlines()
    assert [Path(file).is_relative_to(tmp_path) for file in files] == [True, True]
