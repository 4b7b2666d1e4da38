"""Trains exactly solvable games with the defaults, and prints what a best response gains."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ringspar
from benchmarks.self_play.best_response import GAMES, compute_gains
from benchmarks.self_play.options import build_self_play_parser
from benchmarks.timed_runs import Json, build_train_command, print_table, run_timed

MAX_GAIN = 0.05  # of the stake


def compute_run_gains(game_name: str, directory: Path, seed: int = 0) -> Json:
    policies = {side: ringspar.load_policy(directory, side=side) for side in GAMES[game_name].sides}
    return compute_gains(game_name, policies)


def generate_rows(
    output_directory: Path, names: list[str], seeds: list[int], max_seconds: float
) -> Iterator[list[str]]:
    for name in names:
        command = build_train_command([GAMES[name].scenario, f"--max-seconds={max_seconds}"])
        evaluate_run = partial(compute_run_gains, name)
        runs = [
            run_timed(output_directory, f"{name}-{max_seconds:g}s", seed, command, evaluate_run)
            for seed in seeds
        ]
        yield [
            name,
            *("; ".join(f"{run.score[side]:.3f}" for run in runs) for side in GAMES[name].sides),
            f"{sum(max(run.score.values()) <= MAX_GAIN for run in runs)} of {len(runs)}",
            f"{max(run.seconds for run in runs):.0f}",
        ]


def main() -> None:
    parser = build_self_play_parser(__doc__, "runs/solvable", max_seconds=110)
    parser.add_argument("--only", nargs="+", choices=GAMES, default=list(GAMES))
    args = parser.parse_args()
    gains = ["Gain against the first side, by seed", "Against the second side"]
    print_table(
        ["Game", *gains, f"Both at most {MAX_GAIN}", "Longest command, s"],
        generate_rows(args.out, args.only, args.seeds, args.max_seconds),
    )


if __name__ == "__main__":
    main()
