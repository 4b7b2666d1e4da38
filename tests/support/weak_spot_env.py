"""A one-step task with a known weak region, and an initial condition of every type."""

import os
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SCENARIO = f"{__name__}:WeakSpot-v0"
STORM = "it's a <b>storm</b>; $HOME"
OPTIONS = {
    "x": [0, 10],
    "weather": ["sun", STORM, "fog"],
    "level": {"int": [1, 4]},
    "is_night": [True, False],
    "gravity": 9.8,
}


class WeakSpot(gymnasium.Env):
    """Succeeds with probability 0.95, or 0.2 in a storm with x above `weak_from`."""

    metadata: ClassVar = {"render_modes": []}
    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, weak_from=7, scale=1, step_seconds=0, is_seeded=True, action_limit=1):
        self.weak_from, self.scale, self.step_seconds = weak_from, scale, step_seconds
        self.is_seeded, self.action_limit = is_seeded, action_limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.is_seeded else int.from_bytes(os.urandom(4)))
        self.options = {"x": 0, "weather": "sun", "level": 1} | (options or {})
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        if abs(action[0]) > self.action_limit:
            raise ValueError(f"action {action[0]} exceeds action_limit")
        is_weak = self.options["x"] > self.weak_from and self.options["weather"] == STORM
        is_success = self.np_random.random() < (0.2 if is_weak else 0.95)
        reward = self.scale * (is_success + 0.1 * self.np_random.random() + 0.1 * action[0])
        # Success is reported only when it occurs.
        info = {"metrics": {"fuel": 2 * self.options["level"]}}
        info |= {"is_success": True} if is_success else {}
        return np.zeros(1, np.float32), float(reward), True, False, info


class RenderedWeakSpot(WeakSpot):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(self, render_mode=None, **options):
        super().__init__(**options)
        self.render_mode = render_mode

    def render(self):
        return np.full((64, 480, 3), 200, np.uint8)


gymnasium.register("WeakSpot-v0", WeakSpot)
gymnasium.register("RenderedWeakSpot-v0", RenderedWeakSpot)
