"""Selects difficulty levels among a side's snapshots, and scores them on other episodes."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from ringspar.core.arrays import Doubles
from ringspar.core.episodes import (
    Ending,
    Episodes,
    compute_score,
    compute_standard_error,
    concatenate_episodes,
)
from ringspar.core.intervals import Z_95, Interval, compute_mean_interval, compute_wilson_interval
from ringspar.core.score_text import format_number, format_players
from ringspar.evaluation.scoring import Evaluator
from ringspar.policy.inference import Policy
from ringspar.status import LEVEL_NAMES

# Far from the seeds that users pass to `evaluate`, so that its episodes are fresh too.
SELECTION_SEED, REPORT_SEED = 10**9, 10**9 + 1
MIN_WIN_RATE_GAP = 0.15
MIN_EPISODES, MAX_DEFAULT_EPISODES = 4, 600

_SELECTION_GAP = 0.2  # above MIN_WIN_RATE_GAP, for the sampling error
_TARGET_FRACTIONS = 0.2, 0.6  # for easy and medium, of the way from random play to hard
_MIN_DEFAULT_EPISODES, _PILOT_EPISODES = 40, 4
_STEPS_PER_DEFAULT_EPISODE = 400  # the step budget scales with Config.default_episode_count


class Result(BaseModel):
    """A player's results, with 95% intervals."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    win_rate: float
    win_interval: Interval
    mean_return: float
    return_interval: Interval | None


class Level(Result):
    name: str
    snapshot: str  # a checkpoint's id, or a file in the run directory
    updates: int


class LevelReport(BaseModel):
    """One side's levels. No episode behind these figures was used to select them."""

    model_config = ConfigDict(frozen=True)

    side: str | None
    levels: tuple[Level, Level, Level]  # weakest first
    random_play: Result
    criterion: str  # for a win
    opponent: str  # empty in a game with one side
    episodes: int
    seed: int
    snapshots: list[str]  # the candidates
    warning: str | None  # if the levels are not distinct


class Candidate(NamedTuple):
    snapshot: str
    updates: int
    policy: Policy


class Outcomes(NamedTuple):
    """By episode. All players have the same initial conditions."""

    wins: Doubles
    returns: Doubles

    def is_better_than(self, other: Outcomes) -> bool:
        """Significantly more wins; or significantly higher returns, unless it wins less."""
        if _is_greater(other.wins, self.wins):
            return False
        return _is_greater(self.wins, other.wins) or _is_greater(self.returns, other.returns)

    def summarize(self) -> Result:
        count, rate, mean = len(self.wins), float(self.wins.mean()), float(self.returns.mean())
        error = compute_standard_error(self.returns)
        return Result(
            win_rate=rate,
            win_interval=compute_wilson_interval(rate, count),
            mean_return=mean,
            return_interval=compute_mean_interval(mean, error, count),
        )


class _Reference(NamedTuple):
    """The opponents and the definition of a win, which are the same for every player."""

    evaluator: Evaluator
    winning_return: float | None  # None if the game reports success

    def compute_outcomes(self, episodes: Episodes) -> Outcomes:
        returns = episodes.get_scored_returns()
        if self.winning_return is None:
            return Outcomes(episodes.fill_missing_success().success, returns)
        is_won = (returns > self.winning_return) & (episodes.endings != Ending.FAULTED)
        return Outcomes(is_won.astype(float), returns)

    def measure_outcomes(self, policy: Policy | None, count: int, seed: int) -> Outcomes:
        return self.compute_outcomes(_run_episodes(self.evaluator, policy, count, seed))

    def describe_win(self) -> str:
        if self.winning_return is None:
            return "the game's own outcome"
        return f"a return above {format_number(self.winning_return)}"


def choose_episode_count(evaluator: Evaluator) -> int:
    """From a budget of steps, not of time, so that every machine selects the same levels."""
    pilot = _run_episodes(evaluator, evaluator.policy, _PILOT_EPISODES, SELECTION_SEED)
    budget = _STEPS_PER_DEFAULT_EPISODE * evaluator.scenario.config.default_episode_count
    count = round(budget / max(float(pilot.lengths.mean()), 1))
    return min(max(count, _MIN_DEFAULT_EPISODES), MAX_DEFAULT_EPISODES)


def measure_levels(
    evaluator: Evaluator, candidates: Sequence[Candidate], episode_count: int
) -> LevelReport:
    """The first candidate is the run's result."""
    players = None, *(candidate.policy for candidate in candidates)
    played = [_run_episodes(evaluator, p, episode_count // 2, SELECTION_SEED) for p in players]
    scores = [compute_score(episodes) for episodes in played]
    has_success = any(score.success_rate is not None for score in scores)
    midpoint = (scores[0].mean_return + scores[1].mean_return) / 2  # of random play and the result
    reference = _Reference(evaluator, None if has_success else midpoint)
    random_play, *outcomes = map(reference.compute_outcomes, played)
    indices = select_levels(outcomes, random_play)
    fresh_random_play = reference.measure_outcomes(None, episode_count, REPORT_SEED)
    fresh = {
        index: reference.measure_outcomes(candidates[index].policy, episode_count, REPORT_SEED)
        for index in sorted(set(indices))
    }
    indices = correct_level_order(indices, fresh)
    easy, medium, hard = (
        Level(
            name=name,
            snapshot=candidates[index].snapshot,
            updates=candidates[index].updates,
            **dict(fresh[index].summarize()),
        )
        for name, index in zip(LEVEL_NAMES, indices, strict=True)
    )
    return LevelReport(
        side=candidates[0].policy.side,
        levels=(easy, medium, hard),
        random_play=fresh_random_play.summarize(),
        criterion=reference.describe_win(),
        opponent=format_players(evaluator.schedule.labels),
        episodes=episode_count,
        seed=REPORT_SEED,
        snapshots=[candidate.snapshot for candidate in candidates],
        warning=_describe_shortfall(
            (easy, medium, hard), fresh[indices[0]].is_better_than(fresh_random_play)
        ),
    )


def select_levels(outcomes: Sequence[Outcomes], random_play: Outcomes) -> tuple[int, int, int]:
    """The indices of easy, medium and hard. Index 0 is the run's result.

    A level repeats another's index if too few snapshots lie between random play and hard.
    """
    rates = [float(item.wins.mean()) for item in outcomes]
    means = [float(item.returns.mean()) for item in outcomes]
    stronger = (index for index, item in enumerate(outcomes) if item.is_better_than(outcomes[0]))
    hard = max(stronger, key=lambda index: (rates[index], means[index]), default=0)
    strengths, baseline = rates, float(random_play.wins.mean())
    if rates[hard] - baseline < 2 * MIN_WIN_RATE_GAP:  # too narrow to rank the snapshots
        strengths, baseline = means, float(random_play.returns.mean())
    weaker = [
        index
        for index, item in enumerate(outcomes)
        if strengths[index] < strengths[hard] and item.is_better_than(random_play)
    ]
    weaker.sort(key=lambda index: (strengths[index], means[index]))
    targets = [baseline + fraction * (strengths[hard] - baseline) for fraction in _TARGET_FRACTIONS]

    def get_rank(pair: tuple[int, int]) -> tuple[float, ...]:
        easy, medium = pair
        gap = min(rates[medium] - rates[easy], rates[hard] - rates[medium], _SELECTION_GAP)
        distance = abs(strengths[easy] - targets[0]) + abs(strengths[medium] - targets[1])
        return len({easy, medium, hard}), gap if strengths is rates else 0, -distance, -means[easy]

    return *max(combinations_with_replacement([*weaker, hard], 2), key=get_rank), hard


def correct_level_order(
    indices: tuple[int, int, int], outcomes: Mapping[int, Outcomes]
) -> tuple[int, int, int]:
    """Swap easy and medium if `outcomes`, from other episodes, show easy to be stronger."""
    easy, medium, hard = indices
    is_reversed = medium != hard and _is_greater(outcomes[easy].wins, outcomes[medium].wins)
    return (medium, easy, hard) if is_reversed else indices


def _run_episodes(evaluator: Evaluator, policy: Policy | None, count: int, seed: int) -> Episodes:
    """Without a policy, the side plays randomly."""
    batches = evaluator.sample_batches(count, seed)
    if policy:
        return evaluator._replace(policy=policy).run_batches(batches)
    return concatenate_episodes([evaluator.create_random_job(batch).run() for batch in batches])


def _is_greater(values: Doubles, others: Doubles) -> bool:
    """A paired test."""
    differences = values - others
    return bool(differences.mean() > Z_95 * compute_standard_error(differences))


def _describe_shortfall(levels: Sequence[Level], is_easy_above_random: bool) -> str | None:
    causes = [] if is_easy_above_random else ["easy is not measurably better than random play"]
    for lower, upper in pairwise(levels):
        if lower.snapshot == upper.snapshot:
            causes.append(f"{lower.name} and {upper.name} are the same policy")
        elif round(upper.win_rate - lower.win_rate, 9) < MIN_WIN_RATE_GAP:
            causes.append(
                f"{lower.name} wins {lower.win_rate:.0%} and {upper.name} {upper.win_rate:.0%}"
            )
    if not causes:
        return None
    goal = f"{100 * MIN_WIN_RATE_GAP:.0f} points of win rate"
    return f"the run lacks three distinct levels, {goal} apart: {'; '.join(causes)}"
