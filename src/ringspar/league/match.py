"""A match: one frozen snapshot, without noise, against several opponents."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Doubles, Ints
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import (
    BUILT_IN_OPPONENT,
    InitialConditions,
    InitialConditionSpace,
    SeedStream,
)
from ringspar.core.limits import MAX_WORKERS
from ringspar.league.table import Member

# Matches use the last worker slot's stream, so that they share no episode with a score.
_SLOT = MAX_WORKERS - 1

type OpponentValues = tuple[float, ...]  # in the order of OpponentSpace.names
type Matchup = tuple[int, int]  # as a row of InitialConditions.matchups


class MatchResults(NamedTuple):
    """The policy's results against each opponent."""

    wins: Ints
    mean_returns: Doubles


@dataclass(frozen=True)
class Match:
    opponents: tuple[OpponentValues, ...]  # parameter sets of the scripted opponent
    episodes: int  # in each cell, from the same initial conditions
    first_index: int  # in the stream of initial conditions
    matchups: tuple[Matchup, ...] = ()  # their cells follow those of `opponents`

    @property
    def cell_count(self) -> int:
        return len(self.opponents) + len(self.matchups)

    @property
    def size(self) -> int:
        return self.cell_count * self.episodes

    def sample_initial_conditions(
        self, space: InitialConditionSpace, *, seed: int, stream: SeedStream
    ) -> InitialConditions:
        """From the scored region. `regions` holds the cell index, to group results by."""
        sampled = space.sample(
            self.episodes, seed=seed, stream=stream, slot=_SLOT, first_index=self.first_index
        )
        indices, rows = np.divmod(np.arange(self.size), self.episodes)
        parameters = sampled.parameters[rows]
        if self.opponents:  # the cells of `matchups` do not use these columns
            values = np.array(self.opponents).take(indices, axis=0, mode="clip")
            parameters = np.hstack([parameters[:, : len(space.own_names)], values])
        matchups = np.array([*[(BUILT_IN_OPPONENT, 0)] * len(self.opponents), *self.matchups])
        return InitialConditions(sampled.seeds[rows], parameters, indices, matchups[indices])

    def summarize_episodes(self, results: Episodes) -> MatchResults:
        wins, returns = (
            np.bincount(results.regions, column, minlength=self.cell_count)
            for column in (results.fill_missing_success().success, results.returns)
        )
        return MatchResults(wins.astype(np.int64), returns / self.episodes)


@dataclass(frozen=True)
class MatchAssignment:
    """The next step of a round. See the message of the same name in worker.proto."""

    round: int = 0
    step: int = 0
    match: Match | None = None
    should_store: bool = False
    members: tuple[Member, ...] = ()
    exploiter_side: str = ""
    exploiter_updates: int = 0

    @property
    def has_work(self) -> bool:
        return bool(self.match or self.exploiter_side)
