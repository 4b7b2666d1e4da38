"""Decides who plays the other sides in each episode of an evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ringspar.core.initial_conditions import DEFAULT_OPPONENT, InitialConditions
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.players import BuiltInPlayer, Opponent, RandomPlayer, Strategy
from ringspar.status import BUILT_IN_LABEL, RANDOM_LABEL


class OpponentSource(NamedTuple):
    """An opponent that is loaded late, because only an environment knows its sides' spaces."""

    label: str
    load_opponent: Callable[[BatchedEnv], Opponent]


# Episodes use the chains in turn. A side is played by the first source in the chain that can.
type OpponentChains = Sequence[Sequence[OpponentSource]]

BUILT_IN_SOURCE = OpponentSource(
    BUILT_IN_LABEL,
    lambda env: {side.name: BuiltInPlayer for side in env.sides if side.is_built_in is not None},
)
_RANDOM_SOURCE = OpponentSource(
    RANDOM_LABEL, lambda env: {side.name: RandomPlayer for side in env.sides}
)


@dataclass(frozen=True)
class OpponentSchedule:
    opponents: dict[int, Opponent]  # by id; empty in a game with one side
    labels: dict[str, list[str]]  # of each other side's players

    def assign_opponents(self, conditions: InitialConditions, first: int) -> InitialConditions:
        """`first` is the index of the first episode in the evaluation."""
        if not (ids := list(self.opponents)):
            return conditions
        column = np.take(ids, first + np.arange(len(conditions)), mode="wrap")
        return replace(conditions, matchups=np.column_stack([column, np.zeros_like(column)]))


def create_schedule(chains: OpponentChains, env: BatchedEnv) -> OpponentSchedule:
    """A side that a chain leaves open goes to the built-in player, or else to random play."""
    schedule = OpponentSchedule({}, {side.name: [] for side in env.other_sides})
    for opponent_id, chain in enumerate(chains or [()], start=DEFAULT_OPPONENT + 1):
        strategies: dict[str, Strategy] = {}
        for source in (*chain, BUILT_IN_SOURCE, _RANDOM_SOURCE):
            opponent = source.load_opponent(env)
            for name in schedule.labels.keys() & opponent.keys() - strategies.keys():
                strategies[name] = opponent[name]
                if source.label not in schedule.labels[name]:
                    schedule.labels[name].append(source.label)
        if strategies:
            schedule.opponents[opponent_id] = strategies
    return schedule
