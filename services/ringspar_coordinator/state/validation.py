"""Rejects values from a caller that would corrupt the run's state."""

import math

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.core.episodes import Ending, Episodes, drop_missing
from ringspar.core.limits import MAX_METRICS, MAX_OBSERVATION_SIZE, MAX_SIDES
from ringspar.core.metrics import is_metric_name
from ringspar.core.normalization import NormalizationStatistics
from ringspar.errors import RingsparError
from ringspar.scenarios.spec import OpponentSpace, ScenarioSpec

_MAX_MAGNITUDE = 1e37  # stays finite as float32, with the margin of the value support


def require(condition: object, message: str) -> None:
    if not condition:
        raise RingsparError(message)


def check_range(name: str, value: int, low: int = 0, high: int = 2**53) -> int:
    require(low <= value <= high, f"{name} must be from {low:,} to {high:,}, got {value:,}")
    return value


def check_seconds(name: str, seconds: float) -> float:
    require(0 <= seconds < math.inf, f"{name} must be finite and at least 0, got {seconds}")
    return seconds


def check_opponents(spec: ScenarioSpec) -> OpponentSpace:
    """A league writes the opponent parameters to the last columns of the initial conditions."""
    opponents, names = spec.opponents, spec.initial_conditions.names
    if opponents and opponents.names and names[-len(opponents.names) :] == opponents.names:
        return opponents
    raise RingsparError("scenario_spec: in a league, initial_conditions must end with opponents")


def check_episodes(episodes: Episodes, region_count: int) -> None:
    metrics = episodes.metrics
    check_range("the number of metrics", len(metrics), 0, MAX_METRICS)
    require(all(map(is_metric_name, metrics)), "metric names must be short and printable")
    lengths = {len(column) for column in (*episodes[:-1], *metrics.values())}
    require(len(lengths) == 1, f"episode columns must have equal lengths, got {sorted(lengths)}")
    if not episodes.size:
        return
    for region in (episodes.regions.min(), episodes.regions.max()):
        check_range("an episode's region", int(region), 0, region_count - 1)
    require(episodes.lengths.min() >= 0, "an episode's length must be at least 0")
    require(np.isin(episodes.endings, list(Ending)).all(), "an episode's ending must be 0, 1 or 2")
    success = drop_missing(episodes.success)
    require(((success == 0) | (success == 1)).all(), "an episode's success must be 0, 1 or NaN")
    _check_finite("return", episodes.returns)
    for name, column in metrics.items():
        _check_finite(name, drop_missing(column))


def check_statistics(statistics: NormalizationStatistics, size: int) -> None:
    variance, low, high = statistics.variance, statistics.low, statistics.high
    check_range("the observation size", size, 1, MAX_SIDES * MAX_OBSERVATION_SIZE)
    sizes = {len(statistics.mean), len(variance), len(low), len(high)}
    require(sizes == {size}, f"statistics must have {size} features, got {sorted(sizes)}")
    check_range("statistics.count", statistics.count, 1)
    require((variance >= 0).all(), "statistics.variance must be at least 0")
    _check_finite("variance", np.sqrt(variance))
    _check_finite("observation", np.concatenate([statistics.mean, low, high]))
    _check_finite("discounted return", np.array([statistics.return_low, statistics.return_high]))
    is_ordered = (low <= high).all() and statistics.return_low <= statistics.return_high
    require(is_ordered, "statistics must have low <= high and return_low <= return_high")


def _check_finite(name: str, values: Doubles) -> None:
    require((np.abs(values) <= _MAX_MAGNITUDE).all(), f"a reported {name} is not finite")
