"""Measures what a simulator's wait costs, what pools cost a cheap environment, and their memory."""

import statistics
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.bench import build_command, evaluate_ringspar
from benchmarks.peers.tasks import SLOW_TASKS
from benchmarks.timed_runs import (
    build_parser,
    build_train_command,
    format_median_range,
    format_reached_count,
    print_table,
    run_timed,
)
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.scenarios.env_provider import EnvProvider
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config

_SEED_COUNT = 3
_CHEAP_STEPS = {"Pendulum-v1": 40_000, "LunarLanderContinuous-v3": 40_000}
_POOL_SIZE, _POOL_SECONDS = 16, 2


def measure_wait(output_directory: Path, seeds: range) -> None:
    """The delayed runs have the names of `make bench`'s, so one --out serves both."""
    rows = []
    for delayed in (task for task in SLOW_TASKS.values() if task.undelayed_id):
        medians = []
        for task, suffix in ((delayed.build_undelayed_task(), "undelayed"), (delayed, "ringspar")):
            command = build_command(task, "ringspar", task.max_seconds)
            evaluate_run, name = partial(evaluate_ringspar, task), f"{delayed.name}-{suffix}"
            runs = [run_timed(output_directory, name, s, command, evaluate_run) for s in seeds]
            medians.append(statistics.median(run.seconds for run in runs))
            scores = format_median_range((run.score["mean_return"] for run in runs), ".0f")
            times = format_median_range((run.seconds for run in runs), ".1f")
            ratio = f"{medians[-1] / medians[0]:.2f}"
            rows.append([task.title, format_reached_count(runs), scores, times, ratio])
    print_table(["Task", "Reached", "Score", "Command, s", "Ratio"], rows)


def measure_cheap_environments(output_directory: Path, seeds: range) -> None:
    """Equal work in each run. `in_process` skips the measurement and all other pool code."""
    rows = []
    for env_id, step_count in _CHEAP_STEPS.items():
        seconds = {"in_process": [], "auto": []}
        for seed in seeds:
            for execution, samples in seconds.items():
                flags = f"--max-steps={step_count}", "--set=agent.steps_per_update=4"
                command = build_train_command(
                    [env_id, *flags, f"--set=simulators.execution={execution}"]
                )
                name = f"{env_id}-{execution}"
                run = run_timed(output_directory, name, seed, command, lambda *_: {})
                samples.append(run.seconds)
        baseline, actual = map(statistics.median, seconds.values())
        times = [format_median_range(samples, ".2f") for samples in seconds.values()]
        rows.append([env_id, *times, f"{actual / baseline - 1:+.1%}"])
    print_table(["Task", "in_process, s", "auto, s", "Change"], rows)


def measure_pool(scenario_id: str) -> list[str]:
    """The memory is that of an idle process that has stepped, since stepping copies pages."""
    scenario = load_scenario(resolve_config(scenario_id, {}))
    with (
        closing(EnvProvider(scenario)) as provider,
        closing(provider.make_env(_POOL_SIZE)) as env,
    ):
        [server] = psutil.Process().children()
        processes, runner = server.children(), EpisodeRunner(env)
        space, rng, step_count = scenario.spec.initial_conditions, np.random.default_rng(0), 0
        runner.enqueue_conditions(space.sample(4096, seed=0, stream=SeedStream.TRAINING))
        cpu_seconds = np.negative([time.process_time(), _sum_cpu_seconds(processes)])
        end_time = time.monotonic() + _POOL_SECONDS
        while time.monotonic() < end_time:
            runner.start_episodes()
            step = runner.step(env.action_codec.sample_actions(rng, env.action_masks))
            step_count += np.count_nonzero(step.acted)
        cpu_seconds += time.process_time(), _sum_cpu_seconds(processes)
        memory = [process.memory_full_info() for process in (server, *processes)]
    private_bytes = max(info.uss for info in memory[1:])
    sizes = private_bytes, sum(info.pss for info in memory) / _POOL_SIZE, memory[1].rss
    return [
        scenario_id.rpartition(":")[2],
        *(f"{size / 2**20:.0f}" for size in sizes),
        f"{step_count / _POOL_SECONDS:,.0f}",
        *(f"{1e3 * seconds / step_count:.2f}" for seconds in cpu_seconds),
    ]


def _sum_cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main() -> None:
    parser = build_parser(__doc__, "runs/bench", first_seed=10_000)
    parts = ["wait", "cheap", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + _SEED_COUNT)
    if "wait" in args.only:
        measure_wait(args.out, seeds)
    if "cheap" in args.only:
        measure_cheap_environments(args.out, seeds)
    if "memory" in args.only:
        header = [f"{_POOL_SIZE} processes of", "Private, MiB", "Mean PSS with the server, MiB"]
        header += ["RSS, MiB", "Steps per second", "Caller's CPU, ms per step", "Simulator's CPU"]
        print_table(header, (measure_pool(task.scenario) for task in SLOW_TASKS.values()))


if __name__ == "__main__":
    main()
