"""Exploration noise."""

from statistics import NormalDist

import numpy as np

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Floats

# The probability of a random choice, as a fraction of the noise scale.
RANDOM_CHOICE_FACTOR = 0.3


class OrnsteinUhlenbeckNoise:
    """One process for each agent, ranging from weak and white to strong and correlated.

    Weak noise keeps some data near the policy. Correlated noise finds sparse rewards.
    """

    def __init__(
        self,
        codec: ActionCodec,
        count: int,
        *,
        scales: tuple[float, float],
        correlation_steps: float,
        rng: np.random.Generator,
    ) -> None:
        self._codec, action_size = codec, codec.continuous_size + codec.branch_count
        ranks = np.linspace(0 if count > 1 else 0.5, 1, count, dtype=np.float32)[:, None]
        self._full_scales = (scales[0] + (scales[1] - scales[0]) * ranks).astype(np.float32)
        # Correlated noise on several actions mostly gives useless poses, so fewer agents get it.
        exponents = ranks ** (1 if action_size == 1 else 3)
        # A process for each element of the action, and then a score for each choice.
        self._correlation = np.tile(
            1 - (1 + correlation_steps) ** -exponents, action_size + codec.is_choice.size
        )
        # Consecutive random choices would dominate an N-step return.
        self._correlation[:, codec.continuous_size : action_size] = 0
        self._innovation_scale = np.sqrt(1 - self._correlation**2)
        self._rng = rng
        self.scale_noise(1)
        self._state = rng.standard_normal(self._correlation.shape, np.float32)
        sections = [codec.continuous_size, action_size]
        self._continuous, self._branches, self._scores = np.split(self._state, sections, axis=1)

    def scale_noise(self, factor: float) -> None:
        """`factor` multiplies the constructor's `scales`."""
        self._scales = factor * self._full_scales
        # A branch takes a random choice while its process is above a threshold.
        probabilities = (RANDOM_CHOICE_FACTOR * self._scales).clip(1e-9, 1 - 1e-6)
        self._thresholds = np.vectorize(NormalDist().inv_cdf)(1 - probabilities.astype(float))

    def step(self, agent_mask: Bools | bool) -> None:
        """`agent_mask` is [agents, 1], or True for all."""
        innovation = self._rng.standard_normal(self._state.shape, np.float32)
        next_state = self._innovation_scale * innovation + self._correlation * self._state
        np.copyto(self._state, next_state, where=agent_mask)

    def perturb_actions(self, actions: Floats, masks: Bools) -> Floats:
        """Modifies `actions` in place."""
        continuous = actions[:, : self._codec.continuous_size]
        continuous += self._scales * self._continuous
        continuous.clip(-1, 1, out=continuous)
        if self._codec.branch_count and (is_random := self._branches > self._thresholds).any():
            choices = self._codec.select_choices(self._scores, masks)
            np.copyto(actions[:, self._codec.continuous_size :], choices, where=is_random)
        return actions

    def get_random_actions(self, masks: Bools) -> Floats:
        """For the warm-up. White noise gets half the scale, since it only destabilizes a body."""
        scales = (1 + self._correlation[:, : self._codec.continuous_size]) / 2
        parts = [(scales * self._continuous).clip(-1, 1)]
        if self._codec.branch_count:
            parts.append(self._codec.select_choices(self._scores, masks))
        return np.concatenate(parts, axis=1, dtype=np.float32)
