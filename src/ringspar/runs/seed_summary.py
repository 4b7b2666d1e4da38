"""The final scores of runs that differ only in their seed, and their means across seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

from ringspar.core.intervals import Interval, compute_mean_interval
from ringspar.runs.curve import METRIC_COLUMN_PREFIX
from ringspar.runs.directory import CONFIG
from ringspar.runs.seed_group import SeedGroup
from ringspar.runs.state import State, read_directory_state
from ringspar.status import TOP_LEVEL_METRIC, ScoreStatus

MEAN_RETURN, SUCCESS_RATE = "mean_return", "success_rate"
COST_MEASURES = ("env_steps", "train_seconds")
_COMPLETE_END_REASONS = ("target", "max_seconds", "max_steps")


@dataclass(frozen=True, kw_only=True)
class SeedRun:
    seed: int
    run: str  # its run directory, or its id on a coordinator
    state: str = "not started"  # otherwise as in `status --json`
    end_reason: str | None = None
    error: str | None = None
    score: ScoreStatus | None = None
    score_is_final: bool = False
    scored_against: str = ""
    train_seconds: float = 0
    env_steps: int = 0
    is_counted: bool = False  # in the means across seeds

    @classmethod
    def from_state(cls, seed: int, run: str, state: State) -> Self:
        best, score = state["best"] or {}, None
        if stored := best.get("updates") and best["score"]:
            names = stored.keys() & {entry.name for entry in fields(ScoreStatus) if entry.init}
            score = ScoreStatus(**{name: stored[name] for name in names})
            if stored.get(TOP_LEVEL_METRIC) is not None:  # a status of format 1 has no `metrics`
                metrics = {TOP_LEVEL_METRIC: stored[TOP_LEVEL_METRIC]} | score.metrics
                score = replace(score, metrics=metrics)
        copied = {key: state[key] for key in ("state", "end_reason", "error", *COST_MEASURES)}
        copied["scored_against"] = state.get("scored_against", "")
        is_final = bool(best.get("score_is_final"))
        return cls(seed=seed, run=run, score=score, score_is_final=is_final, **copied)

    @property
    def is_complete(self) -> bool:
        return self.state == "finished" and self.end_reason in _COMPLETE_END_REASONS

    def get_measures(self) -> dict[str, float]:
        """Named as the columns of curve.csv are."""
        if not (score := self.score):
            return {}
        values = {MEAN_RETURN: score.mean_return, SUCCESS_RATE: score.success_rate}
        values |= {METRIC_COLUMN_PREFIX + name: value for name, value in score.metrics.items()}
        values |= {name: getattr(self, name) for name in COST_MEASURES}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: Interval | None  # 95%, Student's t across seeds; None for one seed
    values: tuple[float, ...]  # one for each counted seed that has the measure


@dataclass(frozen=True, kw_only=True)
class SeedSummary:
    runs: tuple[SeedRun, ...]
    measures: dict[str, Estimate]
    warnings: tuple[str, ...]


def read_seed_run(group: SeedGroup, seed: int) -> SeedRun:
    member = group.get_member(seed)
    if not (member.path / CONFIG).is_file():
        return SeedRun(seed=seed, run=str(member.path))
    return SeedRun.from_state(seed, str(member.path), read_directory_state(member))


def summarize_seeds(runs: Sequence[SeedRun]) -> SeedSummary:
    """Incomplete runs count only if none is complete, and failed runs never do."""
    scored = [run for run in runs if run.score and run.state != "failed"]
    counted = [run for run in scored if run.is_complete] or scored
    samples: dict[str, list[float]] = {}
    for run in counted:
        for name, value in run.get_measures().items():
            samples.setdefault(name, []).append(value)
    counted_seeds = {run.seed for run in counted}
    runs = [replace(run, is_counted=run.seed in counted_seeds) for run in runs]
    measures = {name: _estimate_mean(name, values) for name, values in samples.items()}
    return SeedSummary(runs=tuple(runs), measures=measures, warnings=_list_warnings(runs, samples))


def _estimate_mean(name: str, values: Sequence[float]) -> Estimate:
    mean, count = statistics.fmean(values), len(values)
    error = statistics.stdev(values) / math.sqrt(count) if count > 1 else 0
    if interval := compute_mean_interval(mean, error, count):
        low = 0 if name in (SUCCESS_RATE, *COST_MEASURES) else -math.inf
        interval = max(interval[0], low), min(interval[1], 1 if name == SUCCESS_RATE else math.inf)
    return Estimate(mean, interval, tuple(values))


def _list_warnings(runs: Sequence[SeedRun], samples: Mapping[str, list[float]]) -> tuple[str, ...]:
    seeds_by_problem: dict[str, list[str]] = {}
    for run in runs:
        for problem in _list_problems(run):
            seeds_by_problem.setdefault(problem, []).append(str(run.seed))
    warnings = [
        f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(seeds)}: {problem}"
        for problem, seeds in seeds_by_problem.items()
    ]
    count = sum(run.is_counted for run in runs)
    if 0 < count < len(runs):
        warnings.append(
            f"the means are over {count} of {len(runs)} seeds, and are biased if the omitted ones"
            " would have scored differently"
        )
    warnings += [
        f"only {len(values)} of {count} seeds reported {name}"
        for name, values in samples.items()
        if len(values) < count
    ]
    return tuple(warnings)


def _list_problems(run: SeedRun) -> list[str]:
    if run.state == "failed":
        return [f"failed: {run.error}"]
    problems = [] if run.is_complete else [f"incomplete ({run.end_reason or run.state})"]
    if run.is_complete and not run.score:
        problems.append("ended before any update, or before its final score; raise the budget")
    if run.is_counted and run.score:
        if not run.score_is_final:
            problems.append("the score is provisional, since its episodes selected the policy")
        if run.score.faulted_episodes:
            problems.append("simulator faults aborted episodes of the score")
        if run.score.cut_episodes:
            problems.append("the default time limit truncated episodes of the score")
    return problems
