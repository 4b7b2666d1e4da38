import math

import numpy as np
import pytest

from ringspar.core.initial_conditions import SeedStream
from ringspar.errors import RingsparError
from ringspar.game.env import GameEnv
from ringspar.game.initial_conditions import build_initial_condition_space, get_parameter_limits
from ringspar.scenarios.resolution import resolve_config


def resolve_game(preset, **settings):
    return resolve_config(preset, {"game": settings}).game


@pytest.mark.parametrize(
    ("settings", "setting_name"),
    [
        ({"start_altitude": [10, 4000]}, "min_altitude"),
        ({"start_altitude": [4000, 200]}, "start_altitude"),
        ({"max_speed": 250}, "start_speed"),
        ({"release_altitude": 12_000}, "max_altitude"),
        ({"release_range": 1500}, "release_altitude"),
        ({"max_range": 161_000}, "start_range_spread"),
        ({"vertical_acceleration": 100}, "min_speed"),
        ({"min_speed": 200, "max_speed": 200, "start_speed": [200, 200]}, "max_speed"),
        ({"aircraft": 9}, "aircraft"),
        ({"hit_radius": math.nan}, "hit_radius"),
    ],
)
def test_invalid_setting_is_rejected_by_name(settings, setting_name):
    with pytest.raises(RingsparError, match=setting_name):
        resolve_game("pair", **settings)


def test_solo_and_pair_differ_in_aircraft_range_and_decoys():
    solo, pair = (
        resolve_game(preset).model_dump(exclude={"reward", "ticks_per_decision"})
        for preset in ("solo", "pair")
    )
    changes = {name: (solo[name], pair[name]) for name in solo if solo[name] != pair[name]}
    assert changes == {"aircraft": (1, 2), "decoys": (2, 0), "release_range": (90_000, 45_000)}


def test_scored_initial_conditions_cover_their_ranges():
    config, count = resolve_game("pair"), 4000
    env = GameEnv(config, count)
    conditions = build_initial_condition_space(config).sample(
        count, seed=0, stream=SeedStream.EVALUATION
    )
    env.reset(np.arange(count), conditions)
    position, velocity = (env.teams[x] + 1j * env.teams[z] for x, z in [("x", "z"), ("vx", "vz")])
    ranges = np.abs(position)
    for values, low, high in [
        (ranges[:, 0], 135_000, 160_000),
        (ranges[:, 1] - ranges[:, 0], 0, 3000),
        (np.angle(position[:, 0]), -math.pi, math.pi),
        (np.angle(position[:, 1] / position[:, 0]), -0.1, 0.1),
        (np.angle(velocity / position), -math.pi, math.pi),
        (np.abs(velocity), 200, 300),
        (env.teams["y"], 200, 4000),
    ]:
        quantiles = np.quantile(values, [0, 0.5, 1], axis=0).T
        errors = np.abs(quantiles - [low, (low + high) / 2, high]) / (high - low)
        assert (errors < [0.003, 0.03, 0.003]).all()
    assert not env.teams["vy"].any()
    assert (conditions.parameters[:, :3] == [45_000, 2000, 30]).all()


@pytest.mark.parametrize(
    "config",
    [
        resolve_game("solo"),
        resolve_game("pair"),
        resolve_game("pair", aircraft=1),
        resolve_game("solo", release_range=3000),
        resolve_game("solo", release_range=200_000, release_altitude=9900),
        resolve_game("pair", aircraft=8, min_altitude=200, release_altitude=10),
    ],
)
def test_regions_lie_within_parameter_limits(config):
    space = build_initial_condition_space(config)
    min_values, max_values = np.transpose(list(get_parameter_limits(config).values()))
    assert len({region.name for region in space.regions}) == len(space.regions) > 1
    for region in space.regions:
        assert (np.diff([min_values, region.low, region.high, max_values], axis=0) >= 0).all(), (
            region.name
        )
