from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import SeedStream
from ringspar.core.normalization import NormalizationStatistics
from ringspar.errors import RingsparError
from ringspar.scenarios.registry import load_scenario
from ringspar_coordinator.state.requests import Results
from tests.support.simulated import SimulatedCluster, make_episodes

STATISTICS = NormalizationStatistics(
    10, np.zeros(2), np.ones(2), -np.ones(2), np.ones(2), -1.0, 1.0
)


def test_results_count_exactly_once_across_retries_and_a_crash():
    cluster = SimulatedCluster()
    cluster.create_run()
    (worker,) = cluster.add_workers(1)
    first = Results(1, env_steps=100, episodes=make_episodes([1, 2]))
    worker.send_heartbeat(first)
    stored = cluster.dump_records()
    worker.send_heartbeat(first)
    worker.send_heartbeat(Results(2, env_steps=200))
    cluster.restart(stored)
    worker.send_heartbeat(first)
    assert (cluster.get_record().env_steps, cluster.get_record().episodes) == (100, 2)
    worker.leave()
    worker.join()
    worker.send_heartbeat(Results(3, env_steps=300))
    assert cluster.get_record().env_steps == 300


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"episodes": make_episodes([np.nan])}, "return is not finite"),
        ({"episodes": make_episodes([1], exposure_ratio=np.inf)}, "exposure_ratio is not finite"),
        ({"episodes": make_episodes([1], success=2)}, "must be 0, 1 or NaN"),
        ({"episodes": make_episodes([1], regions=1)}, "region"),
        ({"episodes": make_episodes([1], regions=-1)}, "region"),
        ({"episodes": make_episodes([1])._replace(success=np.ones(2))}, "equal lengths"),
        (
            {"statistics": replace(STATISTICS, mean=np.array([0, np.nan]))},
            "observation is not finite",
        ),
        ({"statistics": replace(STATISTICS, variance=-np.ones(2))}, "variance"),
        ({"statistics": replace(STATISTICS, mean=np.zeros(3))}, "must have 2 features"),
        (
            {"statistics": replace(STATISTICS, return_high=np.inf)},
            "discounted return is not finite",
        ),
        ({"statistics": replace(STATISTICS, return_low=5)}, "return_low <= return_high"),
        ({"statistics": replace(STATISTICS, count=0)}, "count must be from 1"),
    ],
)
def test_invalid_report_is_rejected_atomically(fields, message):
    cluster = SimulatedCluster()
    cluster.create_run()
    (worker,) = cluster.add_workers(1)
    worker.report_results(statistics=STATISTICS)
    before = cluster.dump_records()
    with pytest.raises(RingsparError, match=message):
        worker.report_results(steps=10, **fields)
    assert cluster.dump_records() == before


def test_normalization_version_is_not_reused_after_a_crash():
    cluster = SimulatedCluster()
    cluster.create_run()
    (worker,) = cluster.add_workers(1)
    first = worker.report_results(statistics=STATISTICS).normalization
    stored = cluster.dump_records()
    unsaved = worker.report_results(statistics=replace(STATISTICS, return_high=50)).normalization
    cluster.restart(stored)
    recovered = worker.send_heartbeat().normalization
    assert (first.version, unsaved.version) == (1, 2)
    assert recovered.version > unsaved.version and recovered.value_max == first.value_max


def fetch_first_batches(seed):
    cluster = SimulatedCluster()
    cluster.create_run(scenario="solo", seed=seed)
    workers = cluster.add_workers(4)
    return cluster, workers, [worker.fetch_initial_conditions(64) for worker in workers]


def test_initial_conditions_are_unique_across_workers_runs_restarts_and_streams():
    cluster, workers, batches = fetch_first_batches(seed=0)
    batches += fetch_first_batches(seed=1)[2]
    workers[2].leave()
    (restarted,) = cluster.add_workers(1)
    assert restarted.slot == 2
    batches.append(restarted.fetch_initial_conditions(64))
    stored = cluster.dump_records()
    batches.append(restarted.fetch_initial_conditions(4096))
    cluster.restart(stored)
    batches.append(restarted.fetch_initial_conditions(4096))
    cluster.stop_run()
    cluster.advance_time(3.1)
    config = cluster.create_run(scenario="solo").config
    batches += [worker.fetch_initial_conditions(64) for worker in cluster.add_workers(4)]
    for stream in (SeedStream.HELD_OUT, SeedStream.CONFIRMATION, SeedStream.EVALUATION):
        batches.append(
            load_scenario(config).spec.initial_conditions.sample(1000, seed=0, stream=stream)
        )
    combined = sum(batches[1:], batches[0])
    assert len(np.unique(combined.seeds)) == len(combined)
    assert len(np.unique(combined.parameters, axis=0)) == len(combined)


def test_initial_conditions_do_not_depend_on_call_order():
    expected = fetch_first_batches(seed=0)[2]
    cluster = SimulatedCluster()
    cluster.create_run(scenario="solo", seed=0)
    for worker in reversed(cluster.add_workers(4)):
        cluster.advance_time(0.3)
        actual = worker.fetch_initial_conditions(64)
        np.testing.assert_array_equal(actual.seeds, expected[worker.slot].seeds)
        np.testing.assert_array_equal(actual.parameters, expected[worker.slot].parameters)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    budget=st.integers(1, 50_000),
    batches_per_report=st.lists(st.sampled_from([1, 10, 200]), min_size=1, max_size=5),
    batch_size=st.sampled_from([8, 64]),
)
def test_total_steps_exceed_the_budget_by_at_most_one_batch_per_worker(
    budget, batches_per_report, batch_size
):
    budget = min(budget, 100 * batch_size * sum(batches_per_report))
    cluster = SimulatedCluster()
    record = cluster.create_run(budget={"max_steps": budget})
    workers = cluster.add_workers(len(batches_per_report))
    step_limits = [worker.send_heartbeat().step_limit for worker in workers]
    round_count = 0
    while record.state == "running":
        round_count += 1
        assert round_count < budget / (batch_size * sum(batches_per_report)) + 30, (
            "the leases throttle the run"
        )
        for index, (worker, batch_count) in enumerate(
            zip(workers, batches_per_report, strict=True)
        ):
            allowed = max(-(-(step_limits[index] - worker.env_steps) // batch_size), 0)
            step_limits[index] = worker.report_results(
                steps=batch_size * min(batch_count, allowed)
            ).step_limit
    assert budget <= record.env_steps <= budget + batch_size * len(workers)


def test_lease_of_a_lost_worker_is_released():
    cluster = SimulatedCluster()
    cluster.create_run(budget={"max_steps": 10_000})
    lost, survivor = cluster.add_workers(2)
    lost.report_results(steps=2000)
    assert survivor.report_results(steps=2000).step_limit < 5000
    cluster.advance_time(3.1, survivor)
    assert survivor.send_heartbeat().step_limit == 8000


def test_allreduce_splits_the_remaining_steps_evenly():
    cluster = SimulatedCluster()
    cluster.create_run(budget={"max_steps": 1001}, ring={"exchange": "allreduce"})
    workers = cluster.add_workers(2, has_rendezvous=True)
    for worker in workers:
        worker.report_results(steps=100)
    assert [worker.send_heartbeat().step_limit for worker in workers * 2] == [100 + 401] * 4
