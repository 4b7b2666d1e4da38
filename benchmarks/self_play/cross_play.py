"""Compares the league with naive self-play and with PPO, by cross-play and by exploitation."""

import argparse
import os
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.self_play.matches import GAMES, compute_advantages, load_policies, play_match
from benchmarks.self_play.options import build_self_play_parser
from benchmarks.self_play.results import compute_once, format_mean_interval
from benchmarks.timed_runs import build_train_command, print_table, run_module, run_timed

METHODS = ("league", "naive", "ppo", "ppo-double")
EXPLOITERS = ("ringspar", "ppo")
NAIVE_SETTINGS = ("--set=league.pool_share=0", "--set=league.exploiter_share=0")


def build_ppo_command(game_name: str, max_seconds: float, *options: str) -> list[str]:
    return ["benchmarks.self_play.ppo", game_name, f"--max-seconds={max_seconds}", *options]


def train_method(args: argparse.Namespace, game_name: str, method: str, seed: int) -> Path:
    """Returns the run's directory."""
    max_seconds = args.max_seconds * (2 if method == "ppo-double" else 1)
    if method.startswith("ppo"):
        method, command = "ppo", build_ppo_command(game_name, max_seconds)
    else:
        settings = NAIVE_SETTINGS if method == "naive" else ()
        scenario = GAMES[game_name].scenario
        command = build_train_command([scenario, f"--max-seconds={max_seconds}", *settings])
    name = f"{game_name}-{method}-{max_seconds:g}s"
    run_timed(args.out, name, seed, command, lambda *_: {})
    return args.out / f"{name}-{seed}"


def measure_advantages(
    args: argparse.Namespace, game_name: str, method: str, seed: int
) -> list[float]:
    game = GAMES[game_name]
    league, rival = (train_method(args, game_name, name, seed) for name in ("league", method))
    policies = load_policies(game, league), load_policies(game, rival)
    return compute_once(
        args.out / f"{league.name}-against-{rival.name}.{args.episodes}.json",
        partial(compute_advantages, game, *policies, args.episodes),
    )


def measure_ringspar_gain(args: argparse.Namespace, run: Path, side: str) -> float:
    options = [f"--side={side}", f"--max-seconds={args.exploit_seconds}", "--json"]
    return compute_once(
        args.out / f"{run.name}-{side}-exploit-{args.exploit_seconds:g}s.json",
        partial(run_module, "ringspar", "exploit", str(run), *options),
    )["gain"]


def measure_ppo_gain(
    args: argparse.Namespace, game_name: str, run: Path, side: str, seed: int
) -> float:
    """Against `side`, the return of a PPO best response minus that of the run's other side."""
    game, name = GAMES[game_name], f"{run.name}-ppo-exploit-{args.exploit_seconds:g}s"
    command = build_ppo_command(game_name, args.exploit_seconds, f"--against={run}")
    run_timed(args.out, name, seed, command, lambda *_: {})
    policies, opposing_side = load_policies(game, run), game.get_opposing_side(side)
    exploiters = load_policies(game, args.out / f"{name}-{seed}")

    def compute_gain() -> float:
        exploiter_returns, own_returns = (
            play_match(game, {**opponents, side: policies[side]}, args.episodes)[opposing_side]
            for opponents in (exploiters, policies)
        )
        return statistics.mean(exploiter_returns) - statistics.mean(own_returns)

    return compute_once(args.out / f"{name}-{side}.{args.episodes}.json", compute_gain)


def generate_cross_play_rows(args: argparse.Namespace) -> Iterator[list[str]]:
    for game_name in args.only:
        for method in args.rivals:
            samples = [measure_advantages(args, game_name, method, seed) for seed in args.seeds]
            means = list(map(statistics.mean, samples))
            by_seed = "; ".join(map(format_mean_interval, samples))
            yield [game_name, method, by_seed, format_mean_interval(means)]


def generate_exploit_rows(args: argparse.Namespace, exploiter: str) -> Iterator[list[str]]:
    for game_name in args.only:
        for method in ["league", *args.rivals]:
            if exploiter == "ringspar" and method.startswith("ppo"):
                continue  # `ringspar exploit` needs a ringspar run
            runs = {seed: train_method(args, game_name, method, seed) for seed in args.seeds}
            for side in GAMES[game_name].sides:
                gains = [
                    measure_ringspar_gain(args, run, side)
                    if exploiter == "ringspar"
                    else measure_ppo_gain(args, game_name, run, side, seed)
                    for seed, run in runs.items()
                ]
                by_seed = "; ".join(f"{gain:+.2f}" for gain in gains)
                yield [game_name, method, side, by_seed, format_mean_interval(gains)]


def main() -> None:
    parser = build_self_play_parser(__doc__, "runs/cross-play", max_seconds=120)
    parser.add_argument("--only", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--rivals", nargs="+", choices=METHODS[1:], default=METHODS[1:])
    parser.add_argument("--episodes", type=int, default=500, help="for each side of a match")
    parser.add_argument("--exploiters", nargs="*", choices=EXPLOITERS, default=EXPLOITERS[:1])
    parser.add_argument("--exploit-seconds", type=float, default=60)
    args = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each of PPO's processes has one core
    print_table(
        ["Game", "Rival", "The league's advantage, by seed", "Over seeds"],
        generate_cross_play_rows(args),
    )
    for exploiter in args.exploiters:
        print_table(
            ["Game", "Method", "Side", f"Gain of a {exploiter} exploiter, by seed", "Over seeds"],
            generate_exploit_rows(args, exploiter),
        )


if __name__ == "__main__":
    main()
