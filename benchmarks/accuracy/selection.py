"""Whether the selected policy is ever worse than the latest weights, on noisy public tasks."""

import itertools
import math
from concurrent.futures import Executor
from pathlib import Path

from benchmarks.accuracy.runs import run_training
from benchmarks.timed_runs import Json, evaluate_directory, print_table
from ringspar.runs.directory import RunDirectory
from ringspar.runs.selectors import BEST, LATEST

TASKS = ("Ant-v5", "Walker2d-v5", "Hopper-v5")
_SEED_COUNT = 3
_BUDGET_SECONDS = 20
_EVALUATION_SEED = 987_654  # no run has it, so these episodes had no part in the selection


def measure_selection(directory: Path, first_seed: int, executor: Executor) -> bool:
    def compare_policies(task: str, seed: int) -> tuple[list[str], bool]:
        run = RunDirectory(directory / f"{task}-{seed}")
        summary = run_training(run.path, seed, [task, f"--max-seconds={_BUDGET_SECONDS}"])
        selected = latest = evaluate_directory(run.path, _EVALUATION_SEED)
        if not (is_latest := _is_latest_selected(run)):
            latest = evaluate_directory(Path(f"{run.path}@{LATEST}"), _EVALUATION_SEED)
        error = math.hypot(selected["return_error"], latest["return_error"])
        scores = map(_format_score, (summary["score"], selected, latest))
        row = [task, str(seed), "latest" if is_latest else "older", *scores]
        return row, selected["mean_return"] >= latest["mean_return"] - 1.96 * error

    jobs = itertools.product(TASKS, range(first_seed, first_seed + _SEED_COUNT))
    results = list(executor.map(lambda job: compare_policies(*job), jobs))
    header = [
        "Task",
        "Seed",
        "Selected",
        "Reported",
        "Selected, re-evaluated",
        "Latest, re-evaluated",
    ]
    print_table(header, (row for row, _ in results))
    return all(is_no_worse for _, is_no_worse in results)


def _is_latest_selected(run: RunDirectory) -> bool:
    (_, selected), (_, latest) = (run.with_selector(s).fetch_checkpoint() for s in (BEST, LATEST))
    return selected.updates >= latest.updates


def _format_score(score: Json | None) -> str:
    if score is None:  # too few of its episodes ended within the budget
        return "none"
    low, high = score["return_interval"]
    return f"{score['mean_return']:,.0f} ± {(high - low) / 2:,.0f}"
