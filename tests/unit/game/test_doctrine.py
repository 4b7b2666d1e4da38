from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import SeedStream
from ringspar.errors import RingsparError
from ringspar.game.config import GameConfig
from ringspar.game.doctrine import (
    DOCTRINE_PARAMETERS,
    MAX_DOCTRINE,
    MIN_DOCTRINE,
    NEAREST_FIRST,
    Doctrine,
)
from ringspar.game.env import GameEnv
from ringspar.game.spaces import get_game_spaces
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.game import (
    CRUISE,
    DIVE,
    get_event_ticks,
    get_launches,
    list_replays,
    make_aircraft,
    make_conditions,
    make_erratic_policy,
    run_script,
)

DOCTRINES = st.tuples(*map(st.floats, MIN_DOCTRINE, MAX_DOCTRINE, strict=True)).map(
    Doctrine.from_row
)


def get_targets(replay):
    return [launch["aircraft"] for launch in get_launches(replay)]


@pytest.mark.parametrize(
    ("weights", "expected_target"),
    [
        ({"by_range": -1}, 0),
        ({"by_range": 1}, 1),
        ({"by_altitude": 1}, 2),
        ({"by_altitude": -1}, 3),
        ({"by_closing": -1}, 4),
        ({}, 0),  # a tie goes to the nearest
        ({"by_range": -1, "by_altitude": 0.5}, 2),  # 2 km further, but 1.5 km higher
        ({"by_range": -1, "by_altitude": 0.2}, 0),
    ],
)
def test_weights_select_first_target(weights, expected_target):
    team = [make_aircraft(70_000, 3000), make_aircraft(78_000, 3000), make_aircraft(72_000, 4500)]
    team += [make_aircraft(73_000, 2000), make_aircraft(74_000, 3000, heading=2)]
    doctrine = {"by_range": 0} | weights
    replay = run_script(lambda _: CRUISE * 5, *team, time_limit=1, doctrine=doctrine)
    assert get_targets(replay) == [expected_target]


def test_negative_by_shots_alternates_targets():
    team = make_aircraft(70_000, 3000), make_aircraft(70_500, 3000)
    replay = run_script(lambda _: CRUISE * 2, *team, time_limit=17, doctrine={"by_shots": -1})
    assert get_targets(replay) == [0, 1, 0, 1]


@pytest.mark.parametrize(("by_time", "second_target"), [(1, 0), (-1, 1)])
def test_by_time_ranks_by_detection_duration(by_time, second_target):
    team = (
        make_aircraft(70_000, 3000),
        make_aircraft(131_000, 3000),
    )  # the second is detected from tick 4
    doctrine = {"by_range": 0, "by_time": by_time}
    replay = run_script(lambda _: CRUISE * 2, *team, time_limit=6, doctrine=doctrine)
    assert get_targets(replay) == [0, second_target]


@pytest.mark.parametrize(
    ("doctrine", "expected_ticks"),
    [
        ({}, [1, 6, 11]),
        ({"hold_seconds": 4}, [3, 8]),  # detection starts at tick 0
        ({"hold_altitude": 499}, [1, 6, 11]),
        ({"hold_altitude": 501}, []),
        ({"restraint": 1}, [1]),
        ({"restraint": 0.5}, [1, 6]),
    ],
)
def test_hold_fire_parameters_delay_launches(doctrine, expected_ticks):
    replay = run_script(
        lambda _: CRUISE, make_aircraft(70_000, 500), time_limit=12, doctrine=doctrine
    )
    assert get_event_ticks(replay, "launch") == expected_ticks


def test_hold_altitude_ignores_low_feint():
    feint, attacker = make_aircraft(60_000, 215), make_aircraft(131_000, 3000)

    def get_targets_for(**doctrine):
        rules = {"time_limit": 20, "launch_interval": 30, "doctrine": doctrine}
        return get_targets(run_script(lambda _: DIVE + CRUISE, feint, attacker, **rules))

    assert (get_targets_for(), get_targets_for(hold_altitude=300)) == ([0], [1])


@settings(derandomize=True, deadline=None, max_examples=10)
@given(DOCTRINES)
def test_doctrine_columns_equal_doctrine_setting(doctrine):
    config = resolve_config(
        "pair", {"league.enabled": True, "game.doctrine": doctrine.model_dump()}
    )
    with_doctrine = load_scenario(config).spec.initial_conditions.sample(
        2, seed=0, stream=SeedStream.TRAINING
    )
    without_doctrine = replace(
        with_doctrine, parameters=with_doctrine.parameters[:, : -len(DOCTRINE_PARAMETERS)]
    )
    policy = make_erratic_policy(config.game, get_game_spaces(config.game))
    actual = list_replays(policy, resolve_config("pair", {}).game, with_doctrine)
    expected = list_replays(policy, config.game, without_doctrine)
    assert [replay["events"] for replay in actual] == [replay["events"] for replay in expected]


@settings(derandomize=True, deadline=None, max_examples=10)
@given(DOCTRINES)
def test_observation_is_independent_of_doctrine(doctrine):
    def get_first_observation(doctrine):
        env = GameEnv(GameConfig(doctrine=doctrine), 1)
        env.reset(np.arange(1), make_conditions(env.config, make_aircraft(70_000, 3000)))
        return env.observations.tolist()

    assert get_first_observation(doctrine) == get_first_observation(NEAREST_FIRST)


def test_league_samples_doctrines_over_full_range():
    base_space, space = (
        load_scenario(
            resolve_config("pair", {"league.enabled": is_enabled})
        ).spec.initial_conditions
        for is_enabled in (False, True)
    )
    assert space.names == base_space.names + DOCTRINE_PARAMETERS
    expected = base_space.sample(500, seed=0, stream=SeedStream.HELD_OUT).parameters
    actual = space.sample(500, seed=0, stream=SeedStream.HELD_OUT).parameters
    other_columns, doctrine_columns = np.hsplit(actual, [len(base_space.names)])
    np.testing.assert_array_equal(other_columns, expected)
    fractions = (doctrine_columns - MIN_DOCTRINE) / np.subtract(MAX_DOCTRINE, MIN_DOCTRINE)
    assert fractions.min(axis=0) == pytest.approx(0.01, abs=0.01)
    assert fractions.max(axis=0) == pytest.approx(0.99, abs=0.01)


def test_out_of_range_doctrine_is_rejected():
    with pytest.raises(RingsparError, match=r"game\.doctrine\.by_range should be less than"):
        resolve_config("fleet", {"game.doctrine.by_range": 2})
