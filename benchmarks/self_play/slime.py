"""Trains Slime Volleyball by self-play, and prints the score against the built-in expert."""

import shutil
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from slime_volleyball.baseline_policy import BaselinePolicy

import ringspar
from benchmarks.self_play.options import build_self_play_parser
from benchmarks.self_play.results import compute_once, format_mean_interval
from benchmarks.self_play.slime_env import SlimeVolleyball
from benchmarks.timed_runs import build_train_command, get_record_path, print_table, run_timed
from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy

SCENARIO = "benchmarks.self_play.slime_env:SlimeVolleyball"
BEST_PUBLISHED_SCORE = 0.353


def play_against_expert(select_actions: Callable, game_count: int, seed: int) -> list[float]:
    """The right side's scores. `select_actions(indices, rows)` acts in the unfinished games."""
    envs = [SlimeVolleyball() for _ in range(game_count)]
    experts, scores = [BaselinePolicy() for _ in envs], [0.0] * game_count
    observations = [env.reset(seed=seed * game_count + index)[0] for index, env in enumerate(envs)]
    while indices := [index for index, env in enumerate(envs) if env.agents]:
        rows = np.array([observations[index]["right"] for index in indices])
        for index, action in zip(indices, select_actions(indices, rows), strict=True):
            expert_action = experts[index].predict(observations[index]["left"].tolist())
            actions = {"right": action, "left": expert_action}
            observations[index], rewards, *_ = envs[index].step(actions)
            scores[index] += rewards["right"]
    return scores


def score_policy(path: Path, game_count: int, seed: int) -> list[float]:
    policy: Policy = ringspar.load_policy(path)
    states, rng = np.zeros((game_count, policy.state_size), np.float32), np.random.default_rng(seed)

    def select_actions(indices: list[int], rows: np.ndarray) -> np.ndarray:
        actions, states[indices] = policy.step(rows, None, states[indices], rng)
        return policy.spec.action_codec.decode_actions(actions)

    return play_against_expert(select_actions, game_count, seed)


@contextmanager
def copy_policies(run_directory: Path, copy_directory: Path, interval: int) -> Iterator[None]:
    """Copy the run's policy to SECONDS.safetensors every `interval` seconds."""
    shutil.rmtree(copy_directory, ignore_errors=True)
    copy_directory.mkdir(parents=True)
    stop_event = threading.Event()

    def copy_periodically() -> None:
        seconds = 0
        while not stop_event.wait(interval):
            seconds += interval
            with suppress(RingsparError):  # the run may have no policy yet
                data = ringspar.load_policy(run_directory).to_bytes()
                (copy_directory / f"{seconds}.safetensors").write_bytes(data)

    thread = threading.Thread(target=copy_periodically)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def main() -> None:
    parser = build_self_play_parser(__doc__, "runs/slime", max_seconds=1200)
    parser.add_argument("--interval", type=int, default=60, help="seconds between curve points")
    parser.add_argument("--curve-games", type=int, default=100, help="for each curve point")
    parser.add_argument("--final-games", type=int, default=1000)
    args = parser.parse_args()
    name = f"slime-{args.max_seconds:g}s"
    command = build_train_command([SCENARIO, f"--max-seconds={args.max_seconds}"])
    curves, final_scores = [], []
    for seed in args.seeds:
        run_directory = args.out / f"{name}-{seed}"
        copy_directory = args.out / f"{name}-{seed}-curve"
        if not get_record_path(args.out, name, seed).exists():
            with copy_policies(run_directory, copy_directory, args.interval):
                run_timed(args.out, name, seed, command, lambda *_: {})
        curves.append(
            {
                int(path.stem): compute_once(
                    path.with_suffix(f".{args.curve_games}.json"),
                    partial(score_policy, path, args.curve_games, seed),
                )
                for path in copy_directory.glob("*.safetensors")
            }
        )
        score_run = partial(score_policy, run_directory, args.final_games, seed)
        final_scores.append(
            compute_once(copy_directory / f"final.{args.final_games}.json", score_run)
        )
    rows = [
        [str(seconds), *(format_mean_interval(curve.get(seconds, [])) for curve in curves)]
        for seconds in sorted(set().union(*curves))
    ]
    rows.append([f"Result, {args.final_games:,} games", *map(format_mean_interval, final_scores)])
    print_table(["Seconds", *(f"Score, seed {seed}" for seed in args.seeds)], rows)
    count = sum(statistics.mean(scores) > BEST_PUBLISHED_SCORE for scores in final_scores)
    print(f"{count} of {len(final_scores)} results are above {BEST_PUBLISHED_SCORE:+}.")


if __name__ == "__main__":
    main()
