"""The test of a difference across seeds: its false positives, its power and its arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.comparison.simulated import DISTRIBUTIONS, compute_rejection_rate
from ringspar.report.comparison.significance import (
    adjust_p_values,
    compute_difference_test,
    compute_min_p_value,
    count_required_seeds,
)

SAMPLES = st.lists(st.integers(-(10**6), 10**6).map(lambda n: n / 8), min_size=2, max_size=6)


@pytest.mark.parametrize("distribution", ["cauchy", "two modes", "rare failure"])
@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (5, 5), (3, 8)])
def test_identical_groups_differ_in_at_most_2_of_20_trials(distribution, sizes):
    assert compute_rejection_rate(DISTRIBUTIONS[distribution], sizes, trial_count=200) <= 2 / 20


def test_correction_limits_false_positives_over_many_groups():
    rate = compute_rejection_rate(DISTRIBUTIONS["two modes"], (4,) * 6, trial_count=100)
    assert rate <= 2 / 20


@pytest.mark.parametrize(("size", "shift"), [(3, 5), (5, 3)])
def test_large_difference_is_detected(size, shift):
    rate = compute_rejection_rate(DISTRIBUTIONS["normal"], (size, size), 100, shift=shift)
    assert rate >= 0.85


def test_interval_and_p_value_match_scipy():
    rng = np.random.default_rng(0)
    for sizes in [(2, 2), (2, 7), (3, 3), (4, 6), (6, 6)] * 3:
        first, second = rng.normal(0, 1, sizes[0]), rng.normal(1, 3, sizes[1])
        result = compute_difference_test(first, second)
        welch = stats.ttest_ind(second, first, equal_var=False)
        assert result.interval == pytest.approx(tuple(welch.confidence_interval()), abs=1e-3)
        if first.max() < second.min() or second.max() < first.min():
            other = compute_min_p_value(*sizes)
        else:
            other = stats.permutation_test(
                (first, second), compute_absolute_t, alternative="greater"
            ).pvalue
        assert result.p_value == pytest.approx(max(welch.pvalue, other), abs=1e-6)


def compute_absolute_t(first, second, axis):
    return abs(stats.ttest_ind(first, second, equal_var=False, axis=axis).statistic)


def test_large_groups_use_a_reproducible_sample_of_permutations():
    first, second = np.random.default_rng(0).normal([[0], [1.5]], 1, (2, 30))
    result = compute_difference_test(first, second)
    assert result == compute_difference_test(first, second)
    assert 1e-4 <= result.p_value < 0.01


@settings(max_examples=50)
@given(SAMPLES, SAMPLES)
def test_result_is_symmetric_and_consistent_with_its_interval(first, second):
    forward, backward = (
        compute_difference_test(first, second),
        compute_difference_test(second, first),
    )
    assert 0 < forward.p_value <= 1
    assert forward.p_value == pytest.approx(backward.p_value)
    low, high = forward.interval
    assert (low, high) == pytest.approx((-backward.interval[1], -backward.interval[0]))
    assert forward.p_value > 0.05 or low > 0 or high < 0


def test_constant_scores():
    assert compute_difference_test([0.1] * 3, [0.1] * 7).p_value == 1
    assert compute_difference_test([0] * 3, [1] * 3) == ((1, 1), 1 / 32)
    assert compute_difference_test([0] * 2, [1] * 2).p_value == 1 / 8


def test_holm_correction():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert adjust_p_values([0.8, 0.9]) == [1, 1]
    assert adjust_p_values([]) == []


def test_required_seeds_grow_with_the_comparisons():
    assert [count_required_seeds(count) for count in (1, 2, 6, 7, 19)] == [3, 4, 4, 5, 5]
