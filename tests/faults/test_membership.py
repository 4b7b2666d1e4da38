"""Workers are killed, suspended, added and removed while the ring trains."""

import signal

import psutil

from tests.support.coordinator import TIMEOUT_SECONDS
from tests.support.local_cluster import RUN_ID
from tests.support.paced_env import SMALL_SETTINGS, SOLVED_RETURN


def get_lost_worker_count(cluster):
    return cluster.coordinator.get_metric("ringspar_workers_lost_total")


def test_ring_survives_suspension_and_kill_and_transfers_state(cluster):
    # With no periodic checkpoint, only a live replica has the state that a new worker needs.
    settings = {"checkpoint": {"every_seconds": 3600}, "ring": {"overwrite_lag": 50}}
    first, second, third = cluster.start_training(3, **settings)
    cluster.wait_for_ring(first, second, third)

    # The suspended coordinator cannot reconfigure the ring, yet the other workers keep training.
    coordinator = psutil.Process(cluster.coordinator.process.pid)
    coordinator.suspend()
    second.suspend()
    cluster.wait_for_increase("updates_total", 100, first, third)
    assert second.status() == coordinator.status() == psutil.STATUS_STOPPED
    coordinator.resume()
    cluster.wait_for_ring(first, third)
    second.resume()
    cluster.wait_for_ring(first, second, third)
    assert cluster.scrape_worker_metrics(second)["weight_overwrites_total"] >= 1

    initial_lost_count = get_lost_worker_count(cluster)
    assert initial_lost_count >= 1
    third.kill()
    assert third.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
    cluster.wait_for_ring(first, second)
    assert get_lost_worker_count(cluster) > initial_lost_count

    cluster.wait_for(
        lambda _: any(
            point.score.mean_return > SOLVED_RETURN for point in cluster.client.curve(RUN_ID)
        ),
        "a return above SOLVED_RETURN",
    )
    inherited_steps = min(
        cluster.scrape_worker_metrics(worker)["updates_total"] for worker in (first, second)
    )
    new_worker = cluster.add_worker()
    cluster.wait_for_ring(first, second, new_worker)

    initial_lost_count = get_lost_worker_count(cluster)
    for worker in (first, second):
        worker.terminate()
        assert worker.wait(TIMEOUT_SECONDS) == 0
    assert [worker.id for worker in cluster.client.get_run(RUN_ID).workers] == [new_worker.id]
    assert get_lost_worker_count(cluster) == initial_lost_count

    new_worker_updates = cluster.scrape_worker_metrics(new_worker)["updates_total"]
    run = cluster.stop_run()
    checkpoint = cluster.client.checkpoint(RUN_ID, latest=True)
    assert len(run.replica_digests) == 1
    # Ring messages carry no optimizer state, so these steps prove a full state transfer.
    assert checkpoint.updates >= checkpoint.optimizer_steps >= inherited_steps + new_worker_updates
    scores = [
        point.score for point in cluster.client.curve(RUN_ID) if point.worker_id == new_worker.id
    ]
    assert scores[0].mean_return > 2 * SOLVED_RETURN


def test_alternating_updates_do_not_block_on_suspended_worker(cluster):
    first, second = cluster.start_training(
        2, agent=SMALL_SETTINGS["agent"] | {"steps_per_update": None}
    )
    cluster.wait_for_ring(first, second)
    second.suspend()
    cluster.wait_for_increase("updates_total", 100, first)
    second.resume()
    cluster.wait_for_ring(first, second)
    cluster.wait_for(
        lambda run: run.best and run.best.score.mean_return > SOLVED_RETURN,
        "a return above SOLVED_RETURN",
    )
