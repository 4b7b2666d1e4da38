"""An environment that reports named metrics whose true values are known."""

import gymnasium

from tests.support.problem_envs import Echo

ENV_ID = f"{__name__}:Metrics-v0"
HOSTILE_NAME = '=<b>"a,b"</b>'


class Metrics(Echo):
    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        metrics = {
            "error": abs(reward) ** 0.5,
            "skewed": 1001 if self.np_random.random() < 0.2 else 1,
            "rare": 7 if self.np_random.random() < 0.5 else float("nan"),
            HOSTILE_NAME: 2,
            "label": "text",
        }
        return observation, reward, terminated, truncated, {"metrics": metrics}


gymnasium.register("Metrics-v0", Metrics)
