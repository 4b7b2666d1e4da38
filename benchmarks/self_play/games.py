"""Small zero-sum PettingZoo games whose equilibria can be computed. Each has a stake of 1."""

from typing import Any, ClassVar

import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

PLAYERS = ("player_0", "player_1")
Options = dict[str, Any] | None


class MatrixGame(ParallelEnv):
    """One simultaneous move. `payoffs[row][column]` is the first player's reward."""

    metadata: ClassVar = {"name": "matrix_game"}
    render_mode = None
    payoffs: ClassVar[list[list[float]]]

    def __init__(self) -> None:
        self.possible_agents = list(PLAYERS)
        self.observation_spaces = {agent: spaces.Box(0, 1, (1,)) for agent in PLAYERS}
        sizes = map(spaces.Discrete, np.shape(self.payoffs))
        self.action_spaces = dict(zip(PLAYERS, sizes, strict=True))

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Options = None) -> tuple[dict, dict]:
        self.agents = list(PLAYERS)
        return self._build_observations(), {agent: {} for agent in PLAYERS}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        self.agents = []
        reward = self.payoffs[actions["player_0"]][actions["player_1"]]
        return build_step_result(self._build_observations(), reward, is_terminated=True)

    def _build_observations(self) -> dict[str, np.ndarray]:
        return {agent: np.ones(1, np.float32) for agent in PLAYERS}


class BiasedRockPaperScissors(MatrixGame):
    """Rock wins 1, paper 0.5 and scissors 0.2. The equilibrium is (2, 10, 5) / 17."""

    payoffs: ClassVar = [[0.0, -0.5, 1.0], [0.5, 0.0, -0.2], [-1.0, 0.2, 0.0]]


class AsymmetricMatrixGame(MatrixGame):
    """The equilibrium is (0.5, 0.3, 0.2) against (0.2, 0.2, 0.6, 0), and its value is 0.1."""

    payoffs: ClassVar = [[0.9, -0.4, 0.0, 0.6], [-0.5, 1.0, 0.0, 0.4], [-1.0, 0.0, 0.5, -0.8]]


class Goofspiel(ParallelEnv):
    """Both players bid a card for each prize in a shuffled deck. The higher total wins 1.

    Equal bids discard the prize. `options["deck"]` sets the order of the prizes.
    """

    metadata: ClassVar = {"name": "goofspiel"}
    render_mode = None
    card_count = 4

    def __init__(self) -> None:
        self.possible_agents = list(PLAYERS)
        self._rng = np.random.default_rng()
        self._action_space = spaces.Discrete(self.card_count)
        self._observation_space = spaces.Dict(
            observation=spaces.Box(-1, 1, (4 * self.card_count + 1,)),
            action_mask=spaces.Box(0, 1, (self.card_count,), np.int8),
        )

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: Options = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents = list(PLAYERS)
        self._prizes = list((options or {}).get("deck") or self._rng.permutation(self.card_count))
        self._hands = np.ones((2, self.card_count), np.int8)
        self._score_difference = 0
        return self._build_observations(), {agent: {} for agent in PLAYERS}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        bids = [int(actions[agent]) for agent in PLAYERS]
        if not self._hands[[0, 1], bids].all():
            raise ValueError(f"bids {bids} include a card that was already played")
        self._hands[[0, 1], bids] = 0
        self._score_difference += np.sign(bids[0] - bids[1]) * (self._prizes.pop(0) + 1)
        if self._prizes:
            return build_step_result(self._build_observations(), 0.0, is_terminated=False)
        self.agents = []
        reward = float(np.sign(self._score_difference))
        return build_step_result(self._build_observations(), reward, is_terminated=True)

    def _build_observations(self) -> dict[str, dict[str, np.ndarray]]:
        prizes = np.zeros((2, self.card_count))  # the current one, and the remaining ones
        prizes[0, self._prizes[:1]] = prizes[1, self._prizes[1:]] = 1
        score = self._score_difference / sum(range(self.card_count + 1))
        return {
            agent: {
                "observation": np.concatenate(
                    [*self._hands[::sign], *prizes, [sign * score]], dtype=np.float32
                ),
                "action_mask": self._hands[index].copy(),
            }
            for index, (agent, sign) in enumerate(zip(PLAYERS, (1, -1), strict=True))
        }


class KuhnPoker(AECEnv):
    """Three cards and an ante of 1. Action 0 checks or folds, and action 1 bets or calls 1.

    An observation is the player's card, then the first two actions, all one-hot.
    `options["deck"]` sets the order of the cards.
    """

    metadata: ClassVar = {"name": "kuhn_poker"}
    render_mode = None

    def __init__(self) -> None:
        self.possible_agents = list(PLAYERS)
        self._rng = np.random.default_rng()
        self._observation_space, self._action_space = spaces.Box(0, 1, (7,)), spaces.Discrete(2)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: Options = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._cards = (options or {}).get("deck") or self._rng.permutation(3)
        self._history: list[int] = []
        self.agents, self.agent_selection = list(PLAYERS), PLAYERS[0]
        self.rewards = dict.fromkeys(PLAYERS, 0.0)
        self._cumulative_rewards = dict.fromkeys(PLAYERS, 0.0)
        self.terminations = dict.fromkeys(PLAYERS, False)
        self.truncations = dict.fromkeys(PLAYERS, False)
        self.infos = {agent: {} for agent in PLAYERS}

    def observe(self, agent: str) -> np.ndarray:
        observation = np.zeros(7, np.float32)
        observation[self._cards[PLAYERS.index(agent)]] = 1
        for index, action in enumerate(self._history[:2]):
            observation[3 + 2 * index + action] = 1
        return observation

    def step(self, action: int | None) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._history.append(int(action))
        self.agent_selection = PLAYERS[len(self._history) % 2]
        showdown = 1.0 if self._cards[0] > self._cards[1] else -1.0
        match self._history:
            case [0, 0]:
                reward = showdown
            case [*_, 1, 1]:
                reward = 2 * showdown
            case [1, 0]:
                reward = 1.0
            case [0, 1, 0]:
                reward = -1.0
            case _:
                return
        self.rewards = {"player_0": reward, "player_1": -reward}
        self.terminations = dict.fromkeys(PLAYERS, True)
        self._accumulate_rewards()


def create_tic_tac_toe() -> AECEnv:
    return pettingzoo.make("aec", "classic/tictactoe-v3")


def build_step_result(observations: dict, reward: float, is_terminated: bool) -> tuple[dict, ...]:
    """The result of a parallel step in which the first player receives `reward`."""
    return (
        observations,
        {"player_0": reward, "player_1": -reward},
        dict.fromkeys(PLAYERS, is_terminated),
        dict.fromkeys(PLAYERS, False),
        {agent: {} for agent in PLAYERS},
    )
