import numpy as np
import pytest

from ringspar.core.intervals import (
    Z_95,
    compute_mean_interval,
    compute_t_quantile,
    compute_wilson_interval,
)


@pytest.mark.parametrize(
    ("degrees_of_freedom", "expected"), [(1, 12.706), (2, 4.303), (5, 2.571), (19, 2.093)]
)
def test_t_quantile_matches_the_table(degrees_of_freedom, expected):
    assert compute_t_quantile(Z_95, degrees_of_freedom) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("count", [20, 100])
def test_interval_coverage_is_near_95_percent(count):
    samples = np.random.default_rng(0).random((2000, count))
    errors = samples.std(axis=1, ddof=1) / count**0.5
    means = [
        compute_mean_interval(*estimate, count)
        for estimate in zip(samples.mean(1), errors, strict=True)
    ]
    rates = [compute_wilson_interval(rate, count) for rate in (samples < 0.3).mean(1)]
    for intervals, true_value in ((means, 0.5), (rates, 0.3)):
        assert 0.92 < np.mean([low <= true_value <= high for low, high in intervals]) < 0.985
