"""Trains the PPO baseline's recipes, and ranks them by cross-play."""

import os
import statistics
from functools import partial
from itertools import combinations

from benchmarks.self_play.cross_play import build_ppo_command
from benchmarks.self_play.matches import GAMES, compute_advantages, load_policies
from benchmarks.self_play.options import build_self_play_parser
from benchmarks.self_play.ppo_recipes import list_recipes
from benchmarks.self_play.results import compute_once, format_mean_interval
from benchmarks.timed_runs import print_table, run_timed


def main() -> None:
    parser = build_self_play_parser(__doc__, "runs/tune-ppo", max_seconds=30)
    parser.add_argument("game", choices=GAMES)
    parser.add_argument("--recipes", nargs="+", help="default: all")
    parser.add_argument("--episodes", type=int, default=200, help="for each side, pair and seed")
    parser.set_defaults(seeds=[0])  # distinct from the seeds of cross_play.py
    args = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each of PPO's processes has one core
    game, recipes = GAMES[args.game], args.recipes or list_recipes(args.game)
    advantages = {recipe: {rival: [] for rival in recipes} for recipe in recipes}
    for seed in args.seeds:
        policies = {}
        for recipe in recipes:
            name = f"{args.game}-{recipe}-{args.max_seconds:g}s"
            command = build_ppo_command(args.game, args.max_seconds, f"--recipe={recipe}")
            run_timed(args.out, name, seed, command, lambda *_: {})
            policies[recipe] = load_policies(game, args.out / f"{name}-{seed}")
        for recipe, rival in combinations(recipes, 2):
            name = f"{args.game}-{recipe}-against-{rival}-{args.max_seconds:g}s-{seed}"
            samples = compute_once(
                args.out / f"{name}.{args.episodes}.json",
                partial(compute_advantages, game, policies[recipe], policies[rival], args.episodes),
            )
            advantages[recipe][rival] += samples
            advantages[rival][recipe] += [-sample for sample in samples]
    print_table(
        ["Recipe", *(f"Against {recipe}" for recipe in recipes), "Mean"],
        (
            [
                recipe,
                *map(format_mean_interval, row.values()),
                f"{statistics.mean(sample for cell in row.values() for sample in cell):+.2f}",
            ]
            for recipe, row in advantages.items()
        ),
    )


if __name__ == "__main__":
    main()
