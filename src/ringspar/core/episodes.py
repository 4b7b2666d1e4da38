"""Ended episodes, and their summary statistics."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Bools, Doubles, Ints
from ringspar.core.limits import MAX_METRICS
from ringspar.core.metrics import (
    DRAW_METRIC,
    LOSS_METRIC,
    MAX_MAGNITUDE,
    MetricDefinitions,
    check_metric_names,
    is_return_metric,
    is_success_derived,
)
from ringspar.errors import RingsparError

_ZERO_SUM_TOLERANCE = 1e-3  # relative; these returns are sums of float32 rewards


class Ending(IntEnum):
    COMPLETE = 0  # terminated, or truncated by the environment's or the user's time limit
    FAULTED = 1  # aborted by an exception, a timeout or an invalid value
    DEFAULT_TIME_LIMIT = 2  # truncated by ringspar's default time limit, which the user never set


class Episodes(NamedTuple):
    """Each column has one entry per episode."""

    regions: Ints
    returns: Doubles
    lengths: Ints
    success: Doubles  # 1 or 0, or NaN if the episode did not report it
    endings: Ints  # values of Ending
    metrics: Mapping[str, Doubles] = {}  # NaN is a missing value

    @property
    def size(self) -> int:
        return len(self.returns)

    def select_rows(self, rows: Ints | Bools | slice) -> Episodes:
        metrics = {name: column[rows] for name, column in self.metrics.items()}
        return Episodes._make((*(column[rows] for column in self[:-1]), metrics))

    def get_metric(self, name: str) -> Doubles:
        return self.metrics[name] if name in self.metrics else np.full(self.size, np.nan)

    def get_scored_returns(self) -> Doubles:
        """A faulted episode gets its partial return or the worst finished one, if that is lower."""
        is_faulted = self.endings == Ending.FAULTED
        worst_return = self.returns[~is_faulted].min(initial=np.inf)
        return np.where(is_faulted, np.minimum(self.returns, worst_return), self.returns)

    def fill_missing_success(self) -> Episodes:
        """An episode that did not report success, a faulted one included, is a failure."""
        return self._replace(success=np.nan_to_num(self.success))

    def validate_results(self) -> Episodes:
        """Reject values that no score can use. A metric's non-finite value becomes missing."""
        for value in self.returns[~np.isfinite(self.returns)]:
            raise RingsparError(f"rewards must be finite, got an episode with the return {value}")
        for value in set(drop_missing(self.success).tolist()) - {0, 1}:
            raise RingsparError(f"an episode's success must be 0, 1 or NaN, got {value}")
        check_metric_names(self.metrics)
        metrics = {
            name: np.where(abs(column) <= MAX_MAGNITUDE, column, np.nan)
            for name, column in self.metrics.items()
        }
        return self._replace(metrics=metrics)


NO_EPISODES = Episodes._make((*(np.empty(0, dtype) for dtype in (int, float, int, float, int)), {}))


def concatenate_episodes(batches: Sequence[Episodes]) -> Episodes:
    """Keeps the first MAX_METRICS metric names that occur."""
    columns = zip(*(batch[:-1] for batch in (NO_EPISODES, *batches)), strict=True)
    names = list(dict.fromkeys(name for batch in batches for name in batch.metrics))
    metrics = {
        name: np.concatenate([batch.get_metric(name) for batch in batches])
        for name in names[:MAX_METRICS]
    }
    return Episodes._make((*map(np.concatenate, columns), metrics))


class Score(NamedTuple):
    """Store records hold it as an array, so a new field goes last and has a default."""

    episodes: int  # faulted and default-truncated ones included
    mean_return: float
    return_error: float  # the standard error of mean_return
    success_rate: float | None
    metrics: Mapping[str, float] = {}  # each over the episodes that reported it
    faulted_episodes: int = 0
    cut_episodes: int = 0
    metric_episodes: Mapping[str, int] = {}  # how many episodes reported each metric


def compute_score(episodes: Episodes, definitions: MetricDefinitions = {}) -> Score:
    episodes = _drop_invalid_outcomes(episodes)
    returns, success = episodes.get_scored_returns(), drop_missing(episodes.success)
    metrics, metric_episodes = {}, {}
    for name, column in sorted(episodes.metrics.items()):
        if len(values := drop_missing(column)):
            is_median = name in definitions and definitions[name].aggregate == "median"
            metrics[name] = float(np.median(values) if is_median else values.mean())
            metric_episodes[name] = len(values)
    return Score(
        episodes=episodes.size,
        mean_return=float(returns.mean()),
        return_error=compute_standard_error(returns),
        success_rate=float(success.sum() / episodes.size) if len(success) else None,
        metrics=metrics,
        faulted_episodes=int((episodes.endings == Ending.FAULTED).sum()),
        cut_episodes=int((episodes.endings == Ending.DEFAULT_TIME_LIMIT).sum()),
        metric_episodes=metric_episodes,
    )


def _drop_invalid_outcomes(episodes: Episodes) -> Episodes:
    """One worker may still derive outcomes after another has seen that a game is not zero-sum."""
    if not is_success_derived(metrics := episodes.metrics):
        return episodes
    returns = np.array([episodes.returns, *(metrics[n] for n in metrics if is_return_metric(n))])
    tolerances = _ZERO_SUM_TOLERANCE * abs(returns).max(axis=0, initial=1)
    is_nonzero = abs(returns.sum(axis=0)) > tolerances
    if not (is_nonzero & np.isnan(metrics[DRAW_METRIC])).any():
        return episodes
    kept = {name: metrics[name] for name in metrics if name not in (DRAW_METRIC, LOSS_METRIC)}
    return episodes._replace(success=np.full(episodes.size, np.nan), metrics=kept)


def compute_standard_error(values: Doubles) -> float:
    return float(values.std() / math.sqrt(max(len(values) - 1, 1)))


def drop_missing(column: Doubles) -> Doubles:
    return column[~np.isnan(column)]
