"""The critic and its fitted support, on tasks whose values are known."""

import gymnasium
import numpy as np
import pytest

from tests.support.bench_trainer import BenchTrainer


class Tracking(gymnasium.Env):
    """The reward is `reward`, minus `penalty` times the action's distance from the observation."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, reward, penalty=0.0):
        self.reward, self.penalty = reward, penalty

    def sample_observation(self):
        self.target = self.np_random.uniform(-0.8, 0.8) if self.penalty else 0.0
        return np.float32([self.target])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sample_observation(), {}

    def step(self, action):
        reward = self.reward - self.penalty * abs(float(action[0]) - self.target)
        return self.sample_observation(), reward, False, False, {}


gymnasium.register("TrackingShort-v0", Tracking, max_episode_steps=5)
gymnasium.register("TrackingLong-v0", Tracking, max_episode_steps=50)


def test_value_bootstraps_after_truncation():
    bench = BenchTrainer("TrackingShort-v0", kwargs={"reward": 1}, discount=0.9)
    bench.train(1500)
    # 1 / (1 - 0.9); if truncation were termination, it would be under 4.1.
    assert -bench.trainer.learner.compute_losses().actor == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("scale", [1, 1000, 0.001])
def test_learning_is_invariant_to_reward_scale(scale):
    bench = BenchTrainer("TrackingLong-v0", kwargs={"reward": 10 * scale, "penalty": 10 * scale})
    bench.train(3000)
    # The best policy gets 10 per step, and one that ignores the observation 6.
    assert bench.compute_mean_return() / 50 / scale > 9
