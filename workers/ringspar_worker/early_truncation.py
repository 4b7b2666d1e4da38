"""Truncates early training episodes, in which an agent is soon stuck until the time limit."""

import numpy as np

from ringspar.core.arrays import Bools, Doubles, Floats, Ints
from ringspar.core.jit import compile_cached

_DOUBLING_UPDATES = 10_000
# Truncation stops once the reward range of whole episodes is this many times that of their first
# `mean_length` steps, since rewards are then delayed.
_DELAYED_REWARD_FACTOR = 1.5


class EarlyTruncation:
    def __init__(self, slot_count: int, mean_length: int) -> None:
        self._mean_length = mean_length
        self._limits = np.full(slot_count, np.inf)
        # The slots with the least and the most noise are exempt, so delayed rewards are found.
        exempt_count = -(-slot_count // 8)
        limits = self._limits[exempt_count:-exempt_count]
        limits[:] = mean_length * (0.5 + (np.arange(len(limits)) + 0.5) / len(limits))
        # The minimum and maximum reward: in the first `mean_length` steps, and in all.
        self._reward_ranges = np.array([[np.inf, -np.inf]] * 2)

    def select_slots(self, lengths: Ints, rewards: Floats, acted: Bools, updates: int) -> Bools:
        """Record a step's rewards, and return the mask of episodes to truncate."""
        is_delayed = _update_ranges(self._reward_ranges, lengths, rewards, acted, self._mean_length)
        factor = np.inf if is_delayed else 1 + updates / _DOUBLING_UPDATES
        is_due: Bools = lengths >= self._limits * factor
        return is_due


@compile_cached
def _update_ranges(
    ranges: Doubles, lengths: Ints, rewards: Floats, acted: Bools, early_steps: int
) -> bool:
    for slot in range(len(rewards)):
        for row in range(2):
            if acted[slot] and (row == 1 or lengths[slot] <= early_steps):
                ranges[row, 0] = min(ranges[row, 0], rewards[slot])
                ranges[row, 1] = max(ranges[row, 1], rewards[slot])
    early_width, full_width = ranges[0, 1] - ranges[0, 0], ranges[1, 1] - ranges[1, 0]
    return bool(full_width >= _DELAYED_REWARD_FACTOR * early_width)
