"""Environments whose true score is the same for every policy, so any gain is sampling noise."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

EPISODE_STEPS = 40


class FixedScoreEnv(gymnasium.Env[Any, Any]):
    """The final reward is exponentially distributed, and success is a Bernoulli variable."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, success_probability: float | None = None, mean_return: float = 10) -> None:
        self._success_probability, self._mean_return = success_probability, mean_return

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._step_count = 0
        return self._sample_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step_count += 1
        if self._step_count < EPISODE_STEPS:
            return self._sample_observation(), 0, False, False, {}
        reward, info = self.np_random.exponential(self._mean_return), {}
        if self._success_probability is not None:
            info["is_success"] = self.np_random.random() < self._success_probability
        return self._sample_observation(), reward, True, False, info

    def _sample_observation(self) -> Any:
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)


gymnasium.register("FixedScore-v0", FixedScoreEnv)
