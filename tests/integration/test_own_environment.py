"""A user's environment through the real commands, from `check` to `serve`."""

import json
import re
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnxruntime
import pytest

import ringspar
from ringspar.core.initial_conditions import InitialConditions
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.learner import Learner
from ringspar.errors import HANG_EXIT_CODE
from ringspar.launch.restarts import RestartPolicy
from ringspar.runs.directory import STORE, RunDirectory
from ringspar.scenarios.registry import make_env
from tests.support.coordinator import WORKER_TOKEN
from tests.support.policies import (
    make_nested_observations,
    make_nested_policy,
    make_onnx_inputs,
    write_run,
)
from tests.support.policy_service import (
    POLICY_TOKEN,
    RINGSPAR,
    ROOT,
    build_variables,
    run_command,
    serve_policy,
)
from tests.support.preload import get_python
from tests.support.toy_envs import get_toy_id
from tests.support.waiting import wait_until


def build_set_flags(*assignments):
    return [flag for assignment in assignments for flag in ("--set", assignment)]


def train_policy(scenario, run_directory, *flags):
    """The summary of a run that must succeed."""
    completed = run_command(*RINGSPAR, "train", scenario, "--out", run_directory, "--json", *flags)
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)


def test_check_redirects_environment_output_to_stderr():
    completed = run_command(
        *RINGSPAR,
        "check",
        get_toy_id("Faulty"),
        "--json",
        *build_set_flags("env.kwargs.is_verbose=true"),
    )
    assert completed.returncode == 0 and json.loads(completed.stdout)["ok"]
    assert "from Python" in completed.stderr and "from native code" in completed.stderr


def test_check_fails_on_fault():
    completed = run_command(
        *RINGSPAR, "check", get_toy_id("Faulty"), *build_set_flags("env.kwargs.fault=outside")
    )
    assert completed.returncode == 1
    assert (
        completed.stdout.startswith("fault: in step 2") and "outside its space" in completed.stderr
    )


def test_hang_in_native_code_exits_process():
    flags = build_set_flags("env.kwargs.fault=deadlock", "env.step_timeout_seconds=0.3")
    completed = run_command(*RINGSPAR, "check", get_toy_id("Faulty"), *flags)
    assert completed.returncode == HANG_EXIT_CODE
    assert "cannot be interrupted (toy_envs.py:" in completed.stderr
    restarts = RestartPolicy(max_crashes=2)
    delays = [
        restarts.get_restart_delay(HANG_EXIT_CODE, uptime_seconds=65, progress=progress)
        for progress in (1, 2)
    ]
    assert delays[0] is not None and delays[1] is None


def test_export_error_names_missing_dependency(tmp_path):
    write_run(tmp_path, make_nested_policy())
    code = "import sys; sys.modules['onnx'] = None; from ringspar.cli.main import main; main()"
    completed = run_command(
        sys.executable, "-c", code, "export", tmp_path, "--onnx", tmp_path / "policy.onnx"
    )
    assert completed.stderr == "error: export needs onnx: pip install onnx onnxruntime\n"
    assert completed.returncode == 1 and not (tmp_path / "policy.onnx").exists()


def test_optimum_within_asymmetric_bounds_is_learned(tmp_path):
    flags = ["--workers", "1", "--target-return", "-0.02", "--max-seconds", "120"]
    assert train_policy(get_toy_id("Bandit"), tmp_path, *flags)["end_reason"] == "target"
    first, second = ringspar.load_policy(tmp_path).act([0])
    assert first == pytest.approx(0.1, abs=0.02) and second == pytest.approx(-5, abs=0.8)


def test_inference_paths_agree_after_resume(tmp_path, make_coordinator):
    run_directory, model_path = tmp_path / "run", tmp_path / "policy.onnx"
    flags = [
        "--workers",
        "1",
        "--exchange=allreduce",  # deterministic, for the correlation below
        *build_set_flags("agent.steps_per_update=4", "agent.warmup_steps=500"),
    ]
    train_policy(get_toy_id("Nested"), run_directory, *flags, "--max-steps", "3000")
    summary = train_policy(get_toy_id("Nested"), run_directory, *flags, "--max-steps", "6000")

    # The reference: the stored checkpoint's actions, computed as a worker computes them.
    with make_coordinator(run_directory / STORE).start().create_client() as client:
        checkpoint = client.checkpoint(summary["run_id"])
    config = RunDirectory(run_directory).config
    with closing(make_env(config, 7)) as env:
        env.reset(
            np.arange(7), InitialConditions(np.arange(7), np.empty((7, 0)), np.zeros(7, np.int64))
        )
        expected_actions = env.action_codec.decode_actions(
            Learner(checkpoint, config.agent, Hyperparameters()).act(env.observations)
        )
    optimal_actions = [
        3.5 + (observation["position"] - 1000) / 10 for observation in make_nested_observations(7)
    ]
    assert np.corrcoef(expected_actions.ravel(), np.ravel(optimal_actions))[0, 1] > 0.5

    assert run_command(*RINGSPAR, "export", run_directory, "--onnx", model_path).returncode == 0
    assert [path.name for path in tmp_path.glob("*onnx*")] == [model_path.name]
    policy, session = ringspar.load_policy(run_directory), onnxruntime.InferenceSession(model_path)
    with serve_policy(run_directory) as service, service.create_client() as client:
        for batch_size in (1, 7):
            observations = make_nested_observations(batch_size, reverse=True)
            [onnx_actions] = session.run(None, make_onnx_inputs(observations))
            for actions in (policy.act(observations), onnx_actions, client.act(observations)):
                np.testing.assert_allclose(
                    actions, expected_actions[:batch_size], atol=1e-5, rtol=0
                )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("nan", r"observation\['speed'\] to be finite"), ("sleep", "it hung")],
)
def test_transient_fault_causes_warning(tmp_path, fault, cause):
    marker_path = tmp_path / "fault-marker"
    flags = build_set_flags(
        f"env.kwargs.fault='{fault}'",
        f"env.kwargs.marker_path={marker_path}",
        "env.kwargs.is_verbose=true",
    )
    flags += [
        *build_set_flags("env.step_timeout_seconds=1"),
        "--workers",
        "1",
        "--max-steps",
        "3000",
    ]
    summary = train_policy(get_toy_id("Faulty"), tmp_path / "run", *flags)
    [warning] = summary["warnings"]
    assert re.search(f"worker-0.*lost an episode.*{cause}", warning)
    # load_policy rejects non-finite weights.
    assert abs(ringspar.load_policy(tmp_path / "run").act({"speed": [0, 0], "gear": 1})) <= 1


@pytest.mark.parametrize(("fault", "cause"), [("raise", "diverged"), ("spin", "it hung")])
def test_persistent_fault_fails_run(tmp_path, fault, cause):
    flags = build_set_flags(f"env.kwargs.fault={fault}", "env.step_timeout_seconds=0.3")
    completed = run_command(
        *RINGSPAR, "train", get_toy_id("Faulty"), "--out", tmp_path, "--workers", "1", *flags
    )
    assert completed.returncode == 1
    assert re.search(f"worker-0.*keeps failing.*{cause}", completed.stderr.splitlines()[-1])


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("ctypes.string_at(0)", r"Segmentation fault in string_at \(__init__\.py:\d+\)"),
        ("1 / 0", r"ZeroDivisionError.*\(broken\.py:4\)"),
    ],
)
def test_constructor_failure_logs_traceback(tmp_path, statement, cause):
    source = f"import ctypes, gymnasium\n\ndef build():\n    {statement}\n"
    (tmp_path / "broken.py").write_text(source + "gymnasium.register('Broken-v0', build)")
    completed = run_command(
        *RINGSPAR, "train", "broken:Broken-v0", "--workers=1", "--out=run", cwd=tmp_path
    )
    assert completed.returncode == 1 and re.search(cause, completed.stderr.splitlines()[-1])
    assert re.search(
        r'broken\.py", line 4,? in build', (tmp_path / "run/logs/worker-0.log").read_text()
    )


def test_worker_imports_only_allowed_modules(tmp_path, make_coordinator):
    (tmp_path / "unlisted.py").write_text("open('imported', 'w')")
    coordinator = make_coordinator().start()
    command = [get_python(), "-m", "ringspar_worker", "--coordinator", coordinator.address]
    variables = build_variables(RINGSPAR_WORKER_TOKEN=WORKER_TOKEN, RINGSPAR_ALLOW_MODULES="boats")
    with (
        subprocess.Popen(
            [*command, "--parent-pipe"], cwd=tmp_path, env=variables, stdin=subprocess.PIPE
        ),
        coordinator.create_client() as client,
    ):
        client.create_run("unlisted:Env-v0", run_id="run")
        error = wait_until(lambda: client.get_run("run").error, "the run to fail", timeout=120)
    assert "'unlisted' is not on this worker's allow-list" in error
    assert not (tmp_path / "imported").exists()


def test_docking_examples_train_export_and_serve(tmp_path):
    def count_dockings(*arguments):
        completed = run_command(
            sys.executable, *arguments, cwd=ROOT / "examples", RINGSPAR_POLICY_TOKEN=POLICY_TOKEN
        )
        assert completed.returncode == 0, completed.stderr
        return int(re.fullmatch(r"docked (\d+) of 20\n", completed.stdout)[1])

    assert count_dockings("train_to_onnx.py", tmp_path) >= 12
    with serve_policy(tmp_path) as service:
        assert count_dockings("game_loop.py", service.address) >= 12
