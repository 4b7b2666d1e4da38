"""The cross-play games, and matches between policies in them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import pettingzoo
from pettingzoo import AECEnv, ParallelEnv

import ringspar
from ringspar.policy.inference import Policy

Policies = Mapping[str, Policy]  # by side


def create_simple_tag() -> ParallelEnv:
    import mpe2  # noqa: F401  (registers its games)

    return pettingzoo.make("parallel", "mpe/simple_tag-v4")


def create_connect_four() -> AECEnv:
    return pettingzoo.make("aec", "classic/connect_four-v3")


class Game(NamedTuple):
    create_env: Callable[[], AECEnv | ParallelEnv]
    sides: dict[str, list[str]]  # each side's agents

    @property
    def scenario(self) -> str:
        return f"{self.create_env.__module__}:{self.create_env.__name__}"

    def get_opposing_side(self, side: str) -> str:
        return next(name for name in self.sides if name != side)


GAMES = {
    "simple_tag": Game(
        create_simple_tag,
        {"adversary": [f"adversary_{index}" for index in range(3)], "agent": ["agent_0"]},
    ),
    "connect_four": Game(create_connect_four, {"player_0": ["player_0"], "player_1": ["player_1"]}),
}


def get_baseline_policy_path(directory: Path, side: str) -> Path:
    return directory / f"ppo-{side}.safetensors"


def load_policies(game: Game, directory: Path) -> Policies:
    """From the directory of a ringspar run or of the PPO baseline."""
    paths = {side: get_baseline_policy_path(directory, side) for side in game.sides}
    if all(path.exists() for path in paths.values()):
        return {side: ringspar.load_policy(path) for side, path in paths.items()}
    return {side: ringspar.load_policy(directory, side=side) for side in game.sides}


def play_match(game: Game, policies: Policies, episode_count: int) -> dict[str, list[float]]:
    """Each side's return per agent in each episode. Every match uses the same seeds."""
    env, returns = game.create_env(), {side: [] for side in game.sides}
    play_episode = play_parallel_episode if isinstance(env, ParallelEnv) else play_turn_episode
    agent_sides = [(agent, side) for side, agents in game.sides.items() for agent in agents]
    for seed in range(episode_count):
        actors = {
            agent: policies[side].start_episode(seed * len(agent_sides) + index).act
            for index, (agent, side) in enumerate(agent_sides)
        }
        agent_returns = play_episode(env, actors, seed)
        for side, agents in game.sides.items():
            returns[side].append(sum(agent_returns[agent] for agent in agents) / len(agents))
    return returns


def play_parallel_episode(env: ParallelEnv, actors: dict, seed: int) -> dict[str, float]:
    observations, _ = env.reset(seed=seed)
    returns = dict.fromkeys(actors, 0.0)
    while env.agents:
        actions = {agent: actors[agent](observations[agent]) for agent in env.agents}
        observations, rewards, *_ = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] += float(reward)
    return returns


def play_turn_episode(env: AECEnv, actors: dict, seed: int) -> dict[str, float]:
    env.reset(seed=seed)
    returns = dict.fromkeys(actors, 0.0)
    for agent in env.agent_iter():
        observation, reward, is_terminated, is_truncated, _ = env.last()
        returns[agent] += float(reward)
        env.step(None if is_terminated or is_truncated else actors[agent](observation))
    return returns


def compute_advantages(
    game: Game, policies: Policies, rival_policies: Policies, episode_count: int
) -> list[float]:
    """For each pair of episodes with swapped sides, half the difference in mean return.

    In a zero-sum game that is the mean return of `policies` over both sides.
    """
    advantages = [0.0] * episode_count
    for side in game.sides:
        returns = play_match(game, {**rival_policies, side: policies[side]}, episode_count)
        for index, rival_return in enumerate(returns[game.get_opposing_side(side)]):
            advantages[index] += (returns[side][index] - rival_return) / 4
    return advantages
