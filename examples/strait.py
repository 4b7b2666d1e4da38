"""A smuggler and a patrol each pick a channel of a strait. Plain PettingZoo: no ringspar.

Neither sees the other's choice, so a predictable player loses: both need a mixed strategy.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CARGO = (1, 2, 3, 4)  # the value of a crossing through each channel
FINE = 5  # for a smuggler who meets the patrol


class Strait(ParallelEnv):
    def __init__(self, nights=3):
        self.nights, self.possible_agents = nights, ["smuggler", "patrol"]

    def observation_space(self, agent):
        nights_left = spaces.Box(0, self.nights, (1,))
        return spaces.Dict(action_mask=spaces.MultiBinary(len(CARGO)), nights_left=nights_left)

    def action_space(self, agent):
        return spaces.Discrete(len(CARGO))

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.agents, self.night = list(self.possible_agents), 0
        return self.draw_tide(), {agent: {} for agent in self.agents}

    def step(self, actions):
        is_caught = actions["smuggler"] == actions["patrol"]
        profit = -FINE if is_caught else CARGO[actions["smuggler"]]
        self.night += 1
        terminations = dict.fromkeys(self.agents, self.night == self.nights)
        truncations = dict.fromkeys(self.agents, False)
        observations, infos = self.draw_tide(), {agent: {} for agent in self.agents}
        if self.night == self.nights:
            self.agents = []
        rewards = {"smuggler": profit, "patrol": -profit}
        return observations, rewards, terminations, truncations, infos

    def draw_tide(self):
        """Each night the tide closes one channel."""
        is_open = np.ones(len(CARGO), np.int8)
        is_open[self.rng.integers(len(CARGO))] = 0
        nights_left = np.float32([self.nights - self.night])
        return {a: {"action_mask": is_open, "nights_left": nights_left} for a in self.agents}


def pick_richest_channel(observation, action_mask, rng):
    """A scripted opponent for either side: usually the open channel with the most cargo."""
    channels = np.flatnonzero(action_mask)
    return channels[-1] if rng.random() < 0.8 else rng.choice(channels)
