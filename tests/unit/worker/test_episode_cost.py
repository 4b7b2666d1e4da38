import numpy as np
import pytest

from ringspar.envs.contract import StepCost
from ringspar_worker.episode_cost import EpisodeCost

WAITING = StepCost(0.005, 0.0005, parallelism=10, is_cpu_bound=True)
COMPUTING = StepCost(0.03, 0.03, parallelism=1, is_cpu_bound=True)


def estimate_cost(step_cost, lengths, seconds, step_share=1):
    cost = EpisodeCost(step_cost)
    cost.record_job(np.array(lengths), seconds, step_share)
    return cost.episode_seconds, cost.parallel_episodes


def test_episodes_in_process_are_serial():
    assert estimate_cost(None, [100, 300], 4) == (2, 1)


def test_equal_episodes_take_as_long_as_one_for_each_instance():
    assert estimate_cost(WAITING, [200] * 4, 1) == pytest.approx((0.1, 10))


def test_long_episode_leaves_time_for_several_on_each_other_instance():
    assert estimate_cost(WAITING, [1000, 200, 200, 200], 5) == pytest.approx((0.2, 24), rel=0.05)


def test_concurrent_training_is_no_part_of_the_cost():
    assert estimate_cost(COMPUTING, [30] * 4, 20, step_share=0.25) == (1.25, 1)


def test_estimate_is_at_least_the_time_at_full_speed():
    assert estimate_cost(WAITING, [200] * 4, 2, step_share=0.1) == pytest.approx((0.1, 10))


def test_episodes_that_fault_at_once_have_a_finite_cost():
    assert estimate_cost(WAITING, [0, 0], 1) == (0.1, 10)


@pytest.mark.parametrize("step_cost", [None, WAITING])
def test_latency_falls_gradually_once_episodes_are_shorter(step_cost):
    cost = EpisodeCost(step_cost)
    cost.record_job(np.array([1000]), 5)
    cost.record_job(np.array([200]), 1)
    assert cost.episode_seconds * cost.parallel_episodes == pytest.approx(4)
