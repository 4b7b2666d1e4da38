"""The actor's regularization in self-play, which damps the cycles of best responses."""

import math
from typing import NamedTuple

# Self-play is stable while the temperature stays above the inverse root of the replay buffer's
# length in updates, which stops growing once the buffer is full.
_DECAY_UPDATES, _LAST_DECAY_UPDATE = 100, 40_000
# Up to this length, an episode's successive mixed strategies need the whole temperature.
_SHORT_HORIZON_STEPS = 5
_QUADRATIC_WEIGHT_PER_STEP = 2


class Damping(NamedTuple):
    horizon_steps: float = 1  # an agent's mean steps per episode
    has_simultaneous_moves: bool = False

    def compute_temperature_scale(self, updates: int) -> float:
        """A long horizon lowers the temperature, since each step's entropy has a cost."""
        decay = math.sqrt(1 + min(updates, _LAST_DECAY_UPDATE) / _DECAY_UPDATES)
        return 1 / (decay * max(self.horizon_steps / _SHORT_HORIZON_STEPS, 1) ** 2)

    @property
    def quadratic_weight(self) -> float:
        """Each simultaneous move may need a mixed strategy, and more of them need more damping.

        More entropy would also damp, but would give every poor choice some probability.
        """
        if not self.has_simultaneous_moves:
            return 0.0
        return _QUADRATIC_WEIGHT_PER_STEP * (min(self.horizon_steps, _SHORT_HORIZON_STEPS) - 1.0)


DEFAULT_DAMPING = Damping()
