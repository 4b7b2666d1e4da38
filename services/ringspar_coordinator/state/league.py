"""Runs a league's rounds, and assigns its members as opponents for training.

In a round, one worker takes a snapshot of its replica. It trains an exploiter against it, plays
one match for each generation of the parameter search, and then one against the pool, for the table.
"""

from dataclasses import dataclass, replace

import numpy as np

from ringspar.config.league import Opponent
from ringspar.core.episodes import Episodes, drop_missing
from ringspar.core.initial_conditions import (
    BUILT_IN_OPPONENT,
    DEFAULT_OPPONENT,
    NO_REGION,
    InitialConditions,
)
from ringspar.core.spaces import DEFAULT_SIDE
from ringspar.league.cells import summarize_cell
from ringspar.league.match import Match, MatchAssignment, Matchup, OpponentValues
from ringspar.league.priorities import compute_shares
from ringspar.league.ratings import compute_ratings
from ringspar.league.search import CrossEntropySearch
from ringspar.league.table import LeagueTable, Member, PastAgent, compute_member_id
from ringspar.scenarios.sides import list_trained_sides
from ringspar.scenarios.spec import ScenarioSpec
from ringspar_coordinator.state.league_pool import evict_members
from ringspar_coordinator.state.records import RunRecord
from ringspar_coordinator.state.round_budget import MAX_CELL_EPISODES, RoundBudget
from ringspar_coordinator.state.validation import check_episodes, check_opponents, require

_TABLE_EPISODE_FACTOR = 2  # times league.episodes, with a search
_INITIAL_TIMEOUT_ROUNDS = 4  # a slow worker's round is reassigned once this many more are due


@dataclass
class _Round:
    process_id: str
    updates: int
    cell_episodes: int
    search: CrossEntropySearch | None
    assignment: MatchAssignment
    generation: int = 0  # counts the search's completed matches


class League:
    def __init__(self, table: LeagueTable, record: RunRecord, spec: ScenarioSpec) -> None:
        config = record.config
        has_search = config.league.enabled and (spec.opponents or len(spec.sides) < 2)
        self._space = check_opponents(spec) if has_search else None
        trained = list_trained_sides(config, spec.sides) if spec.sides else []
        self._table, self._record, self._budget = table, record, RoundBudget(record)
        self._settings, self._seed = config.league, config.seed
        self._round: _Round | None = None  # not stored: its snapshot is only in a worker's memory
        self._timeout_rounds = _INITIAL_TIMEOUT_ROUNDS
        table.sides = [side.name for side in spec.sides] or [DEFAULT_SIDE]
        table.trained_sides = [side.name for side in trained] or [DEFAULT_SIDE]
        for member in table.fixed_opponents:
            member.sides = table.sides[1:]
        if self._space and not table.opponents:
            self._add_opponent(0, self._space.default_name, self._space.default)
        self._update_shares()

    def assign_opponents(self, batch: InitialConditions) -> InitialConditions:
        if not self._table.shares:
            return batch
        rng = np.random.default_rng([self._seed, batch.seeds[0]])
        indices = rng.choice(len(self._probabilities), size=len(batch), p=self._probabilities)
        if pool := self._list_parameter_sets():  # these are the first shares
            (rows,) = (indices < len(pool)).nonzero()
            batch.parameters[rows, -len(pool[0]) :] = np.array(pool)[indices[rows]]
        matchups = self._matchups[indices]
        # The curriculum follows the main side's win rate, which a pool member must not affect.
        regions = np.where(matchups[:, 1] == 0, batch.regions, NO_REGION)
        return replace(batch, regions=regions, matchups=matchups)

    def start_round(self, process_id: str, updates: int) -> MatchAssignment:
        """The first worker at a multiple of league.every_updates plays, if the budget allows."""
        settings, table, is_preempting = self._settings, self._table, False
        if not settings.has_rounds(len(table.trained_sides), has_search=bool(self._space)):
            return MatchAssignment()
        if last := self._round:
            if (last.process_id, last.updates, last.assignment.step) == (process_id, updates, 0):
                return last.assignment
            due_count = updates // settings.every_updates - last.updates // settings.every_updates
            is_preempting = last.assignment.has_work and last.process_id != process_id
            if due_count < (self._timeout_rounds if is_preempting else 1):
                return MatchAssignment()
        count = _TABLE_EPISODE_FACTOR * settings.episodes
        if not self._space:
            count = self._budget.take_cell_episodes(process_id, len(self._list_matchups()) + 1)
            if not count:
                return MatchAssignment()
        if is_preempting:  # if every worker needs this long, no round would otherwise end
            self._timeout_rounds *= 2
        table.rounds += 1
        assignment = self._assign_exploiter(updates)
        self._round = _Round(process_id, updates, count, self._create_search(), assignment)
        if not assignment.has_work:
            self._round.assignment = self._assign_match(self._round, 0)
        return self._round.assignment

    def record_match(
        self, process_id: str, completed: MatchAssignment, episodes: Episodes
    ) -> MatchAssignment:
        current, number, step = self._round, completed.round, completed.step
        if not current or (current.process_id, current.assignment.round) != (process_id, number):
            return MatchAssignment()  # it started before a restart, or has been reassigned
        if step != current.assignment.step or not current.assignment.has_work:
            return current.assignment  # a retried call
        if match := current.assignment.match:
            _check_match(match, episodes)
            if not (current.search and current.generation < self._settings.generations):
                self._update_table(current, match, episodes)
                current.assignment = MatchAssignment(number, step + 1, should_store=True)
                return current.assignment
            current.search.update_candidates(match.summarize_episodes(episodes))
            current.generation += 1
        current.assignment = self._assign_match(current, step + 1)
        return current.assignment

    def cancel_round(self, process_id: str) -> None:
        if self._round and self._round.process_id == process_id:
            self._round.assignment = MatchAssignment()

    def record_checkpoint(self, round_number: int, checkpoint_id: int) -> None:
        for agent in self._table.agents:
            if agent.round == round_number:
                agent.checkpoint_id = checkpoint_id

    def record_exploiter(self, process_id: str, number: int, policy_id: int) -> None:
        """An exploiter whose round has moved on is dropped, since the match would not have it."""
        table, current = self._table, self._round
        if not current or (current.process_id, current.assignment.round) != (process_id, number):
            return
        side = current.assignment.exploiter_side
        if side and all(exploiter.round != number for exploiter in table.exploiters):
            exploiter = Member(
                member_id=compute_member_id("exploiter", number),
                kind="exploiter",
                name=f"{side} exploiter {number}",
                sides=[side],
                round=number,
                policy_ids={side: policy_id},
            )
            table.exploiters.append(exploiter)
            evict_members(table, self._settings)
            self._update_shares()

    def _update_shares(self) -> None:
        """Also the ratings, and the arrays that `assign_opponents` samples from."""
        table = self._table
        table.shares, table.random_parameters_share = compute_shares(table, self._settings)
        table.ratings = compute_ratings(table)
        members = {member.member_id: member for member in table.list_members()}
        played = [members[share.member_id] for share in table.shares]
        self.played_members = tuple({m.member_id: m for m in played if m.file_ids}.values())
        ids = [BUILT_IN_OPPONENT if m.kind == "parameters" else m.member_id for m in played]
        sides = [table.sides.index(share.side) for share in table.shares]
        self._matchups = np.array([[*ids, BUILT_IN_OPPONENT, DEFAULT_OPPONENT], [*sides, 0, 0]]).T
        values = [share.value for share in table.shares]
        self._probabilities = [*values, table.random_parameters_share, table.self_play_share]

    def _list_parameter_sets(self) -> list[OpponentValues]:
        """A stored one gets the default for a parameter that was added since."""
        if not self._space:
            return []
        defaults = self._space.convert_to_dict(self._space.default).items()
        stored = (opponent.parameters for opponent in self._table.opponents)
        return [tuple(values.get(name, value) for name, value in defaults) for values in stored]

    def _list_stored_members(self) -> list[Member]:
        """Those that a worker can play by their id."""
        index = self._record.checkpoints
        return [
            member
            for member in self._table.list_members()
            if member.kind in ("fixed", "random")
            or (member.file_ids and all(map(index.find_file, member.file_ids)))
        ]

    def _list_matchups(self) -> list[Matchup]:
        """Self-play, and each distinct way to play each member."""
        sides, trained = self._table.sides, self._table.trained_sides
        matchups = [(DEFAULT_OPPONENT, 0)] if len(trained) > 1 else []
        for member in self._list_stored_members():
            side_indices: dict[frozenset[str], int] = {}  # by the sides that the member plays
            for side in trained[:1] if member.kind == "fixed" else trained:
                side_indices.setdefault(frozenset(member.sides) - {side}, sides.index(side))
            matchups += [(member.member_id, index) for key, index in side_indices.items() if key]
        return matchups

    def _add_opponent(self, round_number: int, name: str, values: OpponentValues) -> None:
        assert self._space
        parameters = self._space.convert_to_dict(values)
        self._table.opponents.append(Opponent.create(round_number, name, parameters))

    def _create_search(self) -> CrossEntropySearch | None:
        if not self._space:
            return None
        pool, seed = self._list_parameter_sets(), [self._seed, self._table.rounds]
        order = np.argsort(-self._table.compute_sampling_probabilities(), kind="stable")
        hardest_first = [pool[index] for index in order]
        return CrossEntropySearch(self._space, self._settings.candidates, seed, hardest_first)

    def _assign_exploiter(self, updates: int) -> MatchAssignment:
        table, share = self._table, self._settings.exploiter_share
        previous = max([self._budget.initial_updates, *(agent.updates for agent in table.agents)])
        if self._round:
            previous = max(previous, self._round.updates)
        count = round((updates - previous) * share / (1 - share))
        if len(table.trained_sides) < 2 or count < 1:
            return MatchAssignment()
        side = table.trained_sides[table.rounds % len(table.trained_sides)]
        return MatchAssignment(table.rounds, exploiter_side=side, exploiter_updates=count)

    def _assign_match(self, current: _Round, step: int) -> MatchAssignment:
        number, search, count = self._table.rounds, current.search, self._settings.episodes
        opponents: tuple[OpponentValues, ...] = ()
        first_index = number * MAX_CELL_EPISODES
        if search:
            generations, generation = self._settings.generations, current.generation
            first_index = (number * (generations + _TABLE_EPISODE_FACTOR) + generation) * count
            if generation < generations:
                return MatchAssignment(number, step, Match(search.candidates, count, first_index))
            opponents = (*self._list_parameter_sets(), search.best)
        match = Match(opponents, current.cell_episodes, first_index, tuple(self._list_matchups()))
        ids = {member_id for member_id, _ in match.matchups}
        members = (m for m in self._table.list_members() if m.member_id in ids and m.file_ids)
        return MatchAssignment(number, step, match, members=tuple(members))

    def _update_table(self, completed: _Round, match: Match, episodes: Episodes) -> None:
        """The search's best joins the pool if it is new, and harder than the pool's average."""
        table, number = self._table, completed.assignment.round
        win_counts = match.summarize_episodes(episodes).wins[: len(match.opponents)]
        if match.opponents:
            *pool, best = match.opponents
            if best not in pool and win_counts[-1] < win_counts[:-1].mean():
                self._add_opponent(number, f"exploiter {number}", best)
        rounds = [opponent.round for opponent in table.opponents]
        wins = dict(zip(rounds, win_counts.tolist(), strict=False))
        agent = PastAgent(
            round=number, updates=completed.updates, episodes=match.episodes, wins=wins
        )
        table.agents.append(agent)
        matchups = {i: (compute_member_id("parameters", r), 0) for i, r in enumerate(rounds)}
        matchups |= dict(enumerate(match.matchups, start=len(match.opponents)))
        for index, (member_id, side_index) in matchups.items():
            member, side = table.get_member(member_id or agent.member_id), table.sides[side_index]
            played = [name for name in member.sides if name != side]
            rows = episodes.select_rows(episodes.regions == index)
            if cell := summarize_cell(rows, table.sides, side, member.member_id, played):
                agent.cells.append(cell)
        evict_members(table, self._settings)
        self._update_shares()


def _check_match(match: Match, episodes: Episodes) -> None:
    check_episodes(episodes, match.cell_count)
    counts = np.bincount(episodes.regions, minlength=match.cell_count)
    message = f"a match must have {match.episodes} episodes per opponent"
    require((counts == match.episodes).all(), message)
    success = episodes.success[episodes.regions < len(match.opponents)]
    require(len(drop_missing(success)) == len(success), f"{message}, each with a success value")
