"""Measures how throughput and time to target scale with workers, also on a slow simulator."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.scaling.delayed_env import DELAYED_LANDER, DELAYED_PENDULUM
from benchmarks.timed_runs import (
    Json,
    build_parser,
    evaluate_directory,
    format_median_range,
    format_reached_count,
    print_table,
    run_timed,
)
from ringspar.scenarios.resolution import resolve_config
from tests.support.coordinator import fetch_metrics_text


def measure_rates(workers: int, seconds: float = 8) -> tuple[float, float]:
    """Steps and updates per second over all workers on `pair`, after start-up."""
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory, "run")
        command = [sys.executable, "-m", "ringspar", "train", "pair", "--no-target"]
        command += [f"--out={output_directory}", f"--workers={workers}"]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **streams) as process:
            try:
                time.sleep(4)
                before = _read_totals(output_directory)
                time.sleep(seconds)
                after = _read_totals(output_directory)
            finally:
                process.terminate()
    elapsed, steps, updates = (end - start for start, end in zip(before, after, strict=True))
    return steps / elapsed, updates / elapsed


def _read_totals(output_directory: Path) -> tuple[float, float, float]:
    """From the workers' own metrics, which do not lag as the status does."""
    totals = {"ringspar_env_steps": 0.0, "ringspar_updates": 0.0}
    for worker in json.loads((output_directory / "status.json").read_text())["workers"]:
        for family in text_string_to_metric_families(fetch_metrics_text(worker["metrics_url"])):
            if family.name in totals:
                totals[family.name] += family.samples[0].value
    return time.monotonic(), *totals.values()


def measure_unconnected_rate(process_count: int) -> float:
    """Updates per second with no coordinator and no ring, which is the limit of the machine."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(process_count) as pool:
        return sum(pool.map(_measure_update_rate, range(process_count), chunksize=1))


def _measure_update_rate(seed: int, updates: int = 3000) -> float:
    import torch

    from benchmarks.scaling.simulated_ring import SimulatedRing

    torch.set_flush_denormal(True)
    with torch.inference_mode():
        ring = SimulatedRing(resolve_config("pair", {"seed": seed}), 1)
        ring.run_round()
        start_time = time.perf_counter()
        for _ in range(updates):
            ring.run_round()
    return updates / (time.perf_counter() - start_time)


def measure_throughput() -> None:
    measured = {1: [], 2: []}
    for workers in (1, 2) * 3:
        measured[workers].append((*measure_rates(workers), measure_unconnected_rate(workers)))
    medians = [np.median(samples, axis=0) for samples in measured.values()]
    names = "Steps", "Updates", "Updates of unconnected trainers"
    print_table(
        ["Per second, on `pair`", "One worker", "Two", "Ratio"],
        (
            [name, f"{single_rate:,.0f}", f"{double_rate:,.0f}", f"{double_rate / single_rate:.2f}"]
            for name, single_rate, double_rate in zip(names, *medians, strict=True)
        ),
    )


def _evaluate_on(scenario: str, directory: Path, seed: int) -> Json:
    """`scenario` is the same task without the step delay."""
    return evaluate_directory(directory, seed, f"--scenario={scenario}", "--episodes=200")


class Task(NamedTuple):
    arguments: list[str]
    ring_size: int
    seed_count: int
    evaluate_run: Callable[[Path, int], Json]


_IN_PROCESS = "--set=simulators.execution=in_process"  # with pools, one worker uses both cores
TASKS = {
    "pair": Task(["pair", "--max-seconds=90"], 2, 5, evaluate_directory),
    "delayed-pendulum": Task(
        [DELAYED_PENDULUM, _IN_PROCESS, "--target-return=-200", "--max-seconds=400"],
        8,
        3,
        partial(_evaluate_on, "Pendulum-v1"),
    ),
    "delayed-lander": Task(
        [DELAYED_LANDER, _IN_PROCESS, "--target-return=200", "--max-seconds=900"],
        8,
        1,
        partial(_evaluate_on, "LunarLanderContinuous-v3"),
    ),
}


def generate_rows(output_directory: Path, task: str, first_seed: int) -> Iterator[list[str]]:
    arguments, ring_size, seed_count, evaluate_run = TASKS[task]
    seeds = range(first_seed, first_seed + seed_count)
    medians = []
    for workers in (1, ring_size):
        command = ["ringspar", "train", *arguments, f"--workers={workers}", "--json"]
        runs = [
            run_timed(output_directory, f"{task}-{workers}", seed, command, evaluate_run)
            for seed in seeds
        ]
        medians.append(statistics.median(run.seconds for run in runs))
        key, format_spec = ("success_rate", ".1%") if task == "pair" else ("mean_return", ".0f")
        yield [
            task,
            str(workers),
            format_reached_count(runs),
            format_median_range((run.score[key] for run in runs), format_spec),
            format_median_range((run.summary["train_seconds"] for run in runs), ".1f"),
            format_median_range((run.seconds for run in runs), ".1f"),
            f"{medians[0] / medians[-1]:.2f}",
        ]


def main() -> None:
    parser = build_parser(__doc__, "runs/scaling", first_seed=10_000)
    parts = ["throughput", *TASKS]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    if "throughput" in args.only:
        measure_throughput()
    header = ["Task", "Workers", "Reached", "Score", "Training, s", "Command, s", "Speedup"]
    for task in TASKS:
        if task in args.only:
            print_table(header, generate_rows(args.out, task, args.first_seed))


if __name__ == "__main__":
    main()
