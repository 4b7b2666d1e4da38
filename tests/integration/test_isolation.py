"""The side effects of user code affect neither ringspar nor the next run."""

import contextlib
import json

import psutil
import pytest

from tests.support.local_run import is_running, run_ringspar, run_ringspar_json
from tests.support.pool import Pool
from tests.support.problem_envs import get_env_id
from tests.support.redis_server import find_free_port
from tests.support.waiting import wait_until
from tests.support.worker import ROOT

EDITABLE_MODULE = """
import gymnasium
from tests.support.problem_envs import Constant
gymnasium.register("Editable-v0", lambda: Constant({{"reward": {reward}}}))
"""
EDITABLE = "editable:Editable-v0"


@pytest.mark.parametrize("name", ["DoubleDefault", "Autograd", "Echo"])
def test_torch_settings_of_user_code_do_not_stop_training(pool, name):
    run = pool.train(name)
    assert run.updates and not run.warnings


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_child_process_of_a_simulator_ends_on_sigterm(pool, tmp_path, start_method):
    kwargs = {"start_method": start_method, "marker_path": str(tmp_path / "closed")}
    assert pool.train("Subprocess", {"agent.envs": 1}, kwargs=kwargs).updates
    wait_until((tmp_path / "closed").exists, "the end of close()")


@pytest.mark.parametrize("settings", [{"agent.envs": 1, "evaluation.episodes": 500}, {}])
def test_single_instance_environment_trains_and_evaluates(pool, settings):
    run = pool.train("FixedPort", settings, kwargs={"port": find_free_port()})
    assert run.updates and run.best.score_is_final


def test_timeout_error_names_a_hung_constructor(pool):
    run_id = pool.create_run("HangingConstructor", {"env.step_timeout_seconds": 1})
    completed = run_ringspar(
        "check", get_env_id("HangingConstructor"), "--set=env.step_timeout_seconds=1"
    )
    assert completed.returncode == 1 and "constructor" in completed.stdout + completed.stderr
    assert "constructor" in pool.wait_for_run(run_id).error


def test_constructor_that_holds_the_gil_does_not_lose_the_worker(pool):
    assert pool.train("GilConstructor", kwargs={"seconds": 5}).updates
    assert not pool.coordinator.get_metric("ringspar_workers_lost_total")


def test_submitter_gets_the_workers_output_without_its_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATOR_API_KEY", "credential-5f3a")
    with Pool(tmp_path) as pool:
        pool.add_worker()
        run = pool.train("Intrusive", kwargs={"directory": str(tmp_path)})
        assert "simulator: connected ***" in pool.client.get_worker_logs(run.run_id)["w0"]


def test_each_run_imports_current_code_and_mismatched_workers_are_excluded(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write_module(directory_name, reward):
        (tmp_path / directory_name / "editable.py").write_text(
            EDITABLE_MODULE.format(reward=reward)
        )

    with Pool(tmp_path) as pool:
        for name in ("first", "second"):
            (tmp_path / name).mkdir()
            pool.add_worker("--allow-module=editable", cwd=tmp_path / name)
        write_module("first", 1)
        pool.wait_for_worker_count(2)

        def train_until_exclusion():
            run_id = pool.create_run(EDITABLE, steps=None)
            run = pool.wait_for_run(run_id, lambda run: run.excluded_workers and run.updates)
            pool.client.stop_run(run_id)
            return run.excluded_workers, pool.wait_for_run(run_id).best.score

        excluded, score = train_until_exclusion()
        assert "editable" in excluded["w1"] and score.mean_return == 10

        write_module("first", 2)
        write_module("second", 3)
        excluded, score = train_until_exclusion()
        [(name, cause)] = excluded.items()
        assert "source" in cause
        assert (score.mean_return, score.return_error) == ({"w0": 30, "w1": 20}[name], 0)


def test_slow_close_leaves_no_process(tmp_path):
    (pid_directory := tmp_path / "pids").mkdir()
    flags = [f"--set=env.kwargs.pid_directory='{pid_directory}'", "--set=agent.envs=3"]
    run_ringspar_json(
        "train", get_env_id("SlowClose"), *flags, "--max-steps=300", "--out", tmp_path / "run"
    )
    pids = [int(path.name) for path in pid_directory.iterdir()]
    assert len(pids) >= 3
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert not is_running(psutil.Process(pid))


def test_working_directory_and_exit_output_of_a_simulator_affect_no_command(tmp_path):
    (simulator_directory := tmp_path / "simulator").mkdir()
    scenario = [get_env_id("Intrusive"), f"--set=env.kwargs.directory='{simulator_directory}'"]
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(ROOT)}}
    run_ringspar_json("train", *scenario, "--workers=1", "--max-steps=2000", "--out=run", **options)
    assert run_ringspar_json("evaluate", "run", **options)["mean_return"] == -10
    assert json.loads(run_ringspar("check", *scenario, "--json", **options).stdout)
    for command in (["sweep", "run", "env.options.bonus=0,1"], ["report", "run"]):
        completed = run_ringspar(*command, **options)
        assert completed.returncode == 0, completed.stderr
    assert (tmp_path / "run" / "report.html").exists() and any((tmp_path / "run/sweeps").iterdir())
    assert not any(simulator_directory.iterdir())
