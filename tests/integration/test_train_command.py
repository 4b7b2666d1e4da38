"""`ringspar train` with its real coordinator and workers."""

import contextlib
import csv
import signal
import stat
import urllib.request

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ringspar.client import Client
from ringspar.launch.launcher import Launcher
from ringspar.runs.directory import RunDirectory, StoreLocation
from ringspar.scenarios.resolution import resolve_config
from tests.support.local_run import LocalRun, run_ringspar, run_ringspar_json
from tests.support.waiting import wait_until

UNLIMITED_RUN = ("solo", "--no-target", "--set", "checkpoint.every_seconds=0.5")


def test_run_ends_at_step_budget_writes_its_directory_and_resumes(tmp_path):
    for library in ("numpy", "grpc", "ringspar_worker"):
        (tmp_path / f"{library}.py").write_text("raise SystemExit('shadowed')")
    # A shell that is set up for a cluster must not disturb a local run.
    options = {"cwd": tmp_path, "env": {"RINGSPAR_CA": "absent.crt", "RINGSPAR_TLS_KEY": "absent"}}
    train = "train", "Solo", "--no-target", "--tensorboard"
    first = run_ringspar_json(
        *train, "--workers=1", "--max-steps=1e4", use_preload=False, **options
    )
    out = tmp_path / "runs/solo-0"
    assert (first["end_reason"], first["out"]) == ("max_steps", "runs/solo-0")
    assert first["env_steps"] >= 10_000 and first["trained"] and first["score"]["episodes"] > 0
    assert len(first["replica_digests"]) == 1
    assert stat.S_IMODE((out / "token").stat().st_mode) == 0o600
    assert RunDirectory(out).config.budget.max_steps == 10_000

    second = run_ringspar(*train, "--workers=2", "--max-steps=2e4", **options)
    assert "step budget" in second.stdout and "Run directory: runs/solo-0" in second.stdout
    status = run_ringspar_json("status", out)
    assert (status["state"], status["run_id"], status["workers"]) == (
        "finished",
        first["run_id"],
        [],
    )
    assert 20_000 <= status["env_steps"] < 30_000
    curve = list(csv.DictReader((out / "curve.csv").read_text().splitlines()))
    assert int(curve[0]["env_steps"]) <= first["env_steps"] < int(curve[-1]["env_steps"])
    events = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("score/mean_return")
    assert [event.value for event in events] == pytest.approx(
        [float(row["mean_return"]) for row in curve], abs=1e-5
    )


def test_time_budget_before_first_update_saves_the_untrained_policy(tmp_path):
    completed = run_ringspar("train", "pair", "--max-seconds=0.01", "--out", tmp_path)
    assert (
        completed.returncode == 0
        and "time budget" in completed.stdout
        and "untrained" in completed.stdout
    )
    assert RunDirectory(tmp_path).load_policy().spaces.action_size == 10


def test_killed_processes_are_restarted_and_stop_ends_the_run(tmp_path):
    with LocalRun(tmp_path / "run", *UNLIMITED_RUN, "--workers=2") as run:
        before = run.wait_for_training(2)
        status = run_ringspar_json("status", run.out)
        for process in (status["coordinator"], *status["workers"]):
            assert b"ringspar_" in urllib.request.urlopen(process["metrics_url"]).read()
        assert "another command" in run_ringspar("train", *UNLIMITED_RUN, "--out", run.out).stderr

        killed = {run.send_signal("worker-1"), run.send_signal("coordinator")}
        run.wait_for(
            lambda status: (
                len(status["workers"]) == 2 and not killed & set(run.get_pids().values())
            ),
            "both restarts",
        )
        after = run.wait_for_training(2)
        assert after["coordinator"]["address"] == before["coordinator"]["address"]
        assert run_ringspar("stop", run.out).stdout == "finished: it was stopped\n"
        summary = run.wait_for_summary()
        assert summary["end_reason"] == "stopped" and summary["trained"]
        assert summary["restarts"] == {"coordinator": 1, "worker-1": 1}
        assert run.list_children() == []


def test_sigint_ends_all_processes_with_a_suspended_coordinator(tmp_path):
    with LocalRun(tmp_path / "run", *UNLIMITED_RUN, "--workers=1") as run:
        run.wait_for(lambda _: (run.out / "policy.safetensors").exists(), "a policy")
        run.send_signal("coordinator", signal.SIGSTOP)
        run.process.send_signal(signal.SIGINT)
        assert run.wait_for_summary(exit_status=130)["trained"]
        assert run.list_children() == []


def test_killed_launcher_leaves_a_policy_and_no_process_and_no_password(tmp_path, redis_server):
    arguments = *UNLIMITED_RUN, "--workers=1", "--store", redis_server.url
    with LocalRun(tmp_path / "run", *arguments) as run:
        run.wait_for(
            lambda status: status["best"] and (run.out / "policy.safetensors").exists(), "a policy"
        )
        visible_text = [" ".join(child.cmdline()) for child in run.list_children()]
        assert len(visible_text) == 4  # the coordinator, fork server, supervisor and run process
        run.send_signal("worker-0", signal.SIGSTOP)
        run.process.kill()
        wait_until(lambda: not run.list_children(), "the children to exit")
        visible_text += [run.stdout, run.stderr]
    visible_text += [file.read_text("latin-1") for file in run.out.rglob("*") if file.is_file()]
    assert redis_server.password not in "".join(visible_text)
    assert run_ringspar_json("status", run.out)["state"] == "killed"
    assert run_ringspar_json("evaluate", run.out, "--episodes=4")["episodes"] == 4
    prefix = f"ringspar-{run.get_status()['run_id']}".encode()
    assert {key.startswith(prefix) for key in redis_server.client.scan_iter()} == {True}

    policy = (run.out / "policy.safetensors").read_bytes()
    redis_server.client.flushall()
    rejected = run_ringspar("train", *arguments, "--out", run.out)
    assert rejected.returncode == 1 and "does not hold its checkpoints" in rejected.stderr
    assert (run.out / "policy.safetensors").read_bytes() == policy


def test_failed_run_reports_its_cause_and_can_be_replaced(tmp_path):
    failed = run_ringspar("train", "Pendulm-v1", "--workers=1", "--out", tmp_path)
    assert failed.returncode == 1 and "did you mean Pendulum-v1?" in failed.stderr.splitlines()[-1]
    assert run_ringspar_json("status", tmp_path)["state"] == "failed"
    assert run_ringspar_json("train", "Pendulum-v1", "--max-seconds=0.01", "--out", tmp_path)
    assert RunDirectory(tmp_path).config.scenario == "Pendulum-v1"


def test_remote_run_can_be_detached_reattached_and_downloaded(tmp_path):
    with Launcher("solo") as cluster, contextlib.ExitStack() as cleanup:
        cleanup.callback(cluster.shut_down)
        location = StoreLocation("folder", run_id="any")
        cluster.start(RunDirectory(tmp_path), resolve_config("solo", {}), location, store=None)
        wait_until(lambda: cluster.is_serving, "the coordinator")
        address, token = cluster.services.address, cluster.services.token
        env = {"RINGSPAR_TOKEN": token, "RINGSPAR_COORDINATOR": address}
        with LocalRun(tmp_path / "run", *UNLIMITED_RUN, env=env) as run:
            run_id = run.wait_for_training(1)["run_id"]
            run.process.send_signal(signal.SIGINT)
            assert run.wait_for_summary(exit_status=130)["end_reason"] == "detached"
        assert f"ringspar stop {run_id} --coordinator" in run_ringspar("stop", run.out).stderr
        assert run_ringspar_json("status", run_id, env=env)["state"] == "running"

        with LocalRun(tmp_path / "run", *UNLIMITED_RUN, env=env) as run:
            run.wait_for_training(1)
            assert run_ringspar("stop", run_id, env=env).returncode == 0
            assert run.wait_for_summary()["end_reason"] == "stopped"
        assert run_ringspar("download", run_id, "--out", tmp_path / "copy", env=env).returncode == 0
        with Client(address, token=token, ca="") as client:
            assert [listed.run_id for listed in client.list_runs()] == [run_id]
            best = client.policy(run_id).to_bytes()
    for directory in (run.out, tmp_path / "copy"):
        assert (directory / "policy.safetensors").read_bytes() == best
