"""The sequential test by which fresh episodes confirm a target, with a margin."""

import math
from collections import defaultdict, deque
from enum import IntEnum

import numpy as np

from ringspar.config.model import TargetConfig
from ringspar.core.arrays import Doubles
from ringspar.core.episodes import (
    Episodes,
    Score,
    compute_score,
    compute_standard_error,
    drop_missing,
)
from ringspar.core.intervals import compute_t_quantile, compute_wilson_interval
from ringspar.core.limits import MAX_METRICS
from ringspar.core.metrics import MetricDefinitions

_FAILURE_MARGIN = 0.7  # the bound on the failure rate is this fraction of what the target allows
_EXPECTED_FAILURES = 28  # in the longest test, at exactly the target rate
_MIN_SUCCESS_EPISODES, _MAX_SUCCESS_EPISODES = 200, 60_000
_FIRST_BATCH_DIVISOR = 20  # of the longest success test, so that the third batch can pass
# If 54% of a metric's values meet the threshold, their median over 1,000 does 99 times in 100.
_MEDIAN_FRACTION, _MEDIAN_FRACTION_BOUND = 0.6, 0.54
_MIN_MEDIAN_EPISODES, _MAX_MEDIAN_EPISODES = 128, 1024
_MIN_MEAN_EPISODES, _INITIAL_EPISODE_LIMIT, _MAX_MEAN_EPISODES = 16, 64, 256
MAX_FIRST_BATCH_SIZE = _INITIAL_EPISODE_LIMIT  # where parallel episodes enlarge it
_MIN_STANDARD_ERRORS = 2.5
# A smaller sample must keep its margin with this many outliers as large as the recent ranges.
_LARGE_SAMPLE_SIZE, _OUTLIER_COUNT, _RANGE_WINDOW_SIZE = 64, 2, 8


class Outcome(IntEnum):
    """Ordered so that a target's outcome is the minimum over its conditions."""

    FAILED = 0
    UNDECIDED = 1
    PASSED = 2


def meets_target(target: TargetConfig, score: Score, definitions: MetricDefinitions = {}) -> bool:
    """Whether a score meets every condition of the target, with no margin."""
    return (
        not score.cut_episodes
        and (target.success_rate is None or (score.success_rate or 0) >= target.success_rate)
        and (target.mean_return is None or score.mean_return >= target.mean_return)
        and all(
            definitions[name].compute_margin(score.metrics.get(name, math.nan), threshold) >= 0
            for name, threshold in target.metric_thresholds.items()
        )
    )


def compute_batch_size(
    target: TargetConfig, sample_size: int, definitions: MetricDefinitions = {}
) -> int:
    """The number of episodes in the next batch. Each batch doubles the sample."""
    aggregates = {definitions[name].aggregate for name in target.metric_thresholds}
    limits = []
    if target.success_rate is not None:
        max_size = _compute_success_test_size(target.success_rate)
        limits.append((math.ceil(max_size / _FIRST_BATCH_DIVISOR), max_size))
    if "median" in aggregates:
        limits.append((_MIN_MEDIAN_EPISODES, _MAX_MEDIAN_EPISODES))
    if "mean" in aggregates or target.mean_return is not None:
        limits.append((_MIN_MEAN_EPISODES, _MAX_MEAN_EPISODES))
    min_size, max_size = map(max, zip(*limits, strict=True))
    return min(sample_size or min_size, max_size - sample_size)


class SequentialTest:
    """Tests the snapshots of one run. The margin that a mean needs depends on earlier ones."""

    def __init__(self, *, allows_max_episodes: bool = False) -> None:
        self._episode_limit = _MAX_MEAN_EPISODES if allows_max_episodes else _INITIAL_EPISODE_LIMIT
        # The recent ranges of each metric, and under None those of the return.
        self._ranges = defaultdict[str | None, deque[float]](
            lambda: deque(maxlen=_RANGE_WINDOW_SIZE)
        )
        self._test_number = 1

    def record_ranges(self, episodes: Episodes) -> None:
        for name, column in [(None, episodes.returns), *episodes.metrics.items()]:
            is_tracked = name in self._ranges or len(self._ranges) <= MAX_METRICS
            if is_tracked and len(values := drop_missing(column)):
                self._ranges[name].append(float(np.ptp(values)))

    def decide_outcome(
        self, target: TargetConfig, sample: Episodes, definitions: MetricDefinitions = {}
    ) -> Outcome:
        score = compute_score(sample)
        # The true return and metrics of a cut or faulted episode are unknown, and have no bound.
        needs_values = target.mean_return is not None or target.metric_thresholds
        is_unknown = score.cut_episodes or (score.faulted_episodes and needs_values)
        outcomes = [Outcome.FAILED] if is_unknown else []
        if target.success_rate is not None:
            outcomes.append(_test_success_rate(target.success_rate, score))
        if target.mean_return is not None:
            margins = sample.get_scored_returns() - target.mean_return
            outcomes.append(self._test_mean(margins, sample.size, self._ranges[None]))
        for name, threshold in target.metric_thresholds.items():
            definition = definitions[name]
            margins = definition.compute_margin(drop_missing(sample.get_metric(name)), threshold)
            if definition.aggregate == "median":
                outcomes.append(_test_median(margins, sample.size))
            else:
                outcomes.append(self._test_mean(margins, sample.size, self._ranges[name]))
        if (outcome := min(outcomes)) == Outcome.FAILED:
            self.record_ranges(sample)
            self._test_number += 1
        return outcome

    def _test_mean(self, margins: Doubles, sample_size: int, ranges: deque[float]) -> Outcome:
        """`margins` has an entry for each of the `sample_size` episodes that reported a value."""
        undecided = Outcome.UNDECIDED if sample_size < _MAX_MEAN_EPISODES else Outcome.FAILED
        if (count := len(margins)) < _MIN_MEAN_EPISODES:
            return undecided if count else Outcome.FAILED
        margin, error = float(margins.mean()), compute_standard_error(margins)
        # The k-th test's error rate falls as 1 / k², which corrects for multiple comparisons.
        z = math.sqrt(4 * math.log(self._test_number))
        if margin >= max(_MIN_STANDARD_ERRORS, compute_t_quantile(z, count - 1)) * error:
            # A small sample that happens to have no outlier underestimates the standard error.
            is_robust = margin >= _OUTLIER_COUNT * max(ranges, default=0) / count
            return Outcome.PASSED if is_robust or count >= _LARGE_SAMPLE_SIZE else undecided

        def can_pass(limit: int) -> bool:
            required = max(_MIN_STANDARD_ERRORS, z) * error * math.sqrt(sample_size / limit)
            return sample_size < limit and margin + error / 2 >= required

        if can_pass(self._episode_limit):
            return undecided
        # More training decides a marginal case sooner, unless the policy has stopped improving.
        if can_pass(_MAX_MEAN_EPISODES):
            self._episode_limit *= 2
        return Outcome.FAILED


def _compute_success_test_size(target_rate: float) -> int:
    size = round(_EXPECTED_FAILURES / (1 - target_rate))
    return min(max(size, _MIN_SUCCESS_EPISODES), _MAX_SUCCESS_EPISODES)


def _test_success_rate(target_rate: float, score: Score) -> Outcome:
    rate, max_size = score.success_rate or 0, _compute_success_test_size(target_rate)
    # A target too close to 1 for the longest test requires that test to have no failure.
    bound = min(1 - _FAILURE_MARGIN * (1 - target_rate), compute_wilson_interval(1, max_size)[0])
    if compute_wilson_interval(rate, score.episodes)[0] >= bound:
        return Outcome.PASSED
    failure_count = round((1 - rate) * score.episodes)
    max_rate = 1 - failure_count / max_size  # if no further episode fails
    is_futile = score.episodes >= max_size or compute_wilson_interval(max_rate, max_size)[0] < bound
    is_unlikely = failure_count > 1 and rate < bound
    return Outcome.FAILED if is_futile or is_unlikely else Outcome.UNDECIDED


def _test_median(margins: Doubles, sample_size: int) -> Outcome:
    if not len(margins):
        return Outcome.FAILED
    fraction = float((margins >= 0).mean())
    lower_bound, _ = compute_wilson_interval(fraction, len(margins))
    if fraction >= _MEDIAN_FRACTION and lower_bound >= _MEDIAN_FRACTION_BOUND:
        return Outcome.PASSED
    is_futile = fraction < _MEDIAN_FRACTION_BOUND or sample_size >= _MAX_MEDIAN_EPISODES
    return Outcome.FAILED if is_futile else Outcome.UNDECIDED
