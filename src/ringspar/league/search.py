"""The search for an exploiter: the cross-entropy method over a box of opponent parameters."""

from collections.abc import Sequence

import numpy as np

from ringspar.league.match import MatchResults, OpponentValues
from ringspar.scenarios.spec import OpponentSpace

_ELITE_FRACTION = 0.25
# Standard deviations, as fractions of the box's width. The initial one clips many samples to a
# face, where simple opponents lie. The minimum keeps a few elites from ending the search.
_INITIAL_STD, _MIN_STD = 0.5, 0.12


class CrossEntropySearch:
    """For each generation, play `candidates` and pass the results to `update_candidates`."""

    def __init__(
        self, space: OpponentSpace, size: int, seed: Sequence[int], known: Sequence[OpponentValues]
    ) -> None:
        """`known` opponents, the most promising first, form part of the first generation."""
        self._bounds, self._size = (space.low, space.high), size
        self._elite_count = max(round(size * _ELITE_FRACTION), 2)
        self._rng = np.random.default_rng(seed)
        self._width = np.subtract(space.high, space.low)
        self._mean, self._std = space.low + self._width / 2, _INITIAL_STD * self._width
        self._sample_generation(known[: self._elite_count])

    @property
    def best(self) -> OpponentValues:
        """The candidate of the last generation against which the policy did worst."""
        return self.candidates[0]

    def update_candidates(self, results: MatchResults) -> None:
        order = np.lexsort((results.mean_returns, results.wins))
        elites = [self.candidates[index] for index in order[: self._elite_count]]
        self._mean = np.mean(elites, axis=0)
        self._std = np.maximum(np.std(elites, axis=0), _MIN_STD * self._width)
        self._sample_generation(elites)  # they play new episodes, to remove selection bias

    def _sample_generation(self, kept: Sequence[OpponentValues]) -> None:
        shape = self._size - len(kept), len(self._width)
        rows = self._rng.normal(self._mean, self._std, shape).clip(*self._bounds)
        self.candidates: tuple[OpponentValues, ...] = (*kept, *map(tuple, rows.tolist()))
