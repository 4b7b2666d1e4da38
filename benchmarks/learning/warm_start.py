"""Compares `train --from` with a new run, after a change of the reward or the dynamics.

Needs the `bench` extra. It also continues each source with no change, and scores that run's curve.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.timed_runs import (
    TimedRun,
    build_parser,
    build_train_command,
    format_median_range,
    format_reached_count,
    print_table,
    run_module,
    run_timed,
)
from ringspar.runs.curve import read_curve

SOURCE_SEED = 7
UNCHANGED_STEPS = 60_000
CURVE_INTERVALS = 4


class Task(NamedTuple):
    scenario: str
    source_return: float
    change: str  # for --set
    target_return: float


TASKS = {
    "control-cost": Task("HalfCheetah-v5", 4000, "env.kwargs.ctrl_cost_weight=1", 2500),
    "gravity": Task("LunarLanderContinuous-v3", 200, "env.kwargs.gravity=-11.9", 200),
    "time-step": Task("Hopper-v5", 2500, "env.kwargs.frame_skip=5", 2500),
}


class Benchmark(NamedTuple):
    output_directory: Path
    seeds: range
    flags: list[str]

    def train(self, name: str, seed: int, *arguments: str) -> TimedRun:
        command = build_train_command([*arguments, *self.flags])
        return run_timed(self.output_directory, name, seed, command, lambda *_: {})

    def train_source(self, name: str) -> tuple[TimedRun, str]:
        task = TASKS[name]
        target = f"--target-return={task.source_return}"
        run = self.train(f"{name}-source", SOURCE_SEED, task.scenario, target)
        return run, f"--from={run.summary['out']}"

    def generate_speed_rows(self, name: str) -> Iterator[list[str]]:
        task, (_, source_flag) = TASKS[name], self.train_source(name)
        arguments = task.scenario, f"--set={task.change}", f"--target-return={task.target_return}"
        source = source_flag.removeprefix("--from=")
        score = run_module("ringspar", "evaluate", source, arguments[1], "--episodes=20", "--json")
        title = f"{task.scenario}, `{task.change}`: {score['mean_return']:,.0f}"
        medians = {}
        for start, flags in {"new": [], "from": [source_flag]}.items():
            runs = [self.train(f"{name}-{start}", seed, *arguments, *flags) for seed in self.seeds]
            costs = [
                [run.summary["updates"] / 1000 for run in runs],
                [run.summary["env_steps"] / 1000 for run in runs],
                [run.seconds for run in runs],
            ]
            medians[start] = list(map(statistics.median, costs))
            ratios = (new / own for new, own in zip(medians["new"], medians[start], strict=True))
            yield [
                f"{title} to {task.target_return:,.0f}",
                start,
                format_reached_count(runs),
                *(format_median_range(values, ",.1f") for values in costs),
                ", ".join(f"{ratio:.1f}" for ratio in ratios) if flags else "",
            ]

    def measure_unchanged(self, name: str) -> list[str]:
        """A curve point has few episodes, so the points of each interval are averaged."""
        task, (source, source_flag) = TASKS[name], self.train_source(name)
        arguments = task.scenario, source_flag, f"--max-steps={UNCHANGED_STEPS}"
        runs = [self.train(f"{name}-unchanged", seed, *arguments) for seed in self.seeds]
        intervals: list[list[float]] = [[] for _ in range(CURVE_INTERVALS)]
        for run in runs:
            for point in read_curve(Path(run.summary["out"], "curve.csv")):
                index = CURVE_INTERVALS * point.updates // (run.summary["updates"] + 1)
                intervals[index].append(point.score.mean_return)
        means = (f"{statistics.mean(values):,.0f}" if values else "none" for values in intervals)
        return [
            task.scenario,
            "{mean_return:,.0f} ± {return_error:,.0f}".format(**source.summary["score"]),
            ", ".join(means),
            format_median_range((run.summary["score"]["mean_return"] for run in runs), ",.0f"),
        ]


def main() -> None:
    parser = build_parser(__doc__, "runs/warm-start")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--max-seconds", type=float, default=300, help="for each run")
    parser.add_argument("--part", choices=["changed", "unchanged"], help="default: both")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    flags = [f"--workers={args.workers}", f"--max-seconds={args.max_seconds}"]
    benchmark = Benchmark(args.out, seeds, flags)
    if args.part != "unchanged":
        costs = "Thousand updates", "Thousand steps", "Seconds"
        print_table(
            ["Task: the source's return to the target", "Start", "Reached", *costs, "Speed-ups"],
            (row for name in args.only for row in benchmark.generate_speed_rows(name)),
        )
    if args.part != "changed":
        print_table(
            ["Unchanged task", "Source", "Curve, by quarter", "Result"],
            map(benchmark.measure_unchanged, args.only),
        )


if __name__ == "__main__":
    main()
