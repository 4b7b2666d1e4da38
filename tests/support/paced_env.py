"""An environment that is solved in a few hundred updates. `step` sleeps, to use little CPU."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

MODULE = "tests.support.paced_env"
PACED_ENV_ID = f"{MODULE}:Paced-v0"
SOLVED_RETURN = -1.0  # the optimal policy scores -0.125, and the zero action -5
SMALL_SETTINGS = {
    "agent": {
        "hidden": [16, 16],
        "atoms": 21,
        "batch_size": 32,
        "discount": 0.8,
        "n_step": 1,
        "envs": 2,
        "steps_per_update": 2,
        "warmup_steps": 100,
        "replay_size": 2000,
    },
    "simulators": {"execution": "in_process"},
    "evaluation": {"episodes": 4},
    "checkpoint": {"every_seconds": 1},
}


def convert_to_flags(settings):
    return [
        f"--set={section}.{name}={value}"
        for section, values in settings.items()
        for name, value in values.items()
    ]


class PacedEnv(gymnasium.Env):
    """Move to 0 in ten steps. Each worker logs its resets to a file in `log_directory`."""

    observation_space = Box(-2, 2, (1,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, step_seconds=0.004, log_directory=None):
        self.step_seconds, self.log_directory = step_seconds, log_directory

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.log_directory and options:
            with Path(self.log_directory, str(os.getppid())).open("a") as log_file:
                print(seed, *options.values(), file=log_file)
        self.position = self.np_random.uniform(-1, 1, 1)
        return self.position, {}

    def step(self, action):
        time.sleep(self.step_seconds)
        self.position = np.clip(self.position + 0.5 * action, -2, 2)
        return self.position, -abs(self.position.item()), False, False, {}


gymnasium.register("Paced-v0", PacedEnv, max_episode_steps=10)
