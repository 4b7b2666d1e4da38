"""The earlier observations and actions of a side's agents, for networks that receive them."""

import numpy as np

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.network_spec import NetworkSpec
from ringspar.envs.contract import AgentGroup
from ringspar.policy.history import push_history, stack_history


class AgentHistory:
    def __init__(self, agents: AgentGroup, spec: NetworkSpec | None) -> None:
        self._agents, self._is_kept = agents, bool(spec and spec.history_length)
        shape = spec.history_shape if spec else (0, 0)
        self._history = np.zeros((len(agents.observations), *shape), np.float32)

    def clear_slots(self, slots: Ints) -> None:
        if self._is_kept:
            self._history.reshape(self._agents.size, -1)[slots] = 0

    def get_inputs(self) -> Floats:
        """Each agent's observation, with its history."""
        observations = self._agents.observations
        return stack_history(self._history, observations) if self._is_kept else observations

    def push_actions(self, actions: Floats, is_acting: Bools) -> None:
        if self._is_kept:
            one_hot_actions = self._agents.action_codec.encode_one_hot(actions)
            history = push_history(self._history, self._agents.observations, one_hot_actions)
            if np.count_nonzero(is_acting) < len(history):
                history[~is_acting] = self._history[~is_acting]
            self._history = history
