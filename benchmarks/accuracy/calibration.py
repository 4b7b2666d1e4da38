"""How often the reported 95% interval contains the true score, however the run ends."""

import statistics
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.accuracy.runs import run_training
from benchmarks.timed_runs import Json, print_table

MIN_COVERED_RUNS = 35
_STOP_STEPS = 40_000


@dataclass(frozen=True)
class Case:
    measure: str  # a key of the score, and of the target
    true_value: float
    end_reason: str
    run_count: int
    target: float | None = None

    def train_seed(self, directory: Path, seed: int) -> Json:
        keyword = "success_probability" if self.measure == "success_rate" else self.measure
        arguments = [
            "benchmarks.accuracy.known_scores:FixedScore-v0",
            f"--set=env.kwargs.{keyword}={self.true_value}",
            f"--max-seconds={10 if self.end_reason == 'max_seconds' else 120}",
            *([f"--set=target.{self.measure}={self.target}"] if self.target else []),
        ]
        stop_steps = _STOP_STEPS if self.end_reason == "stopped" else 0
        return run_training(directory / str(seed), seed, arguments, stop_steps)

    def is_covered(self, score: Json) -> bool:
        key = "success_interval" if self.measure == "success_rate" else "return_interval"
        return bool(score[key][0] <= self.true_value <= score[key][1])


CASES = (
    Case("success_rate", 0.3, "max_seconds", 7),
    Case("mean_return", 10, "max_seconds", 7),
    Case("success_rate", 0.8, "target", 7, target=0.7),
    Case("mean_return", 10, "target", 6, target=7),
    Case("success_rate", 0.5, "stopped", 7),
    Case("mean_return", 10, "stopped", 6),
)
UNREACHABLE_CASES = (
    *(Case("success_rate", p, "max_seconds", 3, round(p + 0.051, 3)) for p in (0.3, 0.6, 0.9)),
    Case("mean_return", 10, "max_seconds", 3, target=11),
)


def measure_calibration(directory: Path, first_seed: int, executor: Executor) -> bool:
    cases = [case for case in CASES + UNREACHABLE_CASES for _ in range(case.run_count)]
    seeds = range(first_seed, first_seed + len(cases))
    summaries: dict[Case, list[Json]] = {case: [] for case in cases}
    results = executor.map(lambda case, seed: case.train_seed(directory, seed), cases, seeds)
    for case, summary in zip(cases, results, strict=True):
        summaries[case].append(summary)
    covered = {
        case: sum(case.is_covered(run["score"]) for run in summaries[case]) for case in cases
    }
    print_table(
        [
            "Measure",
            "True value",
            "Target",
            "Ended by",
            "Runs",
            "Covered",
            "Mean score",
            "Episodes",
        ],
        (_format_row(case, runs, covered[case]) for case, runs in summaries.items()),
    )
    covered_count = sum(covered[case] for case in CASES)
    run_count = sum(case.run_count for case in CASES)
    print(f"{covered_count} of {run_count} intervals contain the true value.\n")
    has_expected_ends = all(
        run["end_reason"] == case.end_reason for case, runs in summaries.items() for run in runs
    )
    return covered_count >= MIN_COVERED_RUNS and has_expected_ends


def _format_row(case: Case, runs: list[Json], covered_count: int) -> list[str]:
    counts = [run["score"]["episodes"] for run in runs]
    return [
        case.measure,
        f"{case.true_value:g}",
        f"{case.target or ''}",
        ", ".join(sorted({run["end_reason"] for run in runs})),
        f"{len(runs)}",
        f"{covered_count}",
        f"{statistics.fmean(run['score'][case.measure] for run in runs):.3g}",
        f"{min(counts)} to {max(counts)}",
    ]
