"""Summarizes observations and returns, to which the coordinator fits the normalization state."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ringspar.config.model import AgentConfig
from ringspar.core.arrays import Bools, Doubles, Floats, Ints
from ringspar.core.jit import compile_cached
from ringspar.core.normalization import NormalizationStatistics
from ringspar.d4pg.hyperparameters import limit_discount
from ringspar.d4pg.replay import ReplayBuffer, StepBatch

_MAX_SUMMARY_ELEMENTS = 2**18  # bounds the cost of one summary
_MIN_ROWS_TO_CLIP = 16
# A reward is an outlier above this many times the largest recurring one, about a horizon's worth.
_OUTLIER_FACTOR = 100
_BLOCK_STEPS = 16
# A reward recurs if it appears in this many blocks, plus one for every so many steps.
_MIN_RECURRENCES, _MAX_RECURRENCES, _STEPS_PER_RECURRENCE = 3, 64, 50_000
# A longer default horizon is reached late, and would leave few atoms for the first returns.
_MAX_DISCOUNT = 0.99
_CONTINUES, _TRUNCATED, _TERMINATED = range(3)


class StatisticsTracker:
    def __init__(self, config: AgentConfig, shape: tuple[int, ...], max_episode_steps: int) -> None:
        agent_count, observation_size = shape
        if (discount := config.discount) is None:
            discount = limit_discount(_MAX_DISCOUNT, max_episode_steps)
        self.returns = ReturnWindow(agent_count, discount)
        self._max_rows = _MAX_SUMMARY_ELEMENTS // observation_size if config.normalize else 1
        # A fixed support is compared only with returns that were observed.
        self._should_extrapolate = config.value_range is None
        self._summarized_rows = self._summarized_steps = 0

    def skip_rows(self, replay: ReplayBuffer) -> None:
        self._summarized_rows = replay.insert_count

    def summarize_if_due(
        self, replays: Sequence[ReplayBuffer], discount: float
    ) -> NormalizationStatistics | None:
        """The first summary is due at once, and another after each quarter of the return window."""
        new_steps = self.returns.step_count - self._summarized_steps
        insert_count = min(replay.insert_count for replay in replays)
        row_count = min(insert_count - self._summarized_rows, self._max_rows)
        if not row_count or (self._summarized_rows and new_steps < self.returns.length // 4):
            return None
        self._summarized_rows, self._summarized_steps = insert_count, self.returns.step_count
        observations = [replay.get_newest_observations(row_count) for replay in replays]
        rows = _clip_outliers(np.concatenate(observations))
        return_range = self.returns.estimate_range(discount, extrapolate=self._should_extrapolate)
        return NormalizationStatistics(
            len(rows), rows.mean(0), rows.var(0), rows.min(0), rows.max(0), *return_range
        )


def _clip_outliers(observations: Doubles) -> Doubles:
    """Winsorize each feature, since one outlier would set its scale permanently."""
    count = len(observations)
    if count < _MIN_ROWS_TO_CLIP:
        return observations
    rank = 2 + count // 500
    ordered = np.partition(observations, [rank, count - 1 - rank], axis=0)
    return observations.clip(ordered[rank], ordered[count - 1 - rank])


class ReturnWindow:
    """Each agent's rewards over its last few horizons.

    The estimate does not use the critic, so overestimation cannot widen the critic's own support.
    """

    def __init__(self, agent_count: int, discount: float) -> None:
        self.length = int(np.clip(4 / (1 - discount), 64, 4096))
        self.step_count = 0
        self._discount = discount
        # A circular buffer for each agent, which advances only when that agent acts.
        self._rewards = np.zeros((agent_count, self.length), dtype=np.float32)
        self._endings = np.zeros((agent_count, self.length), dtype=np.int8)
        self._counts = np.zeros(agent_count, dtype=np.int64)
        self._step_maxima: deque[float] = deque(maxlen=self.length)  # since the last estimate
        self._block_maxima = np.zeros(_MAX_RECURRENCES)  # the largest so far, descending

    def add(self, steps: StepBatch) -> None:
        flags = steps.terminated, steps.truncated, steps.acted, steps.interrupted
        maximum = _append_rewards(self._rewards, self._endings, self._counts, steps.rewards, *flags)
        if maximum >= 0:
            self._step_maxima.append(maximum)
            self.step_count += 1

    def estimate_horizon(self) -> float:
        """An agent's mean steps per episode, at most the discount's horizon."""
        step_count = int(np.minimum(self._counts, self.length).sum())
        episode_length = step_count / max(int(np.count_nonzero(self._endings)), 1)
        return max(min(episode_length, 1 / (1 - self._discount)), 1)

    def estimate_range(
        self, discount: float = 0, *, extrapolate: bool = True
    ) -> tuple[float, float]:
        """The lowest and highest return, for the greater of `discount` and the window's own."""
        discount, limit = max(discount, self._discount), self._update_reward_limit()
        rewards = self._rewards.clip(-limit, limit)
        # After a truncation, rewards are assumed to continue at their mean until a termination.
        counts = self._counts.clip(1, self.length)
        survival = 1 - np.count_nonzero(self._endings == _TERMINATED) / counts.sum()
        tails = rewards.sum(1, np.float64) / counts * (extrapolate / (1 - discount * survival))
        return _compute_return_range(rewards, self._endings, self._counts, tails, discount)

    def _update_reward_limit(self) -> float:
        """A larger reward is projected to the end of the support, and cannot widen it."""
        starts = np.arange(0, len(self._step_maxima), _BLOCK_STEPS)
        new_maxima = np.maximum.reduceat(np.array(self._step_maxima), starts)
        self._step_maxima.clear()
        merged = np.sort(np.concatenate([self._block_maxima, new_maxima]))
        self._block_maxima = merged[::-1][:_MAX_RECURRENCES]
        total_steps = int(self._counts.sum())
        rank = min(_MIN_RECURRENCES + total_steps // _STEPS_PER_RECURRENCE, _MAX_RECURRENCES)
        limit = _OUTLIER_FACTOR * float(self._block_maxima[rank - 1])
        return min(limit or np.inf, float(np.finfo(np.float32).max))


@compile_cached
def _append_rewards(
    window: Floats,
    endings: NDArray[np.int8],
    counts: Ints,
    rewards: Floats,
    terminated: Bools,
    truncated: Bools,
    acted: Bools,
    interrupted: Bools,
) -> float:
    """Returns the largest absolute reward, or -1 if no agent acted."""
    maximum = -1.0
    for agent in range(len(counts)):
        index = counts[agent] % window.shape[1]
        if interrupted[agent] and endings[agent, index - 1] == _CONTINUES:
            endings[agent, index - 1] = _TRUNCATED
        if acted[agent]:
            window[agent, index] = rewards[agent]
            ending = _TRUNCATED if truncated[agent] else _CONTINUES
            endings[agent, index] = _TERMINATED if terminated[agent] else ending
            counts[agent] += 1
            maximum = max(maximum, abs(rewards[agent]))
    return maximum


@compile_cached
def _compute_return_range(
    rewards: Floats, endings: NDArray[np.int8], counts: Ints, tails: Doubles, discount: float
) -> tuple[float, float]:
    low, high, length = np.inf, -np.inf, rewards.shape[1]
    for agent in range(len(counts)):
        value = tails[agent]
        for age in range(min(counts[agent], length)):
            index = (counts[agent] - 1 - age) % length
            if endings[agent, index] != _CONTINUES:
                value = tails[agent] if endings[agent, index] == _TRUNCATED else 0.0
            value = rewards[agent, index] + discount * value
            low, high = min(low, value), max(high, value)
    return low, high
