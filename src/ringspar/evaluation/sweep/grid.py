"""Evaluates every cell of a grid, with the same seeds."""

from collections.abc import Callable
from typing import cast

from ringspar.config.model import Config
from ringspar.config.redaction import redact_secrets
from ringspar.errors import RingsparError
from ringspar.evaluation.opponent_schedule import OpponentChains
from ringspar.evaluation.scoring import MAX_EVALUATION_EPISODES, run_evaluation
from ringspar.evaluation.sweep import results
from ringspar.evaluation.sweep.results import Axis, Cell, Estimate, Sweep, Value
from ringspar.policy.inference import Policy
from ringspar.scenarios.gymnasium_scenario import OPTIONS_PREFIX
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import override_config
from ringspar.status import Evaluation

_MAX_CAUSE_LENGTH = 200


def run_sweep(
    policy: Policy,
    config: Config,
    axes: tuple[Axis, ...],
    *,
    episode_count: int,
    seed: int,
    opponents: OpponentChains = (),
    on_cell: Callable[[], object] = lambda: None,
) -> Sweep:
    """A cell that fails records the cause. It is an error if every cell fails."""
    grid = results.list_combinations(axes)
    limit = MAX_EVALUATION_EPISODES // len(grid)
    if not 1 <= episode_count <= limit:
        raise RingsparError(
            f"--episodes must be from 1 to {limit:,} for {len(grid):,} cells, "
            f"got {episode_count:,}: the limit is {MAX_EVALUATION_EPISODES:,} in total"
        )
    cells, evaluation = [], None
    for values in grid:
        try:
            evaluation = _evaluate_cell(policy, config, values, episode_count, seed, opponents)
            cells.append(_create_cell(evaluation))
        except RingsparError as error:
            cells.append(Cell(impossible=redact_secrets(str(error), config)[:_MAX_CAUSE_LENGTH]))
        on_cell()
    if not evaluation:
        raise RingsparError(f"no cell can be played; in the first, {cells[0].impossible}")
    return Sweep(
        scenario=config.scenario,
        policy_digest=results.compute_policy_digest(policy),
        seed=seed,
        episodes=episode_count,
        side=evaluation.side,
        against=evaluation.against,
        measure=load_scenario(config).get_sweep_space().measure,
        axes=axes,
        cells=tuple(cells),
    )


def _evaluate_cell(
    policy: Policy,
    config: Config,
    values: dict[str, Value],
    episodes: int,
    seed: int,
    opponents: OpponentChains,
) -> Evaluation:
    # A name without a dot is a parameter of the initial conditions.
    pinned = {name: cast(float, value) for name, value in values.items() if "." not in name}
    # Options are not nested, so a dot in the name of one is part of it.
    changes = [
        ("env.options", {name.removeprefix(OPTIONS_PREFIX): {"choice": [value]}})
        if name.startswith(OPTIONS_PREFIX)
        else (name, value)
        for name, value in values.items()
        if name not in pinned
    ]
    config = override_config(config, changes)
    return run_evaluation(policy, config, episodes, seed, None, opponents, pinned=pinned).score


def _create_cell(evaluation: Evaluation) -> Cell:
    mean = evaluation.mean_return
    return_low, return_high = evaluation.return_interval or (mean, mean)
    success = None
    if evaluation.success_rate is not None and evaluation.success_interval:
        low, high = evaluation.success_interval
        success = Estimate(value=evaluation.success_rate, low=low, high=high)
    return Cell(
        episodes=evaluation.episodes,
        success_rate=success,
        mean_return=Estimate(value=mean, low=return_low, high=return_high),
        faulted_episodes=evaluation.faulted_episodes,
        cut_episodes=evaluation.cut_episodes,
        metrics=evaluation.metrics,
    )
