"""Trains a peer on one task until its target is confirmed. Prints a summary as JSON."""

import argparse
import gc
import json
import math
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path

from benchmarks.peers import POLICY_FILE

START_TIME = time.monotonic()


def _train_peer(pipe: Connection, args: argparse.Namespace, slot: int) -> None:
    from benchmarks.peers.evaluator import InlineStoppingRule, ParallelStoppingRule
    from benchmarks.peers.recipes import load_recipe
    from benchmarks.peers.tasks import ALL_TASKS

    config = ALL_TASKS[args.task].build_config(args.seed)
    recipe = load_recipe(args.task, args.recipe)
    if "evaluation" in recipe.second_core:
        # Where it shares the core with stepping, evaluation has the lowest priority.
        stopping_rule = ParallelStoppingRule(
            config, 19 if "stepping" in recipe.second_core else 0, recipe.evaluation_envs
        )
    else:
        stopping_rule = InlineStoppingRule(config, slot, pool_size=recipe.evaluation_envs)
    from benchmarks.peers.learner import Learner  # late: the evaluation process does not need torch

    learner = Learner(recipe, config, slot=slot)
    gc.freeze()
    gc.enable()
    confirmed = learner.train(
        stopping_rule, lambda: time.monotonic() - START_TIME >= args.max_seconds
    )
    summary = {
        "trainer": recipe.label,
        "end_reason": "target" if confirmed else "max_seconds",
        "env_steps": learner.model.num_timesteps,
    }
    pipe.send_bytes(json.dumps(summary).encode())
    pipe.send_bytes((confirmed or learner.export_actor()).to_bytes())


def _wait_for_first_result(args: argparse.Namespace, learner_count: int) -> tuple[bytes, bytes]:
    processes, pipes = [], []
    for slot in range(learner_count):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(
            target=_train_peer, args=(sender, args, slot)
        )
        process.start()
        sender.close()
        processes.append(process)
        pipes.append(receiver)
    try:
        first_pipe = wait(pipes)[0]
        return first_pipe.recv_bytes(), first_pipe.recv_bytes()
    except EOFError:
        sys.exit("error: the peer ended without a result")
    finally:
        for process in processes:
            process.kill()


def main() -> None:
    gc.disable()  # until the libraries are imported, which it would slow
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from benchmarks.peers import recipes
    from benchmarks.peers.tasks import ALL_TASKS

    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("task", choices=ALL_TASKS)
    parser.add_argument("--recipe", default="kept", help="a name in recipes.toml")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-seconds", type=float, default=math.inf)
    parser.add_argument("--out", type=Path, required=True, help=f"the directory for {POLICY_FILE}")
    args = parser.parse_args()
    if args.recipe not in (names := recipes.list_recipes(args.task)):
        parser.error(f"--recipe must be one of {', '.join(names)}, got {args.recipe}")
    args.out.mkdir(parents=True, exist_ok=True)
    is_race = "race" in recipes.load_recipe(args.task, args.recipe).second_core
    summary, policy = _wait_for_first_result(args, learner_count=2 if is_race else 1)
    (args.out / POLICY_FILE).write_bytes(policy)
    print(summary.decode())


if __name__ == "__main__":
    main()
