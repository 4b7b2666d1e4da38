"""Players: what selects the actions of a side that the episode runner's caller does not."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.envs.agent_history import AgentHistory
from ringspar.envs.contract import AgentGroup
from ringspar.policy.inference import Policy


class Player(ABC):
    """Plays one side, in some of a batch's slots."""

    def __init__(self, agents: AgentGroup) -> None:
        self.agents = agents

    def start_episodes(self, slots: Ints) -> None:  # noqa: B027
        """It precedes the environment's reset."""

    @abstractmethod
    def write_actions(self, is_acting: Bools, actions: Floats, rng: np.random.Generator) -> None:
        """Write a unit action to each row of `actions` in the mask `is_acting`."""


type Strategy = Policy | Callable[[AgentGroup], Player]
type Opponent = Mapping[str, Strategy]  # by side


class PolicyPlayer(Player):
    def __init__(self, agents: AgentGroup, policy: Policy) -> None:
        super().__init__(agents)
        self._policy, self._history = policy, AgentHistory(agents, policy.spec)

    def start_episodes(self, slots: Ints) -> None:
        self._history.clear_slots(slots)

    def write_actions(self, is_acting: Bools, actions: Floats, rng: np.random.Generator) -> None:
        inputs, masks = self._history.get_inputs()[is_acting], self.agents.action_masks[is_acting]
        actions[is_acting] = self._policy.compute_unit_actions(inputs, masks, rng)
        self._history.push_actions(actions, is_acting)


class RandomPlayer(Player):
    def write_actions(self, is_acting: Bools, actions: Floats, rng: np.random.Generator) -> None:
        masks = self.agents.action_masks[is_acting]
        actions[is_acting] = self.agents.action_codec.sample_actions(rng, masks)


class BuiltInPlayer(Player):
    """Leaves the side to the environment."""

    def start_episodes(self, slots: Ints) -> None:
        assert self.agents.is_built_in is not None
        self.agents.is_built_in[slots] = True

    def write_actions(self, is_acting: Bools, actions: Floats, rng: np.random.Generator) -> None:
        pass


def create_player(strategy: Strategy, agents: AgentGroup) -> Player:
    return PolicyPlayer(agents, strategy) if isinstance(strategy, Policy) else strategy(agents)
