"""Times a worker's update on a GPU and on one core, and compares their gradients."""

import argparse
import statistics
import time

import numpy as np
import torch

from benchmarks.scaling.simulated_ring import SimulatedRing
from benchmarks.timed_runs import print_table
from ringspar.scenarios.resolution import resolve_config
from ringspar_worker.trainer import Trainer

BATCH_SIZE = 256
CASES = {
    "64x64": ("Pendulum-v1", {"hidden": [64, 64]}),
    "256x256": ("Pendulum-v1", {"hidden": [256, 256]}),
    "512x512": ("Pendulum-v1", {"hidden": [512, 512]}),
    "512x512, twin critics, RMS norm": ("fleet", {"hidden": [512, "rms_norm"] * 2, "critics": 2}),
    "512x512, stochastic choices": ("CartPole-v1", {"hidden": [512, 512], "stochastic": True}),
}
# At width 512, the actor's preconditioners are refreshed once in about this many updates.
UPDATES_PER_ROUND = 1026


def make_trainer(name: str, device: str, bfloat16: bool) -> Trainer:
    scenario, agent = CASES[name]
    agent = agent | {"batch_size": BATCH_SIZE, "bfloat16": bfloat16, "steps_per_update": 4}
    ring = SimulatedRing(resolve_config(scenario, {"device": device, "agent": agent}), 1)
    for _ in range(50):
        ring.run_round()
    return ring.trainers[0]


def measure_rate(trainer: Trainer, round_count: int) -> float:
    """The median, in updates per second. It includes sampling, refreshes and backups."""
    rates = []
    for _ in range(round_count):
        start_time = time.perf_counter()
        for _ in range(UPDATES_PER_ROUND):
            trainer.update()
        torch.cuda.synchronize()
        rates.append(UPDATES_PER_ROUND / (time.perf_counter() - start_time))
    return statistics.median(rates)


def measure_gradient_error(name: str) -> float:
    """Relative to the CPU's gradient, for trained weights and the same batch."""
    cpu, gpu = (make_trainer(name, device, False) for device in ("cpu", "cuda"))
    gpu.learner.restore_checkpoint(cpu.learner.get_checkpoint())
    batch = cpu.replay.sample(BATCH_SIZE, cpu.discount, np.random.default_rng(0))
    expected = cpu.learner.compute_gradients(batch)
    return float(torch.dist(gpu.learner.compute_gradients(batch).cpu(), expected) / expected.norm())


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rows = []
    for name in parser.parse_args().cases or CASES:
        rates = [
            measure_rate(make_trainer(name, device, bfloat16), round_count)
            for device, round_count in (("cuda", 5), ("cpu", 1))
            for bfloat16 in (False, True)
        ]
        error = measure_gradient_error(name)
        rows.append([name, *(f"{rate:,.0f}" for rate in rates), f"{error:.0e}"])
    columns = ["GPU", "GPU, bfloat16", "One core", "One core, bfloat16", "Gradient error"]
    print_table(["Networks", *columns], rows)


if __name__ == "__main__":
    main()
