"""What both libraries need from their user: a VecEnv, and exploration noise."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.peers.actor import select_choices
from benchmarks.peers.autoreset_envs import AutoresetEnvs, SplitAutoresetEnvs
from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Floats


class BatchedVecEnv(VecEnv):
    """Runs Python only for the episodes that end.

    One discrete branch is a Discrete action. Anything else is one Box with a score for each choice.
    """

    def __init__(
        self, envs: AutoresetEnvs | SplitAutoresetEnvs, size: int, score_bound: float
    ) -> None:
        self._envs, self._codec = envs, ActionCodec(envs.spaces)
        self._empty_infos: list[dict[str, Any]] = [{}] * size
        spaces, self._rows = envs.spaces, envs.get_rows()
        if spaces.action_size == self._codec.branch_count == 1:
            actions = Discrete(self._codec.choice_count)
        else:
            bounds = [1] * spaces.continuous_size + [score_bound] * self._codec.is_choice.size
            actions = Box(-np.array(bounds, np.float32), np.array(bounds, np.float32))
        super().__init__(size, Box(-np.inf, np.inf, (spaces.observation_size,)), actions)

    def reset(self) -> Floats:
        return self._rows["after_reset"].copy()

    def step_async(self, actions: Floats) -> None:
        if isinstance(self.action_space, Discrete):
            self._actions = actions.reshape(-1, 1).astype(np.float32)
        else:
            self._actions = select_choices(self._codec, actions)

    def step_wait(self) -> tuple[Floats, Floats, Bools, list[dict[str, Any]]]:
        self._rows = rows = self._envs.step(self._actions)
        next_observations, truncated = rows["observation"], rows["truncated"]
        ended, infos = rows["terminated"] | truncated, self._empty_infos.copy()
        for slot in ended.nonzero()[0].tolist():
            infos[slot] = {
                "terminal_observation": next_observations[slot].copy(),
                "TimeLimit.truncated": truncated[slot],
            }
        return rows["after_reset"].copy(), rows["reward"].copy(), ended, infos

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs  # for render_mode, and to test for action_masks

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("a batch has no separate environments")

    def env_method(self, method_name: str, *_: Any, **__: Any) -> Bools:
        assert method_name == "action_masks", f"a batch has no method {method_name}"
        return self._rows["action_mask"]


class MultiScaleNoise(VectorizedActionNoise):
    """Correlated noise with a different scale for each environment, sampled in one call."""

    def __init__(self, shape: tuple[int, int], scales: tuple[float, float], memory: float) -> None:
        self._scales = np.linspace(*scales, shape[0], dtype=np.float32)[:, None]
        self._correlation = memory / (memory + 1)
        self._state = np.zeros(shape, np.float32)

    def reset(self, indices: Any = None) -> None:
        """The noise state persists across episodes."""

    def __call__(self) -> Floats:
        self._state *= self._correlation
        self._state += (1 - self._correlation**2) ** 0.5 * np.random.standard_normal(
            self._state.shape
        )
        return self._scales * self._state
