"""How often the comparison calls two groups of real runs with identical settings different.

It trains one pool of seeds, and each trial draws two disjoint groups from that pool. The trials
therefore share runs.

Usage: python -m benchmarks.comparison.real_runs OUT [--pool N] [--max-steps N] [--scenario ID]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import ringspar
from ringspar.report.comparison.differences import compare_entries
from ringspar.report.comparison.entries import load_entries
from ringspar.runs.seed_group import SeedGroup


def is_called_different(groups):
    """`groups` are lists of SeedRun, which are linked into seed groups and compared."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, str(index)) for index in range(len(groups))]
        for path, runs in zip(paths, groups, strict=True):
            path.mkdir()
            group = SeedGroup(path)
            group.write_seeds(run.seed for run in runs)
            for run in runs:
                group.get_member(run.seed).path.symlink_to(Path(run.run).resolve())
        [difference] = compare_entries(load_entries([*map(str, paths)])).differences
    assert difference.is_comparable and difference.exceeds_noise is not None
    return difference.exceeds_noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the pool's seed group; an existing one is reused")
    parser.add_argument("--scenario", default="Pendulum-v1")
    parser.add_argument("--pool", type=int, default=20)
    parser.add_argument("--max-steps", type=int, default=4000)
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()

    budget = {"max_steps": options.max_steps, "no_target": True}
    result = ringspar.train(options.scenario, out=options.out, seeds=options.pool, **budget)
    pool = [run for run in result.runs if run.is_counted]
    print("returns:", *sorted(round(run.score.mean_return) for run in pool))
    rng = np.random.default_rng(0)
    for size in (3, 5):
        draws = (rng.choice(len(pool), (2, size), replace=False) for _ in range(options.trials))
        count = sum(
            is_called_different([[pool[index] for index in row] for row in draw]) for draw in draws
        )
        print(f"{size} seeds each: different in {count} of {options.trials} trials")


if __name__ == "__main__":
    main()
