"""Standard tasks with a delay per step, by default 5 ms, like a remote simulator's."""

import time

import gymnasium

DELAYED_PENDULUM = "benchmarks.scaling.delayed_env:DelayedPendulum-v0"
DELAYED_LANDER = "benchmarks.scaling.delayed_env:DelayedLander-v0"


class StepDelay(gymnasium.Wrapper):
    def __init__(self, env, seconds=0.005):
        super().__init__(env)
        self._seconds = seconds

    def step(self, action):
        time.sleep(self._seconds)
        return super().step(action)


def _register_delayed(env_id: str, base_id: str) -> None:
    gymnasium.register(
        env_id,
        lambda step_seconds=0.005: StepDelay(gymnasium.make(base_id).unwrapped, step_seconds),
        max_episode_steps=gymnasium.spec(base_id).max_episode_steps,
    )


_register_delayed("DelayedPendulum-v0", "Pendulum-v1")
_register_delayed("DelayedLander-v0", "LunarLanderContinuous-v3")
