"""Choices, history and sampling, on small tasks whose optimal policies are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from tests.support.bench_trainer import BenchTrainer

SMALL_AGENT = {"hidden": (32, 32), "batch_size": 64}
ARM_REWARDS = np.array([0, 0.5, 1, 0.75])


class ContextualBandit(gymnasium.Env):
    """One step per episode. The optimal action for each context earns 1."""

    observation_space = Discrete(4)
    action_space = Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = self.np_random.integers(4)
        return self.context, {}

    def step(self, action):
        return self.context, float(self.compute_reward(action)), True, False, {}

    def compute_reward(self, action):
        return action == 4 - self.context


class CombinationBandit(ContextualBandit):
    """Only the whole combination is rewarded."""

    action_space = MultiDiscrete([2, 3, 2])

    def compute_reward(self, action):
        return action.tolist() == [self.context % 2, self.context % 3, self.context // 2]


class MixedBandit(ContextualBandit):
    action_space = Dict(tool=Discrete(3), force=Box(0, 10, (1,)))

    def compute_reward(self, action):
        error = abs(action["force"][0] - 2 * self.context - 2)
        return (action["tool"] == self.context % 3) - error / 5


class FixedBandit(ContextualBandit):
    def compute_reward(self, action):
        return ARM_REWARDS[action - 1]


class Recall(ContextualBandit):
    """The context is visible only in the first of four steps, and the last action is rewarded."""

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.step_count += 1
        has_ended = self.step_count == 4
        return 0, float(has_ended and self.compute_reward(action)), has_ended, False, {}


for _env in (ContextualBandit, CombinationBandit, MixedBandit, FixedBandit, Recall):
    gymnasium.register(f"{_env.__name__}-v0", _env)


@pytest.mark.parametrize(
    ("name", "minimum"), [("ContextualBandit", 1), ("CombinationBandit", 1), ("MixedBandit", 0.9)]
)
def test_bandit_is_solved(name, minimum):
    bench = BenchTrainer(f"{name}-v0", **SMALL_AGENT)
    bench.train(400)
    assert bench.compute_mean_return(32) >= minimum


@pytest.mark.parametrize(("history_length", "is_solved"), [(3, True), (0, False)])
def test_memory_task_needs_a_history(history_length, is_solved):
    bench = BenchTrainer("Recall-v0", history_length=history_length, **SMALL_AGENT)
    bench.train(400)
    assert (bench.compute_mean_return(32) == 1) == is_solved


def test_stochastic_choices_follow_the_softmax_of_their_rewards():
    bench = BenchTrainer("FixedBandit-v0", stochastic=True, temperature=0.5, **SMALL_AGENT)
    bench.train(400)
    episode = bench.trainer.get_checkpoint().policy().start_episode(seed=0)
    counts = np.bincount([episode.act(index % 4) - 1 for index in range(3000)])
    odds = np.exp(ARM_REWARDS / 0.5)
    assert counts / counts.sum() == pytest.approx(odds / odds.sum(), abs=0.03)
