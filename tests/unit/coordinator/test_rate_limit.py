"""A small pool is notified of every change, and a large one is rate limited."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.limits import MAX_WORKERS
from ringspar.rpc import wire
from ringspar_coordinator.state.worker_pool import (
    HEARTBEAT_TIMEOUT_SECONDS,
    MAX_UNTHROTTLED_WORKERS,
    compute_pause_seconds,
)
from tests.support.simulated import SimulatedCluster, SimulatedWorker, make_episodes


def is_notified(cluster, action):
    with cluster.state.subscribe() as notification:
        action()
        return notification.is_set()


def test_pause_grows_with_the_pool_and_stays_below_the_heartbeat_timeout():
    pauses = [compute_pause_seconds(count) for count in range(MAX_WORKERS + 1)]
    assert pauses == sorted(pauses) and pauses[-1] <= HEARTBEAT_TIMEOUT_SECONDS / 3
    assert pauses[MAX_UNTHROTTLED_WORKERS] == 0 < pauses[MAX_UNTHROTTLED_WORKERS + 1]


def test_idle_and_training_workers_receive_the_pause():
    cluster = SimulatedCluster()
    workers = cluster.add_workers(100)
    assert workers[0].send_heartbeat().pause_seconds == compute_pause_seconds(100)
    cluster.create_run()
    assert workers[0].join_attempt().send_heartbeat().pause_seconds == compute_pause_seconds(100)


def test_small_pool_is_notified_of_each_change_only():
    cluster = SimulatedCluster()
    assert is_notified(cluster, cluster.create_run)
    first, second = cluster.add_workers(2)
    assert not is_notified(
        cluster,
        lambda: (
            first.report_results(10),
            second.fetch_initial_conditions(4),
            cluster.advance_time(1, first),
        ),
    )
    assert is_notified(
        cluster, lambda: cluster.advance_time(5, first, second)
    )  # a checkpoint is due
    assert is_notified(cluster, second.leave)
    assert is_notified(cluster, cluster.stop_run)


def test_large_pool_is_notified_only_of_run_state_changes():
    cluster = SimulatedCluster()
    cluster.create_run()
    cluster.add_workers(MAX_UNTHROTTLED_WORKERS + 1)
    assert not is_notified(cluster, SimulatedWorker(cluster).join_attempt)
    assert is_notified(cluster, cluster.stop_run)


def test_large_pool_uploads_one_first_snapshot():
    def count_uploads(workers):
        return sum(worker.report_evaluation(make_episodes([1, 2])) for worker in workers)

    cluster = SimulatedCluster()
    cluster.create_run()
    small_pool = cluster.add_workers(MAX_UNTHROTTLED_WORKERS)
    assert count_uploads(small_pool) == MAX_UNTHROTTLED_WORKERS
    large_pool = small_pool + cluster.add_workers(240)
    cluster.advance_time(1.1, *large_pool)
    assert count_uploads(large_pool) == 1


def test_allreduce_uploads_are_not_rate_limited():
    cluster = SimulatedCluster()
    cluster.create_run(ring={"exchange": "allreduce"})
    first, *_ = cluster.add_workers(2 * MAX_UNTHROTTLED_WORKERS)
    assert all(first.report_evaluation(make_episodes([1, 2])) for _ in range(2))


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(0, 12), st.integers(0, 2**31))
def test_initial_conditions_wire_round_trip(count, width, seed):
    rng = np.random.default_rng(seed)
    seeds, regions = rng.integers(2**31, size=(2, count))
    parameters = rng.normal(size=(width, count)).T
    columns = seeds, parameters, regions, rng.integers(1, 9, size=(count, 2))
    decoded = wire.decode_initial_conditions(
        wire.encode_initial_conditions(InitialConditions(*columns))
    )
    for actual, expected in zip(vars(decoded).values(), columns, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
