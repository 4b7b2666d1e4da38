from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar_worker.evaluation_schedule import EvaluationSchedule


def simulate_start_times(cost, count, ring_size=1):
    schedule, start_times = EvaluationSchedule(0.1, slot=0), [1.0]
    for _ in range(count):
        schedule.record_evaluation(cost, start_times[-1] + cost, ring_size)
        start_times.append(schedule.next_time)
    return start_times


@settings(derandomize=True)
@given(cost=st.floats(1e-3, 1e4), ring_size=st.integers(1, 256))
def test_evaluations_converge_to_their_time_fraction(cost, ring_size):
    *_, earlier, later = simulate_start_times(cost, 30, ring_size)
    assert cost / (later - earlier) == pytest.approx(0.1)


@settings(derandomize=True)
@given(cost=st.floats(1e-3, 1e4))
def test_interval_is_bounded_by_the_run_age(cost):
    start_times = simulate_start_times(cost, 30)
    for earlier, later in pairwise(start_times):
        assert later - (earlier + cost) <= 1.5 * (earlier + cost)


def test_interval_grows_with_run_age_and_ring_size():
    assert simulate_start_times(7, 1) == [1, pytest.approx(8 + (2 * 7 * 8) ** 0.5)]
    assert simulate_start_times(7, 1, ring_size=4) == [1, pytest.approx(8 + 2 * (2 * 7 * 8) ** 0.5)]


def test_confirmation_is_followed_by_equal_training_time():
    schedule = EvaluationSchedule(0.1, slot=0)
    schedule.record_evaluation(1, now=1000)
    schedule.record_confirmation(20)
    assert schedule.next_time - (1000 + 20) == pytest.approx(9 + 20)
