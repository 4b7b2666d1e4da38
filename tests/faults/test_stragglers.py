"""A stale or very slow worker must not lower the score of its downstream neighbour."""

import contextlib
import threading

import psutil

from tests.support.local_cluster import RUN_ID
from tests.support.scores import assert_no_regression, get_success_rates, is_solved

OBSERVED_UPDATES = 1000


@contextlib.contextmanager
def throttle_process(process, slowdown):
    stop_event = threading.Event()

    def run_duty_cycle():
        while not stop_event.is_set():
            process.suspend()
            stop_event.wait(0.02 * (slowdown - 1))
            process.resume()
            stop_event.wait(0.02)

    thread = threading.Thread(target=run_duty_cycle)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def test_stale_or_slow_worker_does_not_lower_neighbour_score(cluster):
    healthy, straggler = cluster.add_worker(), cluster.add_worker()
    cluster.wait_for_worker_count(2)
    settings = {"target": {"success_rate": None, "exposure_ratio": None}}
    cluster.client.create_run("solo", settings | {"evaluation": {"time_share": 0.3}}, run_id=RUN_ID)
    cluster.wait_for_members(healthy, straggler)
    straggler.suspend()

    def get_healthy_rates():
        return get_success_rates(
            point for point in cluster.client.curve(RUN_ID) if point.worker_id == healthy.id
        )

    # A fast machine solves the game before the straggler is far enough behind.
    cluster.wait_for_increase("updates_total", OBSERVED_UPDATES, healthy)
    cluster.wait_for(lambda _: is_solved(get_healthy_rates()), "a solved game")
    solved_rates = get_healthy_rates()
    assert straggler.status() == psutil.STATUS_STOPPED

    straggler.resume()
    cluster.wait_for_increase("frames_received_total", 10, healthy)
    cluster.wait_for_increase("updates_total", OBSERVED_UPDATES, healthy)
    assert cluster.scrape_worker_metrics(straggler)["weight_overwrites_total"] >= 1
    resumed_rates = get_healthy_rates()
    assert_no_regression(solved_rates[-4:], resumed_rates[len(solved_rates) :])

    initial_metrics = {
        worker: cluster.scrape_worker_metrics(worker) for worker in (healthy, straggler)
    }
    with throttle_process(*straggler.children(), slowdown=20):
        cluster.wait_for_increase("frames_received_total", 10, healthy)
        cluster.wait_for_increase("updates_total", OBSERVED_UPDATES, healthy)
    healthy_updates, straggler_updates = (
        cluster.scrape_worker_metrics(worker)["updates_total"] - metrics["updates_total"]
        for worker, metrics in initial_metrics.items()
    )
    assert healthy_updates > 5 * straggler_updates > 0
    assert_no_regression(solved_rates[-4:], get_healthy_rates()[len(resumed_rates) :])
