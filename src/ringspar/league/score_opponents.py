"""Decides whom a run's score is against."""

from dataclasses import replace

import numpy as np

from ringspar.config.model import Config
from ringspar.core.initial_conditions import BUILT_IN_OPPONENT, InitialConditions
from ringspar.scenarios.sides import list_trained_sides
from ringspar.scenarios.spec import ScenarioSpec
from ringspar.status import BUILT_IN_LABEL, RANDOM_LABEL, SCRIPTED_OPPONENTS, SELF_PLAY


def describe_score_opponents(config: Config, spec: ScenarioSpec) -> str:
    """The value of RunStatus.scored_against."""
    if config.league.opponents:
        return ", ".join(config.league.opponents)
    if spec.opponents:
        return SCRIPTED_OPPONENTS
    if len(spec.sides) < 2:
        return ""
    trained = list_trained_sides(config, spec.sides)
    names = (side.name for side in spec.sides if side not in trained)
    labels = {BUILT_IN_LABEL if name in spec.built_in_sides else RANDOM_LABEL for name in names}
    parts = SELF_PLAY if len(trained) > 1 else "", ", ".join(sorted(labels))
    return " and ".join(filter(None, parts))


def assign_score_opponents(
    conditions: InitialConditions, first_index: int, config: Config, spec: ScenarioSpec
) -> InitialConditions:
    """`first_index` is that of the first row in its stream. Fixed opponents play in turn."""
    matchups = np.zeros((len(conditions), 2), np.int64)
    if count := len(config.league.opponents):
        matchups[:, 0] = 1 + (first_index + np.arange(len(conditions))) % count
    elif spec.opponents:
        matchups[:, 0] = BUILT_IN_OPPONENT
    return replace(conditions, matchups=matchups)
