"""A one-move PettingZoo game whose returns identify each player, and runs with constant bids."""

from contextlib import closing
from dataclasses import replace
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from ringspar.core.provenance import Provenance
from ringspar.runs.directory import RunDirectory, StoreLocation
from ringspar.runs.ownership import claim_directory
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.policies import make_random_policy

SCENARIO, SCRIPT = f"{__name__}:BiddingGame", f"{__name__}:bid_three"


class BiddingGame(ParallelEnv):
    """A player earns its bid minus the others' mean bid, so the highest bid is dominant."""

    metadata: ClassVar = {"name": "bidding_game"}
    render_mode = None

    def __init__(self, players=("red", "blue"), bid_count=5):
        self.possible_agents = list(players)
        self._observation_space, self._action_space = Box(0, 1, (1,)), Discrete(bid_count)

    def observation_space(self, agent):
        return self._observation_space

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._fill_agents(np.ones(1, np.float32)), self._fill_agents({})

    def step(self, actions):
        self.agents, total = [], sum(actions.values())
        rewards = {
            agent: float(bid - (total - bid) / (len(actions) - 1)) for agent, bid in actions.items()
        }
        observations = self._fill_agents(np.ones(1, np.float32))
        return observations, rewards, *map(self._fill_agents, (True, False, {}))

    def _fill_agents(self, value):
        return dict.fromkeys(self.possible_agents, value)


def bid_three(observation):
    return 3


def make_constant_policy(spaces, bid, **provenance):
    policy = make_random_policy(spaces)
    policy.weights[:] = 0
    policy.weights[bid - spaces.branch_sizes[0]] = 1  # the last layer's bias
    return replace(policy, provenance=Provenance(**{"updates": 1, "trained": True} | provenance))


def write_bidding_run(path, bids, settings=None):
    """`bids` are by side, the main side's first."""
    directory, config = RunDirectory(path), resolve_config(SCENARIO, settings or {})
    with closing(load_scenario(config).make_env(1)) as env:
        spaces = env.spaces
    recorded = {"league": {"symmetric": config.league.symmetric}}
    with claim_directory(directory, config, StoreLocation("folder")):
        policies = (
            make_constant_policy(spaces, bid, side=side, settings=recorded)
            for side, bid in bids.items()
        )
        directory.write_policy(*policies)
    return directory
