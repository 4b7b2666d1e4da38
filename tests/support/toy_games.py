"""Small PettingZoo games, and scripted opponents for them."""

import time

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

CHOICE_COUNT = 3
AGENTS = ("red_0", "red_1", "red_2", "blue_0", "blue_1")


class _RandomRules:
    """Agents die and join at random, and every outcome depends on all earlier actions."""

    def __init__(self, agents=AGENTS, length=8, has_info_mask=False, death_rate=0.15):
        self.possible_agents, self.length = list(agents), length
        self.has_info_mask, self.death_rate = has_info_mask, death_rate

    def observation_space(self, agent):
        fields = {"state": spaces.Box(-1, 1, (2,))}
        if not self.has_info_mask:
            fields["action_mask"] = spaces.MultiBinary(CHOICE_COUNT)
        return spaces.Dict(fields)

    def action_space(self, agent):
        return spaces.Discrete(CHOICE_COUNT)

    def start_episode(self, seed):
        self.rng, self.step_count = np.random.default_rng(seed), 0
        count = self.rng.integers(1, len(self.possible_agents) + 1)
        self.agents, self.reserve = self.possible_agents[:count], self.possible_agents[count:]
        self.draw_state()

    def draw_state(self):
        self.states, self.masks, self.infos = {}, {}, {}
        for agent in self.agents:
            self.states[agent] = self.rng.uniform(-1, 1, 2).astype(np.float32)
            self.masks[agent] = mask = (self.rng.random(CHOICE_COUNT) < 0.7).astype(np.int8)
            mask[self.rng.integers(CHOICE_COUNT)] = 1
            self.infos[agent] = {"action_mask": mask} if self.has_info_mask else {}

    def observe(self, agent):
        mask = {} if self.has_info_mask else {"action_mask": self.masks[agent]}
        return {"state": self.states[agent], **mask}

    def apply_actions(self, actions):
        for agent, action in actions.items():
            assert self.masks[agent][action], "a masked action"
            self.rng.random(action)
        self.step_count += 1
        if self.reserve and self.rng.random() < 0.4:
            self.agents.append(self.reserve.pop())
        self.rewards = {agent: float(self.rng.integers(-2, 3)) for agent in self.agents}
        self.terminations = {agent: self.rng.random() < self.death_rate for agent in self.agents}
        self.truncations = dict.fromkeys(self.agents, self.step_count >= self.length)
        self.draw_state()


class Brawl(_RandomRules, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.start_episode(seed)
        return {agent: self.observe(agent) for agent in self.agents}, self.infos

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.apply_actions(actions)
        observations = {agent: self.observe(agent) for agent in self.agents}
        self.agents = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        return observations, self.rewards, self.terminations, self.truncations, self.infos


class TurnBrawl(_RandomRules, AECEnv):
    """The order of moves is random too."""

    def reset(self, seed=None, options=None):
        self.start_episode(seed)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.possible_agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.agent_selection, self._skip_agent_selection = self.agents[-1], None

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self.clear_cumulative_reward(agent)
        self.apply_actions({agent: action})
        self._accumulate_rewards()
        survivors = [agent for agent in self.agents if not self.terminations[agent]] or self.agents
        self.agent_selection = survivors[self.rng.integers(len(survivors))]
        self._deads_step_first()

    def clear_cumulative_reward(self, agent):
        self._cumulative_rewards[agent] = 0.0


class UnclearedRewards(TurnBrawl):
    def clear_cumulative_reward(self, agent):
        pass


class KeepsFinishedAgents(TurnBrawl):
    def _was_dead_step(self, action):
        pass


class Payoffs(ParallelEnv):
    """One step, whose rewards are `payoffs[seed % len(payoffs)]`. `fault` affects seed 1."""

    def __init__(self, payoffs=((1, -1),), agents=("a", "b"), info=None, fault=None):
        self.payoffs, self.possible_agents = payoffs, list(agents)
        self.info, self.fault = info or {}, fault

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2 if agent == "wide_1" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.seed, self.agents = seed, list(self.possible_agents)
        observation = np.float32([(options or {}).get("level", 0)])
        mask = [0, 0] if (self.fault, seed) == ("empty_mask", 1) else [1, 0]
        return dict.fromkeys(self.agents, observation), {"b": {"action_mask": mask}}

    def step(self, actions):
        fault = self.fault if self.seed == 1 or self.fault in _PERSISTENT_FAULTS else None
        if fault == "exception":
            raise ValueError("diverged")
        if fault == "hang":
            time.sleep(60)
        agents, self.agents = self.agents, self.agents if fault == "stale_agents" else []
        value = np.nan if fault == "nan_observation" else 0
        observations = dict.fromkeys(agents, np.float32([value] * (1 + (fault == "shape"))))
        rewards = dict(zip(agents, self.payoffs[self.seed % len(self.payoffs)], strict=True))
        rewards |= {"nan_reward": {"b": np.nan}, "unknown_agent": {"c": 0}}.get(fault, {})
        terminations = dict.fromkeys(agents, fault not in ("missing_flag", "truncation"))
        truncations = dict.fromkeys(agents, fault == "truncation")
        if fault == "scalar_flag":
            terminations = True
        return observations, rewards, terminations, truncations, {"a": self.info}


_PERSISTENT_FAULTS = ("stale_agents", "missing_flag", "truncation")


def make_payoffs(**kwargs):
    return Payoffs(**kwargs)


def make_number():
    return 3


def play_first_choice(observation, action_mask):
    return np.flatnonzero(action_mask)[0]


def play_last_choice(observation, **keywords):
    assert set(keywords) == {"action_mask", "agent", "rng"}
    return np.flatnonzero(keywords["action_mask"])[-1]


def play_masked_choice(observation):
    return 1


def play_unknown_choice(observation):
    return 2


def play_nothing(observation):
    return None


def raise_error(observation):
    raise KeyError("plan")


def hang(observation):
    time.sleep(60)


def require_board(observation, board):
    return 0
