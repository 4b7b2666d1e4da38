"""Whether two groups' means differ by more than the variation across seeds."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.core.intervals import Interval

SIGNIFICANCE_LEVEL = 0.05
_MAX_PERMUTATIONS = 10_000
_TIE_TOLERANCE = 1e-9
_ANGLES = np.linspace(0, np.pi / 2, 20_001)


class DifferenceTest(NamedTuple):
    interval: Interval  # Welch's, at 95%, of the candidate's mean minus the baseline's
    p_value: float


def compute_difference_test(
    baseline: Sequence[float], candidate: Sequence[float]
) -> DifferenceTest:
    """A two-sided test. Each sample needs at least two values.

    Welch's test assumes normal scores, and rejects too often when seeds either solve a task or
    fail at it. The p-value is therefore the larger of Welch's and a distribution-free one.
    """
    first, second = np.array(baseline, float), np.array(candidate, float)
    difference = float(second.mean() - first.mean())
    variances = np.array([sample.var(ddof=1) / sample.size for sample in (first, second)])
    if not (error := math.sqrt(variances.sum())):
        half_width, welch_p_value = 0.0, float(not difference)
    else:
        weights = variances / variances.sum()
        degrees_of_freedom = 1 / (weights**2 / [first.size - 1, second.size - 1]).sum()
        quantiles, tails = _tabulate_t_distribution(degrees_of_freedom)
        half_width = error * float(np.interp(-SIGNIFICANCE_LEVEL, -tails, quantiles))
        welch_p_value = float(np.interp(abs(difference) / error, quantiles, tails))
    if first.max() < second.min() or second.max() < first.min():
        # A permutation test cannot go below 0.1 with three seeds in each group.
        p_value = compute_min_p_value(first.size, second.size)
    else:
        p_value = _compute_permutation_p_value(first, second)
    interval = difference - half_width, difference + half_width
    return DifferenceTest(interval, max(p_value, welch_p_value))


def compute_min_p_value(first_count: int, second_count: int) -> float:
    """The highest probability that scores with two modes put each group wholly in its own mode.

    No gap between the groups, however wide, is stronger evidence than that.
    """
    weight = np.linspace(0, 1, 1001)
    probability = weight**first_count * (1 - weight) ** second_count
    return float((probability + probability[::-1]).max())


def count_required_seeds(comparison_count: int) -> int:
    """The smallest group size at which a difference can be significant."""
    level = SIGNIFICANCE_LEVEL / comparison_count
    return next(size for size in itertools.count(2) if compute_min_p_value(size, size) <= level)


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, which limits the probability of any false positive among the tests."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(value), 1.0) for value in adjusted[np.argsort(order)]]


def _tabulate_t_distribution(degrees_of_freedom: float) -> tuple[Doubles, Doubles]:
    """Ascending values of |t| and their two-sided tail probabilities.

    The angle arctan(t / sqrt(n)) has a density proportional to cos^(n - 1).
    """
    density = np.cos((_ANGLES[1:] + _ANGLES[:-1]) / 2) ** (degrees_of_freedom - 1)
    tails = np.append(density[::-1].cumsum()[::-1], 0)
    return math.sqrt(degrees_of_freedom) * np.tan(_ANGLES), tails / tails[0]


def _compute_permutation_p_value(first: Doubles, second: Doubles) -> float:
    """Of Welch's statistic: exact for small groups, and otherwise from a fixed random sample."""
    pooled = np.concatenate([first, second])
    indices = np.arange(pooled.size)
    if math.comb(pooled.size, first.size) <= _MAX_PERMUTATIONS:
        selections = np.array(list(itertools.combinations(indices, first.size)))
        is_first = (selections[:, :, None] == indices).any(axis=1)
    else:
        is_first = np.tile(indices < first.size, (_MAX_PERMUTATIONS, 1))
        is_first[1:] = np.random.default_rng(0).permuted(is_first[1:], axis=1)
    # Row 0 is the observed assignment.
    rows = np.broadcast_to(pooled - pooled[0], is_first.shape)
    left, right = (rows[mask].reshape(len(rows), -1) for mask in (is_first, ~is_first))
    variance = left.var(axis=1, ddof=1) / first.size + right.var(axis=1, ddof=1) / second.size
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = np.abs(left.mean(axis=1) - right.mean(axis=1)) / np.sqrt(variance)
    # NaN, from equal scores, counts as a tie.
    return float(np.mean(~(statistics < statistics[0] * (1 - _TIE_TOLERANCE))))
