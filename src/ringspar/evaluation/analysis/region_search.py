"""Finds the region of one or two initial conditions in which episodes score lowest."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ringspar.core.arrays import Doubles, Ints
from ringspar.core.intervals import Z_95, compute_t_quantile
from ringspar.evaluation.analysis.dimensions import Dimension
from ringspar.evaluation.constraints import Constraint

_MIN_EPISODES = 5
_MIN_FRACTION, _MAX_FRACTION = 0.02, 0.7  # of the episodes


def find_weakest_region(
    dimensions: Sequence[Dimension], parameters: Doubles, values: Doubles
) -> tuple[Constraint, ...]:
    """The region with the lowest upper confidence bound on the mean of `values`, if any.

    The bound widens with the number of candidates, so a second condition or a narrower interval
    must lower the mean by more than noise would. The region's mean in `values` is still biased low.
    """
    if not dimensions or not np.ptp(values):
        return ()
    values = (values - values.mean()) / values.std()
    bins = [dimension.assign_bins(parameters) for dimension in dimensions]
    spans = [dimension.list_spans() for dimension in dimensions]
    memberships = list(map(_create_membership, spans, dimensions, strict=True))
    best_bound, best_region = math.inf, tuple[Constraint, ...]()
    for size in (1, 2):
        groups = list(combinations(range(len(dimensions)), size))
        candidate_count = sum(math.prod(len(spans[index]) for index in group) for group in groups)
        for group in groups:
            bounds = _compute_upper_bounds(
                [bins[index] for index in group],
                [memberships[index] for index in group],
                values,
                math.sqrt(2 * math.log(candidate_count)),
            )
            if bounds.min() < best_bound:
                best_bound, position = bounds.min(), np.unravel_index(bounds.argmin(), bounds.shape)
                best_region = tuple(
                    dimensions[index].create_constraint(*spans[index][span])
                    for index, span in zip(group, position, strict=True)
                )
    return best_region


def is_weaker(region_values: Doubles, overall_values: Doubles) -> bool:
    """A one-sided t-test at 2.5%. The region's episodes must not have been used to find it."""
    pooled = np.concatenate([region_values, overall_values])
    error = pooled.std(ddof=1) * math.sqrt(1 / len(region_values) + 1 / len(overall_values))
    threshold = compute_t_quantile(Z_95, max(len(region_values) - 1, 1)) * error
    return bool(np.ptp(pooled) and overall_values.mean() - region_values.mean() > threshold)


def compute_effect(dimension: Dimension, parameters: Doubles, values: Doubles) -> float:
    """The sum of squares between the bins, less its expectation if `dimension` has no effect."""
    bins = dimension.assign_bins(parameters)
    counts, sums = np.bincount(bins), np.bincount(bins, values - values.mean())
    between = (sums**2 / np.maximum(counts, 1)).sum()
    return float(between - (np.count_nonzero(counts) - 1) * values.var())


def _create_membership(spans: list[tuple[int, int]], dimension: Dimension) -> Doubles:
    """A row for each span, with 1 in the column of each of its bins."""
    (first, last), indices = np.array(spans).T[..., None], np.arange(len(dimension.bins))
    return np.asarray((first <= indices) & (indices <= last), np.float64)


def _compute_upper_bounds(
    bins: list[Ints], memberships: list[Doubles], values: Doubles, z: float
) -> Doubles:
    """For each combination of spans. `values` are standardized."""
    shape = tuple(membership.shape[1] for membership in memberships)
    cells = np.ravel_multi_index(bins, shape)

    def sum_spans(weights: Doubles) -> Doubles:
        sums = memberships[0] @ np.bincount(cells, weights, math.prod(shape)).reshape(shape)
        return sums @ memberships[1].T if len(shape) == 2 else sums

    counts = sum_spans(np.ones_like(values))
    divisors = np.maximum(counts, 1)
    means = sum_spans(values) / divisors
    # A few equal values are no evidence of a small variance, so the overall one is the minimum.
    variances = np.maximum(sum_spans(values**2) / divisors - means**2, 1)
    min_count = max(_MIN_EPISODES, _MIN_FRACTION * len(values))
    is_candidate = (min_count <= counts) & (counts <= _MAX_FRACTION * len(values))
    return np.where(is_candidate, means + z * np.sqrt(variances / divisors), np.inf)
