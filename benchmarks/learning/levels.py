"""Trains runs, and scores their difficulty levels on fresh episodes against fixed opponents."""

import time
from collections.abc import Iterator
from itertools import pairwise

from benchmarks.timed_runs import (
    build_parser,
    build_train_command,
    print_table,
    run_module,
    run_timed,
)
from ringspar.runs import RunDirectory
from ringspar.status import LEVEL_NAMES

SCENARIOS = {"fleet": "fleet", "connect_four": "classic/connect_four_v3"}
EVALUATION_SEED = 7  # neither the selection nor the listing of levels uses it


def generate_rows(run: str, episode_count: int) -> Iterator[list[str]]:
    directory = RunDirectory(run)
    for policy in directory.load_policies():
        side_flags = [f"--side={policy.side}"] if policy.side else []
        start_time = time.monotonic()
        report = run_module("ringspar", "levels", run, *side_flags, "--json")
        seconds = time.monotonic() - start_time
        updates = ", ".join(f"{level['updates']:,}" for level in report["levels"])
        opponents: dict[str, list[str]] = {"default": []}
        if policy.side:
            opponents |= {"`@best`": [f"--against={run}@best"], "random": ["--against=random"]}
        flags = [*side_flags, f"--episodes={episode_count}", f"--seed={EVALUATION_SEED}", "--json"]
        for opponent, against in opponents.items():
            commands = (["evaluate", f"{run}@{name}", *flags, *against] for name in LEVEL_NAMES)
            rates = [run_module("ringspar", *command)["success_rate"] for command in commands]
            gap = min(upper - lower for lower, upper in pairwise(rates))
            title = ", ".join(filter(None, (directory.path.name, policy.side)))
            figures = [*(f"{rate:.1%}" for rate in rates), f"{100 * gap:.1f}"]
            yield [title, opponent, *figures, updates, f"{seconds:.0f}"]


def main() -> None:
    parser = build_parser(__doc__, "runs/levels")
    parser.add_argument("runs", nargs="*", help="run directories to use, instead of training")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=90, help="of training for each run")
    parser.add_argument("--episodes", type=int, default=1000)
    arguments = parser.parse_args()

    def train_run(name: str, seed: int) -> str:
        command = build_train_command([SCENARIOS[name], f"--max-seconds={arguments.seconds}"])
        return str(run_timed(arguments.out, name, seed, command, lambda *_: {}).summary["out"])

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    runs = arguments.runs or [train_run(name, seed) for name in SCENARIOS for seed in seeds]
    print_table(
        ["Run", "Opponent", "Easy", "Medium", "Hard", "Smallest gap", "Updates", "Seconds"],
        (row for run in runs for row in generate_rows(run, arguments.episodes)),
    )


if __name__ == "__main__":
    main()
