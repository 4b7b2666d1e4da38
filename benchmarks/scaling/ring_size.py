"""Simulates rings of up to 256 real trainers, to show where more workers stop helping.

Time is counted in updates a worker, as if each had a core and messages took one update to arrive.
"""

import argparse
import os
import statistics

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import torch

from benchmarks.scaling.simulated_ring import SimulatedRing
from benchmarks.timed_runs import format_median_range, print_table
from ringspar.core.episodes import compute_score
from ringspar.core.initial_conditions import SeedStream
from ringspar.evaluation.job import EvaluationJob
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import resolve_config
from ringspar_coordinator.state.sequential_test import meets_target

EVALUATION_INTERVAL, MAX_UPDATES, EPISODES = 25, 20_000, 256


@torch.inference_mode()
def simulate_ring(
    scenario: str, size: int, seed: int, *, forward_gradients: bool
) -> tuple[int, float, float]:
    """Updates until one replica meets the target, then the drift to the next and the furthest."""
    settings = {"agent": {"replay_size": 50_000}, "ring": {"forward_gradients": forward_gradients}}
    config = resolve_config(scenario, settings | {"seed": seed})
    ring, env = SimulatedRing(config, size), make_env(config, EPISODES)
    conditions = ring.space.sample(EPISODES, seed=seed, stream=SeedStream.HELD_OUT)
    while ring.rounds < MAX_UPDATES:
        for _ in range(EVALUATION_INTERVAL):
            ring.run_round()
        policy = ring.trainers[0].learner.get_checkpoint().policy()
        score = compute_score(EvaluationJob(policy, env, conditions).run(), config.metrics)
        if meets_target(config.target, score, config.metrics):
            break
    return ring.rounds, ring.compute_drift(1), ring.compute_drift(size // 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", choices=["solo", "pair"], default="solo")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 2, 4, 8, 16, 64, 256])
    parser.add_argument("--first-seed", type=int, default=8000)
    parser.add_argument("--no-gradients", action="store_true", help="mix only the weights")
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)

    def generate_rows():
        for size in arguments.sizes:
            count = 5 if size <= 8 else 3 if size <= 16 else 1
            runs = [
                simulate_ring(
                    arguments.scenario,
                    size,
                    arguments.first_seed + n,
                    forward_gradients=not arguments.no_gradients,
                )
                for n in range(count)
            ]
            updates, *drifts = zip(*runs, strict=True)
            percentages = [f"{statistics.median(drift):.1%}" for drift in drifts]
            yield [str(size), str(count), format_median_range(updates, ",.0f"), *percentages]

    print_table(
        ["Workers", "Seeds", "Updates each", "Drift, next", "Drift, furthest"], generate_rows()
    )


if __name__ == "__main__":
    main()
