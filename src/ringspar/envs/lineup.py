"""Decides who plays one side in each episode of a batch, and runs those players."""

from collections.abc import Mapping

import numpy as np

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.initial_conditions import BUILT_IN_OPPONENT, DEFAULT_OPPONENT
from ringspar.envs.contract import AgentGroup, Step
from ringspar.envs.players import (
    BuiltInPlayer,
    Opponent,
    Player,
    RandomPlayer,
    Strategy,
    create_player,
)


class Lineup:
    """The side's player is the first that exists of: the episode's opponent, the runner's caller,
    the default opponent, the environment's own player and a random one.
    """

    def __init__(self, agents: AgentGroup, index: int, *, has_caller: bool) -> None:
        self._agents, self._index, self._has_caller = agents, index, has_caller
        self._shape = agents.size, agents.agent_count
        self.actions = np.zeros((len(agents.observations), agents.spaces.action_size), np.float32)
        # By the id of the strategy, which is held too: its player, and the mask of its agents.
        self._players: dict[int, tuple[Strategy, Player, Bools]] = {}
        self._is_callers = np.zeros(len(agents.observations), np.bool_)

    def assign_players(self, slots: Ints, matchups: Ints, pool: Mapping[int, Opponent]) -> None:
        self._release_slots(slots)
        groups: dict[tuple[int, int], list[int]] = {}
        for slot, (opponent_id, side) in zip(slots.tolist(), matchups.tolist(), strict=True):
            groups.setdefault((opponent_id, side), []).append(slot)
        for (opponent_id, side), group in groups.items():
            is_agents = self._is_callers
            if strategy := self._select_strategy(opponent_id, side, pool):
                if id(strategy) not in self._players:
                    player = create_player(strategy, self._agents)
                    self._players[id(strategy)] = strategy, player, np.zeros_like(is_agents)
                _, player, is_agents = self._players[id(strategy)]
                player.start_episodes(np.array(group))
            is_agents.reshape(self._shape)[group] = True
        self._players = {key: entry for key, entry in self._players.items() if entry[2].any()}

    def write_actions(self, actions: Floats, is_running: Bools, rng: np.random.Generator) -> None:
        """`is_running` is by slot. The rows of the caller's agents are left unchanged."""
        if self._players:
            needs_action = self._agents.needs_action & is_running.repeat(self._shape[1])
            for _, player, is_agents in self._players.values():
                if np.count_nonzero(is_acting := is_agents & needs_action):
                    player.write_actions(is_acting, actions, rng)

    def filter_step(self, step: Step) -> Step:
        """Only the caller's agents count as having acted."""
        return step._replace(acted=step.acted & self._is_callers) if self._players else step

    def _select_strategy(
        self, opponent_id: int, side: int, pool: Mapping[int, Opponent]
    ) -> Strategy | None:
        """None is the caller. An opponent that is not in `pool` yet plays no side."""
        name, has_built_in = self._agents.name, self._agents.is_built_in is not None
        if side != self._index and opponent_id != DEFAULT_OPPONENT:
            if opponent_id == BUILT_IN_OPPONENT and has_built_in:
                return BuiltInPlayer
            if strategy := pool.get(opponent_id, {}).get(name):
                return strategy
        if self._has_caller:
            return None
        default = BuiltInPlayer if has_built_in else RandomPlayer
        return pool.get(DEFAULT_OPPONENT, {}).get(name, default)

    def _release_slots(self, slots: Ints) -> None:
        for is_agents in (self._is_callers, *(entry[2] for entry in self._players.values())):
            is_agents.reshape(self._shape)[slots] = False
        if self._agents.is_built_in is not None:
            self._agents.is_built_in[slots] = False
