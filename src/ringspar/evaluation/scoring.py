"""Scores a policy on initial conditions that no run trains on or selects its policy by."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from ringspar.config.model import Config
from ringspar.core.atomic import open_atomically
from ringspar.core.episodes import Ending, Episodes, compute_score, concatenate_episodes
from ringspar.core.initial_conditions import InitialConditions, SeedStream
from ringspar.core.metrics import is_success_derived
from ringspar.core.spaces import Spaces
from ringspar.envs.contract import BatchedEnv
from ringspar.errors import RingsparError
from ringspar.evaluation.constraints import Constraint, parse_constraint, select_matching_rows
from ringspar.evaluation.job import EvaluationJob
from ringspar.evaluation.opponent_schedule import OpponentChains, OpponentSchedule, create_schedule
from ringspar.policy.inference import Policy
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.env_provider import EnvProvider
from ringspar.scenarios.preflight import make_checked_env
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import override_config
from ringspar.status import Evaluation

MAX_EVALUATION_EPISODES = 1_000_000
SAMPLE_BATCH_SIZE = 4096  # initial conditions


class EvaluationResult(NamedTuple):
    episodes: Episodes
    score: Evaluation


class Evaluator(NamedTuple):
    """A policy with its open environment and its opponents."""

    policy: Policy
    scenario: Scenario[Any]
    env: BatchedEnv
    schedule: OpponentSchedule

    def sample_batches(
        self,
        episode_count: int,
        seed: int,
        pinned: Mapping[str, float] = {},
        constraints: Sequence[Constraint] = (),
    ) -> Iterator[InitialConditions]:
        def sample_block(first: int, count: int = SAMPLE_BATCH_SIZE) -> InitialConditions:
            space = self.scenario.spec.initial_conditions
            block = space.sample(count, seed=seed, stream=SeedStream.EVALUATION, first_index=first)
            self.scenario.pin_parameters(block, pinned)
            return block

        blocks = map(sample_block, itertools.count(0, SAMPLE_BATCH_SIZE))
        for first in range(0, episode_count, SAMPLE_BATCH_SIZE):
            count = min(episode_count - first, SAMPLE_BATCH_SIZE)
            if constraints:
                batch = select_matching_rows(blocks, constraints, count)
            else:
                batch = sample_block(first, count)
            yield self.schedule.assign_opponents(batch, first)

    def create_job(self, conditions: InitialConditions) -> EvaluationJob:
        return EvaluationJob(self.policy, self.env, conditions, self.schedule.opponents)

    def run_batches(self, batches: Iterable[InitialConditions]) -> Episodes:
        """Raises, with a fault's cause, if every episode faults."""
        results, cause = [], None
        for job in map(self.create_job, batches):
            results.append(job.run())
            cause = job.last_fault
        return _reject_if_all_faulted(concatenate_episodes(results), self.scenario.config, cause)

    def create_random_job(self, conditions: InitialConditions) -> EvaluationJob:
        return EvaluationJob(None, self.env, conditions, self.schedule.opponents)


def evaluate_policy(
    policy: Policy,
    config: Config,
    episode_count: int,
    seed: int,
    replays_path: Path | None = None,
    opponents: OpponentChains = (),
) -> Evaluation:
    return run_evaluation(policy, config, episode_count, seed, replays_path, opponents).score


def run_evaluation(
    policy: Policy,
    config: Config,
    episode_count: int,
    seed: int,
    replays_path: Path | None = None,
    opponents: OpponentChains = (),
    *,
    pinned: Mapping[str, float] = {},
    where: Sequence[str] = (),
) -> EvaluationResult:
    """`pinned` fixes parameters of the initial conditions to one value in every episode.

    `where` has the values of `ringspar evaluate --where`.
    """
    check_episode_count(episode_count)
    size = 1 if replays_path else episode_count
    with open_evaluator(policy, config, opponents, size) as evaluator:
        return score_policy(evaluator, episode_count, seed, replays_path, pinned, where)


def score_policy(
    evaluator: Evaluator,
    episode_count: int,
    seed: int,
    replays_path: Path | None = None,
    pinned: Mapping[str, float] = {},
    where: Sequence[str] = (),
) -> EvaluationResult:
    """`run_evaluation` for an environment that is already open."""
    policy, config = evaluator.policy, evaluator.scenario.config
    space = evaluator.scenario.spec.initial_conditions
    constraints = [parse_constraint(text, space) for text in where]
    batches = evaluator.sample_batches(episode_count, seed, pinned, constraints)
    if replays_path:
        results = _reject_if_all_faulted(_record_replays(evaluator, batches, replays_path), config)
    else:
        results = evaluator.run_batches(batches)
    if _has_reported_success(policy, config.scenario):
        results = results.fill_missing_success()
    score = summarize_episodes(results, config, seed=seed)
    if evaluator.env.other_sides:
        score = replace(score, side=evaluator.env.name, against=evaluator.schedule.labels)
    return EvaluationResult(results, score)


@contextmanager
def open_evaluator(
    policy: Policy,
    config: Config,
    opponents: OpponentChains,
    max_size: int,
    *,
    should_check: bool = True,
) -> Iterator[Evaluator]:
    """Construct at most `max_size` instances of the environment, and check that `policy` fits."""
    if config.env.action_repeat == 1 < policy.spaces.action_repeat:
        config = override_config(config, {"env.action_repeat": policy.spaces.action_repeat})
    scenario = load_scenario(config)
    if should_check:
        # All episodes of a job sample from one generator, so their order must not vary.
        is_sampled = policy.is_stochastic or policy.side is not None
        with closing(EnvProvider(scenario, is_repeatable=is_sampled)) as provider:
            env, _ = make_checked_env(scenario, min(max_size, provider.max_batch_size), provider)
    else:
        env = scenario.make_env(min(max_size, scenario.max_batch_size))
    with closing(env):
        _require_matching_side(policy, env, config.scenario)
        yield Evaluator(policy, scenario, env, create_schedule(opponents, env))


def check_episode_count(count: int) -> None:
    if not 1 <= count <= MAX_EVALUATION_EPISODES:
        limit = MAX_EVALUATION_EPISODES
        raise RingsparError(f"--episodes must be from 1 to {limit:,}, got {count:,}")


def summarize_episodes(results: Episodes, config: Config, *, seed: int) -> Evaluation:
    score = compute_score(results, config.metrics)
    return Evaluation(scenario=config.scenario, seed=seed, **score._asdict())


def require_matching_spaces(
    trained: Spaces, provided: Spaces, role: str, label: str = "the policy"
) -> None:
    # An evaluation applies whatever masks the environment gives.
    provided = provided.model_copy(update={"has_separate_mask": trained.has_separate_mask})
    if trained == provided:
        return
    expected, actual = (
        f"{spaces.observation_size} observations and {spaces.action_size} actions"
        for spaces in (trained, provided)
    )
    if expected == actual:
        names = (name for name, value in trained if value != getattr(provided, name))
        actual = f"other {next(names).replace('_low', ' bounds').replace('_high', ' bounds')}"
    raise RingsparError(f"{label} does not fit {role}: expected {expected}, got {actual}")


def _reject_if_all_faulted(
    episodes: Episodes, config: Config, cause: str | None = None
) -> Episodes:
    if (episodes.endings == Ending.FAULTED).all():
        detail = f": {cause}" if cause else "; try `ringspar check`"
        raise RingsparError(f"{config.scenario} failed in every episode{detail}")
    return episodes


def _has_reported_success(policy: Policy, scenario: str) -> bool:
    """An environment may report success only when it occurs, so the run's score is evidence too."""
    provenance = policy.provenance
    score = provenance.score if provenance and provenance.scenario == scenario else None
    if not score or "success_rate" not in score:
        return False
    return not (isinstance(metrics := score.get("metrics"), dict) and is_success_derived(metrics))


def _require_matching_side(policy: Policy, env: BatchedEnv, scenario: str) -> None:
    if policy.side in [side.name for side in env.other_sides] and not policy.can_play_any_side:
        raise RingsparError(
            f"the policy is for side {policy.side}, and the main side of {scenario} is {env.name};"
            f" pass --side {policy.side}"
        )
    role = f"side {env.name} of {scenario}" if env.other_sides else scenario
    require_matching_spaces(policy.spaces, env.spaces, role)


def _record_replays(
    evaluator: Evaluator, batches: Iterator[InitialConditions], path: Path
) -> Episodes:
    """The score comes from the recorded episodes, so the two cannot disagree."""
    policy, scenario, _, schedule = evaluator
    # A scenario with one side may omit the parameter.
    options = {"opponents": schedule.opponents} if schedule.opponents else {}
    with open_atomically(path) as file:

        def write_line(replay: Any) -> None:
            file.write(to_json(replay) + b"\n")  # json.dumps is many times slower on floats

        results = [
            scenario.record_replays(policy, batch, write_line, **options) for batch in batches
        ]
    return concatenate_episodes(results).validate_results()
