"""A league's pool, with its payoff table, its ratings and its shares of the training episodes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError, field_validator

from ringspar.config.league import MAX_FIXED_OPPONENTS, Opponent
from ringspar.core.arrays import Doubles
from ringspar.errors import RingsparError

type MemberKind = Literal["fixed", "random", "snapshot", "exploiter", "parameters"]

# The entries of league.opponents have the ids from 1, in their order.
RANDOM_ID = MAX_FIXED_OPPONENTS + 1
_ROUND_KINDS = "snapshot", "exploiter", "parameters"  # a round adds at most one of each
_PFSP_EXPONENT = 2


def compute_member_id(kind: MemberKind, round_number: int) -> int:
    return RANDOM_ID + 1 + round_number * len(_ROUND_KINDS) + _ROUND_KINDS.index(kind)


class Member(BaseModel):
    """An opponent of any kind in the pool."""

    member_id: int
    kind: MemberKind
    name: str
    sides: list[str] = []  # that it can play
    round: int = 0  # in which it joined
    checkpoint_id: int | None = None  # of a snapshot
    policy_ids: dict[str, int] = {}  # the policy files of an exploiter or a fixed opponent, by side

    @property
    def file_ids(self) -> list[int]:
        return [self.checkpoint_id] if self.checkpoint_id else [*self.policy_ids.values()]


class Estimate(BaseModel):
    mean: float
    error: float  # the standard error of the mean


class Cell(BaseModel):
    """A snapshot's results on one side against one member."""

    opponent_id: int  # in self-play, the snapshot's own member_id
    side: str  # the snapshot's; wins are counted for this side
    opponent_sides: list[str]
    episodes: PositiveInt
    wins: NonNegativeInt
    draws: NonNegativeInt
    returns: dict[str, Estimate]  # by side


class Rating(BaseModel):
    """The return that a member adds on a side, relative to the side's average member."""

    member_id: int
    side: str
    value: float
    low: float  # the bounds of a 95% interval
    high: float


class Share(BaseModel):
    """The fraction of the training episodes in which the learner's `side` plays a member."""

    member_id: int
    side: str
    value: float


class PastAgent(BaseModel):
    """The snapshot that played a round, and its row of the table."""

    round: int
    updates: int
    checkpoint_id: int | None = None  # None until its file is stored
    episodes: PositiveInt  # against each opponent
    # Against each parameter set that was in the pool by then, by its round.
    wins: dict[int, NonNegativeInt]
    cells: list[Cell] = []  # format 1 has none

    @property
    def member_id(self) -> int:
        return compute_member_id("snapshot", self.round)

    def get_win_rate(self, opponent: Opponent) -> float | None:
        return self.wins[opponent.round] / self.episodes if opponent.round in self.wins else None

    def list_cells(self, opponent_id: int) -> list[Cell]:
        return [cell for cell in self.cells if cell.opponent_id == opponent_id]


class LeagueTable(BaseModel):
    format: Literal[2] = 2
    rounds: int = 0  # started
    sides: list[str] = []  # the main one first; empty until a worker has reported the scenario
    trained_sides: list[str] = []
    # These three are oldest first.
    opponents: list[Opponent] = []  # the parameter sets of the scenario's scripted opponent
    agents: list[PastAgent] = []
    exploiters: list[Member] = []
    fixed_opponents: list[Member] = []  # in the order of league.opponents
    ratings: list[Rating] = []
    shares: list[Share] = []
    random_parameters_share: float = 0  # of the episodes, against uniformly sampled parameters

    @field_validator("format", mode="before")
    @classmethod
    def _upgrade_format(cls, version: object) -> object:
        """Format 1 has only `rounds`, `opponents` and `agents`."""
        return 2 if version == 1 else version

    @property
    def self_play_share(self) -> float:
        if len(self.trained_sides) < 2:
            return 0
        return max(1 - self.random_parameters_share - sum(share.value for share in self.shares), 0)

    def list_members(self) -> list[Member]:
        """Every member of the pool, by kind."""
        parameter_sets = [
            _create_member("parameters", opponent.round, opponent.name, self.sides[1:])
            for opponent in self.opponents
        ]
        snapshots = [
            _create_member(
                "snapshot", a.round, f"snapshot {a.round}", self.trained_sides, a.checkpoint_id
            )
            for a in self.agents
        ]
        random = Member(member_id=RANDOM_ID, kind="random", name="random", sides=self.sides)
        baseline = [random] if len(self.sides) > 1 else []
        return [*parameter_sets, *self.fixed_opponents, *baseline, *snapshots, *self.exploiters]

    def get_member(self, member_id: int) -> Member:
        for member in self.list_members():
            if member.member_id == member_id:
                return member
        raise RingsparError(f"the league has no member with the id {member_id}")

    def get_returns_against_random(self) -> dict[str, float]:
        """The newest agent's mean return on each trained side, the main one first."""
        cells = self.agents[-1].list_cells(RANDOM_ID) if self.agents else []
        return {cell.side: cell.returns[cell.side].mean for cell in cells}

    def get_exploiter_gains(self) -> dict[str, Estimate]:
        """By side, what its newest exploiter gained over self-play in the newest round."""
        gains = {}
        for exploiter in self.exploiters:
            for agent in self.agents[-1:]:
                for cell in agent.list_cells(exploiter.member_id):
                    for baseline in agent.list_cells(agent.member_id):
                        gains[exploiter.sides[0]] = compute_gain(cell, baseline)
        return gains

    def win_rates(self) -> list[float | None]:
        """The newest agent's win rate against each parameter set."""
        newest = self.agents[-1] if self.agents else None
        return [newest.get_win_rate(opponent) if newest else None for opponent in self.opponents]

    def compute_sampling_probabilities(self) -> Doubles:
        """Of the parameter sets, among themselves."""
        wins, total = (self.agents[-1].wins, self.agents[-1].episodes) if self.agents else ({}, 0)
        counts = [wins.get(opponent.round, 0) for opponent in self.opponents]
        return compute_pfsp_probabilities(counts, total)


def compute_pfsp_probabilities(win_counts: Sequence[int], episode_count: int) -> Doubles:
    """Prioritized fictitious self-play: opponents are sampled in proportion to (1 - p)².

    p is the agent's win rate with Laplace smoothing, so no probability is 0.
    """
    weights: Doubles = (1 - (np.array(win_counts) + 1) / (episode_count + 2)) ** _PFSP_EXPONENT
    return weights / float(weights.sum())


def average_returns(cell: Cell, sides: Sequence[str]) -> Estimate:
    """Over `sides`. The error is an upper bound, which holds however their returns correlate."""
    mean, error = np.mean([(cell.returns[s].mean, cell.returns[s].error) for s in sides], axis=0)
    return Estimate(mean=mean, error=error)


def compute_gain(cell: Cell, self_play: Cell) -> Estimate:
    """The opponent's return in `cell`, minus the return of the same sides in `self_play`."""
    own, baseline = (average_returns(c, cell.opponent_sides) for c in (cell, self_play))
    return Estimate(mean=own.mean - baseline.mean, error=np.hypot(own.error, baseline.error))


def _create_member(
    kind: MemberKind, number: int, name: str, sides: list[str], checkpoint_id: int | None = None
) -> Member:
    return Member(
        member_id=compute_member_id(kind, number),
        kind=kind,
        name=name,
        sides=sides,
        round=number,
        checkpoint_id=checkpoint_id,
    )


def read_league_table(path: Path) -> LeagueTable:
    try:
        return LeagueTable.model_validate_json(path.read_bytes())
    except ValidationError:
        raise RingsparError(f"{path} is damaged, or from a newer release") from None
