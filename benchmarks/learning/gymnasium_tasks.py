"""Trains Gymnasium's tasks to their target returns. Needs the `bench` extra."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.timed_runs import (
    build_parser,
    build_train_command,
    format_median_range,
    format_reached_count,
    print_table,
    run_timed,
)

EXAMPLES = Path(__file__).parents[2] / "examples"


class Task(NamedTuple):
    scenario: str
    target_return: float
    seed_count: int = 5


TASKS = {
    "Pendulum-v1": Task("Pendulum-v1", -175),
    "MountainCarContinuous-v0": Task("MountainCarContinuous-v0", 90),
    "InvertedDoublePendulum-v5": Task("InvertedDoublePendulum-v5", 9000),
    "LunarLanderContinuous-v3": Task("LunarLanderContinuous-v3", 200),
    "Hopper-v5": Task("Hopper-v5", 3000, seed_count=3),
    "HalfCheetah-v5": Task(str(EXAMPLES / "half_cheetah.toml"), 8000, seed_count=3),
}


def generate_rows(
    output_directory: Path, names: list[str], first_seed: int, settings: list[str]
) -> Iterator[list[str]]:
    for name in names:
        task = TASKS[name]
        arguments = [task.scenario, f"--target-return={task.target_return}", "--max-seconds=600"]
        arguments += [f"--set={setting}" for setting in settings]
        seeds = range(first_seed, first_seed + task.seed_count)
        runs = [
            run_timed(output_directory, name, seed, build_train_command(arguments))
            for seed in seeds
        ]
        yield [
            name,
            f"{task.target_return:,.0f}",
            format_reached_count(runs),
            format_median_range((run.score["mean_return"] for run in runs), ",.0f"),
            format_median_range((run.summary["env_steps"] / 1000 for run in runs), ",.0f"),
            format_median_range((run.seconds for run in runs), ".0f"),
        ]


def main() -> None:
    parser = build_parser(__doc__, "runs/gymnasium")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    print_table(
        ["Task", "Target return", "Reached", "Evaluation return", "Thousand steps", "Seconds"],
        generate_rows(args.out, args.only, args.first_seed, args.set),
    )


if __name__ == "__main__":
    main()
