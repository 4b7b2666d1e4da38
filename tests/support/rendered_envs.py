"""Environments with renderers, and a wrapper."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Slider(gymnasium.Env):
    """A white column crosses a frame of odd size. Observations show the types of the options."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1, 1, (1,))
    metadata: ClassVar = {"render_modes": ["human", "rgb_array", "ansi"]}
    window_steps: ClassVar = []

    def __init__(self, render_mode=None, modes=("rgb_array",), fps=10, length=10, defect=None):
        self.render_mode, self.length, self.defect = render_mode, length, defect
        self.metadata = {"render_modes": list(modes), "render_fps": fps}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.defect == "reset":
            raise ValueError("no level")
        self.count, self.options = 0, options or {}
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.count += 1
        if self.render_mode == "human":
            self.window_steps.append(self.count)
        is_done = self.count == self.length
        metrics = {f"{name}={value!r}": 1 for name, value in self.options.items()}
        info = {"is_success": True, "metrics": metrics} if is_done else {}
        return self.np_random.random(2, np.float32), float(action[0]), is_done, False, info

    def render(self):
        if self.render_mode == "ansi":
            return f"\x1b]0;title\x07step \x1b[41m{self.count}\x1b[0m"
        frame = np.zeros((7, 11, 3), np.uint8)
        frame[:, self.count % 11] = 255
        return {"none": None, "float": frame / 255}.get(self.defect, frame)


class AddReward(gymnasium.RewardWrapper):
    def __init__(self, env, bonus=1, api_key=None):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


class NotAWrapper:
    def __init__(self, env):
        raise AssertionError("it must not be called")


def keep_game(game):
    game.unwrapped.is_wrapped = True
    return game
