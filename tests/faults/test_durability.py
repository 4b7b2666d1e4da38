"""An acknowledged change is stored, and exit status 0 means that the user has the policy."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ringspar.errors import RingsparError
from tests.support.coordinator import TOKEN
from tests.support.local_run import LocalRun, run_ringspar, run_ringspar_json
from tests.support.pool import Pool
from tests.support.problem_envs import get_env_id
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

ECHO_ARGUMENTS = [get_env_id("Echo"), "--workers=1", "--set=agent.warmup_steps=500"]


def train_remotely(coordinator, *flags):
    flags = ["--coordinator", coordinator.address, *flags]
    return run_ringspar("train", "Pendulum-v1", *flags, env={"RINGSPAR_TOKEN": TOKEN})


def test_acknowledged_stops_survive_sigkill(make_coordinator):
    coordinator = make_coordinator().start()
    with coordinator.create_client() as client:
        for run_id in [client.create_run("solo").run_id for _ in range(20)][::-1]:
            client.stop_run(run_id)
        coordinator.kill()
    with coordinator.start().create_client() as client:
        wait_until(lambda: all(run.ended for run in client.list_runs()), "every run to end")
        assert [run.end_reason for run in client.list_runs()] == ["stopped"] * 20


def test_queued_run_reports_position_and_fails_when_budget_expires(make_coordinator, tmp_path):
    coordinator = make_coordinator().start()
    with coordinator.create_client() as client:
        runs = [client.create_run("solo", run_id=name) for name in ("ahead", "next", "last")]
    assert [run.queue_position for run in runs] == [None, 1, 2]
    completed = train_remotely(coordinator, "--max-seconds=2", "--out", tmp_path / "run")
    assert completed.returncode == 1 and "behind ahead" in completed.stderr


def test_new_directory_cannot_claim_live_run(make_coordinator, tmp_path):
    coordinator = make_coordinator().start()
    with coordinator.create_client() as client:
        client.create_run("Pendulum-v1", run_id="live")
        completed = train_remotely(
            coordinator, "--run-id=live", "--max-seconds=1", "--out", tmp_path / "a"
        )
        assert completed.returncode == 1 and "live" in completed.stderr
        run = client.get_run("live")
    assert not run.ended and run.config["budget"]["max_seconds"] is None


def test_create_run_accepts_scenario_file_and_numpy_values(make_coordinator, tmp_path):
    (path := tmp_path / "game.toml").write_text('scenario = "pair"\n')
    with make_coordinator().start().create_client() as client:
        config = client.create_run(path, {"seed": np.int64(7)}).config
    assert (config["scenario"], config["seed"]) == ("pair", 7)


def test_copy_of_redis_backed_directory_is_rejected(tmp_path, redis_server):
    flags = [*ECHO_ARGUMENTS, "--store", redis_server.url]
    run_ringspar_json("train", *flags, "--max-steps=1000", "--out", tmp_path / "original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    completed = run_ringspar("train", *flags, "--max-steps=2000", "--out", tmp_path / "copy")
    assert completed.returncode == 1 and "is a copy of" in completed.stderr


def test_stop_fails_if_redis_is_full_or_down(tmp_path):
    """The two cases run concurrently, because each waits for the coordinator's stop timeout."""
    with contextlib.ExitStack() as cleanup:
        servers, runs = [], []
        for name in ("full", "down"):
            server = RedisServer(tmp_path / f"redis-{name}")
            server.start()
            cleanup.callback(server.kill)
            servers.append(server)
            run = LocalRun(tmp_path / name, *ECHO_ARGUMENTS, "--store", server.url)
            runs.append(cleanup.enter_context(run))
        for run in runs:
            run.wait_for_training(1)
        servers[0].client.config_set("maxmemory", 1)
        servers[1].kill()
        with ThreadPoolExecutor() as executor:
            list(executor.map(lambda run: run_ringspar("stop", run.out), runs))
        for run in runs:
            assert run.wait() == 1 and "Redis" in run.stderr, run.out.name


def test_store_reconnects_after_redis_failover(tmp_path, redis_server, make_coordinator):
    replica = RedisServer(tmp_path / "replica")
    replica.start(
        replicaof=f"127.0.0.1 {redis_server.port}",
        masterauth=redis_server.password,
    )
    redis_server.client.config_set("repl-diskless-sync-delay", 0)
    proxy = Proxy("127.0.0.1:0", f"127.0.0.1:{redis_server.port}")
    try:
        coordinator = make_coordinator(f"redis://:{redis_server.password}@{proxy.address}").start()
        wait_until(lambda: replica.client.keys("*writer"), "replication")
        replica.client.replicaof("NO", "ONE")
        proxy.set_target(f"127.0.0.1:{replica.port}")
        redis_server.client.replicaof("127.0.0.1", replica.port)

        def try_create_run():
            try:
                return client.create_run("solo", run_id="after-failover")
            except RingsparError:
                return None

        with coordinator.create_client() as client:
            wait_until(try_create_run, "a write to the new primary", interval=0.2)
        assert replica.client.keys("*after-failover*")
    finally:
        proxy.close()
        replica.kill()


def test_resume_restores_replay_buffer(tmp_path):
    with Pool(tmp_path) as pool:
        pool.add_worker()
        first = pool.train("Echo", steps=3000, run_id="resumed")
        # Too few steps for a warm-up, so only the stored transitions allow an update.
        second = pool.train("Echo", steps=first.env_steps + 200, run_id="resumed")
    assert second.updates >= first.updates + 25
