"""The synchronous exchange: deterministic without faults, and elastic with them."""

import signal

import psutil
import pytest

from ringspar.league.table import read_league_table
from ringspar.runs.directory import LEAGUE, POLICY
from tests.support.coordinator import TIMEOUT_SECONDS
from tests.support.local_run import run_ringspar_json
from tests.support.pool import Pool
from tests.support.waiting import wait_until

# The final evaluation of an allreduce run is sized in steps, so a slow `step` would dominate it.
ALLREDUCE_SETTINGS = {"ring": {"exchange": "allreduce"}, "env": {"kwargs": {"step_seconds": 0.001}}}


def train_twice(directory, *arguments):
    """Into `a` and `b`. Only `b` uses the preload server, so their hash seeds differ."""
    return [
        run_ringspar_json("train", *arguments, "--out", directory / name, use_preload=name == "b")
        for name in "ab"
    ]


@pytest.mark.parametrize(("scenario", "steps_per_update"), [("solo", 64), ("Pendulum-v1", 8)])
def test_policy_is_deterministic(tmp_path, scenario, steps_per_update):
    steps = 2 * (1000 + 250 * steps_per_update)
    flags = ["--exchange=allreduce", "--workers=2", "--seed=3", f"--max-steps={steps}"]
    flags += ["--set=agent.warmup_steps=1000", f"--set=agent.steps_per_update={steps_per_update}"]
    first, second = train_twice(tmp_path, scenario, *flags)
    assert first["end_reason"] == "max_steps" and first["updates"] > 200
    assert first["replica_digests"] == second["replica_digests"] == first["replica_digests"][:1] * 2
    assert (tmp_path / "a" / POLICY).read_bytes() == (tmp_path / "b" / POLICY).read_bytes()


def test_league_table_is_deterministic(tmp_path):
    flags = ["--exchange=allreduce", "--workers=2", "--max-steps=44000"]
    flags += ["--set=agent={warmup_steps=1000, steps_per_update=64}"]
    flags += ["--set=league={enabled=true, every_updates=100, generations=1, episodes=4}"]
    train_twice(tmp_path, "pair", *flags)
    assert len(read_league_table(tmp_path / "a" / LEAGUE).agents) >= 3
    for filename in (LEAGUE, POLICY):
        assert (tmp_path / "a" / filename).read_bytes() == (tmp_path / "b" / filename).read_bytes()


def test_group_recovers_from_suspension_kill_and_coordinator_restart(cluster):
    def wait_for_group(*workers):
        cluster.wait_for_members(*workers)
        cluster.wait_for_increase("updates_total", 20, *workers)

    first, second, third = cluster.start_training(3, workers=3, **ALLREDUCE_SETTINGS)
    second.suspend()
    wait_for_group(first, third)
    assert second.status() == psutil.STATUS_STOPPED
    second.resume()
    wait_for_group(first, second, third)

    # Rank 0 also hosts the rendezvous store.
    rank_zero_id = cluster.wait_for_members(first, second, third).workers[0].id
    (rank_zero,) = (worker for worker in cluster.workers if worker.id == rank_zero_id)
    survivors = [worker for worker in cluster.workers if worker is not rank_zero]
    rank_zero.kill()
    assert rank_zero.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
    wait_for_group(*survivors)

    cluster.coordinator.kill()
    wait_until(
        lambda: (
            not any(cluster.scrape_worker_metrics(worker)["coordinator_up"] for worker in survivors)
        ),
        "coordinator_up to be 0",
    )
    cluster.wait_for_increase("updates_total", 120, *survivors)
    cluster.coordinator.start()
    wait_for_group(*survivors)
    first_digest, second_digest = cluster.stop_run().replica_digests
    assert first_digest == second_digest


def test_new_worker_joins_single_member_group(cluster):
    (first,) = cluster.start_training(1, **ALLREDUCE_SETTINGS)
    new_worker = cluster.add_worker()
    cluster.wait_for_members(first, new_worker)
    cluster.wait_for_increase("updates_total", 20, first, new_worker)
    first_digest, second_digest = cluster.stop_run().replica_digests
    assert first_digest == second_digest


def test_standing_pool_is_deterministic_and_respects_worker_count(tmp_path):
    with Pool(tmp_path) as pool:
        pool.add_worker(), pool.add_worker()
        pool.wait_for_worker_count(2)
        digests = []
        for worker_count in (None, None, 1):
            settings = {"ring.exchange": "allreduce", "workers": worker_count}
            digests.append(pool.train("Echo", settings, steps=2000).replica_digests)
    assert digests[0] == digests[1] == digests[0][:1] * 2
    assert len(digests[2]) == 1
