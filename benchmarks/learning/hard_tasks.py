"""Trains hard control tasks for a fixed time, with the defaults. Needs the `bench` extra.

The dm_control tasks also need `pip install --no-deps dm-control dm-env lxml shimmy`, since the
labmaze package that dm_control requires, and that they do not use, has no build for Python 3.14.
"""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.timed_runs import (
    build_parser,
    build_train_command,
    format_median_range,
    print_table,
    run_timed,
)
from ringspar.runs.curve import read_curve

CURVE_INTERVALS = 5


class Task(NamedTuple):
    scenario: str
    goal: float  # for five minutes
    is_held_out: bool = True


TASKS = {
    "Ant-v5": Task("Ant-v5", 3500, is_held_out=False),
    "Humanoid-v5": Task("Humanoid-v5", 2000, is_held_out=False),
    "Walker2d-v5": Task("Walker2d-v5", 4536),
    "cheetah-run": Task("shimmy:dm_control/cheetah-run-v0", 805),
    "finger-turn_hard": Task("shimmy:dm_control/finger-turn_hard-v0", 853),
    "hopper-hop": Task("shimmy:dm_control/hopper-hop-v0", 251),
}


def format_curve(directories: list[Path], max_seconds: float) -> str:
    """The mean return of the curves' points in each interval of the budget."""
    intervals: list[list[float]] = [[] for _ in range(CURVE_INTERVALS)]
    for directory in directories:
        for point in read_curve(directory / "curve.csv"):
            index = int(CURVE_INTERVALS * point.train_seconds / max_seconds)
            intervals[min(index, CURVE_INTERVALS - 1)].append(point.score.mean_return)
    return "; ".join(f"{statistics.mean(part):,.0f}" if part else "none" for part in intervals)


def generate_rows(
    output_directory: Path, names: list[str], seeds: range, max_seconds: float
) -> Iterator[list[str]]:
    for name in names:
        task = TASKS[name]
        command = build_train_command([task.scenario, f"--max-seconds={max_seconds}"])
        runs = [run_timed(output_directory, name, seed, command) for seed in seeds]
        yield [
            name,
            "held out" if task.is_held_out else "tuned on",
            format_median_range((run.score["mean_return"] for run in runs), ",.0f"),
            f"{task.goal:,.0f}",
            format_median_range((run.summary["env_steps"] / 1000 for run in runs), ",.0f"),
            format_curve([output_directory / f"{name}-{seed}" for seed in seeds], max_seconds),
        ]


def main() -> None:
    parser = build_parser(__doc__, "runs/hard")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed-count", type=int, default=3)
    parser.add_argument("--max-seconds", type=float, default=300)
    args = parser.parse_args()
    os.environ["MUJOCO_GL"] = "disable"  # dm_control otherwise needs a display
    seeds = range(args.first_seed, args.first_seed + args.seed_count)
    print_table(
        ["Task", "Set", "Return on new episodes", "Goal", "Thousand steps", "Curve"],
        generate_rows(args.out, args.only, seeds, args.max_seconds),
    )


if __name__ == "__main__":
    main()
