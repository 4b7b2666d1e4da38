"""Weights the regions of initial conditions: highest where the agent's win rate is 50%."""

from collections import deque

import numpy as np
from pydantic import BaseModel

from ringspar.config.model import Config
from ringspar.core.arrays import Doubles
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import SCORED_REGION, InitialConditionSpace

_WINDOW_EPISODES = 200  # a region's win rate is a moving average over about this many episodes
_RETURN_WINDOW_SIZE = 512
_MIN_TARGET_FRACTION = 0.05  # the target defines a win once this fraction of returns meets it
_EPSILON = 0.02  # keeps the weight of a region with win rate 0 or 1 positive; p(1 - p) <= 0.25


class RegionState(BaseModel):
    name: str
    win_rate: float
    share: float
    episodes: int


class Curriculum:
    def __init__(self, space: InitialConditionSpace, config: Config) -> None:
        self.space, self._names = space, [region.name for region in space.regions]
        self._settings, self._target_return = config.curriculum, config.target.mean_return
        self._win_rates = np.full(len(self._names), 0.5)
        self._episode_counts = np.zeros(len(self._names), dtype=np.int64)
        self._returns: deque[float] = deque(maxlen=_RETURN_WINDOW_SIZE)

    def record_episodes(self, episodes: Episodes) -> None:
        if not episodes.size:
            return
        counts = np.bincount(episodes.regions, minlength=len(self._names))
        wins = np.bincount(episodes.regions, self._compute_wins(episodes), minlength=len(counts))
        # The prior of 0.5 has the weight of one episode.
        weights = np.minimum(self._episode_counts + 1, _WINDOW_EPISODES)
        self._win_rates = (self._win_rates * weights + wins) / (weights + counts)
        self._episode_counts += counts

    def compute_probabilities(self) -> Doubles:
        rates, min_probability = self._win_rates, self._settings.scored_share
        weights = rates * (1 - rates) + _EPSILON if self._settings.adaptive else np.ones_like(rates)
        probabilities: Doubles = weights / weights.sum()
        if probabilities[SCORED_REGION] < min_probability:
            probabilities *= (1 - min_probability) / (1 - probabilities[SCORED_REGION])
            probabilities[SCORED_REGION] = min_probability
        return probabilities

    def dump_state(self) -> list[RegionState]:
        probabilities = self.compute_probabilities()
        rows = zip(self._names, self._win_rates, probabilities, self._episode_counts, strict=True)
        return [
            RegionState(name=name, win_rate=rate, share=probability, episodes=int(count))
            for name, rate, probability, count in rows
        ]

    def load_state(self, regions: list[RegionState]) -> None:
        stored = {region.name: region for region in regions}
        for index, name in enumerate(self._names):
            if name in stored:
                self._win_rates[index] = stored[name].win_rate
                self._episode_counts[index] = stored[name].episodes

    def _compute_wins(self, episodes: Episodes) -> Doubles:
        """An episode that does not report success is a win if its return is high."""
        is_missing = np.isnan(episodes.success)
        if not is_missing.any():
            return episodes.success
        self._returns.extend(episodes.returns[is_missing])
        recent, target = np.array(self._returns), self._target_return
        if target is not None and (recent >= target).mean() >= _MIN_TARGET_FRACTION:
            return np.where(is_missing, episodes.returns >= target, episodes.success)
        return np.where(is_missing, episodes.returns > np.median(recent), episodes.success)
