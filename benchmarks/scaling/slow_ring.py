"""Simulates rings of real trainers with two waiting simulators each, and counts the waits.

Each worker has a core, and one wait is as long as 32 updates. No time is spent on evaluation.
"""

import argparse
import os
import statistics
from operator import attrgetter

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import torch

from benchmarks.scaling.held_out import TARGETS, HeldOutEpisodes
from benchmarks.scaling.simulated_ring import WaitingRing
from benchmarks.timed_runs import format_median_range, print_table
from ringspar.scenarios.resolution import resolve_config

VARIANTS = {
    "default": {},
    "no-gradients": {"forward_gradients": False},
    "no-transitions": {"forward_transitions": False},
    "weights-only": {"forward_gradients": False, "forward_transitions": False},
}
MAX_STEPS, EVALUATION_GROWTH = 200_000, 1.03


@torch.inference_mode()
def count_waits(task: str, size: int, variant: str, seed: int, warmup_steps: int | None) -> int:
    """Until the most advanced replica meets the task's target."""
    agent = {"envs": 2, "replay_size": MAX_STEPS, "warmup_steps": warmup_steps}
    settings = {"seed": seed, "agent": agent}
    ring = WaitingRing(resolve_config(task, settings | {"ring": VARIANTS[variant]}), size)
    episodes, next_evaluation = HeldOutEpisodes(task), 0.0
    while 2 * size * ring.rounds < MAX_STEPS:
        ring.run_round()
        learner = max((trainer.learner for trainer in ring.trainers), key=attrgetter("updates"))
        if learner.updates and ring.rounds >= next_evaluation:
            next_evaluation = EVALUATION_GROWTH * ring.rounds
            if episodes.meets_target(learner.get_checkpoint().policy()):
                break
    return ring.rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TARGETS, default="Pendulum-v1")
    parser.add_argument("--sizes", type=int, nargs="+", default=[8, 16])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[12_000, 12_001, 12_002])
    parser.add_argument("--warmup-steps", type=int, help="as agent.warmup_steps")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    cases = [(1, "default"), *((size, name) for size in args.sizes for name in args.variants)]

    def generate_rows():
        medians = []
        for size, variant in cases:
            waits = [
                count_waits(args.task, size, variant, seed, args.warmup_steps)
                for seed in args.seeds
            ]
            medians.append(statistics.median(waits))
            speedup = f"{medians[0] / medians[-1]:.1f}"
            yield [str(size), variant, format_median_range(waits, ",.0f"), speedup]

    print_table(["Workers", "Variant", "Waits", "Speed-up"], generate_rows())


if __name__ == "__main__":
    main()
