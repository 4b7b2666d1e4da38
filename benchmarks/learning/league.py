"""Trains `fleet` against three kinds of opponents, and exploits each result in two ways."""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timed_runs import (
    Json,
    TimedRun,
    build_parser,
    build_train_command,
    print_table,
    run_module,
    run_timed,
)

BASELINE = "nearest first"
OPPONENTS = {
    "league": "league.enabled=true",
    "both sides": 'league.trained_sides=["aircraft","defence"]',
    BASELINE: "league.enabled=false",
}
SCORES = {
    "held_out": "Random doctrines",
    "nearest_first": "Nearest first",
    "exploiter": "Searched doctrine",
    "trained_defence": "Trained defence",
}
# The preset's ratio suits the aircraft, which take several times as many steps in an episode.
DEFENCE_SETTING = "agent.steps_per_update=32"


def evaluate_exploitability(directory: Path, seed: int, args: argparse.Namespace) -> Json:
    """Every policy gets the same initial conditions, doctrine search and training budget."""
    arguments = str(directory), f"--seed={seed}", "--json"
    held_out = run_module("ringspar", "evaluate", *arguments, "--set=league.enabled=true")
    search = run_module("ringspar", "exploit", *arguments)
    budget = f"--max-seconds={args.defence_seconds}", f"--workers={args.workers}"
    training = run_module("ringspar", "exploit", *arguments, *budget, f"--set={DEFENCE_SETTING}")
    return {
        "held_out": held_out["success_rate"],
        "nearest_first": search["against_nearest_first"]["success_rate"],
        "exploiter": search["against_exploiter"]["success_rate"],
        "trained_defence": training["against_exploiter"]["success_rate"],
        "doctrine": search["doctrine"],
    }


def train_against(opponent: str, seed: int, args: argparse.Namespace) -> TimedRun:
    budget = f"--max-seconds={args.seconds}", f"--workers={args.workers}"
    command = build_train_command(["fleet", "--no-target", *budget, f"--set={OPPONENTS[opponent]}"])
    name = (
        f"{opponent.replace(' ', '-')}-{args.workers}x{args.seconds:g}s-{args.defence_seconds:g}s"
    )
    return run_timed(args.out, name, seed, command, partial(evaluate_exploitability, args=args))


def generate_rows(scores: dict[str, dict[int, Json]]) -> Iterator[list[str]]:
    for opponent, by_seed in scores.items():
        for seed, score in by_seed.items():
            yield [opponent, str(seed), *(f"{score[key]:.1%}" for key in SCORES)]
        means = (statistics.mean(score[key] for score in by_seed.values()) for key in SCORES)
        yield [opponent, "mean", *(f"{mean:.1%}" for mean in means)]


def generate_leads(scores: dict[str, dict[int, Json]]) -> Iterator[str]:
    for opponent in (name for name in scores if name != BASELINE):
        for key in ("exploiter", "trained_defence"):
            leads = [
                100 * (score[key] - scores[BASELINE][seed][key])
                for seed, score in scores[opponent].items()
            ]
            yield (
                f"Against a {SCORES[key].lower()}, '{opponent}' leads '{BASELINE}' by"
                f" {statistics.mean(leads):.1f} points ({min(leads):.1f} to {max(leads):.1f})."
            )


def main() -> None:
    parser = build_parser(__doc__, "runs/league", first_seed=7100)
    parser.add_argument("--seconds", type=float, default=75, help="of each run")
    parser.add_argument("--defence-seconds", type=float, default=60, help="of each new defence")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    kinds = [opponent for opponent in OPPONENTS if opponent != BASELINE]
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds, help="and the baseline")
    args = parser.parse_args()
    scores: dict[str, dict[int, Json]] = {opponent: {} for opponent in (*args.only, BASELINE)}
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for opponent, by_seed in scores.items():
            by_seed[seed] = train_against(opponent, seed, args).score
    print_table(["Trained against", "Seed", *SCORES.values()], generate_rows(scores))
    print(*generate_leads(scores), sep="\n")


if __name__ == "__main__":
    main()
