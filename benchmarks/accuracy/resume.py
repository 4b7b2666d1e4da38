"""Whether a solved task's curve stays in the uninterrupted runs' range after stop and resume."""

import csv
import itertools
import statistics
from concurrent.futures import Executor
from pathlib import Path

from benchmarks.accuracy.runs import run_training
from benchmarks.timed_runs import print_table
from ringspar.runs.directory import CURVE

STOP_STEPS = {"LunarLanderContinuous-v3": 100_000, "Pendulum-v1": 40_000}
_SEED_COUNT = 3
_TOLERANCE = 2  # standard errors of a point of the curve


def measure_resume(directory: Path, first_seed: int, executor: Executor) -> bool:
    def get_points(task: str, seed: int, is_resumed: bool) -> list[tuple[float, float]]:
        """The return and its standard error at each point of the curve after the stop."""
        run, stop_steps = directory / f"{task}-{seed}-{is_resumed}", STOP_STEPS[task]
        arguments = [task, "--set=evaluation.episodes=20", "--set=evaluation.time_share=0.25"]
        if is_resumed:
            stop_steps = run_training(run, seed, arguments, stop_steps)["env_steps"]
        run_training(run, seed, [*arguments, f"--max-steps={stop_steps + STOP_STEPS[task] // 2}"])
        with (run / CURVE).open() as file:
            rows = [row for row in csv.DictReader(file) if int(row["env_steps"]) > stop_steps]
        return [(float(row["mean_return"]), float(row["return_error"])) for row in rows]

    seeds = range(first_seed, first_seed + _SEED_COUNT)
    jobs = list(itertools.product(STOP_STEPS, seeds, (False, True)))
    curves = dict(zip(jobs, executor.map(lambda job: get_points(*job), jobs), strict=True))
    print_table(
        ["Task", "Seed", "Uninterrupted", "Resumed"],
        (
            [
                task,
                str(seed),
                *(_format_range(curves[task, seed, is_resumed]) for is_resumed in (False, True)),
            ]
            for task, seed in itertools.product(STOP_STEPS, seeds)
        ),
    )
    return all(
        mean + _TOLERANCE * error >= min(min(curves[task, seed, False])[0] for seed in seeds)
        for (task, _, is_resumed), points in curves.items()
        if is_resumed
        for mean, error in points
    )


def _format_range(points: list[tuple[float, float]]) -> str:
    means = [mean for mean, _ in points]
    return f"{statistics.median(means):.0f} ({min(means):.0f} to {max(means):.0f}), {len(means)}"
