"""The coordinator and Redis are killed under real workers, whose environments log each reset."""

import signal

import numpy as np

from ringspar.config.model import Config
from ringspar.core.initial_conditions import SeedStream
from ringspar.scenarios.registry import load_scenario
from ringspar_coordinator.state.curriculum import Curriculum
from tests.support.local_cluster import RUN_ID, LocalCluster
from tests.support.paced_env import SMALL_SETTINGS
from tests.support.waiting import wait_until

EPISODE_STEPS = 10
FIRST_BATCH_SIZE = 64


def read_training_resets(log_directory, worker):
    """Rows of seed and option, for every training episode that the worker started."""
    rows = np.loadtxt(log_directory / str(worker.pid))
    return rows[rows[:, 0] < 2**29]


def test_outages_lose_and_duplicate_nothing(tmp_path, redis_server):
    log_directory = tmp_path / "resets"
    log_directory.mkdir()
    env = {
        "kwargs": {"log_directory": str(log_directory), "step_seconds": 0.001},
        "options": {"level": [0, 1]},
    }
    with LocalCluster(tmp_path, redis_server) as cluster:
        workers = cluster.start_training(2, env=env, checkpoint={"every_seconds": 0.5, "keep": 100})
        client, coordinator = cluster.client, cluster.coordinator
        assert cluster.submit_run("next", priority=-1).state == "queued"

        def get_unscored_digests():
            return {
                entry.sha256 for entry in client.list_checkpoints(RUN_ID)[1:] if not entry.score
            }

        acknowledged = wait_until(get_unscored_digests, "two checkpoints")
        redis_server.kill()
        wait_until(lambda: coordinator.get_metric("ringspar_store_up") == 0, "store_up to be 0")
        cluster.wait_for_increase("updates_total", 50, *workers)
        coordinator.kill()
        assert coordinator.process.returncode == -signal.SIGKILL
        wait_until(
            lambda: (
                not any(
                    cluster.scrape_worker_metrics(worker)["coordinator_up"] for worker in workers
                )
            ),
            "coordinator_up to be 0",
        )
        cluster.wait_for_increase("updates_total", 50, *workers)
        cluster.wait_for_increase("frames_received_total", 3, *workers)

        redis_server.start()
        coordinator.start()
        cluster.wait_for_members(*workers)
        assert acknowledged <= {entry.sha256 for entry in client.list_checkpoints(RUN_ID)}
        assert client.get_run("next").state == "queued"
        # Long enough to exhaust the initial conditions that were assigned before the outage.
        cluster.wait_for_increase(
            "env_steps_total", 2.5 * FIRST_BATCH_SIZE * EPISODE_STEPS, *workers
        )
        run = cluster.stop_run()
        for entry in client.list_checkpoints(RUN_ID):
            assert client.checkpoint(RUN_ID, entry.checkpoint_id).updates == entry.updates
        wait_until(lambda: client.get_run("next").updates, "the queued run to train")

    resets = [read_training_resets(log_directory, worker) for worker in workers]
    started_count = sum(map(len, resets))
    min_finished_count = started_count - len(workers) * SMALL_SETTINGS["agent"]["envs"]
    assert min_finished_count * EPISODE_STEPS <= run.env_steps <= started_count * EPISODE_STEPS
    assert started_count / 2 < run.episodes <= started_count
    assert_assigned_by_coordinator(resets, Config.model_validate(run.config))


def assert_assigned_by_coordinator(resets, config):
    space = load_scenario(config).spec.initial_conditions
    fractions = Curriculum(space, config).compute_probabilities()
    assigned_batches = [
        space.sample(
            FIRST_BATCH_SIZE,
            seed=0,
            stream=SeedStream.TRAINING,
            slot=slot,
            region_probabilities=fractions,
        )
        for slot in range(len(resets))
    ]
    first_batches = [rows[:FIRST_BATCH_SIZE].T.tolist() for rows in resets]
    assert sorted(seeds for seeds, _ in first_batches) == sorted(
        batch.seeds.tolist() for batch in assigned_batches
    )
    # Only the first request is certain to precede every curriculum update.
    assert any(
        [batch.seeds.tolist(), batch.parameters[:, 0].tolist()] in first_batches
        for batch in assigned_batches
    )
    # A restarted coordinator skips ahead in the seed stream, which a worker would not do alone.
    assert all(np.ptp(rows[:, 0]) > 16_000 for rows in resets)
