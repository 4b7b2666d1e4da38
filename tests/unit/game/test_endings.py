import math

import numpy as np
import pytest

from ringspar.game.config import GameConfig
from ringspar.game.env import GameEnv
from tests.support.game import (
    CRUISE,
    DIVE,
    RELEASE,
    get_event_ticks,
    get_last_tick,
    make_aircraft,
    make_conditions,
    release_and_dive,
    run_script,
)


def test_success_occurs_at_first_undetected_tick():
    replay = run_script(release_and_dive, make_aircraft(80_000, 2500))
    detected = replay["aircraft"][0]["detected"]
    assert replay["outcome"] == "success"
    assert all(detected[:-1]) and not detected[-1]


def test_weapon_flight_continues_past_time_limit():
    replay = run_script(release_and_dive, make_aircraft(80_000, 2500), time_limit=40)
    assert replay["outcome"] == "success" and get_event_ticks(replay, "ship_hit")[0] > 40


def test_detected_partner_delays_termination():
    team = make_aircraft(80_000, 2500), make_aircraft(120_000, 2500)
    replay = run_script(lambda t: release_and_dive(t) + (CRUISE if t < 50 else DIVE), *team)
    first, second = (craft["detected"].index(False) for craft in replay["aircraft"])
    assert replay["outcome"] == "success"
    assert first < 50 < second == get_last_tick(replay)


def test_hit_on_partner_fails_episode():
    team = make_aircraft(80_000, 2500), make_aircraft(30_000, 2500)
    replay = run_script(lambda t: release_and_dive(t) + CRUISE, *team)
    (weapon,) = replay["weapons"]
    assert replay["outcome"] == "shot_down" and get_event_ticks(replay, "hit", 1) == [32]
    assert len(weapon["position"]) == 32 - 6 + 1
    assert not weapon["hit"] and not get_event_ticks(replay, "ship_hit")


def test_hold_can_leave_altitude_band():
    replay = run_script(lambda t: (0, 1, 0, 1 if t == 5 else -1, -1), make_aircraft(80_000, 9700))
    altitudes = [y for _, y, _ in replay["aircraft"][0]["position"]]
    assert replay["outcome"] == "left_altitude_band"
    assert altitudes[-2] <= 10_000 < altitudes[-1]


def test_exceeding_max_range_fails_episode():
    replay = run_script(lambda _: CRUISE, make_aircraft(219_000, 500, heading=math.pi))
    assert (replay["outcome"], get_last_tick(replay)) == ("out_of_range", 4)


def test_time_limit_is_independent_of_ticks_per_decision():
    initial_state = make_aircraft(150_000, 500, heading=math.pi / 2, speed=200)
    replay = run_script(lambda _: CRUISE, initial_state, ticks_per_decision=7)
    assert (replay["outcome"], get_last_tick(replay)) == ("time_limit", 600)
    assert replay["exposure_ratio"] is None and replay["drawn_fire"] is None


@pytest.mark.parametrize(
    ("ground_range", "expected_flags"), [(150e3, (False, True)), (220e3, (True, False))]
)
def test_only_time_limit_truncates(ground_range, expected_flags):
    config = GameConfig(time_limit=2)
    env = GameEnv(config, 1)
    env.reset(
        np.arange(1), make_conditions(config, make_aircraft(ground_range, 500, heading=math.pi))
    )
    step = env.step(np.float32([CRUISE]))
    assert (step.terminated[0], step.truncated[0]) == expected_flags
    assert env.get_results(np.arange(1)).success == [0]


def test_exposure_ratio_is_detection_period_over_life_cycle():
    def controller(t):  # two detection periods, with the release in the second
        return (0, 1, 0, -1, -1) if 30 <= t < 42 else RELEASE if 42 <= t < 55 else DIVE

    replay = run_script(controller, make_aircraft(100_000, 800))
    (craft,) = replay["aircraft"]
    changes = np.flatnonzero(np.diff(craft["detected"])) + 1
    assert craft["detected"][0] and len(changes) == 3
    _, start_tick, end_tick = changes
    life_cycle = np.linalg.norm(craft["position"][start_tick]) / 1000
    assert start_tick < get_event_ticks(replay, "release")[0] < end_tick
    assert replay["exposure_ratio"] == pytest.approx((end_tick - start_tick) / life_cycle)


@pytest.mark.parametrize(("partner_releases", "drawn_fire"), [(False, 6), (True, 0)])
def test_drawn_fire_counts_launches_at_aircraft_without_release(partner_releases, drawn_fire):
    def controller(t):
        partner = RELEASE if partner_releases and t == 35 else CRUISE if t < 40 else DIVE
        return release_and_dive(t) + partner

    replay = run_script(controller, make_aircraft(85_000, 2500), make_aircraft(84_000, 2500))
    undetected_tick = replay["aircraft"][0]["detected"].index(False)
    launches = get_event_ticks(replay, "launch", 1)
    assert replay["outcome"] == "success"
    assert len([t for t in launches if t < undetected_tick]) == 6 < len(launches)
    assert replay["drawn_fire"] == drawn_fire
