"""Stable-Baselines3 vector environments in which one side plays against fixed policies."""

from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.self_play.matches import Game
from ringspar.core.codec import ObservationCodec
from ringspar.envs.read_spaces import read_spaces
from ringspar.policy.inference import Policy


def create_side_env(
    game: Game, side: str, game_count: int, seed: int, connection: Connection | None = None
) -> SideEnv:
    """With a `connection` to the other side's process, the two share their parallel games."""
    envs = [game.create_env() for _ in range(game_count)]
    for index, env in enumerate(envs):
        env.reset(seed=seed * game_count + index)
    arguments = envs, game.sides[side], game.sides[game.get_opposing_side(side)], seed
    if connection:
        return SharedParallelSideEnv(*arguments, connection=connection)
    env_type = ParallelSideEnv if isinstance(envs[0], ParallelEnv) else TurnBasedSideEnv
    return env_type(*arguments)


class SideEnv(VecEnv):
    """One row for each of the side's agents in each game. Observations are flat."""

    def __init__(self, envs: list, agents: list[str], opposing_agents: list[str], seed: int):
        self._envs, self._agents, self._opposing_agents = envs, agents, opposing_agents
        self._rng = np.random.default_rng(seed)
        self.opponents: list[Policy | None] = [None] * len(envs)  # by game; None is random
        agent_spaces = SimpleNamespace(
            observation_space=envs[0].observation_space(agents[0]),
            action_space=envs[0].action_space(agents[0]),
        )
        self.spaces = read_spaces(agent_spaces)
        self._codec = ObservationCodec(self.spaces)
        flat_space = spaces.Box(-np.inf, np.inf, (self._codec.size,))
        super().__init__(len(envs) * len(agents), flat_space, agent_spaces.action_space)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions.reshape(len(self._envs), -1).tolist()

    def _select_opposing_actions(self, observations: dict[int, list]) -> dict[int, list[int]]:
        """`observations` has those of the opposing agents, by game index."""
        actions = {}
        for opponent in {id(policy): policy for policy in self.opponents}.values():
            indices = [index for index in observations if self.opponents[index] is opponent]
            if batch := [value for index in indices for value in observations[index]]:
                choices = self._select_choices(opponent, batch).reshape(len(indices), -1)
                actions.update(zip(indices, choices.tolist(), strict=True))
        return actions

    def _select_choices(self, policy: Policy | None, observations: list) -> np.ndarray:
        if policy is not None:
            return policy.act(observations)
        priorities = self._rng.random((len(observations), self.action_space.n))
        if self.spaces.mask_columns:
            priorities *= [observation["action_mask"] for observation in observations]
        return priorities.argmax(1)

    def get_attr(self, attr_name: str, indices: Any = None) -> list:
        return [None] * self.num_envs  # only render_mode is read

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method_name)()

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class ParallelSideEnv(SideEnv):
    """Observations must be vectors, and all agents of a game must finish in the same step."""

    def reset(self) -> np.ndarray:
        self._observations = [env.reset()[0] for env in self._envs]
        return self._stack_observations(self._agents)

    def step_wait(self) -> tuple:
        observations = {
            index: [values[agent] for agent in self._opposing_agents]
            for index, values in enumerate(self._observations)
        }
        self._step_games(self._select_opposing_actions(observations))
        return unpack_transitions(self._pack_transitions(self._agents))

    def _step_games(self, opposing_actions: Any) -> None:
        agents = self._agents + self._opposing_agents
        self._results = [
            env.step(dict(zip(agents, self._actions[index] + opposing_actions[index], strict=True)))
            for index, env in enumerate(self._envs)
        ]
        self._observations = [
            result[0] if env.agents else env.reset()[0]
            for env, result in zip(self._envs, self._results, strict=True)
        ]

    def _stack_observations(self, agents: list[str]) -> np.ndarray:
        return np.float32([values[agent] for values in self._observations for agent in agents])

    def _pack_transitions(self, agents: list[str]) -> np.ndarray:
        """A row is the observations after and before a reset, the reward and the two end flags."""
        observations = [result[0][agent] for result in self._results for agent in agents]
        scalars = [
            [values[agent] for values in result[1:4]]
            for result in self._results
            for agent in agents
        ]
        return np.hstack([self._stack_observations(agents), observations, scalars], dtype="float32")


class SharedParallelSideEnv(ParallelSideEnv):
    """The two sides' processes play each other in lockstep, and each steps half of the games.

    Both then learn from every step. This process's games come first.
    """

    def __init__(self, *arguments: Any, connection: Connection) -> None:
        super().__init__(*arguments)
        self._connection = connection
        self.num_envs *= 2

    def reset(self) -> np.ndarray:
        rows = super().reset()
        other_rows = self._exchange_array(self._stack_observations(self._opposing_agents))
        return np.vstack([rows, other_rows.reshape(rows.shape)])

    def step_async(self, actions: np.ndarray) -> None:
        local_actions, self._remote_actions = np.split(actions, 2)
        super().step_async(local_actions)

    def step_wait(self) -> tuple:
        opposing_actions = self._exchange_array(self._remote_actions)
        self._step_games(opposing_actions.reshape(len(self._envs), -1).tolist())
        rows = self._pack_transitions(self._agents)
        other_rows = self._exchange_array(self._pack_transitions(self._opposing_agents))
        return unpack_transitions(np.vstack([rows, other_rows.reshape(rows.shape)]))

    def _exchange_array(self, array: np.ndarray) -> np.ndarray:
        """`array` must fit in the socket's buffer, since both processes send first."""
        self._connection.send_bytes(array.tobytes())
        return np.frombuffer(self._connection.recv_bytes(), array.dtype)


def unpack_transitions(rows: np.ndarray) -> tuple:
    """From the rows of `_pack_transitions` to the result of `VecEnv.step`."""
    observations, terminal_observations = np.hsplit(rows[:, :-3], 2)
    dones, infos = rows[:, -2:].any(1), [{} for _ in rows]
    for index in np.flatnonzero(dones):
        infos[index]["terminal_observation"] = terminal_observations[index]
        infos[index]["TimeLimit.truncated"] = not rows[index, -2]
    return observations, rows[:, -3], dones, infos


class TurnBasedSideEnv(SideEnv):
    """Two agents must alternate, with rewards only at the end."""

    def reset(self) -> np.ndarray:
        return self._restart_games(range(len(self._envs)))

    def step_wait(self) -> tuple:
        [agent] = self._agents
        for env, [action] in zip(self._envs, self._actions, strict=True):
            env.step(action)
        self._play_opposing_turns(range(len(self._envs)))
        rewards = np.float32([env.rewards[agent] for env in self._envs])
        dones = np.array([env.terminations[agent] for env in self._envs])
        rows = self._restart_games(np.flatnonzero(dones).tolist())
        return rows, rewards, dones, [{} for _ in self._envs]

    def action_masks(self) -> np.ndarray:
        return self._rows[:, self.spaces.mask_columns] != 0

    def _restart_games(self, indices: Any) -> np.ndarray:
        """Returns the observations of all games."""
        for index in indices:
            self._envs[index].reset()
        self._play_opposing_turns(indices)
        observations = [env.observe(self._agents[0]) for env in self._envs]
        self._rows = self._codec.flatten_observations(observations)
        return self._rows

    def _play_opposing_turns(self, indices: Any) -> None:
        [agent] = self._opposing_agents
        observations = {
            index: [env.observe(agent)]
            for index in indices
            if (env := self._envs[index]).agent_selection == agent and not env.terminations[agent]
        }
        for index, [action] in self._select_opposing_actions(observations).items():
            self._envs[index].step(action)
