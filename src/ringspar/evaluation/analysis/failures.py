"""The failure analysis: scores by initial condition, the weakest region and the worst episodes."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ringspar.config.model import Config
from ringspar.core.arrays import Doubles
from ringspar.core.episodes import Episodes, compute_score, concatenate_episodes
from ringspar.core.initial_conditions import InitialConditions, InitialConditionSpace
from ringspar.errors import RingsparError
from ringspar.evaluation.analysis.dimensions import Dimension, list_dimensions
from ringspar.evaluation.analysis.region_search import (
    compute_effect,
    find_weakest_region,
    is_weaker,
)
from ringspar.evaluation.analysis.sampling import play_conditions, sample_first_conditions
from ringspar.evaluation.analysis.worst_episodes import WorstEpisodes, replay_worst_episodes
from ringspar.evaluation.constraints import Constraint, match_constraints
from ringspar.evaluation.opponent_schedule import OpponentChains
from ringspar.evaluation.scoring import (
    EvaluationResult,
    Evaluator,
    open_evaluator,
)
from ringspar.evaluation.sweep.results import Measure
from ringspar.policy.inference import Policy
from ringspar.status import ScoreStatus

_SEARCH_EPISODES, _REGION_EPISODES, _BASELINE_EPISODES = 2000, 400, 100
_UNCONDITIONED_EPISODES = 100  # searched for the worst, where no initial condition varies
_MIN_OUTCOME_COUNT = 10  # with fewer successes or failures, the return locates a region better
# The fraction of the time limit at which each part must have ended. Replays have the rest.
_SEARCH_END, _REGION_END, _BASELINE_END = 0.4, 0.72, 0.87


class WeakestRegion(NamedTuple):
    constraints: tuple[Constraint, ...]
    fraction: float  # of all initial conditions
    seed: int  # of the evaluation that gave `score`, which had no part in the search
    score: ScoreStatus
    is_weaker: bool  # than the overall score, beyond noise


class Truncation(NamedTuple):
    """A part of the analysis that the time limit cut short."""

    part: str
    episode_count: int
    planned_count: int


@dataclass
class FailureAnalysis:
    config: Config
    space: InitialConditionSpace
    episodes: Episodes  # those of the score, then those of the search
    parameters: Doubles  # a row for each episode
    time_limit: float  # seconds
    remaining_seconds: float = 0
    replayable_seeds: range = range(0)  # of the search's episodes, for `evaluate --episodes 1`
    truncations: list[Truncation] = field(default_factory=list)
    region: WeakestRegion | None = None
    baseline: ScoreStatus | None = None  # of uniformly random legal actions
    baseline_error: str | None = None
    worst: WorstEpisodes = field(default_factory=lambda: WorstEpisodes([], is_repeatable=True))

    @cached_property
    def score(self) -> ScoreStatus:
        return ScoreStatus(**compute_score(self.episodes, self.config.metrics)._asdict())

    @cached_property
    def measure(self) -> Measure:
        """What ranks the regions."""
        rate = self.score.success_rate or 0
        rarer_count = round(min(rate, 1 - rate) * self.score.episodes)
        min_count = min(_MIN_OUTCOME_COUNT, self.score.episodes / 20)
        return "success_rate" if rarer_count >= min_count else "mean_return"

    @cached_property
    def dimensions(self) -> list[Dimension]:
        """Those with the greatest effect on `measure` first."""
        values = self.get_values(self.episodes)
        return sorted(
            list_dimensions(self.space),
            key=lambda dimension: -compute_effect(dimension, self.parameters, values),
        )

    @property
    def has_equal_results(self) -> bool:
        return not np.ptp(self.get_values(self.episodes))

    def get_values(self, episodes: Episodes) -> Doubles:
        """Each episode's contribution to `measure`."""
        if self.measure == "success_rate":
            return episodes.fill_missing_success().success
        return episodes.get_scored_returns()

    def summarize_episodes(self, episodes: Episodes) -> ScoreStatus:
        """An environment may report success only when it occurs, which in a subset may be never."""
        has_success = self.score.success_rate is not None
        success = np.nan_to_num(episodes.success) if has_success else episodes.success * np.nan
        score = compute_score(episodes._replace(success=success), self.config.metrics)
        return ScoreStatus(**score._asdict())

    def score_bins(self, dimension: Dimension) -> list[ScoreStatus | None]:
        """None for a bin without an episode."""
        bins = dimension.assign_bins(self.parameters)
        episodes = self.episodes._replace(returns=self.episodes.get_scored_returns())
        subsets = (episodes.select_rows(bins == index) for index in range(len(dimension.bins)))
        return [self.summarize_episodes(subset) if subset.size else None for subset in subsets]

    def record_count(self, part: str, episode_count: int, planned_count: int) -> None:
        if episode_count < planned_count:
            self.truncations.append(Truncation(part, episode_count, planned_count))


def analyze_failures(
    evaluator: Evaluator, scored: EvaluationResult, time_limit: float
) -> FailureAnalysis:
    """Add to the episodes of a score, which must be one batch, for at most `time_limit` seconds."""
    scenario, seed = evaluator.scenario, scored.score.seed
    space = scenario.spec.initial_conditions
    count = _UNCONDITIONED_EPISODES if scenario.has_seeded_episodes else 0
    count = _SEARCH_EPISODES if list_dimensions(space) else count
    seeds = range(seed + 2, seed + 2 + count)  # the region is scored with seed + 1
    [scored_conditions] = evaluator.sample_batches(scored.episodes.size, seed)
    conditions = sample_first_conditions(evaluator, seeds) if count else scored_conditions[:0]
    start = time.monotonic()
    searched = play_conditions(evaluator.create_job, conditions, start + _SEARCH_END * time_limit)
    episodes = concatenate_episodes([scored.episodes, searched])
    parameters = (scored_conditions + conditions).parameters[: episodes.size]
    analysis = FailureAnalysis(scenario.config, space, episodes, parameters, time_limit)
    analysis.record_count("the search", episodes.size, scored.episodes.size + count)
    deadline = start + _REGION_END * time_limit
    analysis.region = _find_region(analysis, evaluator, seed + 1, deadline)
    deadline = start + _BASELINE_END * time_limit
    _add_baseline(analysis, evaluator, scored_conditions[:_BASELINE_EPISODES], deadline)
    if scenario.has_seeded_episodes:
        analysis.replayable_seeds = seeds[: searched.size]
    analysis.remaining_seconds = start + time_limit - time.monotonic()
    return analysis


def add_worst_episodes(
    analysis: FailureAnalysis, policy: Policy, opponents: OpponentChains
) -> None:
    """It constructs one instance, so close the analysis's environment first."""
    if seeds := analysis.replayable_seeds:
        episodes = analysis.episodes.select_rows(slice(-len(seeds), None))
        with open_evaluator(policy, analysis.config, opponents, 1) as evaluator:
            deadline = time.monotonic() + analysis.remaining_seconds
            analysis.worst = replay_worst_episodes(evaluator, seeds, episodes, deadline)


def _add_baseline(
    analysis: FailureAnalysis, evaluator: Evaluator, conditions: InitialConditions, deadline: float
) -> None:
    try:
        episodes = play_conditions(evaluator.create_random_job, conditions, deadline)
    except RingsparError as error:  # random actions may break a simulator that the policy does not
        analysis.baseline_error = str(error)
    else:
        analysis.record_count("the random policy", episodes.size, len(conditions))
        analysis.baseline = analysis.summarize_episodes(episodes) if episodes.size else None


def _find_region(
    analysis: FailureAnalysis, evaluator: Evaluator, seed: int, deadline: float
) -> WeakestRegion | None:
    parameters, values = analysis.parameters, analysis.get_values(analysis.episodes)
    if not (constraints := find_weakest_region(analysis.dimensions, parameters, values)):
        return None
    [conditions] = evaluator.sample_batches(_REGION_EPISODES, seed, constraints=constraints)
    episodes = play_conditions(evaluator.create_job, conditions, deadline)
    analysis.record_count("the weakest region", episodes.size, _REGION_EPISODES)
    if not episodes.size:
        return None
    return WeakestRegion(
        constraints,
        float(match_constraints(constraints, parameters).mean()),
        seed,
        analysis.summarize_episodes(episodes),
        is_weaker(analysis.get_values(episodes), values),
    )
