import numpy as np
import pytest

from tests.support.game import (
    CRUISE,
    RELEASE,
    get_event_ticks,
    get_last_tick,
    make_aircraft,
    release_and_dive,
    run_script,
)

RELEASABLE_STATE = make_aircraft(80_000, 2500)


def test_release_follows_five_ticks_of_straight_flight():
    replay = run_script(release_and_dive, RELEASABLE_STATE)
    assert (get_event_ticks(replay, "hold"), get_event_ticks(replay, "release")) == ([1], [6])
    velocity = replay["aircraft"][0]["velocity"]
    assert velocity[1:7] == [velocity[1]] * 6
    assert velocity[7][1] == pytest.approx(-10, abs=1e-3)


def test_aircraft_releases_at_most_once():
    replay = run_script(lambda _: RELEASE, RELEASABLE_STATE, time_limit=30)
    assert (get_event_ticks(replay, "hold"), get_event_ticks(replay, "release")) == ([1], [6])


@pytest.mark.parametrize(
    ("initial_state", "expected_ticks"),
    [
        (make_aircraft(90_200, 2500), [1]),  # 89,935 m from the ship after one tick
        (
            make_aircraft(90_280, 2500),
            [],
        ),  # inside 90 km over the ground, but 90,015 m from the ship
        (make_aircraft(80_000, 2000), [1]),
        (make_aircraft(80_000, 1999), []),
        (make_aircraft(80_000, 2500, heading=np.radians(29.5)), [1]),
        (make_aircraft(80_000, 2500, heading=np.radians(30.5)), []),
    ],
)
def test_hold_requires_every_release_condition(initial_state, expected_ticks):
    assert (
        get_event_ticks(run_script(lambda _: RELEASE, initial_state, time_limit=1), "hold")
        == expected_ticks
    )


def test_hold_requires_release_command():
    assert not get_event_ticks(
        run_script(lambda _: CRUISE, RELEASABLE_STATE, time_limit=30), "hold"
    )


def test_failed_hold_keeps_weapon():
    def controller(t):
        return (0, -1 if t == 1 else 1, 0, 1, -1)

    # It sinks at 10 m/s: 2,015 m at tick 1 and 1,965 m at 6. Then 1,960, 1,965, 1,980 and 2,005.
    replay = run_script(controller, make_aircraft(80_000, 2020), time_limit=20)
    assert (get_event_ticks(replay, "hold"), get_event_ticks(replay, "release")) == ([1, 10], [15])


def test_guided_weapon_hits_between_ticks():
    replay = run_script(release_and_dive, make_aircraft(80_000, 2500, heading=0.4, speed=200))
    (weapon,) = replay["weapons"]
    path = np.array(weapon["position"])
    deltas = np.diff(path, axis=0)
    aircraft = replay["aircraft"][0]
    assert replay["outcome"] == "success" and weapon["hit"]
    assert weapon["position"][0] == aircraft["position"][6]
    np.testing.assert_allclose(deltas[0], 1.5 * np.array(aircraft["velocity"][6]), atol=2)
    np.testing.assert_allclose(np.linalg.norm(deltas[:-1], axis=1), 300, atol=0.05)
    assert np.linalg.norm(path[-1]) < 1 and np.linalg.norm(deltas[-1]) < 300
    assert get_event_ticks(replay, "ship_hit") == [6 + len(deltas)]
    assert get_last_tick(replay) < 40 < len(deltas)


def test_weapon_turn_rate_matches_navigation_constant():
    replay = run_script(release_and_dive, make_aircraft(80_000, 2500, heading=0.4))
    path = np.array(replay["weapons"][0]["position"])[:150]
    deltas = np.diff(path, axis=0)
    course = np.unwrap(np.arctan2(deltas[:, 2], deltas[:, 0]))
    line_of_sight = np.arctan2(path[:, 2], path[:, 0])
    assert (course[-1] - course[0]) / (line_of_sight[-2] - line_of_sight[0]) == pytest.approx(
        4, rel=0.02
    )


def test_weapon_released_in_dive_hits_sea():
    replay = run_script(lambda t: (0, -1, 0, 1 if t == 8 else -1, -1), make_aircraft(80_000, 3000))
    (weapon,) = replay["weapons"]
    x, y, _ = weapon["position"][-1]
    assert y == pytest.approx(0, abs=1e-3) and x > 50_000
    assert replay["outcome"] == "weapon_missed"
    assert not weapon["hit"] and not get_event_ticks(replay, "ship_hit")


def test_weapon_with_low_acceleration_misses():
    initial_state = make_aircraft(80_000, 2500, heading=0.4)
    replay = run_script(release_and_dive, initial_state, weapon_acceleration=0.1)
    path = np.array(replay["weapons"][0]["position"])
    ranges = np.linalg.norm(path, axis=1)
    assert replay["outcome"] == "weapon_missed"
    assert (np.diff(ranges) <= 0).all() and ranges[-1] > 20_000 and path[-1, 1] > 1000
