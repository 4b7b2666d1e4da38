"""A boat that has to come to rest at a buoy, against a current. Plain Gymnasium: no ringspar."""

import gymnasium
import numpy as np
from gymnasium import spaces

STEP_SECONDS = 0.25
MAX_OFFSET = 20.0  # metres from the buoy to each wall


class Docking(gymnasium.Env):
    def __init__(self, drag=0.5):
        self.drag = drag
        self.action_space = spaces.Box(-3.0, 3.0, (2,))  # thrust, in m/s²
        self.observation_space = spaces.Dict(
            {
                "offset": spaces.Box(-MAX_OFFSET, MAX_OFFSET, (2,)),
                "velocity": spaces.Box(-np.inf, np.inf, (2,)),
                "current": spaces.Box(-np.inf, np.inf, (1,)),
            }
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        bearing = self.np_random.uniform(0, 2 * np.pi)
        self.offset = options.get("distance", 5.0) * np.array([np.cos(bearing), np.sin(bearing)])
        self.velocity = np.zeros(2)
        self.current = np.array([options.get("current", 0.0), 0.0])
        return self.get_observation(), {}

    def step(self, action):
        self.velocity += STEP_SECONDS * (action + self.drag * (self.current - self.velocity))
        self.offset = np.clip(self.offset + STEP_SECONDS * self.velocity, -MAX_OFFSET, MAX_OFFSET)
        distance = np.linalg.norm(self.offset)
        is_docked = bool(distance < 1 and np.linalg.norm(self.velocity) < 1)
        reward = 1.0 if is_docked else -0.01 * distance
        return self.get_observation(), reward, is_docked, False, {"is_success": is_docked}

    def get_observation(self):
        return {
            "offset": self.offset.astype(np.float32),
            "velocity": self.velocity.astype(np.float32),
            "current": self.current[:1].astype(np.float32),
        }


gymnasium.register("Docking-v0", entry_point=Docking, max_episode_steps=80)
