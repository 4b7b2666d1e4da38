import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.game.config import GameConfig
from tests.support.game import CRUISE, DIVE, get_last_tick, make_aircraft, run_script

TICKS = 120

action = st.one_of(st.sampled_from([-1.0, 0.0, 1.0]), st.floats(-1, 1), st.floats(width=32))
manoeuvres = st.lists(st.tuples(st.tuples(*[action] * 5), st.integers(1, 40)), min_size=1)
angles = st.floats(-math.pi, math.pi)


@st.composite
def airframes(draw):
    min_speed = draw(st.floats(20, 400))
    max_speed = min_speed + draw(st.floats(1.5, 400))
    return {
        "min_speed": min_speed,
        "max_speed": max_speed,
        "start_speed": (min_speed, max_speed),
        "horizontal_acceleration": draw(st.floats(0.5, min_speed / 2)),
        "vertical_acceleration": draw(st.floats(0.5, min_speed / 2)),
        "min_turn_radius": draw(st.floats(10, 50_000)),
    }


def get_trajectory(replay):
    craft = replay["aircraft"][0]
    return np.array(craft["position"]), np.array(craft["velocity"])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    airframe=st.one_of(st.just({}), airframes()),
    manoeuvres=manoeuvres,
    altitude=st.floats(30, 10_000),
    speed_fraction=st.floats(0.001, 0.999),
    heading=angles,
    bearing=angles,
)
def test_flight_limits_hold_for_any_commands(
    airframe, manoeuvres, altitude, speed_fraction, heading, bearing
):
    config = GameConfig(**airframe)
    commands = [command for command, ticks in manoeuvres for _ in range(ticks)]
    speed = config.min_speed + speed_fraction * (config.max_speed - config.min_speed)
    initial_state = make_aircraft(85_000, altitude, heading=heading, speed=speed, bearing=bearing)
    p, v = get_trajectory(
        run_script(
            lambda t: commands[t % len(commands)], initial_state, time_limit=TICKS, **airframe
        )
    )

    level, vertical = config.horizontal_acceleration, config.vertical_acceleration
    assert (np.abs(np.diff(v, axis=0)) <= [level, vertical, level]).all()
    speeds = np.linalg.norm(v, axis=1)
    assert config.min_speed <= speeds.min() and speeds.max() <= config.max_speed
    turns = np.arctan2(np.linalg.norm(np.cross(v[:-1], v[1:]), axis=1), (v[:-1] * v[1:]).sum(1))
    assert (turns <= (speeds[:-1] + speeds[1:]) / 2 / config.min_turn_radius).all()
    # To within half a float32 step at 260 km: positions are never corrected.
    np.testing.assert_allclose(np.diff(p, axis=0), (v[:-1] + v[1:]) / 2, rtol=0, atol=0.008)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(manoeuvres=manoeuvres, altitude=st.floats(30, 10_000), speed=st.floats(150, 350))
def test_envelope_protection_keeps_altitude_band(manoeuvres, altitude, speed):
    commands = [(*command[:3], -1, -1) for command, ticks in manoeuvres for _ in range(ticks)]
    initial_state = make_aircraft(150_000, altitude, speed=speed)
    replay = run_script(
        lambda t: commands[t % len(commands)], initial_state, time_limit=TICKS, detection_range=1000
    )
    assert replay["outcome"] == "time_limit"


def test_command_within_limits_is_unchanged():
    # From the north of the ship, inward is south.
    _, v = get_trajectory(
        run_script(lambda _: (0.5, 0.3, 0.25, -1, -1), make_aircraft(150e3, 3000), time_limit=1)
    )
    np.testing.assert_allclose(v[1] - v[0], [-10, 3, -5], atol=1e-4)


@pytest.mark.parametrize(("acceleration", "speed"), [(1, 350), (-1, 150)])
def test_min_and_max_speed_are_reachable(acceleration, speed):
    _, v = get_trajectory(
        run_script(
            lambda _: (acceleration, 0, 0, -1, -1), make_aircraft(150e3, 3000), time_limit=20
        )
    )
    assert np.linalg.norm(v[-1]) == pytest.approx(speed, abs=0.01)


def test_dive_levels_off_above_min_altitude():
    p, v = get_trajectory(run_script(lambda _: DIVE, make_aircraft(160_000, 4000), time_limit=60))
    assert v[:, 1].min() < -180
    assert 30 <= p[:, 1].min() <= p[-1, 1] < 40


def test_nan_action_is_treated_as_zero():
    initial_state = make_aircraft(150_000, 3000)
    replay = run_script(lambda _: (math.nan,) * 5, initial_state, time_limit=5)
    assert get_last_tick(replay) == 5
    assert replay == run_script(lambda _: CRUISE, initial_state, time_limit=5)
