"""The exact gain of a best response in a small zero-sum game, from the game's tree."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

from benchmarks.self_play import games
from ringspar.policy.inference import Policy

GetProbabilities = Callable[[str, Any], Sequence[float]]


class Game(NamedTuple):
    create_env: Callable[[], AECEnv | ParallelEnv]
    value: float  # for the first player, at equilibrium
    deck_size: int = 0  # the only chance event is the order of options["deck"]

    @property
    def scenario(self) -> str:
        return f"{self.create_env.__module__}:{self.create_env.__name__}"

    @property
    def sides(self) -> list[str]:
        return self.create_env().possible_agents


GAMES = {
    "rock_paper_scissors": Game(games.BiasedRockPaperScissors, 0),
    "kuhn_poker": Game(games.KuhnPoker, -1 / 18, deck_size=3),
    "tic_tac_toe": Game(games.create_tic_tac_toe, 0),
    "matrix": Game(games.AsymmetricMatrixGame, 0.1),
    "goofspiel": Game(games.Goofspiel, 0, deck_size=4),
}


@dataclass(eq=False)
class Decision:
    side: str
    observation: Any
    observation_key: Hashable
    children: dict[int, Decision | float]  # by legal action; a float is the first player's return


def compute_gains(game_name: str, policies: Mapping[str, Policy]) -> dict[str, float]:
    """For each side, what a best response to its policy gains over the game's value."""
    return compute_strategy_gains(
        game_name, lambda side, observation: compute_probabilities(policies[side], observation)
    )


def compute_probabilities(policy: Policy, observation: Any) -> np.ndarray:
    """The choice probabilities of a policy with one discrete action and no history."""
    mean, scale = policy.input_normalization
    logits = (policy.codec.flatten_observations(observation) - mean) / scale
    for layer in policy.layers:
        logits = layer.forward_numpy(logits)
    if isinstance(observation, dict):
        logits = np.where(observation["action_mask"], logits, -np.inf)
    if not policy.is_stochastic:
        return np.eye(len(logits))[logits.argmax()]
    weights = np.exp(logits - logits.max(), dtype=np.float64)
    return weights / weights.sum()


def compute_strategy_gains(game_name: str, get_probabilities: GetProbabilities) -> dict[str, float]:
    """Like `compute_gains`, given `get_probabilities(side, observation)` for every action."""
    game, roots = GAMES[game_name], build_trees(game_name)
    return {
        side: compute_response_value(roots, side, sign, get_probabilities) - sign * game.value
        for side, sign in zip(game.sides, (-1, 1), strict=True)
    }


def compute_response_value(
    roots: Sequence[Decision], fixed_side: str, sign: int, get_probabilities: GetProbabilities
) -> float:
    """The return of a best response to `fixed_side`: `sign` times the first player's return."""
    strategy: dict[Hashable, Sequence[float]] = {}

    @cache
    def compute_value(belief: tuple[tuple[Decision | float, float], ...]) -> float:
        """`belief` has the probabilities of the nodes that the responder cannot distinguish."""
        value, pending, information_sets = 0.0, list(belief), defaultdict(list)
        while pending:
            node, reach = pending.pop()
            if not isinstance(node, Decision):
                value += reach * sign * node
            elif node.side != fixed_side:
                information_sets[node.observation_key].append((node, reach))
            else:
                if node.observation_key not in strategy:
                    strategy[node.observation_key] = get_probabilities(node.side, node.observation)
                for action, child in node.children.items():
                    if child_reach := reach * float(strategy[node.observation_key][action]):
                        pending.append((child, child_reach))
        for nodes in information_sets.values():
            total = sum(reach for _, reach in nodes)  # normalized beliefs repeat, and are cached
            posteriors = (
                tuple((node.children[action], reach / total) for node, reach in nodes)
                for action in nodes[0][0].children
            )
            value += total * max(map(compute_value, posteriors))
        return value

    return compute_value(tuple((root, 1 / len(roots)) for root in roots))


@cache
def build_trees(game_name: str) -> list[Decision]:
    """One equally likely tree for each order of the deck."""
    game = GAMES[game_name]
    env = game.create_env()
    is_parallel = isinstance(env, ParallelEnv)
    env = parallel_to_aec(env) if is_parallel else env.unwrapped
    return [build_tree(env, deck, is_parallel) for deck in permutations(range(game.deck_size))]


def build_tree(env: AECEnv, deck: tuple[int, ...], is_parallel: bool) -> Decision:
    """Rewards must come only at the end, and `deck` and the observations must fix the state."""
    nodes: dict[Hashable, Decision] = {}

    def build_node(actions: tuple[int, ...]) -> Decision | float:
        env.reset(options={"deck": deck})
        for action in actions:
            env.step(action)
        if all(env.terminations.values()):
            return float(env.rewards[env.possible_agents[0]])
        side = env.agent_selection
        observations = {agent: env.observe(agent) for agent in env.agents}
        keys = {agent: encode_observation(value) for agent, value in observations.items()}
        unobserved_action = actions[-1] if is_parallel and len(actions) % 2 else None
        key = side, unobserved_action, *keys.values()
        if key not in nodes:
            observation, legal_actions = observations[side], range(env.action_space(side).n)
            if isinstance(observation, dict):
                legal_actions = np.flatnonzero(observation["action_mask"]).tolist()
            children = {action: build_node((*actions, action)) for action in legal_actions}
            nodes[key] = Decision(side, observation, keys[side], children)
        return nodes[key]

    return build_node(())


def encode_observation(observation: Any) -> bytes:
    return (observation["observation"] if isinstance(observation, dict) else observation).tobytes()
