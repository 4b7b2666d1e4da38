"""Times ringspar and the best tuned peer to the same quality, alternately on the same two cores."""

import os
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.peers import POLICY_FILE
from benchmarks.peers.actor import Actor
from benchmarks.peers.comparison import HEADER, Comparison
from benchmarks.peers.tasks import ALL_TASKS, TASKS, Task
from benchmarks.timed_runs import (
    Json,
    TimedRun,
    build_parser,
    build_train_command,
    evaluate_directory,
    get_record_path,
    print_table,
    run_module,
    run_timed,
)
from ringspar.evaluation.scoring import evaluate_policy

SIDES = ("ringspar", "peer")
_CORE_COUNT = 2
_WARM_UP_SECONDS = 15  # long enough for JAX to compile all that a run will call


def build_command(task: Task, side: str, max_seconds: float) -> list[str]:
    timeout = f"--max-seconds={max_seconds}"
    if side == "peer":
        return ["benchmarks.peers", task.name, timeout]
    thresholds = {
        "--target-return": task.target_return,
        "--set=target.success_rate": task.target_success,
    }
    target = [f"{flag}={value}" for flag, value in thresholds.items() if value is not None]
    return build_train_command([task.scenario, timeout, *target])


def evaluate_peer(task: Task, directory: Path, seed: int) -> Json:
    """Uses the same episodes and code as `ringspar evaluate --seed`."""
    config = task.build_undelayed_task().build_config(seed)
    actor = Actor.from_bytes((directory / POLICY_FILE).read_bytes())
    episode_count = config.default_episode_count
    return asdict(evaluate_policy(actor, config, episode_count=episode_count, seed=seed))


def evaluate_ringspar(task: Task, directory: Path, seed: int) -> Json:
    flags = [f"--scenario={task.undelayed_id}"] if task.undelayed_id else []
    return evaluate_directory(directory, seed, *flags)


def measure_task(task: Task, sides: list[str], seeds: range, output_directory: Path) -> None:
    for side in sides:
        if not all(_get_path(output_directory, task, side, seed).exists() for seed in seeds):
            with tempfile.TemporaryDirectory() as directory:
                run_module(*build_command(task, side, _WARM_UP_SECONDS), "--out", directory)
    evaluators = {
        "ringspar": partial(evaluate_ringspar, task),
        "peer": partial(evaluate_peer, task),
    }
    for seed in seeds:
        for side in sides:
            command = build_command(task, side, task.max_seconds)
            run_timed(output_directory, f"{task.name}-{side}", seed, command, evaluators[side])


def load_comparison(task: Task, seeds: range, output_directory: Path) -> Comparison | None:
    paths = [[_get_path(output_directory, task, side, seed) for seed in seeds] for side in SIDES]
    if not all(path.exists() for row in paths for path in row):
        return None
    return Comparison(task, *([TimedRun.read(path) for path in row] for row in paths))


def print_comparisons(comparisons: list[Comparison]) -> None:
    for is_held_out, heading in ((False, "Tuned-on task"), (True, "Held-out task")):
        group = [entry for entry in comparisons if entry.task.is_held_out == is_held_out]
        if group:
            print_table([heading, *HEADER], [row for entry in group for row in entry.format_rows()])


def _get_path(output_directory: Path, task: Task, side: str, seed: int) -> Path:
    return get_record_path(output_directory, f"{task.name}-{side}", seed)


def main() -> None:
    # Without the bench extra, this fails before the measurements.
    from benchmarks.peers.plot import plot_comparisons

    parser = build_parser(__doc__, "runs/bench", first_seed=10_000)
    parser.add_argument("--only", nargs="+", choices=ALL_TASKS, default=list(TASKS))
    parser.add_argument("--side", choices=SIDES, help="rerun only this side")
    parser.add_argument("--plot", type=Path, help="default: bench.png in --out")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORE_COUNT])
    seeds = {
        ALL_TASKS[name]: range(args.first_seed, args.first_seed + ALL_TASKS[name].seed_count)
        for name in args.only
    }
    if args.side:
        for task in seeds:
            for seed in seeds[task]:
                _get_path(args.out, task, args.side, seed).unlink(missing_ok=True)
    for task in seeds:
        measure_task(task, [args.side] if args.side else list(SIDES), seeds[task], args.out)

    comparisons = list(
        filter(None, (load_comparison(task, seeds[task], args.out) for task in seeds))
    )
    if not comparisons:
        print("The table needs both sides: run the other side, or omit --side.", file=sys.stderr)
        return
    print_comparisons(comparisons)
    plot_path = args.plot or args.out / "bench.png"
    plot_comparisons(comparisons, plot_path)
    print(f"The plot is in {plot_path}", file=sys.stderr)


if __name__ == "__main__":
    main()
