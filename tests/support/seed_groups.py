"""Run directories and seed groups with given scores, created without training."""

from dataclasses import asdict

import numpy as np

from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv
from ringspar.runs.seed_group import SeedGroup
from ringspar.status import CurvePoint, ScoreStatus
from tests.support.reports import create_run_directory

STEPS_PER_POINT = 1000


def create_scored_run(
    path, mean_return, settings=None, *, scenario="Pendulum-v1", seed=0, point_count=20, **state
):
    """Its curve rises from -100 to `mean_return`, with noise."""

    def create_score(value):
        return ScoreStatus(20, value, 1.0, float(value > 0), {"fuel": 50 - value / 2})

    progress = 1 - np.exp(-np.linspace(0, 5, point_count))
    values = (mean_return + 100) * progress - 100
    values += np.random.default_rng(seed).normal(0, 3, point_count)
    curve = [
        CurvePoint("worker-0", index / 2, STEPS_PER_POINT * index, index, create_score(value))
        for index, value in enumerate(values.tolist(), 1)
    ]
    best = {"updates": 1, "score": asdict(create_score(mean_return)), "score_is_final": True}
    totals = {"env_steps": STEPS_PER_POINT * point_count, "train_seconds": point_count / 2}
    settings, state = (settings or {}) | {"seed": seed}, totals | {"best": best} | state
    directory = create_run_directory(path, scenario, settings, policy=False, **state)
    directory.write_file(files.CURVE, format_curve_csv(curve))
    return directory


def create_seed_group(path, returns, settings=None, *, states=None, **options):
    """`states` overrides keys of status.json, by seed."""
    group = SeedGroup(path)
    path.mkdir(parents=True, exist_ok=True)
    group.write_seeds(range(len(returns)))
    for seed, value in enumerate(returns):
        state = options | (states or {}).get(seed, {})
        create_scored_run(group.get_member(seed).path, value, settings, seed=seed, **state)
    return group
