"""Trains and measures all that docs/paper.md claims, over five seeds."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.timed_runs import (
    TimedRun,
    build_parser,
    build_train_command,
    format_median_range,
    format_reached_count,
    print_table,
    run_timed,
)

SEED_COUNT = 5
EXPERIMENTS = {
    "solo": ["solo", "--max-seconds", "60"],
    "pair": ["pair", "--max-seconds", "180"],
    "one-aircraft": ["pair", "--set", "game.aircraft=1"],
    "solo-long": ["solo", "--no-target", "--max-seconds", "120"],
}
ABLATIONS = {
    "one-step-return": ["--set", "agent.n_step=1"],
    "even-curriculum": ["--set", "curriculum.adaptive=false"],
    "scored-starts-only": ["--set", "curriculum.scored_share=1"],
    "no-forwarded-gradients": ["--set", "ring.forward_gradients=false"],
    "no-weight-mixing": ["--set", "ring.mix_weights=false"],
}
ABLATION_SECONDS = 30


def run_experiment(output_directory: Path, name: str, seed: int) -> TimedRun:
    if name in ABLATIONS:
        arguments = ["pair", "--max-seconds", str(ABLATION_SECONDS), *ABLATIONS[name]]
    elif name == "one-aircraft":
        steps = run_experiment(output_directory, "pair", seed).summary["env_steps"]
        arguments = [*EXPERIMENTS[name], "--max-steps", str(steps)]
    else:
        arguments = EXPERIMENTS[name]
    return run_timed(output_directory, name, seed, build_train_command(arguments))


def generate_rows(output_directory: Path, names: list[str], seeds: range) -> Iterator[list[str]]:
    for name in names:
        runs = [run_experiment(output_directory, name, seed) for seed in seeds]
        yield [
            name,
            format_reached_count(runs),
            format_median_range((run.seconds for run in runs), ".1f"),
            format_median_range((run.summary["updates"] for run in runs), ",.0f"),
            format_median_range((run.score["success_rate"] for run in runs), ".1%"),
            format_median_range((run.score["exposure_ratio"] for run in runs), ".3f"),
            format_median_range((run.score["drawn_fire_share"] for run in runs), ".1%"),
        ]


def main() -> None:
    names = [*EXPERIMENTS, *ABLATIONS]
    parser = build_parser(__doc__, "runs/reproduce")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    print_table(
        [
            "Run",
            "Reached target",
            "Seconds",
            "Updates",
            "Success rate",
            "Exposure",
            "Successes with drawn fire",
        ],
        generate_rows(
            args.out,
            args.only,
            range(args.first_seed, args.first_seed + SEED_COUNT),
        ),
    )


if __name__ == "__main__":
    main()
