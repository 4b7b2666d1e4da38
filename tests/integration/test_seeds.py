"""`train --seeds` with real processes, and the Optuna example."""

import functools
import json
import os
import signal

import optuna
import pytest

import ringspar
from examples.tune_with_optuna import run_trial
from ringspar.report.comparison.differences import compare_entries
from ringspar.report.comparison.entries import load_entries
from ringspar.runs.directory import STOP
from ringspar.runs.seed_group import SeedGroup
from ringspar.runs.seed_summary import read_seed_run
from tests.support.coordinator import TOKEN
from tests.support.local_cluster import LocalCluster
from tests.support.local_run import TIMEOUT_SECONDS, LocalRun, run_ringspar
from tests.support.paced_env import PACED_ENV_ID, SMALL_SETTINGS, convert_to_flags
from tests.support.waiting import wait_until

FAST_SETTINGS = SMALL_SETTINGS | {"env": {"kwargs.step_seconds": 0}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        LocalCluster(tmp_path_factory.mktemp("cluster")) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RINGSPAR_TOKEN", TOKEN)
        for _ in range(2):
            cluster.add_worker()
        cluster.wait_for_worker_count(2)
        yield cluster


def create_group_with_failing_seed(path):
    """Seed 0 fails, since its directory holds another file."""
    group = SeedGroup(path)
    group.write_seeds([0, 1])
    group.get_member(0).path.mkdir()
    (group.get_member(0).path / "unrelated.txt").touch()
    return group


def test_interrupt_saves_a_local_seed_after_another_failed(tmp_path):
    group = create_group_with_failing_seed(tmp_path)
    with LocalRun(tmp_path, PACED_ENV_ID, "--seeds=2", *convert_to_flags(FAST_SETTINGS)) as command:
        wait_until(
            lambda: read_seed_run(group, 1).env_steps > 300, "training", timeout=TIMEOUT_SECONDS
        )
        command.process.send_signal(signal.SIGINT)
        result = command.wait_for_summary(130)
    assert result["failed_seeds"] == [0] and result["runs"][1]["end_reason"] == "stopped"
    assert read_seed_run(group, 1).state == "finished"


def test_stopped_seed_resumes_and_a_failed_seed_sets_the_exit_status(tmp_path, cluster):
    create_group_with_failing_seed(tmp_path)
    address = cluster.coordinator.address

    def stop_group(status):
        if status["updates"]:
            (tmp_path / STOP).touch()

    options = {"seeds": 2, "settings": FAST_SETTINGS, "coordinator": address}
    _, stopped = ringspar.train(PACED_ENV_ID, out=tmp_path, on_status=stop_group, **options).runs
    assert stopped.end_reason == "stopped"

    completed = run_ringspar(
        *("train", PACED_ENV_ID, "--seeds=2", "--out", tmp_path, "--coordinator", address),
        *(f"--max-steps={stopped.env_steps + 100}", *convert_to_flags(FAST_SETTINGS), "--json"),
        env={"RINGSPAR_TOKEN": TOKEN},
    )
    assert completed.returncode == 1 and "error: 1 of 2 seeds failed" in completed.stderr
    result = json.loads(completed.stdout)
    failed, resumed = result["runs"]
    assert "holds other files" in failed["error"] and resumed["end_reason"] == "max_steps"
    assert resumed["train_seconds"] > stopped.train_seconds
    assert result["mean_return"] == resumed["score"]["mean_return"]
    assert "over 1 of 2 seeds" in result["warnings"][-1]


def test_seeds_train_concurrently_on_a_coordinator(tmp_path, cluster):
    training_seeds, address = set(), cluster.coordinator.address

    def should_stop(status):
        if status["state"] == "running" and status["updates"]:
            training_seeds.add(status["seed"])
        return training_seeds == {5, 6}

    result = ringspar.train(
        PACED_ENV_ID,
        out=tmp_path,
        seed=5,
        seeds=2,
        settings=FAST_SETTINGS,
        max_seconds=TIMEOUT_SECONDS,
        coordinator=address,
        run_id="group",
        should_stop=should_stop,
    )
    comparison = compare_entries(load_entries(["group-5", "group-6"], address))

    assert [run.end_reason for run in result.runs] == ["stopped"] * 2
    first, second = (run.score.mean_return for run in result.runs)
    assert result.mean_return == pytest.approx((first + second) / 2)
    assert comparison.differences[0].difference == pytest.approx(second - first)
    assert comparison.differing_settings == {}


def test_detached_seed_is_collected_without_training_again(tmp_path, cluster):
    options = {"out": tmp_path, "seeds": 1, "settings": FAST_SETTINGS, "run_id": "detached"}
    options |= {"max_steps": 10**9, "coordinator": cluster.coordinator.address}

    interrupted_seeds = set()

    def interrupt_once(status):
        if status["updates"] and not interrupted_seeds:
            interrupted_seeds.add(status["seed"])
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        ringspar.train(PACED_ENV_ID, on_status=interrupt_once, **options)
    assert read_seed_run(SeedGroup(tmp_path), 0).state == "detached"

    # The run reaches its budget while no command is attached.
    options["max_steps"] = cluster.client.get_run("detached-0").env_steps + 100
    settings = FAST_SETTINGS | {"workers": 2, "budget": {"max_steps": options["max_steps"]}}
    cluster.client.create_run(PACED_ENV_ID, settings, run_id="detached-0")
    *_, final = cluster.client.watch_run("detached-0")
    statuses = []
    result = ringspar.train(PACED_ENV_ID, on_status=statuses.append, **options)
    assert statuses == [] and result.mean_return == final.best.score.mean_return


def test_group_stops_early_if_no_seed_can_start(tmp_path, cluster):
    options = {"workers": 2, "max_seconds": 60, "coordinator": cluster.coordinator.address}
    with pytest.raises(ringspar.RingsparError, match=r"no seed succeeded; seed 0: .*Pendulun"):
        ringspar.train("Pendulun-v1", out=tmp_path, seeds=50, **options)
    assert list(SeedGroup(tmp_path).list_members()) == [0, 1]


def test_optuna_example_completes_and_prunes_trials(tmp_path, cluster, monkeypatch):
    # The running cluster saves starting a coordinator and a worker for each trial.
    train = functools.partial(ringspar.train, coordinator=cluster.coordinator.address)
    monkeypatch.setattr(ringspar, "train", train)
    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    study.optimize(lambda trial: run_trial(trial, "Pendulum-v1", 3000, tmp_path), n_trials=1)
    study.pruner = optuna.pruners.ThresholdPruner(lower=1)  # above any return of Pendulum
    study.optimize(lambda trial: run_trial(trial, "Pendulum-v1", 10**9, tmp_path), n_trials=1)

    completed, pruned = study.trials
    assert completed.state.name == "COMPLETE" and completed.value < 0
    assert pruned.state.name == "PRUNED" and list(pruned.intermediate_values) == [0]


def test_failure_on_a_worker_is_logged_with_one_prefix(tmp_path, cluster):
    flags = "--seeds=1", "--out", tmp_path, "--coordinator", cluster.coordinator.address
    completed = run_ringspar(
        "train", "not_allowed:Absent-v0", *flags, env={"RINGSPAR_TOKEN": TOKEN}
    )
    assert completed.returncode == 1 and "the run failed: " in completed.stderr
    assert "failed: the run failed" not in completed.stdout + completed.stderr
