"""Fits the observation scaling and the value support that all replicas share."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from ringspar.config.model import AgentConfig
from ringspar.core.arrays import Floats
from ringspar.core.normalization import NormalizationState, NormalizationStatistics

_SUPPORT_MARGIN = 0.25  # of the range of the returns, on each side
_MAX_SCALED_RANGE = 10  # bounds the normalized size of a rare outlier
_MIN_RELATIVE_SCALE = float(np.finfo(np.float32).eps)  # a smaller variation is rounding noise
_MAX_SCALE_RATIO = 2
_PROVISIONAL_SUPPORT = (-1.0, 1.0)


class FitterRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    count: int
    mean: list[float]
    variance: list[float]
    low: list[float]
    high: list[float]
    returns: tuple[float, float]
    number: int  # the version of the normalization state
    observation_mean: list[float]
    observation_scale: list[float]
    support: tuple[float, float]


class NormalizationFitter:
    def __init__(self, agent: AgentConfig) -> None:
        self._agent = agent
        self._total: NormalizationStatistics | None = None
        self.state: NormalizationState | None = None

    def record_statistics(self, statistics: NormalizationStatistics) -> None:
        """Merge a worker's statistics, and create a new version if the current one fits badly."""
        previous, state = self._total, self.state
        total = self._total = merge_statistics(previous, statistics) if previous else statistics
        mean, scale = self._compute_scaling(total)
        if state is None or previous is None:
            self.state = NormalizationState(1, mean, scale, *self._compute_support(total))
            return
        # The support from before the first reward is arbitrary, so it may shrink.
        is_first_reward = _has_reward(total) and not _has_reward(previous)
        is_exceeded = total.return_low < state.value_min or total.return_high > state.value_max
        should_refit = self._agent.value_range is None and (is_first_reward or is_exceeded)
        if should_refit or _has_drifted(state, mean, scale):
            bounds = state.value_min, state.value_max
            support = self._compute_support(total) if should_refit else bounds
            self.state = NormalizationState(state.version + 1, mean, scale, *support)

    def is_value_range_too_narrow(self) -> bool:
        """Whether returns exceed a given `agent.value_range` by over half of its width."""
        if not (self._total and self._agent.value_range):
            return False
        low, high = self._agent.value_range
        return max(low - self._total.return_low, self._total.return_high - high) > (high - low) / 2

    def dump_state(self) -> FitterRecord | None:
        total, state = self._total, self.state
        if total is None or state is None:
            return None
        return FitterRecord(
            count=total.count,
            mean=total.mean.tolist(),
            variance=total.variance.tolist(),
            low=total.low.tolist(),
            high=total.high.tolist(),
            returns=(total.return_low, total.return_high),
            number=state.version,
            observation_mean=state.observation_mean.tolist(),
            observation_scale=state.observation_scale.tolist(),
            support=(state.value_min, state.value_max),
        )

    def load_state(self, stored: FitterRecord) -> None:
        mean, var, low, high = np.array([stored.mean, stored.variance, stored.low, stored.high])
        self._total = NormalizationStatistics(stored.count, mean, var, low, high, *stored.returns)
        offset, scale = np.array([stored.observation_mean, stored.observation_scale], np.float32)
        self.state = NormalizationState(stored.number, offset, scale, *stored.support)

    def _compute_scaling(self, total: NormalizationStatistics) -> tuple[Floats, Floats]:
        if not self._agent.normalize:
            return np.zeros(len(total.mean), np.float32), np.ones(len(total.mean), np.float32)
        width = total.high - total.low
        scale = np.maximum(np.sqrt(total.variance), width / _MAX_SCALED_RANGE)
        # Only a feature with two values has this variance (Bhatia and Davis, 2000). A rare flag's
        # deviation would magnify its random initial weights, so it gets that of a balanced one.
        max_variance = (total.high - total.mean) * (total.mean - total.low)
        scale = np.where(np.isclose(total.variance, max_variance, atol=0), width / 2, scale)
        magnitude = np.abs(total.mean)
        # If a constant feature changes later, it is likely to do so by its own magnitude.
        is_constant = scale <= _MIN_RELATIVE_SCALE * np.maximum(magnitude, _MIN_RELATIVE_SCALE)
        scale = np.where(is_constant, np.maximum(magnitude, 1), scale)
        return total.mean.astype(np.float32), scale.astype(np.float32)

    def _compute_support(self, total: NormalizationStatistics) -> tuple[float, float]:
        if self._agent.value_range or not _has_reward(total):
            return self._agent.value_range or _PROVISIONAL_SUPPORT
        low, high = min(total.return_low, 0), max(total.return_high, 0)
        margin = _SUPPORT_MARGIN * (high - low)
        return low - margin, high + margin


def merge_statistics(
    first: NormalizationStatistics, second: NormalizationStatistics
) -> NormalizationStatistics:
    """Chan, Golub and LeVeque's pairwise update."""
    count = first.count + second.count
    weight, shift = second.count / count, second.mean - first.mean
    return NormalizationStatistics(
        count,
        first.mean + weight * shift,
        (1 - weight) * first.variance + weight * second.variance + weight * (1 - weight) * shift**2,
        np.minimum(first.low, second.low),
        np.maximum(first.high, second.high),
        min(first.return_low, second.return_low),
        max(first.return_high, second.return_high),
    )


def _has_reward(statistics: NormalizationStatistics) -> bool:
    return statistics.return_low != 0 or statistics.return_high != 0


def _has_drifted(state: NormalizationState, mean: Floats, scale: Floats) -> bool:
    is_shifted = np.abs(mean - state.observation_mean) > state.observation_scale
    is_rescaled = np.abs(np.log(scale) - np.log(state.observation_scale)) > np.log(_MAX_SCALE_RATIO)
    return bool((is_shifted | is_rescaled).any())
