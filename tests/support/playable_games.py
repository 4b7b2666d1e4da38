"""A real-time game with a renderer, whose result depends only on the runner's actions."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STAY, RUN, JUMP = range(3)
GOAL = 4


class Race(ParallelEnv):
    """The runners win if the first reaches GOAL in `length` steps. It cannot jump at first."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 30}

    def __init__(self, render_mode=None, length=10_000, runner_count=1, faulty_position=None):
        self.render_mode, self.length, self.faulty_position = render_mode, length, faulty_position
        self.possible_agents = ["timer_0", *(f"runner_{i}" for i in range(runner_count))]

    def observation_space(self, agent):
        return spaces.Dict(position=spaces.Box(0, GOAL + 1), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.position, self.step_count = list(self.possible_agents), 0, 0
        return self._observe_agents(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert self.position or actions["runner_0"] != JUMP, "a masked action"
        self.position += int(actions["runner_0"])
        self.step_count += 1
        if self.position == self.faulty_position:
            raise ValueError("<b>tripped</b>")
        agents, observations = self.agents, self._observe_agents()
        reward = 1 if self.position >= GOAL else -(self.step_count >= self.length)
        rewards = {agent: -reward if agent == "timer_0" else reward for agent in agents}
        self.agents = [] if reward else agents
        flags = dict.fromkeys(agents, bool(reward)), dict.fromkeys(agents, False)
        return observations, rewards, *flags, {agent: {} for agent in agents}

    def render(self):
        """The red channel holds the position."""
        return np.full((30, 60, 3), (self.position, 90, 160), np.uint8)

    def _observe_agents(self):
        mask = np.int8([1, 1, self.position > 0])
        observation = {"position": np.float32([self.position]), "action_mask": mask}
        return dict.fromkeys(self.agents, observation)
