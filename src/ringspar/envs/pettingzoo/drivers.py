"""One interface to PettingZoo's two APIs: a call returns an update for each agent it concerns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from ringspar.core.codec import describe_value
from ringspar.envs.gymnasium_base import ResetOptions
from ringspar.envs.step_results import read_flag, read_reward
from ringspar.errors import RingsparError

# The agent, its observation, its reward since its last update, terminated, truncated, and info.
# With neither flag, the agent acts next. An episode is over when no agent does. A finished agent's
# observation may be None.
type Update = tuple[Any, Any, Any, bool, bool, Any]

WRONG_REWARD = "wrong reward"  # a kind of deviation that makes the scores unreliable

_RESET_FIELDS = ("observations", "infos")
_STEP_FIELDS = ("observations", "rewards", "terminations", "truncations", "infos")


class Driver(ABC):
    is_turn_based: ClassVar[bool] = False

    def __init__(self, game: Any) -> None:
        self.game = game
        # By kind: the first deviation from PettingZoo's API that did not stop an episode.
        self.deviations: dict[str, str] = {}

    @abstractmethod
    def reset(self, seed: int, options: ResetOptions) -> list[Update]: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any], is_last: bool) -> list[Update]:
        """With `is_last`, it truncates the agents that have not finished."""


class ParallelDriver(Driver):
    def reset(self, seed: int, options: ResetOptions) -> list[Update]:
        self._stale_actions: dict[Any, Any] = {}  # of finished agents that the game still lists
        result = self.game.reset(seed=seed, options=options)
        _validate_result(result, _RESET_FIELDS)
        observations, infos = result
        return [
            (agent, observations.get(agent), 0.0, False, False, infos.get(agent))
            for agent in self.game.agents
        ]

    def step(self, actions: dict[Any, Any], is_last: bool) -> list[Update]:
        actions = self._stale_actions | actions
        result = self.game.step(dict(actions))  # a copy, which the game may change
        _validate_result(result, _STEP_FIELDS)
        observations, rewards, terminations, truncations, infos = result
        live_agents, self._stale_actions = dict.fromkeys(self.game.agents), {}
        updates = []
        for agent in actions | live_agents | dict.fromkeys(rewards):
            terminated, truncated = terminations.get(agent), truncations.get(agent)
            if terminated or truncated:
                terminated, truncated = _read_flags(terminated, truncated)
                if agent in live_agents and agent in actions:
                    self._stale_actions[agent] = actions[agent]
                    message = f"{agent} stays in agents after it has finished: remove it in step"
                    self.deviations.setdefault("stale agent", message)
            elif agent in live_agents:
                terminated, truncated = False, is_last
            else:
                terminated, truncated = True, False
                if agent in actions:
                    message = (
                        f"{agent} leaves agents with no termination, so it counts as terminated"
                    )
                    self.deviations.setdefault("missing flag", message)
            observation, reward = observations.get(agent), rewards.get(agent, 0.0)
            updates.append((agent, observation, reward, terminated, truncated, infos.get(agent)))
        return updates


class TurnDriver(Driver):
    """A step is one agent's move."""

    is_turn_based = True

    def reset(self, seed: int, options: ResetOptions) -> list[Update]:
        self.game.reset(seed=seed, options=options)
        self._expected_rewards: dict[Any, Any] = {}  # since each agent's last move
        return self._advance_to_live_agent()

    def step(self, actions: dict[Any, Any], is_last: bool) -> list[Update]:
        game = self.game
        [(agent, action)] = actions.items()
        game.step(action)
        expected_rewards = self._expected_rewards
        expected_rewards[agent] = 0.0
        for agent, reward in game.rewards.items():
            if reward and agent in expected_rewards:
                expected_rewards[agent] += reward
        updates = self._advance_to_live_agent()
        if is_last and game.agents:
            updates.pop()
            for agent in game.agents:
                terminated, _ = _read_flags(game.terminations[agent], False)
                # `last` reads this attribute too, but only for the selected agent.
                observation, reward = game.observe(agent), game._cumulative_rewards[agent]
                info = game.infos[agent]
                updates.append((agent, observation, reward, terminated, not terminated, info))
        return updates

    def _advance_to_live_agent(self) -> list[Update]:
        game = self.game
        updates: list[Update] = []
        while game.agents:
            agent = game.agent_selection
            observation, reward, terminated, truncated, info = game.last()
            if reward != (expected := self._expected_rewards.pop(agent, reward)):
                self._check_reward(agent, reward, expected)
            if not (terminated or truncated):
                updates.append((agent, observation, reward, False, False, info))
                break
            updates.append((agent, observation, reward, *_read_flags(terminated, truncated), info))
            _remove_selected_agent(game)
        return updates

    def _check_reward(self, agent: Any, actual: Any, expected: Any) -> None:
        actual, expected = read_reward(actual), read_reward(expected)
        if not math.isclose(actual, expected, rel_tol=1e-4, abs_tol=1e-4):
            self.deviations.setdefault(
                WRONG_REWARD,
                f"last() gives {agent} the reward {actual:g}, but its rewards since its move sum"
                f" to {expected:g}: in step, set self._cumulative_rewards[agent] = 0, set every"
                " agent's reward, and call self._accumulate_rewards()",
            )


class CycleDriver(Driver):
    """Plays an AEC game in parallel. PettingZoo's own conversion observes each agent twice."""

    def reset(self, seed: int, options: ResetOptions) -> list[Update]:
        self.game.reset(seed=seed, options=options)
        return self._end_cycle({}, False)

    def step(self, actions: dict[Any, Any], is_last: bool) -> list[Update]:
        game = self.game
        totals: dict[Any, Any] = {}
        while actions:
            if (agent := game.agent_selection) not in actions:
                raise RingsparError(f"expected each agent to move once in a cycle, got {agent!r}")
            game.step(actions.pop(agent))
            for agent, reward in game.rewards.items():
                if reward:
                    totals[agent] = totals.get(agent, 0.0) + reward
        return self._end_cycle(totals, is_last)

    def _end_cycle(self, rewards: dict[Any, Any], is_last: bool) -> list[Update]:
        game, updates = self.game, []
        terminations, truncations, infos = game.terminations, game.truncations, game.infos
        for agent in game.agents:
            flags = _read_flags(terminations[agent], truncations[agent] or is_last)
            reward = rewards.get(agent, 0.0)
            updates.append((agent, game.observe(agent), reward, *flags, infos[agent]))
        while game.agents and (
            game.terminations[game.agent_selection] or game.truncations[game.agent_selection]
        ):
            _remove_selected_agent(game)
        return updates


def _remove_selected_agent(game: Any) -> None:
    agent = game.agent_selection
    game.step(None)
    if agent in game.agents:
        raise RingsparError(
            f"expected step(None) to remove the finished agent {agent!r} from agents:"
            " call self._was_dead_step(action)"
        )


def _read_flags(terminated: Any, truncated: Any) -> tuple[bool, bool]:
    """At most one is true."""
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated = read_flag("terminated", terminated or False)
        truncated = read_flag("truncated", truncated or False)
    return terminated, truncated and not terminated


def _validate_result(result: Any, fields: tuple[str, ...]) -> None:
    if not isinstance(result, tuple | list) or len(result) != len(fields):
        raise RingsparError(f"expected ({', '.join(fields)}), got {describe_value(result)}")
    for name, value in zip(fields, result, strict=True):
        if type(value) is not dict and not isinstance(value, Mapping):
            actual = describe_value(value)
            raise RingsparError(f"expected {name} to be a dict by agent, got {actual}")
