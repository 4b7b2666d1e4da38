"""The Python examples of the released manual and of the current one, against real services."""

import json
import re
import shutil
import sys

import pytest

from tests.support.coordinator import TOKEN, CoordinatorProcess
from tests.support.policy_service import POLICY_TOKEN, ROOT, run_command, serve_policy
from tests.support.released import FIXTURES, copy_released_run, read_expected
from tests.support.worker import WorkerProcess

# The names that an example takes from the text around it.
PREAMBLE = """
import gymnasium, numpy as np, ringspar
env = gymnasium.make_vec("docking:Docking-v0", 3, "sync")
env.reset(seed=0)
observation, first, second = np.zeros((3, 3), np.float32)
vector_observations = np.zeros((5, 3), np.float32)
"""


def collect_examples():
    released = json.loads((FIXTURES / "manual_examples.json").read_text())
    current = {
        page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    }
    ids_by_source = {
        source: f"{version}-{page}-{index}"
        for version, pages in (("current", current), ("released", released))
        for page, sources in pages.items()
        for index, source in enumerate(sources)
    }
    return [pytest.param(source, id=name) for source, name in ids_by_source.items()]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A working directory, and the replacement for each address and run id in the examples."""
    directory = tmp_path_factory.mktemp("examples")
    shutil.copy(ROOT / "examples/docking.py", directory)
    fleet_directory = copy_released_run("fleet-directory", directory / "runs/fleet")
    served_directory = copy_released_run("pendulum-directory", directory / "runs/dock")
    coordinator = CoordinatorProcess(
        fleet_directory / "store", directory / "coordinator.log"
    ).start()
    worker = WorkerProcess("worker", coordinator.address, directory / "worker.log")
    try:
        with serve_policy(served_directory) as service:
            yield (
                directory,
                {
                    "localhost:50051": coordinator.address,
                    "127.0.0.1:50051": coordinator.address,
                    "127.0.0.1:50052": service.address,
                    "my-run": read_expected("fleet-directory")["status"]["run_id"],
                },
            )
    finally:
        worker.kill_and_wait()
        coordinator.kill()


@pytest.mark.parametrize("source", collect_examples())
def test_example_runs(source, workspace):
    directory, replacements = workspace
    for old, new in replacements.items():
        source = source.replace(old, new)
    variables = {"RINGSPAR_TOKEN": TOKEN, "RINGSPAR_POLICY_TOKEN": POLICY_TOKEN}
    completed = run_command(sys.executable, "-c", PREAMBLE + source, cwd=directory, **variables)
    assert completed.returncode == 0, completed.stderr
    assert "failed" not in completed.stdout  # the examples that watch a run print its state
